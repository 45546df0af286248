"""The intervention on the paper's pendulum students. docs/results/intervention.md designs it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import pandas as pd

from algos import c51_pendulum_madelon, distill_pendulum_madelon
from algos.methods import pendulum_clustering, pendulum_cssc, pendulum_lasso, pendulum_weight_decay
from reproduce.measures import pendulum as measures
from reproduce.model.claims import Claim, Comparison
from reproduce.model.imports import our_method
from reproduce.model.jobs import EXPERTS, Measurement, Run
from reproduce.model.request import Request
from reproduce.model.target import Need
from reproduce.papers.distill.pendulum_runs import shared
from reproduce.papers.distill.scales import PENDULUM
from reproduce.papers.intervention import study

SEEDS = {"smoke": 1, "quick": 1, "mini": 30, "core": 30, "paper": 30}
BLOCK = 10  # Seeds whose students share a run, which costs far less than one at a time.
FEW_LEVELS, MANY_LEVELS = 4, 12
FIRST_LEVEL = 1_000  # The unseen levels are 100 to 199.
WEIGHTS = (0.1, 0.3, 1)


class Arm(NamedTuple):
    method: ModuleType | None = None
    flags: Mapping[str, Any] = {}
    levels: int = FEW_LEVELS


def clustering(weight: float, shuffled: bool) -> Arm:
    return Arm(pendulum_clustering, {"clustering_coef": weight, "shuffle_actions": shuffled})


DESIGN = study.Design(
    primary="clustering, weight 1",
    shuffled="shuffled actions, weight 1",
    more_levels=f"{MANY_LEVELS} levels",
    digits=0,
)
LASSO, ROTATED_LASSO = "lasso on the inputs", "lasso on rotated inputs"
ARMS = {
    study.PLAIN: Arm(),
    DESIGN.more_levels: Arm(levels=MANY_LEVELS),
    **{f"clustering, weight {weight}": clustering(weight, False) for weight in WEIGHTS},
    **{f"shuffled actions, weight {weight}": clustering(weight, True) for weight in WEIGHTS},
    "CSSC": Arm(pendulum_cssc, {"cssc_coef": 0.01}),
    "weight decay": Arm(pendulum_weight_decay, {"weight_decay": 1e-3}),
    LASSO: Arm(pendulum_lasso, {"lasso_coef": 0.03}),
    ROTATED_LASSO: Arm(pendulum_lasso, {"lasso_coef": 0.03, "rotate_inputs": True}),
}


def levels_of(seed: int) -> tuple[int, ...]:
    first = FIRST_LEVEL + MANY_LEVELS * (seed - 1)
    return tuple(range(first, first + MANY_LEVELS))


def experts(request: Request, seed: int) -> Run:
    flags = shared(request, 50_000)
    flags |= {"seed": seed, "eval_frequency": 0}
    return Run.of(c51_pendulum_madelon.Args, levels=levels_of(seed), **flags)


def students(request: Request, seeds: range, arm: Arm) -> Run:
    """All the arms of a seed share their experts. Those of few levels share their first weights."""
    teachers = tuple(experts(request, seed) for seed in seeds)
    flags = shared(request, 25_000)
    flags |= {"eval_frequency": 0, "own_levels": arm.levels, **arm.flags}
    args_class = (arm.method or distill_pendulum_madelon).Args
    method = our_method(arm.method) if arm.method else None
    return Run.of(args_class, teachers, method=method, experts=EXPERTS, **flags)


def needs(request: Request) -> Iterator[Need]:
    options = {"unseen": PENDULUM[request.scale].unseen_levels}
    size = min(BLOCK, SEEDS[request.scale])
    wanted = request.seeds(SEEDS[request.scale])
    for first in sorted({seed - (seed - 1) % size for seed in wanted}):
        block = range(first, first + size)
        for name, arm in ARMS.items():
            run = students(request, block, arm)
            job = Measurement(measures.pendulum_clustering, (run,), options)
            yield Need(job, [seed for seed in wanted if seed in block], arm=name)


def secondary(arm: str, base: str, data: pd.DataFrame) -> list[Comparison]:
    return [replace(study.gain(arm, data, base), family=len(SECONDARY))]


SECONDARY = {
    "A lasso on the inputs raises the return on unseen levels": (LASSO, study.PLAIN),
    "A lasso on rotated inputs raises it too": (ROTATED_LASSO, study.PLAIN),
    "The lasso gains more on the inputs than on rotated ones": (LASSO, ROTATED_LASSO),
}
CLAIMS = [
    Claim(wording, "our secondary question", partial(secondary, *arms))
    for wording, arms in SECONDARY.items()
]

TARGETS = [study.target("pendulum", "a pendulum student", needs, DESIGN, CLAIMS)]
