"""Whether measurements can be trusted: none damaged, none stale, and no two trainings mixed."""

import io
import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from analysis.files import read_json, read_versioned
from reproduce.measures import store
from reproduce.measures.runs import WEIGHTS, same_training, sha256, weights_digest
from reproduce.measures.versions import UNDATED, alike, version
from reproduce.model.jobs import Measurement, Run

RUN_FIELDS: dict[str, type] = {"algorithm": str, "script_sha256": str, "settings": dict}
RUN_FIELDS |= {"resumes": list, "hardware": dict, "wall_seconds": float, "cpu_seconds": float}
# With too few states or triplets, these have no value.
MAY_BE_BLANK = {"pixel_separability", "level_separability", "feature_criteria", "ranked_triplets"}


def is_description(about: Any) -> bool:
    """Whether this has all that a measurement's JSON file is read for."""
    try:
        return isinstance(about["cpu_seconds"], int | float) and all(
            all(isinstance(run[name], kind) for name, kind in RUN_FIELDS.items())
            and {"cpu", "gpu"} <= run["hardware"].keys()
            for run in about["runs"].values()
        )
    except (AttributeError, KeyError, TypeError):
        return False


def looks_whole(job: Measurement, text: str) -> bool:
    """For a measurement that has no digest, as those of commit 4236387."""
    if not text.endswith("\n") or ";" in text.partition("\n")[0]:
        return False
    try:
        table = pd.read_csv(io.StringIO(text))
    except ValueError:
        return False
    if table.empty or (table.isna().any(axis=None) and job.kind not in MAY_BE_BLANK):
        return False
    if "seed" not in table or job.env_id:
        return True
    rows = table["seed"].value_counts()
    return set(rows.index) == set(job.after[0].seeds) and rows.nunique() == 1


def fault(job: Measurement, results: Path) -> str | None:
    """Why a measurement that was made cannot be used, if it cannot."""
    mark = job.mark(results)
    try:
        about = dict(json.loads(mark.read_bytes()))
    except (TypeError, ValueError):
        about = {}
    if "format_version" in about:
        read_versioned(mark)  # A later release's is refused, and so never replaced.
    if "format_version" not in about or not is_description(about):
        return f"{mark.name} is damaged"
    if not mark.with_suffix(".csv").exists():
        return f"{job.name}.csv is missing"
    text = store.csv_text(mark)
    whole = (
        about["sha256"] == store.text_digest(text) if "sha256" in about else looks_whole(job, text)
    )
    if not whole:
        return f"{job.name}.csv is damaged, or was edited"
    if not alike(job.kind, about.get("code", UNDATED), version(job.function)):
        return f"{job.name} is stale: the code of {job.kind} has changed since it was made"
    for run in job.after:
        then, result = about["runs"].get(run.name), run.mark(results)
        if then and result.exists() and not same_training(then, read_json(result)):
            return f"{job.name} is stale: {run.name} has been trained again since it was made"
    return None


def has_its_runs(job: Measurement, results: Path) -> bool:
    return all(run.mark(results).exists() for run in job.after)


def weights_on_disk(run: Run, results: Path) -> str | None:
    if not run.mark(results).exists() or not (run.folder(results) / WEIGHTS).exists():
        return None
    return weights_digest(read_json(run.mark(results))) or sha256(run.folder(results) / WEIGHTS)


def mixed(made: Iterable[tuple[Measurement, dict[str, Any]]], results: Path) -> list[str]:
    """The runs of which these measurements, with their JSON, rest on more than one training."""
    trainings, teachers, taught_with = defaultdict(list), {}, defaultdict(set)
    for job, about in made:
        for run in job.after:
            if described := about["runs"].get(run.name):
                trainings[run.name].append(described)
                digests = described["settings"].get("experts", ())
                for expert, digest in zip(run.after, digests, strict=False):
                    teachers[expert.name] = expert
                    taught_with[expert.name].add(digest)
    names = set()
    for name, (first, *others) in trainings.items():
        if not all(same_training(first, other) for other in others):
            names.add(name)
    for name, expert in teachers.items():
        seen = {*map(weights_digest, trainings.get(name, ())), weights_on_disk(expert, results)}
        if len((seen | taught_with[name]) - {None}) > 1:
            names.add(name)
    return sorted(names)
