"""A run's episodes.csv, and the curves and final scores in it."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.files import read_finished, warn
from analysis.scoring.tidy import FINAL_SPLITS

COLUMNS = {"step": int, "agent": int, "task": str, "split": str, "return": float, "length": int}


def read_episodes(run: Path) -> pd.DataFrame:
    """A finished run's episodes: step, agent, task, split, return, length."""
    path = Path(run).expanduser() / "episodes.csv"
    return read_finished(path, partial(pd.read_csv, usecols=list(COLUMNS), dtype=COLUMNS))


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


def closing_evaluation(episodes: pd.DataFrame) -> pd.DataFrame:
    """Training episodes never score a run: each stop cuts the long ones under way."""
    last = episodes["step"] == episodes["step"].max()
    return episodes[last & episodes["split"].isin(FINAL_SPLITS)]


def final_returns(episodes: pd.DataFrame) -> pd.Series:
    """The closing evaluation's mean, by task and split. NaN if any return is not finite."""
    final = closing_evaluation(episodes).replace({"return": [np.inf, -np.inf]}, np.nan)
    return final.groupby(["task", "split"])["return"].mean(skipna=False)
