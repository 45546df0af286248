"""Tables 1, 2 and 5 to 8: final scores, across games and game by game."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

from analysis.intervals import interquartile_mean, probability_of_improvement
from reproduce.measures.logs import scores_of
from reproduce.model.claims import FEWEST_UNITS, Claim
from reproduce.model.frames import where
from reproduce.model.request import Request
from reproduce.model.table import Published, Table, ours
from reproduce.model.target import Target
from reproduce.papers.cssc import claims, published, runs
from reproduce.papers.cssc.runs import ALL, ATARI, BIGRAM, EASY, HARD, PPO, SPLITS, Suite
from reproduce.papers.cssc.statistics import Arm, improvement, normalised, paper_mean, played, raw


def splits_of(suite: Suite) -> Sequence[str]:
    return ["train"] if suite is ATARI else SPLITS


def aggregates(data: pd.DataFrame, suite: Suite, methods: Sequence[str]) -> Table:
    rows = []
    for split in splits_of(suite):
        base = normalised(suite, raw(data, suite, Arm(split, "base")))
        for method in methods:
            scores = normalised(suite, raw(data, suite, Arm(split, method)))
            games = list(scores) or published.games(suite.paper)
            quoted = all((game, split, method) in suite.paper for game in games)
            theirs = Published(paper_mean(suite, split, method, games)) if quoted else ""
            middle = interquartile_mean(scores) if scores.size else None
            chance: object = "" if method == "base" else "n/a"
            fair = list(scores) == list(base) and not suite.why_untested(
                data, ["base", method], base
            )
            if method != "base" and fair and scores.size >= FEWEST_UNITS:
                chance = probability_of_improvement(scores, base)
            row = [split, method, theirs, ours(scores.mean(axis=1)), middle, chance]
            rows.append([*row, suite.blind_label(data, split, [method], scores)])
    title = (
        f"Normalised scores across games ({suite}). The first mean is recomputed from the "
        "published scores, if all the games that we ran have one. The interquartile mean (IQM) "
        "and the probability of improvement have stratified bootstrap intervals, which need "
        "several seeds and are too narrow with few."
    )
    columns = ["split", "method", "mean, published", "mean, ours", "IQM", "P(beats base)"]
    return Table(title, [*columns, "blind play"], rows, 3)


def each_game(request: Request, data: pd.DataFrame, suite: Suite, methods: Sequence[str]) -> Table:
    # Before any game is run, all get rows, to show the published figures.
    rows, games = [], published.games(suite.paper)
    shown = played(data, suite) or games
    for split in splits_of(suite):
        for game in shown:
            row: list[object] = [game, split]
            for method in methods:
                own = raw(where(data, game=game), suite, Arm(split, method)).mean(axis=1)
                row += [suite.paper.get((game, split, method), ""), ours(own)]
            rows.append([*row, suite.blind_label(data, split, methods, [game])])
    source = "OpenAI" if suite.scaled_rewards else "paper"
    sides = [f"{method}, {whose}" for method in methods for whose in (source, "ours")]
    title = f"Raw return ({suite}). Published: mean (sd). Ours: mean [95% interval over seeds]."
    if suite.row(request).flags.get("norm_reward"):
        title += " Our agents learn from scaled rewards."
    others = ", ".join(game for game in games if game not in shown)
    footnote = f"Not run: {others}. {suite.row(request).note}".strip() if others else ""
    return Table(title, ["game", "split", *sides, "blind play"], rows, footnote=footnote)


def summary(
    suites: Sequence[Suite], methods: Sequence[str], request: Request, data: pd.DataFrame
) -> list[Table]:
    rows = []
    for suite in suites:
        for split in SPLITS:
            for method in methods:
                own = normalised(suite, raw(data, suite, Arm(split, method)))
                mean = ours(own.mean(axis=1))
                gains: list[object] = ["", ""]
                if method != "base":
                    gain = mean and (improvement(data, suite, split, method) or "n/a")
                    gains = [published.IMPROVEMENT[suite.name, split][method], gain]
                name = "Rainbow" if method == "base" else f"with {method} CSSC"
                paper = Published(published.NORMALISED[suite.name, split][method])
                label = suite.blind_label(data, split, [method], own)
                rows.append([suite.name, split, name, paper, mean, *gains, label])
    columns = ["mode", "levels", "method", "paper", "ours", "gain (%), paper", "gain (%), ours"]
    columns.append("blind play")
    title = "Mean normalised score. Ours: mean [95% interval over seeds], on the games named below."
    tables = [Table(title, columns, rows, digits=[0, 0, 0, 4, 4, 2, 1, 0])]
    for suite in suites:
        if len(played(data, suite)) > 1:
            tables.append(aggregates(data, suite, methods))
        elif played(data, suite):
            tables.append(each_game(request, data, suite, methods))
    return tables


def by_game(
    suite: Suite, methods: Sequence[str], request: Request, data: pd.DataFrame
) -> list[Table]:
    return [each_game(request, data, suite, methods), aggregates(data, suite, methods)]


def overall(
    name: str, title: str, suites: Sequence[Suite], methods: Sequence[str], tested: list[Claim]
) -> Target:
    needs = partial(runs.side_by_side, suites, scores_of, methods)
    tables = partial(summary, suites, methods)
    return runs.target(name, title, needs, tables, claims=tested)


def detail(
    name: str, title: str, suite: Suite, methods: Sequence[str], tested: list[Claim]
) -> Target:
    needs, tables = partial(suite.needs, scores_of, methods), partial(by_game, suite, methods)
    return runs.target(name, title, needs, tables, claims=tested)


TARGETS = [
    overall("table1", "Rainbow's normalised scores in easy mode", [EASY], ALL, claims.TABLE1),
    replace(
        overall("table2", "scores of Rainbow and bigram CSSC", [EASY, HARD], BIGRAM, claims.TABLE2),
        beside_recorded=True,
    ),
    detail("table5", "Rainbow in easy mode, game by game", EASY, ALL, claims.TABLE5),
    detail("table6", "Rainbow in hard mode, game by game", HARD, BIGRAM, claims.TABLE6),
    detail("table7", "PPO in easy mode, game by game", PPO, ALL, claims.TABLE7),
    detail("table8", "Rainbow on Atari", ATARI, BIGRAM, claims.TABLE8),
]
