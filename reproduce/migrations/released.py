"""The code of the releases from before `VERSION`, which all counts as version 1.

released.json is frozen. For each script it has the SHA-256 of each file that learnt what version 1
learns, of each that only had the same network, and digests of the last ones' code and network. For
each kind of measurement it has the digests of its code, where "" stands for none.
"""

import json
from pathlib import Path
from typing import Any

RELEASED = json.loads(Path(__file__).with_suffix(".json").read_bytes())
# Flags that are gone, and that the names of a copy's stored runs leave out.
NOT_SETTINGS = {"require_cuda", "cuda_graphs", "cudnn_benchmark", "act_on_host"}
NOT_SETTINGS |= {"allow_edited_script"}


def script_entry(algorithm: str, key: str) -> Any:
    return RELEASED["scripts"].get(algorithm, {}).get(key, [])


def measurement_code(kind: str, stored: str) -> str:
    return "version 1" if stored in RELEASED["measurements"].get(kind, []) else stored


def name_settings(algorithm: str) -> dict[str, Any]:
    """Flags that are gone, but whose defaults are part of the names of stored runs."""
    return {"torch_deterministic": True} if algorithm == "ppo_cssc_gym" else {}


def resume_flags(args: dict[str, Any]) -> dict[str, bool]:
    """What lets a copy of an earlier script resume a run whose name says that it learns alike."""
    return {"allow_edited_script": True} if "allow_edited_script" in args else {}


def name_suffix(algorithm: str, args: dict[str, Any]) -> str:
    """Part of a run's name, where commit a54cebb stored other learning under the plain name."""
    if algorithm == "distill_amn" and args.get("task_order") == "each-step":
        uneven = args.get("num_envs", 1) % args["train_frequency"]
        return "updates follow each task's steps" if uneven else ""
    if algorithm == "ppo_cssc_gym":
        is_minigrid = args["env_id"].startswith(("MiniGrid", "BabyAI"))
        has_literals = any(bracket in word for word in args["env_kwargs"] for bracket in "({")
        return "tasks as they are declared" if is_minigrid or has_literals else ""
    return ""


def own_code(config: dict[str, Any]) -> list[str]:
    """The checksums of a run's code that is not version 1's, if it has no `code` key."""
    algorithm, sha256 = config["algorithm"], config["script_sha256"]
    is_ours = sha256 in script_entry(algorithm, "sha256")
    is_ours = is_ours and not name_suffix(algorithm, config["args"])
    checksums = ["" if is_ours else sha256, *config.get("helpers", []), config.get("task_code")]
    return list(filter(None, checksums))


def was_edited(run: dict[str, Any]) -> bool:
    """Whether an edited script trained a run, from its description in a measurement.

    Commit a54cebb could store such a run under our script's name. Later ones name it by its code.
    """
    if "version" in run:
        return False
    for attempt in [run, *run.get("resumes", [])]:
        sha256 = attempt["script_sha256"]
        code = run.get("script_code", {}).get(sha256)  # Its digest, less comments, if it was kept.
        known = script_entry(run["algorithm"], "sha256") + script_entry(run["algorithm"], "code")
        if sha256 not in known and code not in known:
            return True
    return False
