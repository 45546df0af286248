"""Measurements that only read episodes.csv."""

from pathlib import Path

import pandas as pd

from analysis.episodes import final_returns, last_training, mean_curves, read_episodes
from analysis.files import read_json


def curves(run: Path, cuda: bool, split: str | None = None) -> pd.DataFrame:
    table = mean_curves(read_episodes(run), read_json(run / "result.json")["steps"])
    return (table[table["split"] == split] if split else table).rename(columns={"agent": "seed"})


def scores(run: Path, cuda: bool) -> pd.DataFrame:
    return final_returns(read_episodes(run)).reset_index()


def last_episodes(run: Path, cuda: bool) -> pd.DataFrame:
    return last_training(read_episodes(run))[["task", "return"]]


def pooled_curves(run: Path, cuda: bool) -> pd.DataFrame:
    """The mean over a run's agents and tasks."""
    return curves(run, cuda).groupby(["split", "step"], as_index=False)[["return"]].mean()
