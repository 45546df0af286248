"""Figures 6, 7 and 9 to 17: the pixel agents' curves, scores, saliency maps and embeddings."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis.output import style
from analysis.scoring.games import RANGES
from reproduce.measures.logs import curves, scores
from reproduce.measures.pixels import level_returns, pixel_embedding, saliency_overlay
from reproduce.model.claims import Claim, Comparison
from reproduce.model.frames import per, present, where
from reproduce.model.request import Request, game_name
from reproduce.model.target import Need, Target
from reproduce.papers import plots
from reproduce.papers.distill import pixel_runs as runs
from reproduce.papers.distill.pixel_runs import NETWORKS, games_in

figure_alone = partial(runs.target, draws_blind_play=True)


def log_needs(request: Request) -> Iterator[Need]:
    for student in runs.students(request):
        for run in (*student.after, student):
            yield from (runs.need(function, run) for function in (curves, scores))


def by_task(data: pd.DataFrame, kind: str, split: str) -> pd.DataFrame:
    """With each row's own game, since the Atari student plays several."""
    rows = where(data, kind=kind, split=split)
    return rows.assign(game=rows["task"].map(game_name)) if len(rows) else rows


def marked(title: str, data: pd.DataFrame, game: str, *networks: str) -> str:
    """With a second line, if these networks are not known to have learnt the game."""
    reason = runs.why_untested(data, game, *networks)
    return f"{title}\n{textwrap.fill(f'({reason})', 24)}" if reason else title


def mean_over_levels(rows: pd.DataFrame) -> pd.DataFrame:
    """A level keeps its return until another episode ends, which is rare where the agent fails."""
    levels = rows.pivot_table("return", "step", ["seed", "task"]).ffill().dropna()
    returns = levels.melt(value_name="return", ignore_index=False)
    return returns.groupby(["seed", "step"])["return"].mean().reset_index()


def curve_panel(axes: Axes, data: pd.DataFrame, game: str) -> None:
    for index, network in enumerate(NETWORKS):
        rows = where(by_task(data, "curves", "train"), game=game, network=network)
        if len(rows):
            rows = mean_over_levels(rows.assign(step=rows["step"] / rows["tasks"]))
            plots.curve(axes, rows, network, index, index)
    if not axes.lines:
        axes.text(0.5, 0.5, "no training episode ended", ha="center", transform=axes.transAxes)
    elif len(blind := runs.blind_play(data, game)):
        axes.axhline(blind.mean(), color="0.4", ls=":", label="blind play")
    axes.set(title=game, xlabel="agent steps on each task", ylabel="return (mean ± sd)")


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
        for expert in student.after[:5] if student.levels else ():
            others = [level for level in student.levels if level not in expert.levels]
            yield runs.need(level_returns, expert, levels=others)


def draw_transfer(data: pd.DataFrame) -> Figure:
    atari = [game for game in games_in(data) if game not in RANGES][:3]
    procgen = [game for game in games_in(data) if game in RANGES]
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
            plots.histograms(panel, {n: where(own, network=n)["return"] for n in NETWORKS})
            panel.set_title(f"{game}: training levels")
        else:
            plots.histograms(
                panel, {"expert": where(data, kind="level_returns", game=game)["return"]}
            )
            panel.set_title(f"{game}: others' levels")
    style.legend(figure, axes)
    return figure


def experts_lead(data: pd.DataFrame, game: str) -> float:
    """Over blind play. As a unit it makes games comparable, wherever their scores have their 0."""
    return float((runs.score(data, game, "expert") - runs.blind_play(data, game)).mean())


def matches_experts(games: Sequence[str], data: pd.DataFrame) -> Iterator[Comparison]:
    parts = {}
    for game in (game for game in games_in(data) if game in games):
        expert, student = (runs.score(data, game, n) / experts_lead(data, game) for n in NETWORKS)
        label = "student minus experts"
        parts[game] = Comparison(label, student, expert, margin=0.2, one_sided=True)
    label = "student minus experts, as a share of the experts' lead over blind play"
    # A student that is no better than blind play is still tested: it counts against the claim.
    return runs.over_games(label, parts, data, "expert")


