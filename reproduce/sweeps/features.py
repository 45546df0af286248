"""What each method of a sweep did to the features: a table, and the values behind it."""

import pandas as pd

from analysis.intervals import mean_interval
from analysis.scoring.estimates import Estimate
from analysis.scoring.games import title_of
from analysis.scoring.tables import Table
from reproduce.model.frames import where

CAPTION = (
    "The features on unseen levels, over each agent's own play: the mean over seeds, with its 95% "
    "t interval. The untrained network sees the same states, labelled with the agent's actions. "
    "Features are not measured where a run's weights are missing or its network cannot be rebuilt."
)


def feature_rows(data: pd.DataFrame) -> pd.DataFrame:
    columns = ["method", "played", "seed", "statistic", "network", "value"]
    rows = where(data, kind="feature_statistics").reindex(columns=columns)
    return rows.rename(columns={"played": "task"})


def feature_table(rows: pd.DataFrame, scores: pd.DataFrame) -> Table:
    """A method that lacks any of its seeds gets no mean."""
    estimates = []
    for (task, statistic, network), own in rows.groupby(
        ["task", "statistic", "network"], sort=False
    ):
        of = f"{title_of(task)}: {statistic}"
        for method, scored in where(scores, task=task).groupby("method", sort=False):
            values = where(own, method=method)["value"]
            if len(values) == scored["seed"].nunique():
                estimates.append(Estimate(of, network, method, mean_interval(values)))
            else:
                estimates.append(Estimate(of, network, method, None, "not measured"))
    return Table("features", CAPTION, ("features", "network"), estimates)
