"""Figures 6 to 17: the pixel agents' curves, scores, saliency overlays and embeddings."""

from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis import style
from analysis.scores import normalised_score
from reproduce.measures.logs import curves, scores
from reproduce.measures.pixels import level_returns, pixel_embedding, saliency_overlay
from reproduce.model.claims import Claim, Comparison
from reproduce.model.frames import per, present, where
from reproduce.model.pooling import pooled
from reproduce.model.request import Request, game_name
from reproduce.model.target import Need, Target
from reproduce.papers import plots
from reproduce.papers.distill import pixel_runs as runs
from reproduce.papers.distill import small_tables
from reproduce.papers.distill.scales import ATARI, PIXELS, PROCGEN

PROCGEN_NAMES = [game_name(game) for game in PROCGEN]
NETWORKS = ("expert", "student")
TOP_SCORE = {"Coinrun": 10, "Bigfish": 40, "Jumper": 10}


def log_needs(request: Request) -> Iterator[Need]:
    for student in runs.students(request):
        for run in (*student.after, student):
            labels = {"network": "student" if run.after else "expert", "tasks": len(run.after) or 1}
            yield from (runs.need(function, run, labels=labels) for function in (curves, scores))


def by_task(data: pd.DataFrame, kind: str, split: str) -> pd.DataFrame:
    """With each row's own game, since the Atari student plays several."""
    rows = where(data, kind=kind, split=split)
    return rows.assign(game=rows["task"].map(game_name)) if len(rows) else rows


def curve_panel(axes: Axes, data: pd.DataFrame, game: str) -> None:
    for index, network in enumerate(("expert", "student")):
        rows = where(by_task(data, "curves", "train"), game=game, network=network)
        if len(rows):
            plots.curve(axes, rows.assign(step=rows["step"] / rows["tasks"]), network, index, index)
    if not axes.lines:
        axes.text(0.5, 0.5, "no training episode ended", ha="center", transform=axes.transAxes)
    axes.set(title=game, xlabel="agent steps on each task", ylabel="return (mean ± sd)")


def games_in(data: pd.DataFrame) -> list[str]:
    named = {game_name(task) for task in present("task", data)} | set(present("game", data))
    return [game for game in runs.GAMES if game in named]


def draw_all_curves(data: pd.DataFrame) -> Figure:
    figure, axes = style.panels(len(games_in(data)), 3 if len(games_in(data)) > 4 else 2)
    for panel, game in zip(axes, games_in(data), strict=True):
        curve_panel(panel, data, game)
    style.legend(figure, axes)
    return figure


def transfer_needs(request: Request) -> Iterator[Need]:
    yield from log_needs(request)
    for student in runs.students(request):
        # Levels are numbered at random, so the first few experts are a random choice.
        for expert in student.after[:5] if student.env_id in PROCGEN else ():
            others = [level for level in runs.levels(request) if level != expert.args.level]
            yield runs.need(level_returns, expert, levels=others)


