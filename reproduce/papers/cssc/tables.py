"""Tables 1, 2 and 5 to 8: final scores, across games and game by game."""

from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd

from reproduce.measures.logs import scores
from reproduce.model.claims import Claim, Comparison
from reproduce.model.frames import per, present
from reproduce.model.request import Request
from reproduce.model.table import Published, Table, ours
from reproduce.model.target import Need, Target
from reproduce.papers.cssc import published, small
from reproduce.papers.cssc.runs import ALL, ATARI, BIGRAM, EASY, HARD, PPO, Suite
from reproduce.papers.cssc.statistics import aggregate_table, compare, finals, normalised, raw

SPLITS = ("train", "test")


def needs(suites: Sequence[Suite], methods: Sequence[str], request: Request) -> Iterator[Need]:
    return (need for suite in suites for need in suite.needs(scores, methods, request))


def summary(
    suites: Sequence[Suite], methods: Sequence[str], request: Request, data: pd.DataFrame
) -> list[Table]:
    rows = []
    for suite in suites:
        for split in SPLITS:
            baseline = normalised(data, suite, split, "base")
            base = baseline.mean(axis=1).mean()
            for method in methods:
                own = normalised(data, suite, split, method)
                mean = ours(own.mean(axis=1))
                gains: list[str | None] = ["", ""]
                if method != "base":
                    # A gain over a baseline near or below zero, or on other games, means nothing.
                    meant = base > 0.01 and list(own) == list(baseline)
                    meant = meant and not suite.excuse(data, ["base", method], own)
                    gain = mean and (f"{100 * (mean.mean / base - 1):.2f}" if meant else "n/a")
                    gains = [f"{published.IMPROVEMENT[suite.name, split][method]:.2f}", gain]
                name = "Rainbow" if method == "base" else f"+ {method} CSSC"
                paper = Published(published.NORMALISED[suite.name, split][method])
                rows.append(
                    [suite.name, split, name, paper, mean, *gains, suite.mark(data, [method], own)]
                )
    columns = ["mode", "levels", "method", "paper", "ours", "gain (%), paper", "gain (%), ours"]
    columns.append("blind play")
    title = "Mean normalised score. Ours: mean [95% interval over seeds], on the games named below."
    return [Table(title, columns, rows, digits=4), aggregate_table(data, suites, methods)]


def by_game(
    suite: Suite, methods: Sequence[str], request: Request, data: pd.DataFrame
) -> list[Table]:
    splits = dict.fromkeys(split for _, split, _ in suite.paper)
    # Before any game is run, all get rows, to show the published figures.
    rows, games = [], published.games(suite.paper)
    shown = [game for game in games if game in (present("game", data) or games)]
    for split in splits:
        for game in shown:
            cells = [
                (
                    suite.paper.get((game, split, m), ""),
                    ours(per("seed", "return", finals(data, suite, split, m), game=game)),
                )
                for m in methods
            ]
            rows.append(
                [
                    game,
                    split,
                    *(cell for pair in cells for cell in pair),
                    suite.mark(data, methods, [game]),
                ]
            )
    source = "OpenAI" if suite.name == "openai" else "paper"
    sides = [f"{method}, {whose}" for method in methods for whose in (source, "ours")]
    columns = ["game", "split", *sides, "blind play"]
    title = "Raw return. Published: mean (sd). Ours: mean [95% interval over seeds]."
    others = ", ".join(game for game in games if game not in shown)
    footnote = f"Not run: {others}." if others else ""
    return [Table(title, columns, rows, footnote=footnote), aggregate_table(data, [suite], methods)]


def lead(suite: Suite, split: str, method: str, data: pd.DataFrame) -> list[Comparison]:
    cssc, base = (normalised(data, suite, split, m) for m in (method, "base"))
    return [compare(f"{method} minus base", cssc, base, suite.excuse(data, ["base", method], base))]


def improves(suite: Suite, split: str, method: str, section: str) -> Claim:
    figures = published.NORMALISED[suite.name, split]
    return Claim(
        f"{method.capitalize()} CSSC raises Rainbow's {split} score in {suite.name} mode",
        f"section {section}; the paper has {figures['base']:.4f} and {figures[method]:.4f}",
        partial(lead, suite, split, method),
    )


