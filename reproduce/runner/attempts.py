"""Keeps the commit and the hardware of each attempt at a run, in that run's folder."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from reproduce.runner.hardware import cpu_name

ROOT = Path(__file__).parents[2]


def git_commit() -> str | None:
    """Of the checkout; the image has none, and names its commit in GIT_COMMIT."""
    # An installed package may lie inside somebody else's repository, whose commit is not ours.
    if (ROOT / ".git").exists() and shutil.which("git"):
        ask = ["git", "-C", str(ROOT), "rev-parse", "HEAD"]
        if head := subprocess.run(ask, capture_output=True, text=True).stdout.strip():
            return head
    return os.environ.get("GIT_COMMIT") or None


def last_saved(folder: Path) -> list[int]:
    """It changes whenever the run in this folder saves."""
    saves = [folder / "checkpoint.pt", folder / "result.json"]
    return [each.stat().st_mtime_ns for each in saves if each.exists()]


def write(file: Path, attempts: list[dict[str, Any]]) -> None:
    unfinished = file.with_suffix(".tmp")
    unfinished.write_text(json.dumps({"format_version": 1, "attempts": attempts}, indent=1))
    unfinished.replace(file)


@contextmanager
def recorded(file: Path, threads: int, gpu: str | None) -> Iterator[None]:
    """Add an attempt to this file of a run's folder, and take it out again if it saves nothing."""
    hardware = {"cpu": cpu_name(), "gpu": gpu, "threads": threads}
    file.parent.mkdir(parents=True, exist_ok=True)
    before, earlier = last_saved(file.parent), []
    if before:  # Without a checkpoint, the run starts afresh.
        with suppress(FileNotFoundError, ValueError):
            earlier = json.loads(file.read_bytes())["attempts"]
    write(file, [*earlier, {"git_commit": git_commit(), "hardware": hardware}])
    yield
    if last_saved(file.parent) != before:
        return
    if earlier:
        write(file, earlier)
    else:
        file.unlink(missing_ok=True)
