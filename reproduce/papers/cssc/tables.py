"""Tables 1, 2 and 5 to 8: final scores, across games and game by game."""

from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd

from reproduce.measures.logs import scores
from reproduce.model.claims import Claim
from reproduce.model.frames import per, present
from reproduce.model.request import Request
from reproduce.model.table import Published, Table, ours
from reproduce.model.target import Need, Target
from reproduce.papers.cssc import claims, published, small
from reproduce.papers.cssc.runs import ALL, ATARI, BIGRAM, EASY, HARD, PPO, Suite
from reproduce.papers.cssc.statistics import aggregate_table, finals, normalised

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


def detail(
    name: str, title: str, suite: Suite, methods: Sequence[str], tested: list[Claim]
) -> Target:
    return Target(
        "cssc",
        name,
        title,
        partial(needs, [suite], methods),
        partial(by_game, suite, methods),
        claims=tested,
    )


TARGETS = [
    Target(
        "cssc",
        "table1",
        "Rainbow's normalised scores in easy mode",
        partial(needs, [EASY], ALL),
        partial(summary, [EASY], ALL),
        claims=claims.TABLE1,
    ),
    Target(
        "cssc",
        "table2",
        "scores of Rainbow and bigram CSSC",
        partial(needs, [EASY, HARD], BIGRAM),
        partial(summary, [EASY, HARD], BIGRAM),
        claims=claims.TABLE2,
        study=small.STUDY,
    ),
    detail("table5", "Rainbow in easy mode, game by game", EASY, ALL, claims.TABLE5),
    detail("table6", "Rainbow in hard mode, game by game", HARD, BIGRAM, claims.TABLE6),
    detail("table7", "PPO in easy mode, game by game", PPO, ALL, claims.TABLE7),
    detail("table8", "Rainbow on Atari", ATARI, BIGRAM, claims.TABLE8),
]
