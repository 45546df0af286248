"""The interventions on StarPilot's students and PPO. docs/results/intervention.md designs them."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

from algos import ppo_cssc
from algos.methods import clustering, drac, pixel_student
from reproduce.measures.pixels import pixel_clustering
from reproduce.model.imports import our_method
from reproduce.model.jobs import EXPERTS, Measurement, Run
from reproduce.model.request import Request
from reproduce.model.target import Need
from reproduce.papers import blind_check
from reproduce.papers.cssc.scales import MINI_PPO
from reproduce.papers.intervention import study

GAME = "StarpilotEasy-v0"
SAME_ACTIONS = (9, 11, 12, 13, 14)  # Each fires to the right.
MANY_LEVELS, FIRST_LEVEL = 200, 10_000
UNSEEN = range(1_000_000, 2_000_000)
MORE_LEVELS = f"{MANY_LEVELS} levels"


class Size(NamedTuple):
    """The defaults are the study's."""

    student_seeds: int = 20
    ppo_seeds: int = 10
    teacher_steps: int = 4_000_000
    student_steps: int = 40_960
    ppo_steps: int = 1_500_000
    flags: Mapping[str, Any] = {}  # Of every run.
    episodes: int = 384  # On each split.
    states: int = 4_096


SHORT = Size(1, 1, 32, 32, 32, {"num_envs": 2, "num_steps": 16, "num_minibatches": 2}, 2, 24)
SIZES = {"smoke": SHORT, "quick": SHORT, "mini": Size(), "core": Size(), "paper": Size()}
# The measurement plays the episodes that count, so a run needs no evaluation of its own.
UNTESTED: dict[str, Any] = {"env_id": GAME, "eval_frequency": 0, "final_episodes": 0}


def first_level(seed: int) -> int:
    """All of a seed's arms start there, so the many levels include the few."""
    return FIRST_LEVEL + MANY_LEVELS * (seed - 1)


def ppo(request: Request, steps: int, module: ModuleType, **flags: Any) -> Run:
    """The small CSSC study's agent, with its step size annealed."""
    usual = {**MINI_PPO.flags, "anneal_lr": True, "cssc_coef": 0.0, **SIZES[request.scale].flags}
    flags = {**usual, **UNTESTED, "total_timesteps": request.steps(steps), **flags}
    method = None if module is ppo_cssc else our_method(module)
    return Run.of(module.Args, method=method, **flags)


# Students

STUDENT_LEVELS = 2
STUDENT_DESIGN = study.Design(
    primary="clustering, weight 3",
    shuffled="shuffled actions, weight 3",
    more_levels=MORE_LEVELS,
)
STUDENT_ARMS: dict[str, dict[str, Any]] = {
    study.PLAIN: {},
    MORE_LEVELS: {"num_levels": MANY_LEVELS},
    "clustering, weight 0.3": {"clustering_coef": 0.3},
    "clustering, weight 3": {"clustering_coef": 3.0},
    "shuffled actions, weight 3": {"clustering_coef": 3.0, "shuffle_actions": True},
    "random overlay": {"overlay": 0.5},
}


@cache
def teacher(request: Request) -> Run:
    """One for all seeds. It plays all levels, and no student has its first weights."""
    return ppo(request, SIZES[request.scale].teacher_steps, ppo_cssc, seed=0, num_levels=0)


def student(request: Request, seed: int, arm: str) -> Run:
    size = SIZES[request.scale]
    flags: dict[str, Any] = {"seed": seed, "start_level": first_level(seed)}
    flags |= {"num_levels": STUDENT_LEVELS, "same_actions": SAME_ACTIONS}
    flags |= {"total_timesteps": request.steps(size.student_steps), **size.flags}
    return Run.of(
        pixel_student.Args,
        (teacher(request),),
        method=our_method(pixel_student),
        experts=EXPERTS,
        **flags | UNTESTED | STUDENT_ARMS[arm],
    )


# PPO

PPO_LEVELS = 8
PPO_DESIGN = study.Design(primary="clustering, weight 0.1", more_levels=MORE_LEVELS)
PPO_ARMS: dict[str, tuple[ModuleType, dict[str, Any]]] = {
    study.PLAIN: (ppo_cssc, {}),
    MORE_LEVELS: (ppo_cssc, {"num_levels": MANY_LEVELS}),
    "clustering, weight 0.03": (
        clustering,
        {"clustering_coef": 0.03, "same_actions": SAME_ACTIONS},
    ),
    "clustering, weight 0.1": (clustering, {"clustering_coef": 0.1, "same_actions": SAME_ACTIONS}),
    "CSSC": (ppo_cssc, {"cssc_coef": 0.01}),
    "random overlay": (drac, {"drac_coef": 0.1, "augmentation": "overlay"}),
}


def agent(request: Request, seed: int, arm: str) -> Run:
    module, own = PPO_ARMS[arm]
    flags = {"seed": seed, "start_level": first_level(seed), "num_levels": PPO_LEVELS}
    return ppo(request, SIZES[request.scale].ppo_steps, module, **flags | own)


# Both


def needs(
    request: Request, seeds: int, arms: list[str], train: Callable[[Request, int, str], Run]
) -> Iterator[Need]:
    size = SIZES[request.scale]
    options: dict[str, Any] = {"episodes": size.episodes, "states": size.states}
    options |= {"first_unseen": UNSEEN.start, "unseen": len(UNSEEN)}
    options |= {"same_actions": list(SAME_ACTIONS)}
    for seed in request.seeds(seeds) if request.games([GAME], [GAME]) else ():
        for arm in arms:
            run = train(request, seed, arm)
            yield Need(Measurement(pixel_clustering, (run,), options), [seed], arm=arm)
            blind = blind_check.measurement(request, GAME, run.tasks)
            yield Need(blind, [seed], arm=arm, split="train")


def student_needs(request: Request) -> Iterator[Need]:
    return needs(request, SIZES[request.scale].student_seeds, list(STUDENT_ARMS), student)


def ppo_needs(request: Request) -> Iterator[Need]:
    return needs(request, SIZES[request.scale].ppo_seeds, list(PPO_ARMS), agent)


TARGETS = [
    study.target("students", "a StarPilot student", student_needs, STUDENT_DESIGN),
    study.target("ppo", "PPO on StarPilot", ppo_needs, PPO_DESIGN),
]
