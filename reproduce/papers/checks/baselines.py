"""Our baselines against training curves that others published. SCALE=core takes a GPU."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from algos import ppo_cssc
from analysis.intervals import above_blind_play
from analysis.output import style
from reproduce.model.frames import per, present, unless_stopped, where
from reproduce.model.jobs import Run
from reproduce.model.request import Request, game_name
from reproduce.model.table import Published, Table, ours
from reproduce.model.target import Need, Target
from reproduce.papers import blind_check, plots
from reproduce.papers.cssc.runs import OPENAI_PPO, curves_of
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
ENV_IDS = {game_name(env_id): env_id for env_id in GAMES}


class Scale(NamedTuple):
    games: list[str]
    seeds: int
    ppo_steps: int | None = None  # Of the paper's PPO, in place of this scale's smaller one.


SCALES = {
    "smoke": Scale(games=GAMES[1:], seeds=1),
    "quick": Scale(games=GAMES[1:], seeds=1),
    "mini": Scale(games=GAMES[:1], seeds=1, ppo_steps=1_000_000),
    "core": Scale(games=GAMES, seeds=3),
    "paper": Scale(games=GAMES, seeds=3),
}


def baseline(request: Request, env_id: str, seed: int) -> Run:
    if env_id == "Pong-v5":
        return pixel_runs.expert(request, env_id, None, seed)
    if not (steps := SCALES[request.scale].ppo_steps):
        return OPENAI_PPO.train(request, env_id, "base", seed)
    return Run.of(
        ppo_cssc.Args,
        env_id=env_id,
        seed=seed,
        total_timesteps=request.steps(steps),
        cssc_coef=0.0,
        norm_reward=True,
        eval_frequency=0,
        final_episodes=0,
    )


def needs(request: Request) -> Iterator[Need]:
    scale = SCALES[request.scale]
    for seed in request.seeds(scale.seeds):
        for env_id in request.games(GAMES, scale.games):
            yield Need(curves_of(baseline(request, env_id, seed)), [seed], game=game_name(env_id))


def training(data: pd.DataFrame, game: str) -> pd.DataFrame:
    return where(data, game=game, split="train").reindex(columns=["seed", "step", "return"])


def reached(data: pd.DataFrame, game: str) -> dict[int, Published]:
    """The published points within our runs; all of them, if ours stop short of the first."""
    last = training(data, game)["step"].max()
    return {step: point for step, point in CURVES[game].items() if step <= last} or CURVES[game]


def our_score(data: pd.DataFrame, game: str, steps: int) -> pd.Series:
    """Over the window that a published point averages, or else at our nearest point before it."""
    rows = training(unless_stopped(where(data, game=game)), game)
    window = 250_000 if game == "Pong" else 5 * 64 * 256  # Dopamine's iteration; five rollouts.
    window = max(window, rows["step"].max() // 100)
    # PPO's runs are rounded up to whole rollouts, which moves their points slightly later.
    return per("seed", "return", rows[(steps + 1_000 - rows["step"]).between(0, window)])


def blind_play(data: pd.DataFrame, game: str) -> float:
    return float(blind_check.better(data, played=ENV_IDS[game]).mean())


def share_of_their_lead(data: pd.DataFrame, game: str, own: float, theirs: float) -> float | str:
    """In percent. A lead is over blind play."""
    threshold = per("seed", "threshold", data, played=ENV_IDS[game]).mean()
    if not above_blind_play(own, threshold):
        return "NOT above blind play"
    blind = blind_play(data, game)
    return 100 * (own - blind) / (theirs - blind) if theirs > blind else "n/a"


def tables(request: Request, data: pd.DataFrame) -> list[Table]:
    rows, games = [], present("game", data) or list(CURVES)
    for game in games:
        for steps, theirs in reached(data, game).items():
            own = ours(our_score(data, game, steps))
            share = own and share_of_their_lead(data, game, own.mean, theirs.mean)
            rows.append([game, f"{steps:,}", theirs, own, own and blind_play(data, game), share])
    title = (
        "Training return. Theirs: mean (sd) of OpenAI's PPO with scaled rewards on 200 easy "
        "levels, or on Pong of Dopamine's Rainbow. Ours: mean [95% interval over seeds]."
    )
    others = ", ".join(game for game in CURVES if game not in games)
    columns = ["game", "agent steps", "theirs", "ours", "blind play", "share of their lead (%)"]
    return [
        Table(title, columns, rows, [0, 0, 2, 2, 2, 0], f"Not run: {others}." if others else "")
    ]


def draw(data: pd.DataFrame) -> Figure:
    figure, axes = style.panels(len(present("game", data)), 3)
    for panel, game in zip(axes, present("game", data), strict=True):
        plots.curve(panel, training(data, game), "ours", 0, 0)
        points = reached(data, game)
        means, spreads = zip(*points.values(), strict=True)
        colour = style.COLOURS[1]
        panel.errorbar(list(points), means, spreads, fmt="s", ms=4, color=colour, label="published")
        panel.axhline(blind_play(data, game), color="0.4", ls=":", label="blind play")
        panel.set(title=game, xlabel="agent steps", ylabel="training return (mean ± sd)")
    style.legend(figure, axes)
    return figure


TARGETS = [
    Target(
        "checks",
        "baselines",
        "PPO and the expert against published curves",
        needs,
        tables,
        draw,
        real_from="mini",
    )
]
