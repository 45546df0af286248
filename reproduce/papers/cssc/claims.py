"""What the CSSC paper says of its scores, and the comparisons that test each sentence."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd

from reproduce.model.claims import Claim, Comparison, Expected
from reproduce.model.frames import matrix
from reproduce.papers.cssc import published
from reproduce.papers.cssc.runs import ALL, ATARI, BIGRAM, EASY, HARD, PPO, Suite
from reproduce.papers.cssc.statistics import (
    compare,
    each_game,
    line,
    normalise,
    normalised,
    paper_mean,
    raw,
)

SPLITS = ("train", "test")
FEWEST_GAMES = 6  # Winning all of fewer is within chance.


def papers_lead(
    suite: Suite, higher: tuple[str, str], lower: tuple[str, str], games: Sequence[str]
) -> float | None:
    """Between two pairs of split and method, on the games that we ran."""
    if not games or any((games[0], *arm) not in suite.paper for arm in (higher, lower)):
        return None
    return paper_mean(suite, *higher, games) - paper_mean(suite, *lower, games)


def lead(suite: Suite, split: str, method: str, data: pd.DataFrame) -> Iterator[Comparison]:
    cssc, base = (normalised(data, suite, split, m) for m in (method, "base"))
    label, excuse = f"{method} minus base", suite.excuse(data, ["base", method], base)
    paper = papers_lead(suite, (split, method), (split, "base"), list(base))
    yield compare(label, cssc, base, excuse, paper=paper)
    yield from each_game(label, cssc, base, role="beside", excuse=excuse)


def expected_gains(suite: Suite, split: str, method: str) -> dict[str, Expected]:
    gains = {}
    for game in published.games(suite.paper):
        cssc, base = (suite.paper[game, split, each] for each in (method, "base"))
        slope, deviation = line(suite.name, game)[1], math.hypot(cssc.sd or 0, base.sd or 0)
        gains[game + suite.suffix] = Expected(slope * (cssc.mean - base.mean), slope * deviation)
    return gains


def improves(suite: Suite, split: str, method: str, section: str) -> Claim:
    figures = published.NORMALISED[suite.name, split]
    return Claim(
        f"{method.capitalize()} CSSC raises Rainbow's {split} score in {suite.name} mode",
        f"section {section}; the paper has {figures['base']:.4f} and {figures[method]:.4f}",
        partial(lead, suite, split, method),
        expected=expected_gains(suite, split, method),
    )


def gains_as_much(data: pd.DataFrame) -> Iterator[Comparison]:
    """At least half of the lead that the paper has on the same games."""
    for method in ALL[1:]:
        cssc, base = (normalised(data, EASY, "test", m) for m in (method, "base"))
        half = (papers_lead(EASY, ("test", method), ("test", "base"), list(base)) or 0) / 2
        label = f"{method} minus base, minus half of the paper's lead"
        yield compare(label, cssc - half, base, EASY.excuse(data, ALL, base), paper=half)


def named_games(
    suite: Suite, games: Sequence[str], pairs: Sequence[tuple[str, str]], data: pd.DataFrame
) -> Iterator[Comparison]:
    """Bigram on the first split of each pair against the baseline on the second."""
    for higher, lower in pairs:
        label, arms = f"bigram {higher} minus base {lower}", [(higher, "bigram"), (lower, "base")]
        cssc, base = (normalised(data, suite, *arm).filter(games) for arm in arms)
        excuse = suite.excuse(data, BIGRAM, base)
        paper = papers_lead(suite, arms[0], arms[1], list(base))
        yield compare(label, cssc, base, excuse, paper=paper)
        yield from each_game(label, cssc, base, role="refutes", excuse=excuse)


def quadruples_bigfish(data: pd.DataFrame) -> list[Comparison]:
    """We read "nearly 4x" as at least three times."""
    cssc, base = (raw(data, HARD, "train", m).filter(["Bigfish"]) for m in ("bigram", "base"))
    theirs = [published.HARD["Bigfish", "train", m].mean for m in ("bigram", "base")]
    label, excuse = "bigram minus three times base", HARD.excuse(data, BIGRAM, base)
    return [compare(label, cssc, 3 * base, excuse, paper=theirs[0] - 3 * theirs[1])]


def narrows_gap(suite: Suite, method: str, data: pd.DataFrame) -> Iterator[Comparison]:
    base, cssc = (
        normalised(data, suite, "train", m) - normalised(data, suite, "test", m)
        for m in ("base", method)
    )
    excuse = suite.excuse(data, ["base", method], base)
    label = f"train-test gap, base minus {method}"
    yield compare(label, base, cssc, excuse)
    yield from each_game(label, base, cssc, role="beside", excuse=excuse)


def most_games(suite: Suite, split: str, data: pd.DataFrame) -> Iterator[Comparison]:
    """A count of games; or where they are too few to count, their pooled score."""
    cssc, base = (normalised(data, suite, split, method) for method in ("bigram", "base"))
    leads = (cssc.mean() - base.mean()).dropna().rename_axis("game")
    if len(leads) < FEWEST_GAMES:
        yield from lead(suite, split, "bigram", data)
        return
    theirs = [papers_lead(suite, (split, "bigram"), (split, "base"), [g]) or 0 for g in leads.index]
    paper = sum(each > 0 for each in theirs) / len(theirs) - 0.5
    label, excuse = "share of games improved, minus a half", suite.excuse(data, BIGRAM, leads.index)
    yield Comparison(label, leads, 0.5, wins=True, excuse=excuse, paper=paper)
    yield from each_game("bigram minus base", cssc, base, role="beside", excuse=excuse)


def learns_sooner(data: pd.DataFrame) -> Iterator[Comparison]:
    for suite in (EASY, HARD):
        cssc, base = (
            matrix("return", data, kind="curves", suite=suite.name, split="test", method=m).apply(
                lambda column, suite=suite: normalise(suite, column.name, column)
            )
            for m in ("bigram", "base")
        )
        label = f"mean height of the test curve, bigram minus base, {suite.name} mode"
        yield compare(label, cssc, base, suite.excuse(data, BIGRAM, base))


TABLE1 = [
    *(improves(EASY, split, "unigram", "5.2") for split in SPLITS),
    Claim(
        "The gains on test levels are as large as the paper's, to within a half",
        "section 5.2; the paper has 64% with unigrams and 85% with bigrams",
        gains_as_much,
    ),
]
TABLE2 = [
    improves(suite, split, "bigram", section)
    for suite, section in ((EASY, "5.2"), (HARD, "5.3"))
    for split in SPLITS
]
TABLE5 = [
    Claim(
        "CSSC improves the test score on most games",
        "abstract; bigram leads on 11 of 12",
        partial(most_games, EASY, "test"),
    ),
    Claim(
        "CSSC improves the training score on most games",
        "section 5.2",
        partial(most_games, EASY, "train"),
    ),
    Claim(
        "On StarPilot, Chaser and BigFish, CSSC's test score beats Rainbow's training score",
        "section 5.2; the paper has 43.40 against 27.79 on StarPilot",
        partial(named_games, EASY, ["Starpilot", "Chaser", "Bigfish"], [("test", "train")]),
    ),
]
TABLE6 = [
    Claim(
        "CSSC improves both scores on BigFish, Dodgeball, StarPilot, FruitBot and BossFight",
        "section 5.3",
        partial(
            named_games,
            HARD,
            ["Bigfish", "Dodgeball", "Starpilot", "Fruitbot", "Bossfight"],
            [(split, split) for split in SPLITS],
        ),
    ),
    Claim(
        "On BigFish in hard mode, CSSC scores nearly 4 times as much as Rainbow",
        "section 5.3; the paper has 1.88 and 7.22",
        quadruples_bigfish,
    ),
]
TABLE7 = [
    Claim(
        "CSSC reduces PPO's gap between training and test",
        "section 5.4",
        lambda data: (part for method in ALL[1:] for part in narrows_gap(PPO, method, data)),
    ),
    Claim(
        "CSSC raises PPO's test score",
        "section 1, as enhancing generalisation 'on existing RL methods'",
        lambda data: (part for method in ALL[1:] for part in lead(PPO, "test", method, data)),
    ),
]
TABLE8 = [
    Claim(
        "Bigram CSSC improves Rainbow on most Atari games",
        "section 5.5; the paper counts 23 of 38",
        partial(most_games, ATARI, "train"),
    )
]
DATA_EFFICIENCY = Claim("CSSC makes Rainbow more data-efficient", "section 1", learns_sooner)
