"""Reading run folders and writing results, with one clear message when that fails."""

import hashlib
import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import safetensors.torch
from torch import Tensor

__all__: list[str] = []

FORMAT_VERSION = 1


def stop(message: str) -> NoReturn:
    raise SystemExit(f"error: {message}")


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


def read_file(path: Path, reader: Callable[[Path], Any]) -> Any:
    try:
        return reader(path)
    except Exception as error:  # Each reader has its own errors for a damaged file.
        stop(f"cannot read {path}, which is left as it is: {str(error).partition(chr(10))[0]}")


def read_json(path: Path) -> dict[str, Any]:
    return dict(read_file(path, lambda file: dict(json.loads(file.read_bytes()))))


def read_versioned(path: Path) -> dict[str, Any]:
    content = read_json(path)
    if (found := content.get("format_version")) != FORMAT_VERSION:
        stop(f"{path} has format version {found}; this release reads version {FORMAT_VERSION}")
    return content


def read_config(run: Path) -> dict[str, Any]:
    return read_versioned(run / "config.json")


def require_finished(run: Path) -> None:
    if not (run / "result.json").exists():
        stop(f"{run} is not finished: run its command again to resume it")


def digest_of(path: Path) -> str:
    return hashlib.sha256(read_file(path, Path.read_bytes)).hexdigest()


def require_intact(path: Path) -> None:
    """Compare a finished run's file with its digest, if result.json has one."""
    recorded = read_json(path.with_name("result.json")).get("sha256", {}).get(path.name)
    if recorded and digest_of(path) != recorded:
        stop(f"{path} is damaged: it has changed since its run finished")


class Weights(NamedTuple):
    tensors: dict[str, Tensor]
    about: dict[str, Any]  # What rebuilds the network, and its tasks.
    algorithm: str


def read_weights(run: Path, *algorithms: str) -> Weights:
    """Of a finished run, which must be of one of `algorithms` if any are given."""
    run = Path(run).expanduser()
    if not (run / "config.json").is_file():
        stop(f"{run} is not a run folder: it has no config.json")
    found = read_config(run)["algorithm"]
    if algorithms and found not in algorithms:
        stop(f"{run} was trained by {found}.py, not by {' or '.join(algorithms)}.py")
    require_finished(run)
    path = run / "model.safetensors"
    with read_file(path, partial(safetensors.safe_open, framework="pt")) as file:
        about = json.loads(file.metadata()["about"])
    return Weights(safetensors.torch.load_file(path), about, found)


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
        stop(f"cannot write {path} (is the disk full?); any earlier one is kept: {error}")


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, lambda file: file.write_text(json.dumps(content, indent=1, default=str)))
