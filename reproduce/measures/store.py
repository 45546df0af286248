"""Measurements on disk: NAME.csv, and NAME.json, which is written last and says how it was made."""

import fcntl
import hashlib
import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from analysis.files import (
    FORMAT_VERSION,
    read_file,
    read_versioned,
    stop,
    write_atomically,
    write_json,
)
from reproduce.measures.runs import damage, describe_run
from reproduce.measures.versions import version

RECORDED = Path(__file__).parents[1] / "recorded"


@contextmanager
def locked(results: Path) -> Iterator[None]:
    """Commands on one results folder take turns at writing tables and the like."""
    results.mkdir(parents=True, exist_ok=True)
    with (results / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def csv_text(json_file: Path) -> str:
    """Without the byte-order mark and the line endings that editors and git may add."""
    return json_file.with_suffix(".csv").read_text(encoding="utf-8-sig", errors="replace")


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def write(json_file: Path, text: str, about: dict[str, Any]) -> None:
    json_file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(json_file.with_suffix(".csv"), lambda file: file.write_text(text, "utf-8"))
    write_json(json_file, about)


def as_text(table: pd.DataFrame) -> str:
    return str(table.to_csv(index=False, float_format="%.6g"))


def measure(
    function: Callable[..., pd.DataFrame],
    runs: list[Path],
    options: dict[str, Any],
    json_file: Path,
    cuda: bool,
    script: str = "",
) -> None:
    for folder in runs:
        if message := damage(folder):
            stop(message)
    started = time.process_time()
    table = function(*runs, cuda=cuda, **options | ({"script": Path(script)} if script else {}))
    about = {"format_version": FORMAT_VERSION, "options": options, "code": version(function)}
    about["cpu_seconds"] = round(time.process_time() - started, 2)
    about["runs"] = {folder.name: describe_run(folder) for folder in runs}
    text = as_text(table)
    write(json_file, text, about | {"sha256": text_digest(text)})


def read(json_file: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    about = read_versioned(json_file)
    return read_file(json_file.with_suffix(".csv"), pd.read_csv), about


def move_into(folder: Path, *paths: Path) -> None:
    """Those that exist. They get a number if that folder already has their name."""
    for number in itertools.chain([""], (f"-{n}" for n in itertools.count(2))):
        places = {path: folder / f"{path.stem}{number}{path.suffix}" for path in paths}
        if not any(map(Path.exists, places.values())):
            break
    for path in filter(Path.exists, paths):
        folder.mkdir(exist_ok=True)
        path.rename(places[path])


def set_aside(json_file: Path) -> None:
    """Make way for a new measurement, without losing this one."""
    move_into(json_file.parent / "replaced", json_file, json_file.with_suffix(".csv"))
