"""A run's learning curves and final scores."""

from pathlib import Path
from typing import Any

import pandas as pd

from analysis.evaluate import final_episodes
from analysis.files import read_json
from analysis.runs.episodes import final_returns, mean_curves, read_episodes
from reproduce.model.jobs import Measurement, Run

SCORE_KINDS = ["scores", "played_scores"]


def curves(run: Path, cuda: bool, split: str | None = None) -> pd.DataFrame:
    table = mean_curves(read_episodes(run), read_json(run / "result.json")["steps"])
    return (table[table["split"] == split] if split else table).rename(columns={"agent": "seed"})


def scores(run: Path, cuda: bool) -> pd.DataFrame:
    return final_returns(read_episodes(run)).reset_index()


def played_scores(run: Path, cuda: bool) -> pd.DataFrame:
    return final_returns(final_episodes(run, cuda)).reset_index()


def scores_of(run: Run) -> Measurement:
    """A pixel run's closing evaluation. Where it has none, its weights play one."""
    return Measurement(scores if run.args.final_episodes else played_scores, (run,))


def was_stopped(about: dict[str, Any]) -> bool:
    """Whether a measurement's runs lost training episodes, which are more often long ones."""
    runs = about["runs"].values()
    return any(resume["step"] < run["steps"] for run in runs for resume in run["resumes"])


def last_episodes(run: Path, cuda: bool) -> pd.DataFrame:
    episodes = read_episodes(run)
    return episodes[episodes["split"] == "train"].tail(100)[["task", "return"]]


def pooled_curves(run: Path, cuda: bool) -> pd.DataFrame:
    """The mean over a run's agents and tasks."""
    return curves(run, cuda).groupby(["split", "step"], as_index=False)[["return"]].mean()
