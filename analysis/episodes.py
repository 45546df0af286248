"""A run's episodes.csv, and the curves and final scores in it."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.files import read_config, read_file, require_finished, require_intact, warn

__all__ = ["read_episodes"]


def read_episodes(run: Path) -> pd.DataFrame:
    """A finished run's episodes: step, agent, task, split, return, length."""
    run = Path(run).expanduser()
    read_config(run)
    require_finished(run)
    require_intact(run / "episodes.csv")
    types = {"step": int, "agent": int, "task": str, "split": str, "return": float, "length": int}
    return read_file(
        run / "episodes.csv", lambda file: pd.read_csv(file, usecols=list(types), dtype=types)
    )


def warn_of_one_step_levels(episodes: pd.DataFrame) -> None:
    """Some of Jumper's levels start at the goal, so their score says nothing of an agent."""
    for task, longest in episodes.groupby("task")["length"].max().items():
        if longest == 1 and re.fullmatch(r"\w+-v0:\d+", task):
            warn(f"every episode of {task} ended on its first step")


def mean_curves(episodes: pd.DataFrame, steps: int, points: int = 100) -> pd.DataFrame:
    """Mean returns by agent, task, split and step, with training episodes pooled into `points`."""
    pooled = np.ceil(episodes["step"] * points / steps) * steps // points
    step = episodes["step"].where(episodes["split"] != "train", pooled.astype(int))
    episodes = episodes.assign(step=step)
    return episodes.groupby(["agent", "task", "split", "step"], as_index=False)["return"].mean()


def last_training(episodes: pd.DataFrame) -> pd.DataFrame:
    """Each agent's last 100 training episodes on each task."""
    return episodes[episodes["split"] == "train"].groupby(["agent", "task"]).tail(100)


def final_returns(episodes: pd.DataFrame) -> pd.Series:
    """By task and split: the evaluations that end a run, and under "train" its last episodes."""
    closing = episodes["split"].isin(["final_train", "final_test", "eval"])
    closing &= episodes["step"] == episodes["step"].max()
    final = pd.concat([episodes[closing], last_training(episodes)])
    return final.groupby(["task", "split"])["return"].mean()
