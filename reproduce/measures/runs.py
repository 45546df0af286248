"""What a measurement keeps of a run folder, and whether that folder is whole."""

from pathlib import Path
from typing import Any

from analysis.files import digest_of, read_config, read_json, read_versioned
from analysis.runs.versions import code_digest, kept_script

WEIGHTS = "model.safetensors"
ATTEMPTS = ".attempts.json"  # The runner's record of the commit and the hardware of each attempt.


def file_digests(folder: Path) -> dict[str, str]:
    files = [folder / name for name in (WEIGHTS, "episodes.csv", "states.npz")]
    return {file.name: digest_of(file) for file in files if file.exists()}


def describe_training(folder: Path) -> dict[str, Any]:
    """Of a run, finished or not: its settings, its result, and the code that trained it."""
    config, result = read_config(folder), folder / "result.json"
    about = {key: value for key, value in config.items() if key not in ("args", "format_version")}
    about |= read_json(result) if result.exists() else {}
    about.pop("statements", None)
    if "version" not in about:  # Its code is known only by the files that began and resumed it.
        about["script_code"] = {}
        for sha256 in {x["script_sha256"] for x in [about, *about.get("resumes", [])]}:
            if (kept := kept_script(folder.parent.parent, about["algorithm"], sha256)).exists():
                about["script_code"][sha256] = code_digest(kept.read_bytes())
    return about


def describe_run(folder: Path) -> dict[str, Any]:
    """Of a finished run. The released scripts put the hardware in config.json themselves."""
    about = describe_training(folder)
    about["sha256"] = file_digests(folder)
    if (folder / ATTEMPTS).exists():
        about["attempts"] = read_versioned(folder / ATTEMPTS)["attempts"]
        about = about["attempts"][0] | about
    gpu = "an unrecorded GPU" if about.get("device") == "cuda" else None
    about.setdefault("hardware", {"cpu": "an unrecorded processor", "gpu": gpu})
    about.setdefault("git_commit", None)
    return about


def weights_digest(run: dict[str, Any]) -> str | None:
    """From a run's description or its result.json, in which digests are optional."""
    digests: dict[str, str] = run.get("sha256", {})
    return digests.get(WEIGHTS)


def same_training(one: dict[str, Any], other: dict[str, Any]) -> bool:
    if weights_digest(one) and weights_digest(other):
        return weights_digest(one) == weights_digest(other)
    return bool(one["wall_seconds"] == other["wall_seconds"])


def damage(folder: Path) -> str | None:
    """What is wrong with a finished run's files, if anything."""
    recorded, found = read_json(folder / "result.json").get("sha256", {}), file_digests(folder)
    changed = [name for name, digest in found.items() if recorded.get(name, digest) != digest]
    if not changed:
        return None
    return (
        f"run {folder.name} is damaged: {' and '.join(changed)} no longer matches its result.json. "
        "Restore it, or delete the run's folder to train it again"
    )
