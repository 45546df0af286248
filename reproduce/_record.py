"""Keeps a finished target's measurements in reproduce/recorded/, for the report to show."""

import shutil
from pathlib import Path

from algos.rainbow_cssc import _stop, _write_json
from reproduce._request import Request
from reproduce._store import RECORDED, read_json
from reproduce._target import Target
from reproduce._wanted import wanted_by


def _key(target: Target) -> str:
    return f"{target.paper}/{target.name}"


def recorded_request(target: Target, folder: Path = RECORDED) -> Request | None:
    variables = read_json(folder / "index.json").get(_key(target))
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
            _stop(f"nothing complete to record: first run {target.command(request)}")
        (folder / "measurements").mkdir(exist_ok=True)
        for mark in marks:
            for file in (mark.with_suffix(".csv"), mark):
                shutil.copy(file, folder / "measurements")
        index[_key(target)] = request.variables()
        _write_json(folder / "index.json", dict(sorted(index.items())))
        print(f"recorded {_key(target)}: {len(marks)} measurements")
