"""The small distillation study: its levels and runs. docs/small-studies.md gives the reasons."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import pandas as pd

from algos import distill_amn, rainbow_expert
from analysis.files import stop
from reproduce.model.jobs import EXPERTS, Measurement, Run
from reproduce.model.request import Request, game_name
from reproduce.model.target import Need

FRUITBOT, BIGFISH = "FruitbotEasy-v0", "BigfishEasy-v0"
GAMES, QUICK_GAMES = [FRUITBOT, BIGFISH], [FRUITBOT]
SEEDS = 5
# Levels 201 to 248, less those on which one constant action scores more than 10, out of 40.
ONE_KEY_LEVELS = {202, 205, 212, 213, 216, 217, 222, 226, 228, 230, 232, 238, 245}
BIGFISH_LEVELS = [level for level in range(201, 249) if level not in ONE_KEY_LEVELS]


def bigfish_levels(seed: int) -> list[int]:
    if seed > (most := len(BIGFISH_LEVELS) // 4):
        stop(f"the small study has BigFish levels for {most} seeds: for more, set GAMES=fruitbot")
    return BIGFISH_LEVELS[4 * seed - 4 : 4 * seed]


class Design(NamedTuple):
    levels: Callable[[int], Sequence[int]]  # Of the repetition with this seed.
    expert_steps: int
    student_steps: int  # On each level.
    exploration_steps: int
    learning_rate: float = 2e-3  # An expert's.


DESIGNS = {
    # Chosen because they are learnt quickly.
    ("quick", FRUITBOT): Design(lambda seed: [2, 3], 150_000, 24_000, 20_000),
    # The next 8 in order, from 201.
    ("mini", FRUITBOT): Design(
        lambda seed: range(193 + 8 * seed, 201 + 8 * seed), 150_000, 40_000, 20_000
    ),
    ("mini", BIGFISH): Design(bigfish_levels, 400_000, 80_000, 200_000, learning_rate=1e-3),
}


def expert(request: Request, game: str, level: int, seed: int) -> Run:
    design = DESIGNS[request.scale, game]
    steps = request.steps(design.expert_steps, unit=32)
    args = rainbow_expert.Args(
        game,
        level,
        seed,
        steps,
        encoder="small",
        num_envs=32,
        learning_rate=design.learning_rate,
        batch_size=64,
        learning_starts=min(2_000, steps // 2),
        train_frequency=32,
        target_network_frequency=1_000,
        n_step=10,
        end_e=0.05,
        exploration_steps=min(design.exploration_steps, steps // 2),
        final_episodes=4,
        saved_states=1_000,
    )
    return Run(args)


@cache
def student(request: Request, game: str, seed: int) -> Run:
    design = DESIGNS[request.scale, game]
    steps = request.steps(design.student_steps, unit=16)
    args = distill_amn.Args(
        EXPERTS,
        seed,
        steps,
        task_order="each-step",
        learning_rate=1e-3,
        batch_size=64,
        learning_starts=min(1_000, steps // 2),
        train_frequency=16,
        start_e=0.05,
        end_e=0.05,
        final_episodes=4,
        num_envs=16,
        store_targets=True,
    )
    return Run(args, tuple(expert(request, game, level, seed) for level in design.levels(seed)))


def students(request: Request) -> Iterator[Run]:
    for game in GAMES if request.scale == "mini" else QUICK_GAMES:
        if game in (request.only_games or GAMES):
            for seed in request.seeds(SEEDS if request.scale == "mini" else 1):
                yield student(request, game, seed)


def repetitions(
    function: Callable[..., pd.DataFrame], request: Request, **options: Any
) -> Iterator[Need]:
    """`function` of each student together with all of its experts."""
    for run in students(request):
        measurement = Measurement(function, (run, *run.after), options)
        yield Need(measurement, [run.args.seed], game=game_name(str(run.env_id)))
