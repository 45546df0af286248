"""What a comparison reports of the final scores: means, gaps, differences and aggregates.

The aggregates are those that Agarwal et al. (2021) recommend.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from analysis.intervals import (
    Interval,
    above_blind_play,
    difference_interval,
    interquartile_mean,
    mean_interval,
    probability_of_improvement,
)
from analysis.scoring.games import game_of
from analysis.scoring.tidy import BLIND, BLIND_COLUMNS, LEVELS, NO_SCORES

LIKE_BLIND_PLAY, NONE, INCOMPLETE = "not above blind play", "none", "incomplete"

Arms = dict[tuple[str, str], pd.DataFrame]  # Final scores, by method and split.
Matrices = dict[str, pd.DataFrame]  # Runs × games, by method.


class Estimate(NamedTuple):
    of: str  # A task; or for an aggregate, a suite and its levels.
    measure: str  # Such as "unseen", "gap" or "IQM".
    method: str
    value: Interval | float | None
    note: str = ""  # A caution, or why there is no value.


class Suite(NamedTuple):
    """Normalised scores on one split of some games."""

    title: str
    split: str
    arms: Arms  # Of both splits.
    matrices: Matrices  # Of the methods that have as many scores on every game.
    references: Matrices  # Blind play or published means, as one run each.


def arms_of(scores: pd.DataFrame) -> Arms:
    return dict(iter(scores.groupby(["method", "split"], sort=False)))


def pairs_of(scores: pd.DataFrame) -> list[tuple[str, str]]:
    """(baseline, method): each pair of up to three methods, and of more, each with the first."""
    methods: Sequence[str] = scores["method"].unique()
    pairs = combinations(methods, 2)
    return [pair for pair in pairs if len(methods) <= 3 or pair[0] == methods[0]]


def caution(arm: pd.DataFrame | None) -> str:
    """`LIKE_BLIND_PLAY`, if blind play was measured and the arm is not above it."""
    if arm is None or (arm := arm.dropna(subset="blind_threshold")).empty:
        return ""
    is_above = above_blind_play(arm["score"].mean(), arm["blind_threshold"].mean())
    return "" if is_above else LIKE_BLIND_PLAY


def failures(arm: pd.DataFrame) -> str:
    failed = arm["seed"][arm["score"].isna()].nunique()
    return f"{failed} of {arm['seed'].nunique()} seeds failed" if failed else ""


def can_compare(pair: tuple[str, str], split: str, arms: Arms) -> bool:
    """Both must be above blind play where they trained, and on `split` at least one of them."""
    if any(failures(arms[name, split]) or caution(arms.get((name, "train"))) for name in pair):
        return False
    return not all(caution(arms[name, split]) for name in pair)


def means(scores: pd.DataFrame) -> Iterator[Estimate]:
    for task, rows in scores.groupby("task", sort=False):
        arms = arms_of(rows)
        for split, blind in rows.groupby("split")["blind"].mean().dropna().items():
            yield Estimate(task, LEVELS[split], BLIND, blind)
        for (method, split), arm in arms.items():
            value = None if failures(arm) else mean_interval(arm["score"])
            yield Estimate(task, LEVELS[split], method, value, failures(arm) or caution(arm))
        for method in rows["method"].unique():
            if (method, "train") in arms and (method, "test") in arms:
                train, test = (arms[method, split].set_index("seed")["score"] for split in LEVELS)
                if (gaps := train - test).hasnans or caution(arms[method, "train"]):
                    yield Estimate(task, "gap", method, None, NONE)
                else:
                    yield Estimate(task, "gap", method, mean_interval(gaps))


def differences(scores: pd.DataFrame) -> Iterator[Estimate]:
    pairs = pairs_of(scores)
    for task, rows in scores.groupby("task", sort=False):
        arms = arms_of(rows)
        for split, levels in LEVELS.items():
            for old, new in pairs:
                if (old, split) not in arms or (new, split) not in arms:
                    continue
                if can_compare((old, new), split, arms):
                    lead = difference_interval(arms[new, split]["score"], arms[old, split]["score"])
                    yield Estimate(task, levels, f"{new} − {old}", lead)
                else:
                    yield Estimate(task, levels, f"{new} − {old}", None, NONE)


def normalised(table: pd.DataFrame) -> pd.DataFrame:
    """The rows whose task has a range, on that range's scale, with their suite."""
    games = {task: game for task in table["task"].unique() if (game := game_of(task))}
    rows = table[table["task"].isin(games)]
    low = rows["task"].map({task: game.low for task, game in games.items()})
    high = rows["task"].map({task: game.high for task, game in games.items()})
    suite = rows["task"].map({task: game.suite for task, game in games.items()})
    scaled = {name: (rows[name] - low) / (high - low) for name in ["score", *BLIND_COLUMNS]}
    return rows.assign(suite=suite, **scaled)


