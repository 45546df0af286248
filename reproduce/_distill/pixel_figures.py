"""Figures 6 to 17: the pixel agents' curves, scores, saliency overlays and embeddings."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis import _style
from analysis.scores import normalised_score
from reproduce import _plots
from reproduce._claims import Claim, Comparison
from reproduce._distill import pixel_runs as runs
from reproduce._distill import small_tables
from reproduce._frames import per, present, where
from reproduce._measures.logs import curves, scores
from reproduce._measures.pixels import level_returns, pixel_embedding, saliency_overlay
from reproduce._request import Request, game_name
from reproduce._target import Need, Target

_PROCGEN = [game_name(game) for game in runs.PROCGEN]
_NETWORKS = ("expert", "student")


def _log_needs(request: Request) -> Iterator[Need]:
    for student in runs.students(request):
        for run in (*student.after, student):
            labels = {"network": "student" if run.after else "expert", "tasks": len(run.after) or 1}
            yield from (runs.need(function, run, labels=labels) for function in (curves, scores))


def _by_task(data: pd.DataFrame, kind: str, split: str) -> pd.DataFrame:
    """With each row's own game, since the Atari student plays several."""
    rows = where(data, kind=kind, split=split)
    return rows.assign(game=rows["task"].map(game_name)) if len(rows) else rows


def _curve_panel(axes: Axes, data: pd.DataFrame, game: str) -> None:
    for index, network in enumerate(("expert", "student")):
        rows = where(_by_task(data, "curves", "train"), game=game, network=network)
        if len(rows):
            _plots.curve(
                axes, rows.assign(step=rows["step"] / rows["tasks"]), network, index, index
            )
    if not axes.lines:
        axes.text(0.5, 0.5, "no training episode ended", ha="center", transform=axes.transAxes)
    axes.set(title=game, xlabel="agent steps on each task", ylabel="return (mean ± sd)")


def _games(data: pd.DataFrame) -> list[str]:
    named = {game_name(task) for task in present("task", data)} | set(present("game", data))
    return [game for game in runs.GAMES if game in named]


def _draw_all_curves(data: pd.DataFrame) -> Figure:
    figure, axes = _style.panels(len(_games(data)), 3 if len(_games(data)) > 4 else 2)
    for panel, game in zip(axes, _games(data), strict=True):
        _curve_panel(panel, data, game)
    _style.legend(figure, axes)
    return figure


def _transfer_needs(request: Request) -> Iterator[Need]:
    yield from _log_needs(request)
    for student in runs.students(request):
        # Levels are numbered at random, so the first few experts are a random choice.
        for expert in student.after[:5] if student.env_id in runs.PROCGEN else ():
            others = [level for level in runs.levels(request) if level != expert.args.level]
            yield runs.need(level_returns, expert, levels=others)


