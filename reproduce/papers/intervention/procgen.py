"""The interventions on Procgen's students and PPO. docs/results/intervention.md designs them."""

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

STARPILOT, COINRUN = "StarpilotEasy-v0", "CoinrunEasy-v0"
SAME_ACTIONS = {
    STARPILOT: (9, 11, 12, 13, 14),  # Each fires to the right.
    COINRUN: (4, 9, 10, 11, 12, 13, 14),  # Each does nothing.
}
MANY_LEVELS, FIRST_LEVEL = 200, 10_000
UNSEEN = range(1_000_000, 2_000_000)
UNSEEN_OPTIONS = {"start_level": UNSEEN.start, "num_levels": len(UNSEEN)}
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
UNTESTED: dict[str, Any] = {"eval_frequency": 0, "final_episodes": 0}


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


class Students(NamedTuple):
    """The study on one game, as its pilots set it."""

    game: str
    levels: int
    smaller_weight: float
    primary_weight: float

    @property
    def design(self) -> study.Design:
        primary = f"clustering, weight {self.primary_weight:g}"
        shuffled = f"shuffled actions, weight {self.primary_weight:g}"
        return study.Design(primary, MORE_LEVELS, shuffled)

    @property
    def arms(self) -> dict[str, dict[str, Any]]:
        return {
            study.PLAIN: {},
            MORE_LEVELS: {"num_levels": MANY_LEVELS},
            f"clustering, weight {self.smaller_weight:g}": {"clustering_coef": self.smaller_weight},
            self.design.primary: {"clustering_coef": self.primary_weight},
            self.design.shuffled: {"clustering_coef": self.primary_weight, "shuffle_actions": True},
            "random overlay": {"overlay": 0.5},
        }

    def student(self, request: Request, seed: int, arm: str) -> Run:
        size = SIZES[request.scale]
        flags: dict[str, Any] = {"env_id": self.game, "same_actions": SAME_ACTIONS[self.game]}
        flags |= {"seed": seed, "start_level": first_level(seed), "num_levels": self.levels}
        flags |= {"total_timesteps": request.steps(size.student_steps), **size.flags}
        return Run.of(
            pixel_student.Args,
            (teacher(request, self.game),),
            method=our_method(pixel_student),
            experts=EXPERTS,
            **flags | UNTESTED | self.arms[arm],
        )

    def needs(self, request: Request) -> Iterator[Need]:
        seeds = SIZES[request.scale].student_seeds
        return needs(request, self.game, seeds, list(self.arms), self.student)


STARPILOT_STUDENTS = Students(STARPILOT, levels=2, smaller_weight=0.3, primary_weight=3.0)
COINRUN_STUDENTS = Students(COINRUN, levels=4, smaller_weight=0.3, primary_weight=3.0)


@cache
def teacher(request: Request, game: str) -> Run:
    """One for all seeds. It plays all levels, and no student has its first weights."""
    steps = SIZES[request.scale].teacher_steps
    return ppo(request, steps, ppo_cssc, env_id=game, seed=0, num_levels=0)


# PPO

PPO_LEVELS = 8
PPO_DESIGN = study.Design(primary="clustering, weight 0.1", more_levels=MORE_LEVELS)
CLUSTERED: dict[str, Any] = {"same_actions": SAME_ACTIONS[STARPILOT]}
PPO_ARMS: dict[str, tuple[ModuleType, dict[str, Any]]] = {
    study.PLAIN: (ppo_cssc, {}),
    MORE_LEVELS: (ppo_cssc, {"num_levels": MANY_LEVELS}),
    "clustering, weight 0.03": (clustering, CLUSTERED | {"clustering_coef": 0.03}),
    "clustering, weight 0.1": (clustering, CLUSTERED | {"clustering_coef": 0.1}),
    "CSSC": (ppo_cssc, {"cssc_coef": 0.01}),
    "random overlay": (drac, {"drac_coef": 0.1, "augmentation": "overlay"}),
}


def agent(request: Request, seed: int, arm: str) -> Run:
    module, own = PPO_ARMS[arm]
    flags = {"seed": seed, "start_level": first_level(seed), "num_levels": PPO_LEVELS}
    return ppo(request, SIZES[request.scale].ppo_steps, module, env_id=STARPILOT, **flags | own)


# Both


def needs(
    request: Request,
    game: str,
    seeds: int,
    arms: list[str],
    train: Callable[[Request, int, str], Run],
) -> Iterator[Need]:
    size = SIZES[request.scale]
    options: dict[str, Any] = {"episodes": size.episodes, "states": size.states}
    options |= {"first_unseen": UNSEEN.start, "unseen": len(UNSEEN)}
    options |= {"same_actions": list(SAME_ACTIONS[game])}
    for seed in request.seeds(seeds) if request.games([game], [game]) else ():
        for arm in arms:
            run = train(request, seed, arm)
            yield Need(Measurement(pixel_clustering, (run,), options), [seed], arm=arm)
            (own,) = run.tasks
            unseen = own | {"options": own["options"] | UNSEEN_OPTIONS}
            for split, task in {"train": own, "test": unseen}.items():
                blind = blind_check.measurement(request, game, [task])
                yield Need(blind, [seed], arm=arm, split=split)


def ppo_needs(request: Request) -> Iterator[Need]:
    return needs(request, STARPILOT, SIZES[request.scale].ppo_seeds, list(PPO_ARMS), agent)


TARGETS = [
    study.target(
        "students", "a StarPilot student", STARPILOT_STUDENTS.needs, STARPILOT_STUDENTS.design
    ),
    study.target("coinrun", "a CoinRun student", COINRUN_STUDENTS.needs, COINRUN_STUDENTS.design),
    study.target("ppo", "PPO on StarPilot", ppo_needs, PPO_DESIGN),
]
