"""Converts a checkpoint of format 1, which releases up to commit 9acde12 wrote, to format 2."""

import csv
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from algos import rainbow_expert
from analysis.files import InputError, read_config, read_file, write_atomically, write_json

ORIGINAL = "checkpoint-format-1.pt"


def load(path: Path) -> dict[str, Any]:
    """Mapped, so that a replay is not read into memory."""
    return dict(read_file(path, lambda x: dict(torch.load(x, "cpu", weights_only=True, mmap=True))))


def convert_replay(state: dict[str, Any]) -> dict[str, Any]:
    """A pixel replay had one list: six columns, its tree from the leaves up, and its heads."""
    arrays = state["arrays"]
    return {
        "columns": arrays[:6],
        "priorities": torch.cat(arrays[6]).ravel()[: state["filled"]],
        "heads": torch.cat(arrays[-1]).tolist(),
        "max_priority": state["highest_priority"],
    }


def convert_states(parts: dict[str, Any], args: dict[str, Any]) -> dict[str, Any]:
    states = {name: convert_replay(x) if "arrays" in x else x for name, x in parts.items()}
    if args.get("anneal_lr"):
        for group in states["optimizer"]["param_groups"]:
            group["initial_lr"] = args["learning_rate"]
    return states


def before_evaluation(run: Path, csv_bytes: int, step: int | None) -> int:
    """The log's size without the evaluation that ends it, at `step` if that is given."""
    lines = (run / "episodes.csv").read_bytes()[:csv_bytes].splitlines(keepends=True)
    for line in reversed(lines[1:]):
        logged_step, _, _, split, _, _ = next(csv.reader([line.decode()]))
        if split == "train" or step not in (None, int(logged_step)):
            break
        csv_bytes -= len(line)
    return csv_bytes


def write_states(run: Path, state: dict[str, Any], args: dict[str, Any]) -> None:
    """The analysis states, which earlier scripts wrote after their last checkpoint."""
    _, channels, height, width = state["columns"][0][0].shape
    stack, count = 4 if args["env_id"].endswith("-v5") else 1, len(state["heads"])
    observations = np.zeros((count, channels * stack, height, width))
    envs: Any = SimpleNamespace(observations=observations, stack=stack)
    replay = rainbow_expert.Replay(args["buffer_size"], args["total_timesteps"], envs)
    replay.load_state_dict(state | {"columns": [list(chunks) for chunks in state["columns"]]})
    folder: Any = SimpleNamespace(dir=run, args=SimpleNamespace(**args), extra_state={})
    rainbow_expert.save_states(replay, np.random.default_rng(args["seed"]), folder)


def convert(run: Path, old: dict[str, Any]) -> dict[str, Any]:
    """An update or an evaluation that was under way is dropped."""
    config, notes, step = read_config(run), old["notes"], old["step"]
    args = config["args"]
    states, csv_bytes = convert_states(old["parts"], args), old["csv_bytes"]
    extra_state = {}
    if "stacks" in notes:  # The pendulum.
        extra_state = {"stacks": notes["stacks"], "scores": notes["scores"]}
        if "replay" not in states and "replay0" not in states:  # Its last stack was scored.
            del notes["scores"][-len(notes["stacks"].pop()["w1"]) :]
            csv_bytes = before_evaluation(run, csv_bytes, None)
    else:
        csv_bytes = before_evaluation(run, csv_bytes, step)
    if "steps" in notes:  # The pixel student.
        extra_state = {"steps": notes["steps"], "task": notes.get("turn", 0)}
    if "saved_states" in args and step >= args["total_timesteps"]:
        if not (run / "states.npz").exists():
            write_states(run, states["replay"], args)
        extra_state = {"distinct_states": len(np.load(run / "states.npz")["actions"])}
    wall, cpu = old["seconds"]
    return {
        "format_version": 2,
        "step": step,
        "resumes": old["resumes"],
        "wall": wall,
        "cpu": cpu,
        "csv_bytes": csv_bytes,
        "states": states,
        "extra_state": extra_state,
        "torch_rng": old.get("noise", {}).get("cpu", torch.Generator().get_state()).clone(),
    }


@contextmanager
def not_training(run: Path) -> Iterator[None]:
    """Holds the run's lock."""
    with (run / ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another process is training in {run}") from None
        yield


def migrate_checkpoint(run: Path) -> bool:
    """Leave a checkpoint.pt of today's format beside the original. False if it has one already."""
    config, path, kept = read_config(run), run / "checkpoint.pt", run / "kept.pt"
    if not path.exists() and not kept.exists():
        raise InputError(f"{run} has no checkpoint. A finished run opens as it is")
    with not_training(run):
        old = load(path if path.exists() else kept)
        if old.get("format_version") == 2:
            return False
        if "format_version" in old:
            raise InputError(
                f"{path} has format version {old['format_version']}, a later release's"
            )
        if path.exists() and not (run / ORIGINAL).exists():
            os.link(path, run / ORIGINAL)
        if kept.exists() and "trained" in old["notes"]:  # Only kept.pt has the replay then.
            old = load(kept)
        new = convert(run, old)
        if "id" not in config:  # By which --track resumes.
            write_json(run / "config.json", config | {"id": os.urandom(8).hex()})
        write_atomically(path, lambda file: torch.save(new, file))
    return True
