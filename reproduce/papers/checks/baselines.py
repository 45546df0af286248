"""Our baselines against curves that others published. SCALE=core takes a GPU.

At SCALE=mini it is one run of PPO on StarPilot, for 1M steps.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from algos import ppo_cssc
from analysis import style
from reproduce.measures.logs import curves
from reproduce.model.frames import per, present, where
from reproduce.model.jobs import Measurement, Run
from reproduce.model.request import Request, game_name
from reproduce.model.table import Published, Table, ours
from reproduce.model.target import Need, Study, Target
from reproduce.papers import blind_check, plots
from reproduce.papers.cssc import runs as cssc_runs
from reproduce.papers.distill import pixel_runs

# Training return by agent steps. OpenAI's PPO on 200 easy levels is the mean and sd of 3 runs, from
# the logs in train-procgen. Dopamine's Rainbow is of 5 runs, from that project's baselines; it
# warms up and lowers ε more slowly than our expert.
CURVES = {
    "Starpilot": {
        250_000: Published(3.01, 0.3),
        500_000: Published(4.4, 0.29),
        1_000_000: Published(7.23, 0.19),
        2_000_000: Published(10.82, 1.47),
        5_000_000: Published(19.0, 3.66),
        10_000_000: Published(22.19, 2.01),
        25_000_000: Published(31.19, 3.12),
    },
    "Bigfish": {
        250_000: Published(1.03, 0.01),
        500_000: Published(1.34, 0.17),
        1_000_000: Published(1.97, 0.14),
        2_000_000: Published(3.15, 0.38),
        5_000_000: Published(5.87, 0.98),
        10_000_000: Published(8.12, 1.23),
        25_000_000: Published(12.05, 0.35),
    },
    "Pong": {
        250_000: Published(-20.4, 0.1),
        500_000: Published(-20.6, 0.2),
        750_000: Published(-18.7, 0.8),
        1_000_000: Published(-16.5, 1.6),
        1_250_000: Published(-12.6, 2.2),
        1_500_000: Published(-1.6, 6.8),
        1_750_000: Published(6.3, 5.7),
        2_000_000: Published(10.7, 1.8),
        2_250_000: Published(13.1, 2.0),
        2_500_000: Published(15.2, 1.7),
        2_750_000: Published(15.8, 1.9),
        3_000_000: Published(16.7, 1.6),
    },
}
GAMES = ["StarpilotEasy-v0", "BigfishEasy-v0", "Pong-v5"]


class Scale(NamedTuple):
    games: list[str]
    seeds: int


SCALES = {
    "smoke": Scale(games=GAMES[1:], seeds=1),
    "quick": Scale(games=GAMES[1:], seeds=1),
    "core": Scale(games=GAMES, seeds=3),
    "paper": Scale(games=GAMES, seeds=3),
}


def needs(request: Request) -> Iterator[Need]:
    scale = SCALES[request.scale]
    for seed in request.seeds(scale.seeds):
        for game in request.games(GAMES, scale.games):
            if game == "Pong-v5":
                run = pixel_runs.expert(request, game, None, seed)
            else:
                run = cssc_runs.ppo(request, game, "base", seed, norm_reward=True)
            yield Need(Measurement(curves, (run,)), [seed], game=game_name(game))


def leading_to(rows: pd.DataFrame, steps: int, window: int = 250_000) -> pd.DataFrame:
    """The points of a window that ends at `steps`; by default one iteration of Dopamine's."""
    # PPO's runs are rounded up to whole rollouts, which moves their points slightly later.
    return rows[(steps + 1_000 - rows["step"]).between(0, window)] if len(rows) else rows


