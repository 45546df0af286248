"""Reading run folders and writing results, with one clear message when that fails."""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 1


class InputError(ValueError):
    """A file or an argument that cannot be used. Its message names arguments in `backticks`."""


def stop(message: str) -> NoReturn:
    """End a command. A function that other programs call raises `InputError` instead."""
    raise SystemExit(f"error: {message}")


@contextmanager
def script_refusals() -> Iterator[None]:
    """Around a call into algos/, whose scripts refuse bad input by ending the program."""
    try:
        yield
    except SystemExit as refusal:
        if not str(refusal).startswith("error: "):
            raise
        message = str(refusal).removeprefix("error: ").replace("--modules", "`modules`")
        raise InputError(message) from None


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


def read_file(path: Path, reader: Callable[[Path], Any]) -> Any:
    try:
        return reader(path)
    except Exception as error:  # Each reader has its own errors for a damaged file.
        cause = str(error).partition("\n")[0]
        raise InputError(f"cannot read {path}, which is left as it is: {cause}") from error


def read_json(path: Path) -> dict[str, Any]:
    return dict(read_file(path, lambda file: dict(json.loads(file.read_bytes()))))


def read_versioned(path: Path) -> dict[str, Any]:
    content = read_json(path)
    if (found := content.get("format_version")) != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {found}; this release reads version {FORMAT_VERSION}"
        )
    return content


def read_config(run: Path) -> dict[str, Any]:
    if not (run / "config.json").is_file():
        raise InputError(f"{run} is not a run folder: it has no config.json")
    return read_versioned(run / "config.json")


def digest_of(path: Path) -> str:
    return hashlib.sha256(read_file(path, Path.read_bytes)).hexdigest()


def read_finished(path: Path, reader: Callable[[Path], Any]) -> Any:
    """Read a file of a finished run, once it matches the digest in that run's result.json."""
    read_config(path.parent)
    if not path.with_name("result.json").exists():
        raise InputError(f"{path.parent} is not finished: run its command again to resume it")
    recorded = read_json(path.with_name("result.json")).get("sha256", {})
    if path.name in recorded and digest_of(path) != recorded[path.name]:
        raise InputError(f"{path} is damaged: it has changed since its run finished")
    return read_file(path, reader)


class Weights(NamedTuple):
    tensors: dict[str, "Tensor"]
    about: dict[str, Any]  # What rebuilds the network, and its tasks.
    algorithm: str


def read_weights(run: Path) -> Weights:
    import safetensors.torch

    run = Path(run).expanduser()
    algorithm = read_config(run)["algorithm"]

    def read(path: Path) -> Weights:
        with safetensors.safe_open(path, framework="pt") as file:
            about = json.loads(file.metadata()["about"])
        return Weights(safetensors.torch.load_file(path), about, algorithm)

    weights: Weights = read_finished(run / "model.safetensors", read)
    return weights


def write_atomically(path: Path, write: Callable[[Path], object]) -> None:
    unfinished = path.with_name(f".{path.name}.tmp")
    try:
        write(unfinished)
        with unfinished.open("rb") as file:
            os.fsync(file.fileno())
        unfinished.replace(path)
    except OSError as error:
        with suppress(OSError):  # As on a read-only disk, where it was never made.
            unfinished.unlink()
        raise InputError(
            f"cannot write {path} (is the disk full?); any earlier one is kept: {error}"
        ) from error


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, lambda file: file.write_text(json.dumps(content, indent=1, default=str)))