def _draw_transfer(data: pd.DataFrame) -> Figure:
    atari = [game for game in _games(data) if game not in _PROCGEN][:3]
    procgen = [game for game in _games(data) if game in _PROCGEN]
    rows = [("curves", atari), ("own", procgen), ("other", procgen)]
    rows = [(kind, games) for kind, games in rows if games]
    width = max(len(atari), len(procgen))
    figure, axes = _style.panels(width * len(rows), width)
    for index, panel in enumerate(axes):
        kind, games = rows[index // width]
        if index % width >= len(games):
            panel.set_visible(False)
            continue
        game = games[index % width]
        own = where(_by_task(data, "scores", "eval"), game=game)
        if kind == "curves":
            _curve_panel(panel, data, game)
        elif kind == "own":
            _plots.histograms(
                panel, {n: where(own, network=n)["return"] for n in ("expert", "student")}
            )
            panel.set_title(f"{game}: training levels")
        else:
            _plots.histograms(
                panel, {"expert": where(data, kind="level_returns", game=game)["return"]}
            )
            panel.set_title(f"{game}: others' levels")
    _style.legend(figure, axes)
    return figure


def _own(data: pd.DataFrame, game: str, network: str) -> pd.Series:
    return per("seed", "return", _by_task(data, "scores", "eval"), game=game, network=network)


def _matches_experts(data: pd.DataFrame) -> Iterator[Comparison]:
    for game in _games(data):
        if game not in ("Breakout", "Bigfish"):
            expert, student = (_own(data, game, network) for network in ("expert", "student"))
            # A fifth of a Procgen game's range, or of the experts' score on Atari.
            unit = abs(expert.mean())
            if game in _PROCGEN:
                unit = 1 / (normalised_score(1, game) - normalised_score(0, game))
            label, excuse = f"{game}, student minus experts", runs.excuse(data, game, *_NETWORKS)
            yield Comparison(label, student, expert, margin=unit / 5, excuse=excuse)


def _no_transfer(data: pd.DataFrame) -> Iterator[Comparison]:
    for game in present("game", data, kind="level_returns"):
        others = per("seed", "return", data, kind="level_returns", game=game)
        own, excuse = _own(data, game, "expert"), runs.excuse(data, game, "expert")
        yield Comparison(f"{game}, own minus others' levels", own, others, excuse=excuse)


def _unseen_needs(request: Request) -> Iterator[Need]:
    levels = list(range(100, 100 + request.pick(2, 20, 100, 100)))
    return (
        runs.need(level_returns, s, levels=levels)
        for s in runs.students(request)
        if s.env_id in runs.PROCGEN
    )


def _draw_unseen(data: pd.DataFrame) -> Figure:
    figure, axes = _style.panels(len(present("game", data)), 3)
    for panel, game in zip(axes, present("game", data), strict=True):
        _plots.histograms(panel, {"student": where(data, game=game)["return"]})
        panel.set_title(f"{game}: {data['level'].nunique()} unseen levels")
    return figure


def _overlay_needs(request: Request) -> Iterator[Need]:
    for game in request.games(runs.ATARI + runs.PROCGEN, runs.SUBSET):
        yield from runs.first_pair(
            saliency_overlay, request, game, states=1, stride=request.pick(6, 2, 1, 1)
        )


def _draw_overlays(data: pd.DataFrame) -> Figure:
    games = present("game", data)
    figure = Figure((max(6.4, 1.8 * len(games)), 6.2), layout="constrained")
    _plots.overlays(figure, {game: where(data, game=game) for game in games})
    return figure


def _embedding(number: int, game: str) -> Target:
    name = game_name(game)
    titles = {network: f"{name}: {network}" for network in ("expert", "student")}
    return Target(
        "distill",
        f"figure{number}",
        f"t-SNE and PLS on {name}",
        lambda request: runs.first_pair(
            pixel_embedding, request, game, states=request.pick(40, 500, 4_900, 4_900)
        ),
        figure=partial(
            _plots.embeddings, game=name, methods=["tsne", "pls"], column="network", titles=titles
        ),
    )


TARGETS = [
    Target(
        "distill",
        "figure6",
        "curves, and scores on own and other levels",
        _transfer_needs,
        figure=_draw_transfer,
        claims=[
            Claim(
                "Students reproduce the experts' performance, except on BigFish and Breakout",
                "section 4.2",
                _matches_experts,
            ),
            Claim(
                "Solving one level does not carry an expert over to other levels",
                "section 4.2; the paper has 30 against 2 on BigFish",
                _no_transfer,
            ),
        ],
    ),
    Target(
        "distill",
        "figure8",
        "students on unseen Procgen levels",
        _unseen_needs,
        figure=_draw_unseen,
        claims=[
            Claim(
                "The CoinRun student solves more than half of the unseen levels",
                "section 4.2; a solved level returns 10",
                lambda data: [
                    Comparison(
                        "share solved, minus a half",
                        per("seed", "return", data, game="Coinrun") / 10,
                        0.5,
                        excuse=runs.excuse(data, "Coinrun", "student"),
                    )
                ],
            )
        ],
        study=small_tables.ROBUSTNESS,
    ),
    Target(
        "distill", "figure9", "training curves on pixel games", _log_needs, figure=_draw_all_curves
    ),
    Target("distill", "figure10", "saliency maps", _overlay_needs, figure=_draw_overlays),
    _embedding(7, "SpaceInvaders-v5"),
    _embedding(11, "Breakout-v5"),
    _embedding(12, "Carnival-v5"),
    _embedding(13, "Pong-v5"),
    _embedding(14, "VideoPinball-v5"),
    _embedding(15, "CoinrunEasy-v0"),
    _embedding(16, "BigfishEasy-v0"),
    _embedding(17, "JumperEasy-v0"),
]
