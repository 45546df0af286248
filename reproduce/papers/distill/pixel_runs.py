"""Section 4.1: an expert for each Atari game or Procgen level, and their students."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import pandas as pd

from algos import distill_amn, rainbow_expert
from reproduce.model.claims import Comparison
from reproduce.model.frames import per, present
from reproduce.model.jobs import EXPERTS, Measurement, Run
from reproduce.model.pooling import pooled
from reproduce.model.request import Request, game_name
from reproduce.model.target import Need, Target
from reproduce.papers import blind_check
from reproduce.papers.distill.scales import ATARI, FRUITBOT, PIXELS, PROCGEN, Game

ENV_IDS = {game_name(game): game for game in (*ATARI, *PROCGEN, FRUITBOT)}
NETWORKS = ("expert", "student")
target = partial(Target, "distill", small_at=["mini"])


def settings(request: Request, game: str | None) -> Game:
    return PIXELS[request.scale].games[str(game)]


def games(request: Request) -> list[str]:
    row = PIXELS[request.scale]
    return request.games(list(row.games), row.usual)


def within_budget(request: Request, flags: Mapping[str, Any], warm_up_parts: int) -> dict[str, Any]:
    steps = request.steps(flags["total_timesteps"], unit=flags.get("num_envs", 1))
    steps = max(steps, 8)  # With fewer, a run would end before its first update.
    fitted = {**flags, "total_timesteps": steps}
    for name, parts in (("learning_starts", warm_up_parts), ("exploration_steps", 2)):
        if name in flags:
            fitted[name] = min(flags[name], steps // parts)
    return fitted


@cache
def expert(request: Request, game: str, level: int | None, seed: int) -> Run:
    own = settings(request, game)
    flags = within_budget(request, own.expert, own.warm_up_parts)
    if level is not None:
        flags["level"] = level
    flags |= {"env_id": game, "seed": seed, "saved_states": own.states}
    return Run.of(rainbow_expert.Args, precision=own.precision, **flags)


@cache
def student_of(request: Request, played: tuple[str, ...], seed: int) -> Run:
    """One student for several Atari games, or for the levels of one Procgen game."""
    own = settings(request, played[0])
    levels = own.levels(seed) if own.levels else [None]
    teachers = tuple(expert(request, game, level, seed) for game in played for level in levels)
    flags = within_budget(request, own.student, own.warm_up_parts)
    return Run.of(distill_amn.Args, teachers, experts=EXPERTS, seed=seed, **flags)


def students(request: Request) -> Iterator[Run]:
    groups = [tuple(game for game in games(request) if game in ATARI)]
    groups += [(game,) for game in games(request) if game not in ATARI]
    for group in filter(None, groups):
        for seed in request.seeds(settings(request, group[0]).seeds):
            yield student_of(request, group, seed)


def pairs(request: Request) -> Iterator[tuple[Run, Run]]:
    """Every expert, with its student."""
    return ((teacher, student) for student in students(request) for teacher in student.after)


def first_pairs(request: Request, game: str) -> Iterator[tuple[Run, Run]]:
    """The first seed's first expert of one game, with its student; nothing if GAMES omits it.

    A game that the scale does not usually run is trained for this, at the scale's settings.
    """
    if request.only_games and game not in request.only_games:
        return
    group: tuple[str, ...] = (game,)
    if game in ATARI:
        usual = tuple(each for each in games(request) if each in ATARI) or ATARI[:2]
        group = usual if game in usual else ATARI
    student = student_of(request, group, request.seeds(1)[0])
    yield next(teacher for teacher in student.after if teacher.env_id == game), student


def need(function: Callable[..., pd.DataFrame], *runs: Run, **options: Any) -> Need:
    """Labelled with the first run's game. A lone run's is also labelled with what that run is."""
    first = runs[0]
    labels = {"network": first.role, "tasks": len(first.tasks)} if len(runs) == 1 else {}
    job = Measurement(function, runs, options)
    return Need(job, [first.args.seed], game=game_name(str(first.env_id)), **labels)


def games_in(data: pd.DataFrame) -> list[str]:
    """By name, in the paper's order. The Atari student's rows name theirs as tasks."""
    named = {game_name(task) for task in present("task", data)} | set(present("game", data))
    return [game for game in ENV_IDS if game in named]


def why_untested(data: pd.DataFrame, game: str, *networks: str) -> str | None:
    """Why there is no verdict on these networks in this game, if they learnt nothing."""
    return blind_check.why_untested(data, "distillation", networks, [ENV_IDS[game]])


def over_games(
    label: str, games: Mapping[str, Comparison], data: pd.DataFrame, *networks: str
) -> Iterator[Comparison]:
    """Each game's comparison is named after it, and is pooled if these networks learnt it.

    Atari and Procgen are pooled apart, since their students and their numbers of seeds differ.
    """
    suites: dict[str, dict[str, Comparison]] = {"Atari": {}, "Procgen": {}}
    for game, part in games.items():
        borrowed = part.paper is not None and ENV_IDS[game] == FRUITBOT
        name = f"{game} (against the paper's mean on Procgen)" if borrowed else game
        reason = why_untested(data, game, *networks)
        suite = "Atari" if ENV_IDS[game] in ATARI else "Procgen"
        suites[suite][game] = replace(
            part, label=f"{name}, {part.label}", untested=reason, suite=suite
        )
    for suite, parts in suites.items():
        yield from pooled(f"{suite}, {label}", parts)


def score(data: pd.DataFrame, game: str, network: str) -> pd.Series:
    """For each seed, its final evaluation on the levels that it trained on."""
    return per("seed", "own", data, kind="versus_blind", played=ENV_IDS[game], arm=network)


def blind_play(data: pd.DataFrame, game: str) -> pd.Series:
    """For each seed, on the same levels."""
    return blind_check.better(data, played=ENV_IDS[game], arm="expert")
