"""What the CSSC paper says of its scores, and the comparisons that test each sentence."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

from reproduce.model.claims import Claim, Comparison, Expected, Role
from reproduce.papers.cssc import published
from reproduce.papers.cssc.runs import ALL, ATARI, EASY, HARD, PPO, SPLITS, Suite
from reproduce.papers.cssc.statistics import (
    Arm,
    difference,
    minimum_and_range,
    played,
    raw,
)

FEWEST_GAMES = 6  # Winning all of fewer is within chance.
unpaired = partial(Claim, paired=False)


def with_each_game(
    label: str,
    data: pd.DataFrame,
    suite: Suite,
    arms: tuple[Arm, Arm],
    games: Sequence[str],
    role: Role = "beside",
) -> Iterator[Comparison]:
    """The mean over the games, which decides, and then each of them."""
    yield difference(label, data, suite, *arms, games)
    for game in games if len(games) > 1 else ():
        yield replace(difference(f"{game}, {label}", data, suite, *arms, [game]), role=role)


def lead(suite: Suite, split: str, method: str, data: pd.DataFrame) -> Iterator[Comparison]:
    arms = Arm(split, method), Arm(split, "base")
    return with_each_game(f"{method} minus base", data, suite, arms, played(data, suite))


def expected_gains(suite: Suite, split: str, method: str) -> dict[str, Expected]:
    gains = {}
    for game in published.games(suite.paper):
        cssc, base = (suite.paper[game, split, each] for each in (method, "base"))
        _, span = minimum_and_range(suite, game)
        gain, deviation = cssc.mean - base.mean, math.hypot(cssc.sd or 0, base.sd or 0)
        gains[game + suite.suffix] = Expected(gain / span, deviation / span)
    return gains


def improves(suite: Suite, split: str, method: str, section: str) -> Claim:
    figures = published.NORMALISED[suite.name, split]
    return unpaired(
        f"{method.capitalize()} CSSC raises Rainbow's {split} score in {suite.name} mode",
        f"section {section}; the paper has {figures['base']:.4f} and {figures[method]:.4f}",
        partial(lead, suite, split, method),
        expected=expected_gains(suite, split, method),
    )


def gains_as_much(data: pd.DataFrame) -> Iterator[Comparison]:
    """At least half of the lead that the paper has on the same games, in proportion."""
    for method in ALL[1:]:
        part = next(lead(EASY, "test", method, data))
        yield replace(
            part,
            label=f"{part.label}, minus half of the paper's lead",
            higher=part.higher - (part.expected or 0) / 2,
            paper=(part.paper or 0) / 2,
        )


def named_games(
    suite: Suite, games: Sequence[str], pairs: Sequence[tuple[str, str]], data: pd.DataFrame
) -> Iterator[Comparison]:
    """Bigram on the first split of each pair against the baseline on the second."""
    games = [game for game in games if game in played(data, suite)]
    for higher, lower in pairs:
        arms = Arm(higher, "bigram"), Arm(lower, "base")
        label = f"bigram {higher} minus base {lower}"
        yield from with_each_game(label, data, suite, arms, games, role="refutes")


def quadruples_bigfish(data: pd.DataFrame) -> list[Comparison]:
    """We read "nearly 4x" as at least three times. BigFish's minimum is 0."""
    label, arms = "bigram minus three times base", [Arm("train", m) for m in ("bigram", "base")]
    part = difference(label, data, HARD, arms[0], arms[1], ["Bigfish"])
    cssc, base = (published.HARD["Bigfish", "train", arm.method].mean for arm in arms)
    return [replace(part, lower=3 * part.lower, paper=cssc - 3 * base)]


def narrows_gap(suite: Suite, method: str, data: pd.DataFrame) -> Iterator[Comparison]:
    label, arms = f"train-test gap, base minus {method}", (Arm("gap", "base"), Arm("gap", method))
    return with_each_game(label, data, suite, arms, played(data, suite))


def most_games(suite: Suite, split: str, data: pd.DataFrame) -> list[Comparison]:
    """A count of games; or where they are too few to count, their pooled score."""
    together, *each = lead(suite, split, "bigram", data)
    if len(each) < FEWEST_GAMES:
        return [together, *each]
    cssc, base = (raw(data, suite, Arm(split, method)).mean() for method in ("bigram", "base"))
    count = Comparison(
        "share of games improved, minus a half",
        (cssc - base).rename_axis("game"),
        0.5,
        wins=True,
        untested=together.untested,
        paper=sum((part.paper or 0) > 0 for part in each) / len(each) - 0.5,
    )
    return [count, *each]


def raises_ppos_score(data: pd.DataFrame) -> Iterator[Comparison]:
    for method in ALL[1:]:
        yield from lead(PPO, "test", method, data)
    for method in ALL[1:]:
        for part in lead(PPO, "train", method, data):
            yield replace(part, label=f"{part.label}, on training levels", role="beside")


def learns_sooner(data: pd.DataFrame) -> Iterator[Comparison]:
    cssc, base = (Arm("test", method, curve=True) for method in ("bigram", "base"))
    for suite in (EASY, HARD):
        label = f"mean height of the test curve, bigram minus base, {suite.name} mode"
        if games := played(data, suite):
            yield difference(label, data, suite, cssc, base, games)


TABLE1 = [
    *(improves(EASY, split, "unigram", "5.2") for split in SPLITS),
    unpaired(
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
    unpaired(
        "CSSC improves the test score on most games",
        "abstract; bigram leads on 11 of 12",
        partial(most_games, EASY, "test"),
    ),
    unpaired(
        "CSSC improves the training score on most games",
        "section 5.2",
        partial(most_games, EASY, "train"),
    ),
    unpaired(
        "On StarPilot, Chaser and BigFish, CSSC's test score beats Rainbow's training score",
        "section 5.2; the paper has 43.40 against 27.79 on StarPilot",
        partial(named_games, EASY, ["Starpilot", "Chaser", "Bigfish"], [("test", "train")]),
    ),
]
TABLE6 = [
    unpaired(
        "CSSC improves both scores on BigFish, Dodgeball, StarPilot, FruitBot and BossFight",
        "section 5.3",
        partial(
            named_games,
            HARD,
            ["Bigfish", "Dodgeball", "Starpilot", "Fruitbot", "Bossfight"],
            [(split, split) for split in SPLITS],
        ),
    ),
    unpaired(
        "On BigFish in hard mode, CSSC scores nearly 4 times as much as Rainbow",
        "section 5.3; the paper has 1.88 and 7.22",
        quadruples_bigfish,
    ),
]
TABLE7 = [
    unpaired(
        "CSSC reduces PPO's gap between training and test",
        "section 5.4",
        lambda data: (part for method in ALL[1:] for part in narrows_gap(PPO, method, data)),
    ),
    unpaired(
        "CSSC raises PPO's test score",
        "section 1, as enhancing generalisation 'on existing RL methods'",
        raises_ppos_score,
    ),
]
TABLE8 = [
    unpaired(
        "Bigram CSSC improves Rainbow on most Atari games",
        "section 5.5; the paper counts 23 of 38",
        partial(most_games, ATARI, "train"),
    )
]
DATA_EFFICIENCY = unpaired("CSSC makes Rainbow more data-efficient", "section 1", learns_sooner)