def named_games(
    suite: Suite, games: Sequence[str], pairs: Sequence[tuple[str, str]], data: pd.DataFrame
) -> Iterator[Comparison]:
    """Bigram on the first split of each pair against the baseline on the second."""
    for higher, lower in pairs:
        label = f"bigram {higher} minus base {lower}"
        cssc, base = (
            normalised(data, suite, *arm).reindex(columns=games)
            for arm in ((higher, "bigram"), (lower, "base"))
        )
        if min(len(cssc), len(base)) < 3:
            yield compare(label, cssc, base, suite.excuse(data, BIGRAM, base.dropna(axis=1)))
            continue
        for game in games:  # A named game that was not run keeps the claim from being supported.
            excuse = suite.excuse(data, BIGRAM, [game])
            yield compare(f"{game}, {label}", cssc[[game]], base[[game]], excuse)


def narrows_gap(suite: Suite, method: str, data: pd.DataFrame) -> list[Comparison]:
    base, cssc = (
        normalised(data, suite, "train", m) - normalised(data, suite, "test", m)
        for m in ("base", method)
    )
    excuse = suite.excuse(data, ["base", method], base)
    return [compare(f"train-test gap, base minus {method}", base, cssc, excuse)]


def most_games(suite: Suite, split: str, data: pd.DataFrame) -> list[Comparison]:
    base, cssc = (raw(data, suite, split, method).mean() for method in BIGRAM)
    leads = (cssc - base).dropna()
    wins = (leads > 0).rename_axis("game")
    label, excuse = "share of games improved, minus a half", suite.excuse(data, BIGRAM, leads.index)
    return [Comparison(label, wins, 0.5, wins=True, excuse=excuse)]


def detail(
    name: str, title: str, suite: Suite, methods: Sequence[str], claims: list[Claim]
) -> Target:
    return Target(
        "cssc",
        name,
        title,
        partial(needs, [suite], methods),
        partial(by_game, suite, methods),
        claims=claims,
    )


TARGETS = [
    Target(
        "cssc",
        "table1",
        "Rainbow's normalised scores in easy mode",
        partial(needs, [EASY], ALL),
        partial(summary, [EASY], ALL),
        claims=[improves(EASY, split, "unigram", "5.2") for split in SPLITS],
    ),
    Target(
        "cssc",
        "table2",
        "scores of Rainbow and bigram CSSC",
        partial(needs, [EASY, HARD], BIGRAM),
        partial(summary, [EASY, HARD], BIGRAM),
        claims=[
            improves(suite, split, "bigram", section)
            for suite, section in ((EASY, "5.2"), (HARD, "5.3"))
            for split in SPLITS
        ],
        study=small.STUDY,
    ),
    detail(
        "table5",
        "Rainbow in easy mode, game by game",
        EASY,
        ALL,
        [
            Claim(
                "CSSC improves the test score on most games",
                "abstract; bigram leads on 11 of 12",
                partial(most_games, EASY, "test"),
            ),
            Claim(
                "On StarPilot, Chaser and BigFish, CSSC's test score beats Rainbow's training "
                "score",
                "section 5.2; the paper has 43.40 against 27.79 on StarPilot",
                partial(named_games, EASY, ["Starpilot", "Chaser", "Bigfish"], [("test", "train")]),
            ),
        ],
    ),
    detail(
        "table6",
        "Rainbow in hard mode, game by game",
        HARD,
        BIGRAM,
        [
            Claim(
                "CSSC improves both scores on BigFish, Dodgeball, StarPilot, FruitBot and "
                "BossFight",
                "section 5.3; the paper has 1.88 and 7.22 on BigFish",
                partial(
                    named_games,
                    HARD,
                    ["Bigfish", "Dodgeball", "Starpilot", "Fruitbot", "Bossfight"],
                    [(s, s) for s in SPLITS],
                ),
            ),
        ],
    ),
    detail(
        "table7",
        "PPO in easy mode, game by game",
        PPO,
        ALL,
        [
            Claim(
                f"{method.capitalize()} CSSC reduces PPO's gap between training and test",
                "section 5.4",
                partial(narrows_gap, PPO, method),
            )
            for method in ALL[1:]
        ],
    ),
    detail(
        "table8",
        "Rainbow on Atari",
        ATARI,
        BIGRAM,
        [
            Claim(
                "Bigram CSSC improves Rainbow on most Atari games",
                "section 5.5; the paper counts 23 of 38",
                partial(most_games, ATARI, "train"),
            ),
        ],
    ),
]
