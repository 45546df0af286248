"""Scores across games: normalised, aggregated and compared."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import pandas as pd

from analysis.intervals import interquartile_mean, probability_of_improvement
from analysis.ranges import RANGES
from reproduce.model.claims import Comparison
from reproduce.model.frames import matrix, where
from reproduce.model.table import Published, Table, ours
from reproduce.papers.cssc import published
from reproduce.papers.cssc.runs import Suite


@cache
def line(suite: str, game: str) -> tuple[float, float]:
    """Offset and slope. On Atari, random play is 0 and a human 1."""
    if suite == "atari":
        random, human = published.RANDOM_AND_HUMAN[game]
        return -random / (human - random), 1 / (human - random)
    low, high = RANGES[game.capitalize()]["Hard" if suite == "hard" else "Easy"]
    return -low / (high - low), 1 / (high - low)


def normalise(suite: Suite, game: str, score: float) -> float:
    offset, slope = line(suite.name, game)
    return offset + slope * score


def finals(data: pd.DataFrame, suite: Suite, split: str, method: str) -> pd.DataFrame:
    """The rows of final returns. On Atari they are the last training episodes'."""
    logged = split if suite.name == "atari" else f"final_{split}"
    return where(data, kind="scores", suite=suite.name, split=logged, method=method)


def raw(data: pd.DataFrame, suite: Suite, split: str, method: str) -> pd.DataFrame:
    """Final returns, seeds × games."""
    return matrix("return", finals(data, suite, split, method))


def normalised(data: pd.DataFrame, suite: Suite, split: str, method: str) -> pd.DataFrame:
    return raw(data, suite, split, method).apply(
        lambda column: normalise(suite, column.name, column)
    )


def paper_mean(suite: Suite, split: str, method: str, games: Sequence[str] = ()) -> float:
    """The mean normalised score that the paper's per-game table implies, by default over all."""
    games = games or published.games(suite.paper)
    return sum(normalise(suite, g, suite.paper[g, split, method].mean) for g in games) / len(games)


def compare(
    label: str, higher: pd.DataFrame, lower: pd.DataFrame, excuse: str | None, **more: Any
) -> Comparison:
    """Of two seeds × games matrices. The unit is a seed, or with fewer than 3 of them a game."""
    if min(len(higher), len(lower)) >= 3:
        by_seed = higher.mean(axis=1), lower.mean(axis=1)
        return Comparison(label, *by_seed, paired=False, excuse=excuse, **more)
    by_game = higher.mean().rename_axis("game"), lower.mean().rename_axis("game")
    return Comparison(label, *by_game, excuse=excuse, **more)


def each_game(
    label: str, higher: pd.DataFrame, lower: pd.DataFrame, **more: Any
) -> Iterator[Comparison]:
    """What stands beside a comparison that pools these games."""
    for game in higher.columns.intersection(lower.columns) if higher.shape[1] > 1 else ():
        yield Comparison(f"{game}, {label}", higher[game], lower[game], paired=False, **more)


def aggregate_table(data: pd.DataFrame, suites: Sequence[Suite], methods: Sequence[str]) -> Table:
    rows = []
    for suite in suites:
        for split in dict.fromkeys(split for _, split, _ in suite.paper):
            base = normalised(data, suite, split, "base")
            for method in methods:
                scores = normalised(data, suite, split, method)
                comparable = scores.size and list(scores) == list(base)
                chance: object = probability_of_improvement(scores, base) if comparable else None
                if comparable and suite.excuse(data, ["base", method], scores):
                    chance = "n/a"
                quoted = any(key[2] == method for key in suite.paper)
                rows.append(
                    [
                        f"{suite.name}, {split}",
                        method,
                        Published(paper_mean(suite, split, method, list(scores))) if quoted else "",
                        ours(scores.mean(axis=1)),
                        interquartile_mean(scores) if scores.size else None,
                        "" if method == "base" else chance,
                        suite.mark(data, [method], scores),
                    ]
                )
    title = (
        "Normalised scores across games. The first mean is recomputed from the published scores, "
        "on the games that we ran. The interquartile mean (IQM) and the probability of improvement "
        "have stratified bootstrap intervals, which need several seeds and are too narrow with few."
    )
    return Table(
        title,
        ["set", "method", "mean, published", "mean, ours", "IQM", "P(beats base)", "blind play"],
        rows,
        3,
    )