def draw_transfer(data: pd.DataFrame) -> Figure:
    atari = [game for game in games_in(data) if game not in PROCGEN_NAMES][:3]
    procgen = [game for game in games_in(data) if game in PROCGEN_NAMES]
    rows = [("curves", atari), ("own", procgen), ("other", procgen)]
    rows = [(kind, games) for kind, games in rows if games]
    width = max(len(atari), len(procgen))
    figure, axes = style.panels(width * len(rows), width)
    for index, panel in enumerate(axes):
        kind, games = rows[index // width]
        if index % width >= len(games):
            panel.set_visible(False)
            continue
        game = games[index % width]
        own = where(by_task(data, "scores", "eval"), game=game)
        if kind == "curves":
            curve_panel(panel, data, game)
        elif kind == "own":
            plots.histograms(
                panel, {n: where(own, network=n)["return"] for n in ("expert", "student")}
            )
            panel.set_title(f"{game}: training levels")
        else:
            plots.histograms(
                panel, {"expert": where(data, kind="level_returns", game=game)["return"]}
            )
            panel.set_title(f"{game}: others' levels")
    style.legend(figure, axes)
    return figure


def own_returns(data: pd.DataFrame, game: str, network: str) -> pd.Series:
    return per("seed", "return", by_task(data, "scores", "eval"), game=game, network=network)


def unit(data: pd.DataFrame, game: str) -> float:
    """What makes games comparable: a Procgen game's range, or on Atari the experts' score."""
    if game in PROCGEN_NAMES:
        return 1 / (normalised_score(1, game) - normalised_score(0, game))
    return abs(float(own_returns(data, game, "expert").mean()))


def matches_experts(games: Sequence[str], data: pd.DataFrame) -> Iterator[Comparison]:
    parts = {}
    for game in (game for game in games_in(data) if game in games):
        expert, student = (own_returns(data, game, n) / unit(data, game) for n in NETWORKS)
        label, excuse = f"{game}, student minus experts", runs.excuse(data, game, *NETWORKS)
        parts[game] = Comparison(label, student, expert, margin=0.2, one_sided=True, excuse=excuse)
    return pooled("student minus experts, as a share of a game's range", parts)


def no_transfer(data: pd.DataFrame) -> Iterator[Comparison]:
    parts = {}
    for game in present("game", data, kind="level_returns"):
        others = per("seed", "return", data, kind="level_returns", game=game) / unit(data, game)
        own = own_returns(data, game, "expert") / unit(data, game)
        label = f"{game}, own minus others' levels"
        parts[game] = Comparison(label, own, others, excuse=runs.excuse(data, game, "expert"))
    return pooled("own minus others' levels, as a share of a game's range", parts)


def share_solved(rows: pd.DataFrame, game: str) -> pd.Series:
    """For each seed. A level counts as solved from half of the game's top score."""
    returns = rows.reindex(columns=["seed", "return"])
    return per("seed", "solved", returns.assign(solved=returns["return"] >= TOP_SCORE[game] / 2))


def experts_solve(data: pd.DataFrame) -> Iterator[Comparison]:
    parts, scored = {}, by_task(data, "scores", "eval")
    for game in (game for game in games_in(data) if game in PROCGEN_NAMES):
        solved = share_solved(where(scored, game=game, network="expert"), game)
        label, excuse = f"{game}, share solved, minus a half", runs.excuse(data, game, "expert")
        parts[game] = Comparison(label, solved, 0.5, excuse=excuse)
    return pooled("share solved, minus a half", parts)


def fails_to_generalise(data: pd.DataFrame) -> Iterator[Comparison]:
    parts = {}
    for game in (game for game in ("Bigfish", "Jumper") if game in present("game", data)):
        unsolved = 1 - share_solved(where(data, kind="level_returns", game=game), game)
        label = f"{game}, share unsolved, minus three quarters"
        parts[game] = Comparison(label, unsolved, 0.75, excuse=runs.excuse(data, game, "student"))
    return pooled("share unsolved, minus three quarters", parts)


def unseen_needs(request: Request) -> Iterator[Need]:
    levels = list(range(100, 100 + PIXELS[request.scale].unseen_levels))
    return (
        runs.need(level_returns, s, levels=levels)
        for s in runs.students(request)
        if s.env_id in PROCGEN
    )


def draw_unseen(data: pd.DataFrame) -> Figure:
    figure, axes = style.panels(len(present("game", data)), 3)
    for panel, game in zip(axes, present("game", data), strict=True):
        plots.histograms(panel, {"student": where(data, game=game)["return"]})
        panel.set_title(f"{game}: {data['level'].nunique()} unseen levels")
    return figure


def overlay_needs(request: Request) -> Iterator[Need]:
    for game in request.games(ATARI + PROCGEN, PIXELS[request.scale].games):
        yield from runs.first_pair(
            saliency_overlay, request, game, states=1, stride=PIXELS[request.scale].overlay_stride
        )


def draw_overlays(data: pd.DataFrame) -> Figure:
    games = present("game", data)
    figure = Figure((max(6.4, 1.8 * len(games)), 6.2), layout="constrained")
    plots.overlays(figure, {game: where(data, game=game) for game in games})
    return figure


def embedding(number: int, game: str) -> Target:
    name = game_name(game)
    titles = {network: f"{name}: {network}" for network in ("expert", "student")}
    return Target(
        "distill",
        f"figure{number}",
        f"t-SNE and PLS on {name}",
        lambda request: runs.first_pair(
            pixel_embedding, request, game, states=PIXELS[request.scale].states
        ),
        figure=partial(
            plots.embeddings, game=name, methods=["tsne", "pls"], column="network", titles=titles
        ),
    )


TARGETS = [
    Target(
        "distill",
        "figure6",
        "curves, and scores on own and other levels",
        transfer_needs,
        figure=draw_transfer,
        claims=[
            Claim(
                "Students reproduce the experts' performance, except on BigFish and Breakout",
                "section 4.2",
                partial(matches_experts, sorted(set(runs.GAMES) - {"Bigfish", "Breakout"})),
            ),
            Claim(
                "On Carnival and Pong, the student's fewer pixels cost it no score",
                "section 4.2",
                partial(matches_experts, ["Carnival", "Pong"]),
            ),
            Claim("Most experts solve their own level", "section 4.2", experts_solve),
            Claim(
                "Solving one level does not carry an expert over to other levels",
                "section 4.2; the paper has 30 against 2 on BigFish",
                no_transfer,
            ),
        ],
    ),
    Target(
        "distill",
        "figure8",
        "students on unseen Procgen levels",
        unseen_needs,
        figure=draw_unseen,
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
            ),
            Claim(
                "On BigFish and Jumper, the student solves almost no unseen level",
                "section 4.2",
                fails_to_generalise,
            ),
        ],
        study=small_tables.ROBUSTNESS,
    ),
    Target(
        "distill", "figure9", "training curves on pixel games", log_needs, figure=draw_all_curves
    ),
    Target("distill", "figure10", "saliency maps", overlay_needs, figure=draw_overlays),
    embedding(7, "SpaceInvaders-v5"),
    embedding(11, "Breakout-v5"),
    embedding(12, "Carnival-v5"),
    embedding(13, "Pong-v5"),
    embedding(14, "VideoPinball-v5"),
    embedding(15, "CoinrunEasy-v0"),
    embedding(16, "BigfishEasy-v0"),
    embedding(17, "JumperEasy-v0"),
]
