"""Section 4.1: an expert for each Atari game or Procgen level, and their students."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import pandas as pd

from algos import distill_amn, rainbow_expert
from reproduce import _blind
from reproduce._jobs import EXPERTS, Measurement, Run
from reproduce._request import Request, game_name
from reproduce._target import Need

ATARI = ("Breakout-v5", "Pong-v5", "VideoPinball-v5", "Carnival-v5", "SpaceInvaders-v5")
PROCGEN = ("CoinrunEasy-v0", "BigfishEasy-v0", "JumperEasy-v0")
ENV_IDS = {game_name(game): game for game in ATARI + PROCGEN}
GAMES = list(ENV_IDS)
SUBSET = ATARI[:2] + PROCGEN[:2]


def levels(request: Request) -> list[int]:
    return list(range(1, 1 + request.pick(2, 3, 4, 50)))


def _seeds(request: Request, game: str) -> range:
    return request.seeds(1, 1, 3, 10 if game in ATARI else 5)


@cache
def expert(request: Request, game: str, level: int | None, seed: int) -> Run:
    full, warm_up, decay = (
        (3_000_000, 10_000, 25_000) if game in ATARI else (750_000, 2_000, 12_500)
    )
    steps = request.steps(80, 3_000, full, full)
    args = rainbow_expert.Args(
        game,
        seed=seed,
        total_timesteps=steps,
        learning_starts=min(warm_up, steps // 3),
        exploration_steps=min(decay, steps // 2),
        final_episodes=request.pick(1, 1, 10, 10),
        saved_states=request.pick(40, 500, 4_900, 4_900),
    )
    if level is None:
        args.max_episode_steps = request.pick(20, 500, 27_000, 27_000)
    else:
        args.level = level
    return Run(args)


@cache
def _student(request: Request, games: tuple[str, ...], seed: int) -> Run:
    """One student for all the Atari `games`, or for the levels of one Procgen game."""
    atari = games[0] in ATARI
    full, warm_up = (750_000, 10_000) if atari else (200_000, 2_000)
    steps = request.steps(40, 1_200, full, full)
    args = distill_amn.Args(
        EXPERTS,
        seed,
        total_timesteps=steps,
        learning_starts=min(warm_up, steps // 3),
        start_e=1.0 if atari else 0.01,
        exploration_steps=min(25_000, steps // 2),
        final_episodes=request.pick(1, 1, 10, 10),
    )
    tasks = (
        [(game, None) for game in games]
        if atari
        else [(games[0], level) for level in levels(request)]
    )
    return Run(args, tuple(expert(request, game, level, seed) for game, level in tasks))


def students(request: Request, only: str | None = None) -> Iterator[Run]:
    """The scale's students, or the first seed's for one game, which may lie outside the scale."""
    games = request.games(ATARI + PROCGEN, SUBSET)
    if only and only not in games and not request.only_games:
        games = list(ATARI + PROCGEN)
    groups = [
        tuple(game for game in games if game in ATARI),
        *((game,) for game in games if game in PROCGEN),
    ]
    for group in filter(None, groups):
        if not only or only in group:
            yield from (
                _student(request, group, seed)
                for seed in ([1] if only else _seeds(request, group[0]))
            )


def excuse(data: pd.DataFrame, game: str, *networks: str) -> str | None:
    """Why there is no verdict on these networks in this game, if they learnt nothing."""
    return _blind.excuse(data, "distillation", networks, [ENV_IDS[game]])


def need(
    function: Callable[..., pd.DataFrame],
    *runs: Run,
    labels: dict[str, Any] | None = None,
    **options: Any,
) -> Need:
    """Labelled with the first run's game."""
    measurement = Measurement(function, runs, options)
    return Need(
        measurement, [runs[0].args.seed], game=game_name(str(runs[0].env_id)), **labels or {}
    )


def paired(
    function: Callable[..., pd.DataFrame], request: Request, **options: Any
) -> Iterator[Need]:
    """`function` of every expert together with its student."""
    return (
        need(function, teacher, student, **options)
        for student in students(request)
        for teacher in student.after
    )


def first_pair(
    function: Callable[..., pd.DataFrame], request: Request, game: str, **options: Any
) -> Iterator[Need]:
    """`function` of one game's first expert and its student."""
    for student in students(request, game):
        yield need(function, next(e for e in student.after if e.env_id == game), student, **options)
