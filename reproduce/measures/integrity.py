"""Whether stored measurements can be used: whole, made by today's code, and of one training."""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from analysis.files import read_json, read_versioned
from reproduce.measures import store
from reproduce.measures.runs import same_training, weights_digest
from reproduce.measures.versions import version
from reproduce.migrations import released
from reproduce.model.jobs import Measurement


class Hardware(BaseModel, strict=True):
    cpu: str
    gpu: str | None


class Attempt(BaseModel, strict=True):
    hardware: Hardware


class Resume(BaseModel, strict=True):
    step: int
    script_sha256: str


class Settings(BaseModel, strict=True):
    experts: list[str] = []


class RunRecord(Attempt):
    algorithm: str
    script_sha256: str
    script_code: dict[str, str] = {}
    settings: Settings
    attempts: list[Attempt] = []
    resumes: list[Resume]
    wall_seconds: float
    cpu_seconds: float
    sha256: dict[str, str] = {}


class Record(BaseModel, strict=True):
    """What is read of a measurement's JSON file."""

    format_version: int
    code: str = ""
    cpu_seconds: float
    runs: dict[str, RunRecord]
    sha256: str | None = None


def is_record(about: Any) -> bool:
    try:
        Record.model_validate(about)
    except ValidationError:
        return False
    return True


def fault(job: Measurement, results: Path) -> str | None:
    """Why a measurement that was made cannot be used, if it cannot."""
    path = job.done_file(results)
    try:
        about = dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError):
        about = {}
    if about.get("format_version", store.FORMAT_VERSION) != store.FORMAT_VERSION:
        read_versioned(path)  # A later release's is refused, and so never replaced.
    if not is_record(about):
        return f"{path.name} is damaged"
    if not path.with_suffix(".csv").exists():
        return f"{job.name}.csv is missing"
    checksum = store.text_digest(store.csv_text(path))
    if about.get("sha256", checksum) != checksum:
        return f"{job.name}.csv is damaged, or was edited"
    if released.measurement_code(job.kind, about.get("code", "")) != version(job.function):
        return f"{job.name} is stale: the code of {job.kind} has changed since it was made"
    for run in job.after:
        then, result = about["runs"].get(run.name), run.done_file(results)
        if then and not run.script.edit and released.was_edited(then):
            return f"{job.name} is stale: {run.name} was trained by an edited {run.algorithm}.py"
        if then and result.exists() and not same_training(then, read_json(result)):
            return f"{job.name} is stale: {run.name} has been trained again since it was made"
    return None


def has_its_runs(job: Measurement, results: Path) -> bool:
    return all(run.done_file(results).exists() for run in job.after)


def mixed(made: Iterable[tuple[Measurement, dict[str, Any]]], results: Path) -> list[str]:
    """The runs of which these measurements, with their JSON, rest on more than one training."""
    trainings, teachers, taught_with = defaultdict(list), {}, defaultdict(set)
    for job, about in made:
        for run in job.after:
            if described := about["runs"].get(run.name):
                trainings[run.name].append(described)
                checksums = described["settings"].get("experts", ())
                for expert, checksum in zip(run.after, checksums, strict=False):
                    teachers[expert.name] = expert
                    taught_with[expert.name].add(checksum)
    names = set()
    for name, (first, *others) in trainings.items():
        if not all(same_training(first, other) for other in others):
            names.add(name)
    for name, expert in teachers.items():
        on_disk = (
            [read_json(expert.done_file(results))] if expert.done_file(results).exists() else []
        )
        seen = {*map(weights_digest, trainings[name] + on_disk), *taught_with[name]}
        if len(seen - {None}) > 1:
            names.add(name)
    return sorted(names)