def no_transfer(data: pd.DataFrame) -> Iterator[Comparison]:
    parts = {}
    for game in present("game", data, kind="level_returns"):
        others = per("seed", "return", data, kind="level_returns", game=game)
        fall = (runs.score(data, game, "expert") - others) / experts_lead(data, game)
        paper = None
        if game == "Bigfish":  # Its experts score about 30 on their own level, and 2 on others.
            paper = (30 - 2) / (30 - runs.blind_play(data, game).mean())
        parts[game] = Comparison("own minus others' levels", fall, 0, paper=paper)
    label = "own minus others' levels, as a share of the lead over blind play"
    return runs.over_games(label, parts, data, "expert")


def experts_solve(data: pd.DataFrame) -> Iterator[Comparison]:
    """A level counts as solved from half of the game's top score."""
    label, parts = "share solved, minus a half", {}
    for game in (game for game in games_in(data) if game in RANGES):
        own = where(by_task(data, "scores", "eval"), game=game, network="expert")
        _, top = RANGES[game]["Easy"]
        solved = per("seed", "solved", own.assign(solved=own["return"] >= top / 2))
        parts[game] = Comparison(label, solved, 0.5)
    return runs.over_games(label, parts, data, "expert")


def overlay_needs(request: Request) -> Iterator[Need]:
    for game in runs.games(request):
        own = runs.settings(request, game)
        for pair in runs.first_pairs(request, game):
            yield runs.need(
                saliency_overlay, *pair, states=own.overlay_states, stride=own.overlay_stride
            )


def draw_overlays(data: pd.DataFrame) -> Figure:
    """A block for the Atari games, and one for Procgen's, with as many states as fit a page."""
    most = max(1, 6 // max(1, len(RANGES.keys() & set(games_in(data)))))
    suites = defaultdict[bool, dict[str, pd.DataFrame]](dict)
    for game in games_in(data):
        for state in (states := present("state", data, game=game)[:most]):
            title = f"{game}, state {state + 1:.0f}" if len(states) > 1 else game
            title = marked(title, data, game, *NETWORKS)
            suites[game in RANGES][title] = where(data, game=game, state=state)
    width = max(6.4, 1.8 * max(map(len, suites.values())))
    figure = Figure((width, 6.2 * len(suites)), layout="constrained")
    blocks = figure.subfigures(len(suites), squeeze=False)[:, 0]
    for block, columns in zip(blocks, suites.values(), strict=True):
        plots.overlays(block, columns)
    return figure


def draw_embeddings(game: str, data: pd.DataFrame) -> Figure:
    titles = {network: marked(f"{game}: {network}", data, game, network) for network in NETWORKS}
    points = where(data, kind="pixel_embedding")
    return plots.embeddings(points, game, ["tsne", "pls"], "network", titles)


def embedding(number: int, game: str) -> Target:
    def needs(request: Request) -> Iterator[Need]:
        for pair in runs.first_pairs(request, game):
            yield runs.need(pixel_embedding, *pair, states=runs.settings(request, game).states)

    name = game_name(game)
    draw = partial(draw_embeddings, name)
    return figure_alone(f"figure{number}", f"t-SNE and PLS on {name}", needs, figure=draw)


TARGETS = [
    runs.target(
        "figure6",
        "curves, and scores on own and other levels",
        transfer_needs,
        figure=draw_transfer,
        claims=[
            Claim(
                "Students reproduce the experts' performance, except on BigFish and Breakout",
                "section 4.2",
                partial(matches_experts, sorted(set(runs.ENV_IDS) - {"Bigfish", "Breakout"})),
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
    figure_alone("figure9", "training curves on pixel games", log_needs, figure=draw_all_curves),
    figure_alone("figure10", "saliency maps", overlay_needs, figure=draw_overlays),
    embedding(7, "SpaceInvaders-v5"),
    embedding(11, "Breakout-v5"),
    embedding(12, "Carnival-v5"),
    embedding(13, "Pong-v5"),
    embedding(14, "VideoPinball-v5"),
    embedding(15, "CoinrunEasy-v0"),
    embedding(16, "BigfishEasy-v0"),
    embedding(17, "JumperEasy-v0"),
]
