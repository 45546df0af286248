"""Keeps a finished target's measurements in reproduce/recorded/, for the report to show."""

import shutil
from pathlib import Path

from analysis.files import read_json, stop, write_json
from reproduce.measures.store import RECORDED
from reproduce.model.request import Request
from reproduce.model.target import Target
from reproduce.runner.wanted import wanted_by


def key(target: Target) -> str:
    return f"{target.paper}/{target.name}"


def recorded_request(target: Target, folder: Path = RECORDED) -> Request | None:
    variables = read_json(folder / "index.json").get(key(target))
    if not variables:
        return None
    return Request.parse(**{name.lower(): value for name, value in variables.items()})


def record(targets: list[Target], request: Request, results: Path, folder: Path = RECORDED) -> None:
    index = read_json(folder / "index.json")
    for target in targets:
        marks = {job.mark(results) for job in wanted_by(target, request, results).measurements}
        if not marks:
            continue
        if not all(mark.exists() for mark in marks):
            stop(f"nothing complete to record: first run {target.command(request)}")
        (folder / "measurements").mkdir(exist_ok=True)
        for mark in marks:
            for file in (mark.with_suffix(".csv"), mark):
                shutil.copy(file, folder / "measurements")
        index[key(target)] = request.variables()
        write_json(folder / "index.json", dict(sorted(index.items())))
        print(f"recorded {key(target)}: {len(marks)} measurements")
