"""What a measurement keeps of a run folder, and whether that folder is whole."""

import hashlib
import math
from pathlib import Path
from typing import Any

from analysis.episodes import final_returns, read_episodes
from analysis.files import read_config, read_json

WEIGHTS = "model.safetensors"


def sha256(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def file_digests(folder: Path) -> dict[str, str]:
    files = [folder / name for name in (WEIGHTS, "episodes.csv", "states.npz")]
    return {file.name: sha256(file) for file in files if file.exists()}


def describe_run(folder: Path) -> dict[str, Any]:
    config, result = read_config(folder), read_json(folder / "result.json")
    about = {key: value for key, value in config.items() if key not in ("args", "format_version")}
    return about | result | {"sha256": file_digests(folder)}


def weights_digest(run: dict[str, Any]) -> str | None:
    """From a run's description or its result.json. Those of commit 4236387 have none."""
    return dict(run.get("sha256", {})).get(WEIGHTS)


def same_training(one: dict[str, Any], other: dict[str, Any]) -> bool:
    if weights_digest(one) and weights_digest(other):
        return weights_digest(one) == weights_digest(other)
    return bool(one["wall_seconds"] == other["wall_seconds"])


def episodes_give(scores: dict[str, Any], folder: Path) -> bool:
    """Whether the evaluations that end episodes.csv are those that result.json reports."""
    returns = final_returns(read_episodes(folder)).reset_index()
    returns = returns[returns["split"] != "train"]
    for name, score in scores.items():
        if name != "distinct_states" and isinstance(score, float) and math.isfinite(score):
            # A score is named after its split, or for a student after its task.
            own = returns[(returns["split"] == name) | (returns["task"] == name)]
            if not math.isclose(own["return"].mean(), score, rel_tol=1e-6, abs_tol=1e-3):
                return False
    return True


def damage(folder: Path) -> str | None:
    """What is wrong with a finished run's files, if anything."""
    result, found = read_json(folder / "result.json"), file_digests(folder)
    if "sha256" in result:
        changed = [name for name in found if result["sha256"].get(name, found[name]) != found[name]]
    else:
        agrees = "episodes.csv" not in found or episodes_give(result["scores"], folder)
        changed = [] if agrees else ["episodes.csv"]
    if not changed:
        return None
    return (
        f"run {folder.name} is damaged: {' and '.join(changed)} no longer matches its result.json. "
        "Restore it, or delete the run's folder to train it again"
    )
