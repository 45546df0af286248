"""Scores by seed and game: normalised, and compared with each other and with the paper's."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import pandas as pd

from analysis.intervals import Interval
from analysis.scoring.games import RANGES
from reproduce.model.claims import FEWEST_UNITS, Comparison, strength
from reproduce.model.frames import matrix, present, unless_stopped, where
from reproduce.papers import blind_check
from reproduce.papers.cssc import published
from reproduce.papers.cssc.runs import ATARI, HARD, SPLITS, Suite


class Arm(NamedTuple):
    """One method's final score on "train" or "test", or the "gap" from the first to the second.

    With `curve`, it is the mean height of the learning curve instead.
    """

    split: str
    method: str
    curve: bool = False


@cache
def minimum_and_range(suite: Suite, game: str) -> tuple[float, float]:
    """On Atari, the minimum is random play and the range reaches to a human."""
    if suite is ATARI:
        low, high = (suite.paper[game, "train", who].mean for who in ("random", "human"))
    else:
        low, high = RANGES[game.capitalize()]["Hard" if suite is HARD else "Easy"]
    return low, high - low


def raw(data: pd.DataFrame, suite: Suite, arm: Arm) -> pd.DataFrame:
    """Returns, seeds × games."""
    if arm.split == "gap":
        train, test = (raw(data, suite, Arm(split, arm.method)) for split in SPLITS)
        return train - test
    rows = where(data, suite=suite.name, method=arm.method)
    if arm.curve:
        rows = where(rows, kind="curves", split=arm.split)
        return matrix("return", unless_stopped(rows) if arm.split == "train" else rows)
    return matrix("return", rows, split=f"final_{arm.split}")


def played(data: pd.DataFrame, suite: Suite) -> list[str]:
    return present("game", data, suite=suite.name)


def normalised(suite: Suite, scores: pd.DataFrame) -> pd.DataFrame:
    """Of returns with a column for each game."""
    minima = [minimum_and_range(suite, game)[0] for game in scores]
    return (scores - minima) / [minimum_and_range(suite, game)[1] for game in scores]


def comparable(suite: Suite, scores: pd.DataFrame) -> pd.DataFrame:
    """One game keeps its own units. Several are normalised."""
    return scores if scores.shape[1] == 1 else normalised(suite, scores)


def mean_score(suite: Suite, by_game: dict[str, float]) -> float:
    return float(comparable(suite, pd.DataFrame([by_game], dtype=float)).mean().mean())


def paper_mean(suite: Suite, split: str, method: str, games: Sequence[str] = ()) -> float:
    """The mean normalised score that the paper's per-game table implies, by default over all."""
    games = games or published.games(suite.paper)
    scores = pd.DataFrame({game: [suite.paper[game, split, method].mean] for game in games})
    return float(normalised(suite, scores).mean(axis=None))


def papers_score(suite: Suite, arm: Arm, games: Sequence[str]) -> float:
    """NaN where the paper has none."""
    if arm.split == "gap":
        train, test = (papers_score(suite, Arm(split, arm.method), games) for split in SPLITS)
        return train - test
    keys = {game: (game, arm.split, arm.method) for game in games}
    if arm.curve or not set(keys.values()) <= suite.paper.keys():
        return math.nan
    return mean_score(suite, {game: suite.paper[key].mean for game, key in keys.items()})


def our_score(data: pd.DataFrame, suite: Suite, arm: Arm, games: Sequence[str]) -> float:
    return mean_score(suite, dict(raw(data, suite, arm).mean().filter(games)))


def blind_score(data: pd.DataFrame, suite: Suite, split: str, games: Sequence[str]) -> float:
    blind = {
        game: blind_check.better(data, split, agent=suite.agent, played=game + suite.suffix).mean()
        for game in games
    }
    return mean_score(suite, blind)


def generalises(data: pd.DataFrame, suite: Suite, method: str, games: Sequence[str]) -> bool:
    return suite.blind_label(data, "test", [method], games) == "above"


def compare(
    label: str,
    higher: pd.DataFrame,
    lower: pd.DataFrame,
    untested: str | None,
    paired: bool = False,
) -> Comparison:
    """Of two seeds × games matrices. The unit is a seed; with too few and many games, a game."""
    if min(len(higher), len(lower)) >= FEWEST_UNITS or higher.shape[1] == 1:
        return Comparison(label, higher.mean(axis=1), lower.mean(axis=1), paired, untested=untested)
    by_game = higher.mean().rename_axis("game"), lower.mean().rename_axis("game")
    return Comparison(label, *by_game, untested=untested)


def improvement(data: pd.DataFrame, suite: Suite, split: str, method: str) -> Interval | None:
    """The difference from Rainbow and its interval, in percent of Rainbow's normalised score.

    None where that means nothing: with too few units, on other games than Rainbow's, between
    agents that play no better than blind, or over a score near or below zero.
    """
    arms = ["base", method]
    base, own = (normalised(suite, raw(data, suite, Arm(split, arm))) for arm in arms)
    if own.empty or list(own) != list(base) or suite.why_untested(data, arms, own):
        return None
    if "above" not in [suite.blind_label(data, split, [arm], own) for arm in arms]:
        return None
    if (rainbow := base.mean(axis=None)) <= 0.01:
        return None
    gain = compare("", 100 * own / rainbow, 100 * base / rainbow, None).interval()
    return gain if gain and gain.n >= FEWEST_UNITS else None


def difference(
    label: str, data: pd.DataFrame, suite: Suite, higher: Arm, lower: Arm, games: Sequence[str]
) -> Comparison:
    """Over these games, with the paper's difference on them, and our baseline's strength."""
    above, below = (comparable(suite, raw(data, suite, a).filter(games)) for a in (higher, lower))
    methods = [lower.method, higher.method]
    untested = suite.why_untested(data, methods, games)
    on_unseen = higher.split == lower.split == "test"
    if not untested and on_unseen and not any(generalises(data, suite, m, games) for m in methods):
        untested = "neither is above blind play on unseen levels, so neither generalises"
    if len(games) > 1:
        label += ", normalised"
    part = compare(label, above, below, untested, suite.paired)
    paper = papers_score(suite, higher, games) - papers_score(suite, lower, games)
    if math.isnan(paper):
        return part
    base = Arm("test" if on_unseen else "train", "base")
    blind = blind_score(data, suite, base.split, games)
    own, theirs = our_score(data, suite, base, games), papers_score(suite, base, games)
    return replace(part, paper=paper, strength=strength(own - blind, theirs - blind))
