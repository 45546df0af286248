"""The tidy table, which files, runs and sweeps all become.

A row is one score of one seed of a method, on a task and a split. With a `step`, it is a point of a
learning curve. Without one it is the run's final score, whose split is train or test, and which is
NaN if the seed failed. A final score may have `blind`, the mean return of the better blind policy
on the same levels, and `blind_threshold`, the upper end of both policies' 95% intervals.
"""

import pandas as pd

RUN = ["method", "task", "split", "seed"]
BLIND_COLUMNS = ["blind", "blind_threshold"]
COLUMNS = [*RUN, "step", "score", *BLIND_COLUMNS]
NO_SCORES = pd.DataFrame(columns=COLUMNS)

BLIND = "blind play"
LEVELS = {"train": "training", "test": "unseen"}
# The split that each final evaluation in episodes.csv scores.
FINAL_SPLITS = {"eval": "train", "final_train": "train", "final_test": "test"}


def tidy(*parts: pd.DataFrame) -> pd.DataFrame:
    """One table of `parts`, with exactly `COLUMNS`."""
    table = pd.concat(parts, ignore_index=True).reindex(columns=COLUMNS)
    return table.astype(dict.fromkeys(["step", "score", *BLIND_COLUMNS], float))


def final_scores(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["step"].isna()]


def curve_points(table: pd.DataFrame) -> pd.DataFrame:
    """The rows that make lines: those of a task and split with more than one step."""
    points = table.dropna(subset="step")
    return points[points.groupby(["task", "split"])["step"].transform("nunique") > 1]


def logged_scores(finals: pd.DataFrame) -> pd.DataFrame:
    """Tidy rows from the mean returns of final evaluations, with the splits of episodes.csv."""
    finals = finals[finals["split"].isin(FINAL_SPLITS)]
    splits = finals["split"].map(FINAL_SPLITS)
    return finals.assign(split=splits, step=float("nan"), score=finals["return"])


def logged_curves(curves: pd.DataFrame) -> pd.DataFrame:
    """The same from mean returns by step. The final test ends the curve of the earlier ones."""
    curves = curves[curves["split"] != "final_train"].replace({"split": {"final_test": "test"}})
    return curves.assign(score=curves["return"])
