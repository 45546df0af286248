"""Measurements on disk: NAME.csv, and NAME.json, which is written last and says how it was made."""

import fcntl
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from algos.rainbow_cssc import (
    _FORMAT_VERSION,
    _read,
    _read_config,
    _stop,
    _write_atomically,
    _write_json,
)

RECORDED = Path(__file__).parent / "recorded"


@contextmanager
def locked(results: Path) -> Iterator[None]:
    """Commands on one results folder take turns at writing tables and the like."""
    results.mkdir(parents=True, exist_ok=True)
    with (results / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def read_json(path: Path) -> Any:
    return _read(path, lambda file: json.loads(file.read_bytes()))


def _describe_run(folder: Path) -> dict[str, Any]:
    config, result = _read_config(folder), read_json(folder / "result.json")
    about = {key: value for key, value in config.items() if key not in ("args", "format_version")}
    return about | {key: result[key] for key in ("steps", "wall_seconds", "cpu_seconds", "resumes")}


def measure(
    function: Callable[..., pd.DataFrame],
    runs: list[Path],
    options: dict[str, Any],
    mark: Path,
    cuda: bool,
) -> None:
    started = time.process_time()
    table = function(*runs, cuda=cuda, **options)
    about = {"format_version": _FORMAT_VERSION, "options": options}
    about["cpu_seconds"] = round(time.process_time() - started, 2)
    about["runs"] = {folder.name: _describe_run(folder) for folder in runs}
    mark.parent.mkdir(parents=True, exist_ok=True)
    _write_atomically(
        mark.with_suffix(".csv"), partial(table.to_csv, index=False, float_format="%.6g")
    )
    _write_json(mark, about)


def read(mark: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    about = read_json(mark)
    if (found := about.get("format_version")) != _FORMAT_VERSION:
        _stop(f"{mark} has format version {found}; this release reads version {_FORMAT_VERSION}")
    return _read(mark.with_suffix(".csv"), pd.read_csv), about
