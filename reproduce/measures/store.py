"""Measurements on disk: NAME.csv, and NAME.json, which is written last and says how it was made."""

import fcntl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from analysis.files import (
    FORMAT_VERSION,
    read_config,
    read_file,
    read_json,
    read_versioned,
    write_atomically,
    write_json,
)

RECORDED = Path(__file__).parents[1] / "recorded"


@contextmanager
def locked(results: Path) -> Iterator[None]:
    """Commands on one results folder take turns at writing tables and the like."""
    results.mkdir(parents=True, exist_ok=True)
    with (results / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def describe_run(folder: Path) -> dict[str, Any]:
    config, result = read_config(folder), read_json(folder / "result.json")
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
    about = {"format_version": FORMAT_VERSION, "options": options}
    about["cpu_seconds"] = round(time.process_time() - started, 2)
    about["runs"] = {folder.name: describe_run(folder) for folder in runs}
    mark.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(
        mark.with_suffix(".csv"), partial(table.to_csv, index=False, float_format="%.6g")
    )
    write_json(mark, about)


def read(mark: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    about = read_versioned(mark)
    return read_file(mark.with_suffix(".csv"), pd.read_csv), about