def tables(request: Request, data: pd.DataFrame) -> list[Table]:
    rows = [
        [
            game,
            f"{steps:,}",
            theirs,
            ours(per("seed", "return", leading_to(where(data, game=game, split="train"), steps))),
        ]
        for game, curve in CURVES.items()
        if game in (present("game", data) or CURVES)
        for steps, theirs in curve.items()
    ]
    title = (
        "Training return. Theirs: mean (sd) of OpenAI's PPO, or on Pong of Dopamine's Rainbow. "
        "Ours: mean [95% interval over seeds]."
    )
    others = ", ".join(game for game in CURVES if game not in {row[0] for row in rows})
    footnote = f"Not run: {others}." if others else ""
    return [Table(title, ["game", "agent steps", "theirs", "ours"], rows, footnote=footnote)]


def draw_curves(data: pd.DataFrame, last_step: float = math.inf) -> Figure:
    env_ids = {game_name(env_id): env_id for env_id in GAMES}
    figure, axes = style.panels(len(present("game", data)), 3)
    for panel, game in zip(axes, present("game", data), strict=True):
        plots.curve(panel, where(data, game=game, split="train"), "ours", 0, 0)
        points = {step: point for step, point in CURVES[game].items() if step <= last_step}
        means, spreads = zip(*points.values(), strict=True)
        panel.errorbar(
            list(points),
            means,
            spreads,
            fmt="s",
            ms=4,
            color=style.COLOURS[1],
            label="published",
        )
        if len(blind := blind_check.better(data, played=env_ids[game])):
            panel.axhline(blind.mean(), color="0.4", ls=":", label="blind play")
        panel.set(title=game, xlabel="agent steps", ylabel="training return (mean ± sd)")
    style.legend(figure, axes)
    return figure


def outside_needs(request: Request) -> Iterator[Need]:
    for seed in request.seeds(1):
        steps = request.steps(1_000_000)
        settings: dict[str, Any] = {"norm_reward": True, "eval_frequency": 0, "final_episodes": 0}
        run = Run(ppo_cssc.Args(GAMES[0], seed, steps, cssc_coef=0.0, **settings))
        yield Need(Measurement(curves, (run,)), [seed], game=game_name(GAMES[0]))


def outside_score(data: pd.DataFrame, steps: int) -> pd.Series:
    """Over the five rollouts up to `steps`, since each of OpenAI's points averages five."""
    rows = where(data, kind="curves", split="train")
    return per("seed", "return", leading_to(rows, steps, 5 * 64 * 256))


def outside_tables(request: Request, data: pd.DataFrame) -> list[Table]:
    blind = ours(blind_check.better(data))
    rows = [
        [f"{steps:,}", theirs, ours(outside_score(data, steps)), blind]
        for steps, theirs in CURVES["Starpilot"].items()
        if steps <= 1_000_000
    ]
    title = (
        "PPO's training return on 200 easy levels of StarPilot, with IMPALA and scaled rewards. "
        "Each figure is of the five rollouts up to that step. OpenAI's: mean (sd) of 3 runs."
    )
    return [Table(title, ["agent steps", "OpenAI's", "ours", "blind play"], rows)]


def outside_finding(data: pd.DataFrame) -> str:
    if reason := blind_check.excuse(data, "PPO, scaled rewards", ["base"], GAMES[:1]):
        return f"There is no result ({reason})."
    if (scores := outside_score(data, 1_000_000)).empty:
        return "The run stops short of 1M steps."
    theirs, blind = CURVES["Starpilot"][1_000_000].mean, blind_check.better(data).mean()
    share = (scores.mean() - blind) / (theirs - blind)
    return (
        f"At 1M steps our PPO scores {scores.mean():.1f} and OpenAI's {theirs:.1f}, where blind "
        f"play gets {blind:.1f}. That is {share:.0%} of its lead"
        f"{', which is well short' if share < 0.75 else ''}."
    )


TARGETS = [
    Target(
        "checks",
        "baselines",
        "PPO and the expert against published curves",
        needs,
        tables,
        draw_curves,
        study=Study(
            GAMES[:1],
            outside_needs,
            outside_tables,
            outside_finding,
            partial(draw_curves, last_step=1_000_000),
            scales=["mini"],
            seeds=1,
        ),
    )
]
