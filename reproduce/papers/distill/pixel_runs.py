"""Section 4.1: an expert for each Atari game or Procgen level, and their students."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import pandas as pd

from algos import distill_amn, rainbow_expert
from reproduce.model.jobs import EXPERTS, Measurement, Run
from reproduce.model.request import Request, game_name
from reproduce.model.target import Need
from reproduce.papers import blind_check
from reproduce.papers.distill.scales import ATARI, PIXELS, PROCGEN

ENV_IDS = {game_name(game): game for game in ATARI + PROCGEN}
GAMES = list(ENV_IDS)


def levels(request: Request) -> list[int]:
    return list(range(1, 1 + PIXELS[request.scale].levels))


def seeds(request: Request, game: str) -> Sequence[int]:
    scale = PIXELS[request.scale]
    return request.seeds(scale.atari_seeds if game in ATARI else scale.procgen_seeds)


@cache
def expert(request: Request, game: str, level: int | None, seed: int) -> Run:
    full, warm_up, decay = (
        (3_000_000, 10_000, 25_000) if game in ATARI else (750_000, 2_000, 12_500)
    )
    scale = PIXELS[request.scale]
    steps = request.steps(scale.expert_steps or full)
    args = rainbow_expert.Args(
        game,
        seed=seed,
        total_timesteps=steps,
        learning_starts=min(warm_up, steps // 3),
        exploration_steps=min(decay, steps // 2),
        final_episodes=scale.final_episodes,
        saved_states=scale.states,
    )
    if level is None:
        args.max_episode_steps = scale.max_episode_steps
    else:
        args.level = level
    return Run(args)


@cache
def student_of(request: Request, games: tuple[str, ...], seed: int) -> Run:
    """One student for all the Atari `games`, or for the levels of one Procgen game."""
    atari = games[0] in ATARI
    full, warm_up = (750_000, 10_000) if atari else (200_000, 2_000)
    scale = PIXELS[request.scale]
    steps = request.steps(scale.student_steps or full)
    args = distill_amn.Args(
        EXPERTS,
        seed,
        total_timesteps=steps,
        learning_starts=min(warm_up, steps // 3),
        start_e=1.0 if atari else 0.01,
        exploration_steps=min(25_000, steps // 2),
        final_episodes=scale.final_episodes,
    )
    tasks = (
        [(game, None) for game in games]
        if atari
        else [(games[0], level) for level in levels(request)]
    )
    return Run(args, tuple(expert(request, game, level, seed) for game, level in tasks))


def students(request: Request, only: str | None = None) -> Iterator[Run]:
    """The scale's students, or the first seed's for one game, which may lie outside the scale."""
    games = request.games(ATARI + PROCGEN, PIXELS[request.scale].games)
    if only and only not in games and not request.only_games:
        games = list(ATARI + PROCGEN)
    groups = [
        tuple(game for game in games if game in ATARI),
        *((game,) for game in games if game in PROCGEN),
    ]
    for group in filter(None, groups):
        if not only or only in group:
            yield from (
                student_of(request, group, seed)
                for seed in ([1] if only else seeds(request, group[0]))
            )


def excuse(data: pd.DataFrame, game: str, *networks: str) -> str | None:
    """Why there is no verdict on these networks in this game, if they learnt nothing."""
    return blind_check.excuse(data, "distillation", networks, [ENV_IDS[game]])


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