def matrices_of(rows: pd.DataFrame) -> Matrices:
    """Every game counts for every method: leaving out those that it failed would flatter it."""
    games, matrices = sorted(rows["task"].unique()), {}
    for method, own in rows.groupby("method", sort=False):
        own = own.sort_values("seed", key=lambda seeds: seeds.astype(str))
        own = own.assign(run=own.groupby("task").cumcount())
        matrix = own.pivot(index="run", columns="task", values="score").reindex(columns=games)
        if np.isfinite(matrix).all(axis=None):
            matrices[method] = matrix
    return matrices


def published_means(scores: pd.DataFrame, published: pd.DataFrame) -> Iterator[Estimate]:
    for row in published[published["task"].isin(scores["task"])].itertuples():
        yield Estimate(row.task, LEVELS[row.split], row.method, row.score)


def suites(scores: pd.DataFrame, published: pd.DataFrame = NO_SCORES) -> Iterator[Suite]:
    for name, both in normalised(scores).groupby("suite"):
        for split, levels in LEVELS.items():
            if (rows := both[both["split"] == split]).empty:
                continue
            title = name if (name, split) == ("Atari", "train") else f"{name}, {levels}"
            blind = rows.groupby("task")["blind"].mean()
            references = {} if blind.hasnans else {BLIND: blind.to_frame().T}
            theirs = published[(published["split"] == split) & published["task"].isin(rows["task"])]
            if set(theirs["task"]) == set(rows["task"]):
                references |= matrices_of(normalised(theirs))
            yield Suite(title, split, arms_of(both), matrices_of(rows), references)


def averages(suite: Suite) -> Iterator[Estimate]:
    for (method, split), arm in suite.arms.items():
        if split != suite.split:
            continue
        if (matrix := suite.matrices.get(method)) is None:
            yield Estimate(suite.title, "mean", method, None, failures(arm) or INCOMPLETE)
        else:
            mean = mean_interval(matrix.mean(axis=1))
            yield Estimate(suite.title, "mean", method, mean, caution(arm))
            yield Estimate(suite.title, "IQM", method, interquartile_mean(matrix), caution(arm))
    for name, matrix in suite.references.items():
        yield Estimate(suite.title, "mean", name, float(matrix.mean(axis=None)))
        yield Estimate(suite.title, "IQM", name, interquartile_mean(matrix).mean)


def aggregates(scores: pd.DataFrame, published: pd.DataFrame = NO_SCORES) -> Iterator[Estimate]:
    for suite in suites(scores, published):
        yield from averages(suite)
        for old, new in pairs_of(scores):
            if old not in suite.matrices or new not in suite.matrices:
                continue
            if can_compare((old, new), suite.split, suite.arms):
                chance = probability_of_improvement(suite.matrices[new], suite.matrices[old])
                yield Estimate(suite.title, f"P(beats {old})", new, chance)
            else:
                yield Estimate(suite.title, f"P(beats {old})", new, None, NONE)
