"""Figure 8: the Procgen agents on levels that they never saw, beside blind play there."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from analysis.intervals import above_blind_play
from analysis.output import style
from analysis.scoring.games import RANGES
from reproduce.measures.pixels import level_returns
from reproduce.model.claims import Claim, Comparison
from reproduce.model.frames import per, where
from reproduce.model.request import Request, game_name
from reproduce.model.table import Table, ours
from reproduce.model.target import Need
from reproduce.papers import blind_check, plots
from reproduce.papers.distill import pixel_runs as runs
from reproduce.papers.distill.pixel_runs import NETWORKS, games_in

FIRST_LEVEL = 100


def needs(request: Request) -> Iterator[Need]:
    blind = {}
    for student in (student for student in runs.students(request) if student.levels):
        game = str(student.env_id)
        own = runs.settings(request, game)
        options: dict[str, Any] = {"levels": [FIRST_LEVEL + n for n in range(own.unseen_levels)]}
        if own.unseen_draws:
            options["draws"] = own.unseen_draws
        for run in (student, *student.after) if own.experts_play_unseen else (student,):
            yield runs.need(level_returns, run, **options)
        blind[game] = {"start_level": FIRST_LEVEL, "num_levels": own.unseen_levels}
    for game, levels in blind.items():
        measurement = blind_check.measurement(
            request, game, [{"name": "unseen", "options": levels}]
        )
        yield Need(measurement, request.seeds(1)[:1], game=game_name(game))


def unseen(data: pd.DataFrame, game: str, network: str) -> pd.Series:
    return per("seed", "return", data, kind="level_returns", game=game, network=network)


def blind_unseen(data: pd.DataFrame, game: str) -> float:
    """The better of the two blind policies."""
    rows = where(data, kind="blind_returns", game=game)
    return float(rows.reindex(columns=["random", "constant"]).max(axis=None))


def generalises(data: pd.DataFrame, game: str, network: str) -> bool:
    threshold = per("seed", blind_check.THRESHOLD, data, kind="blind_returns", game=game)
    return above_blind_play(unseen(data, game, network).mean(), threshold.mean())


def tables(request: Request, data: pd.DataFrame) -> list[Table]:
    rows = list[list[object]]()
    for game in games_in(data):
        own = {network: runs.score(data, game, network) for network in NETWORKS}
        new = {network: unseen(data, game, network) for network in NETWORKS}
        rows += [[game, network, ours(own[network]), ours(new[network])] for network in NETWORKS]
        if not runs.why_untested(data, game, *NETWORKS):
            leads = [ours(each["student"] - each["expert"]) for each in (own, new)]
            rows.append([game, "student − expert", *leads])
        rows.append(
            [game, "blind play", ours(runs.blind_play(data, game)), blind_unseen(data, game)]
        )
    title = (
        f"Return on the training levels, and on unseen ones from level {FIRST_LEVEL}: mean "
        "[95% interval over seeds]."
    )
    return [Table(title, ["game", "network", "own levels", "unseen levels"], rows)] if rows else []


def draw(data: pd.DataFrame) -> Figure:
    figure, axes = style.panels(len(games_in(data)), 3, 3.6, 3.2)
    for panel, game in zip(axes, games_in(data), strict=True):
        rows = where(data, kind="level_returns", game=game)
        groups = {name: where(rows, network=name)["return"] for name in NETWORKS if len(rows)}
        most = max(rows.reindex(columns=["episodes"])["episodes"].dropna(), default=0)
        if most:
            plots.dots(panel, groups)  # Only each agent's mean was kept.
            panel.set_xlabel(f"an agent's mean return over {most:.0f} episodes")
        elif groups:
            plots.histograms(panel, groups)
        panel.axvline(blind_unseen(data, game), color="0.4", ls=":", label="blind play")
        panel.set_title(f"{game}: unseen levels")
    style.legend(figure, axes)
    return figure


def solves_coinrun(data: pd.DataFrame) -> list[Comparison]:
    """A solved level returns 10, and any other 0."""
    solved, blind = unseen(data, "Coinrun", "student") / 10, blind_unseen(data, "Coinrun") / 10
    untested = runs.why_untested(data, "Coinrun", "student")
    return [
        Comparison("share solved, minus blind play's", solved, blind, untested=untested),
        Comparison("share solved, minus a half", solved, 0.5, untested=untested),
    ]


def rarely_succeeds(game: str, data: pd.DataFrame) -> list[Comparison]:
    """A solved level returns the top score, so the share solved is at most this share of it."""
    _, top = RANGES[game]["Easy"]
    missed = 1 - unseen(data, game, "student") / top
    label = "share of the top score that is missed, minus three quarters"
    return [Comparison(label, missed, 0.75, untested=runs.why_untested(data, game, "student"))]


def beats_experts(data: pd.DataFrame) -> Iterator[Comparison]:
    for game in games_in(data):
        student, experts = unseen(data, game, "student"), unseen(data, game, "expert")
        untested = runs.why_untested(data, game, *NETWORKS)
        if not untested and not any(generalises(data, game, network) for network in NETWORKS):
            untested = "neither is above blind play on unseen levels, so neither generalises"
        yield Comparison(f"{game}, student minus experts", student, experts, untested=untested)


MEANS_ONLY = "it counts mean returns, not solved levels, since the recorded runs kept only those"
CLAIMS = [
    Claim(
        "The CoinRun student generalises: it solves more than half of the unseen levels, and more "
        "than blind play does",
        "section 4.2",
        solves_coinrun,
    ),
    Claim(
        "On BigFish, the student does not generalise: it solves almost no unseen level",
        "section 4.2",
        partial(rarely_succeeds, "Bigfish"),
        MEANS_ONLY,
    ),
    Claim(
        "On Jumper, the student does not generalise: it solves almost no unseen level",
        "section 4.2",
        partial(rarely_succeeds, "Jumper"),
    ),
    Claim(
        "Students generalise to unseen levels better than their experts",
        "our question",
        beats_experts,
    ),
]

TARGETS = [
    runs.target(
        "figure8",
        "students on unseen Procgen levels",
        needs,
        tables,
        draw,
        CLAIMS,
        beside_recorded=True,
    )
]
