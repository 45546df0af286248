"""The pendulum under each choice that the paper leaves open."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from reproduce.measures.pendulum import pendulum_separability
from reproduce.model.claims import Claim, Comparison
from reproduce.model.frames import present
from reproduce.model.jobs import Measurement, Run
from reproduce.model.request import Request
from reproduce.model.table import Table, ours
from reproduce.model.target import Need, Target
from reproduce.papers.distill import pendulum_runs as runs
from reproduce.papers.distill.pendulum_tables import DIMENSIONS, PUBLISHED, TABLE1_SIZES
from reproduce.papers.distill.scales import PENDULUM

# Its agents' seeds are this much above the request's, so none is among those behind Table 1.
FRESH = 10_000
# Our recorded students of 24 levels were this far below the paper's when the study was designed.
SHORTFALL = 5.25


class Choice(NamedTuple):
    experts: dict[str, Any]
    student: dict[str, Any]


BASE = "our defaults"
CHOICES = {
    BASE: Choice({}, {}),
    "the released feature loss": Choice({}, {"feature_coef": 0.01}),
    "time-outs as terminal": Choice({"bootstrap_timeouts": False}, {}),
    "an update every step": Choice({}, {"train_frequency": 1}),
}
# By how batches are drawn: the student's arm, and the joint agent's.
BATCHES = {
    "one level": (BASE, "joint, one level a batch"),
    "all levels": ("student, all levels a batch", "joint, all levels a batch"),
}


def arms(request: Request, seed: int) -> Iterator[tuple[str, int, Run]]:
    """Each run with its arm and size. Experts have size 1, and only the first run is measured."""
    sizes, usual = runs.sizes(request, TABLE1_SIZES), runs.usual_size(request)
    for name, choice in CHOICES.items():
        yield name, 1, runs.experts(request, seed, 1, **choice.experts)[0]
        for size in sorted({*sizes, usual}, reverse=True):
            teachers = runs.experts(request, seed, size, **choice.experts)
            yield name, size, runs.student_of(request, teachers, size, **choice.student)
    mixing = runs.student_of(request, runs.experts(request, seed, usual), usual, mix_levels=True)
    yield BATCHES["all levels"][0], usual, mixing
    # Like the student's buffers, its replay keeps every step.
    joint = partial(runs.joint, request, seed, usual, buffer_size=25_000 * usual)
    yield BATCHES["one level"][1], usual, joint(level_batches=True)
    yield BATCHES["all levels"][1], usual, joint()


def needs(request: Request) -> Iterator[Need]:
    for block in runs.blocks(request, min(10, PENDULUM[request.scale].repetitions)):
        seeds = [FRESH + seed for seed in block]
        for arm, size, run in arms(request, seeds[0]):
            for job in (Measurement(pendulum_separability, (run,)), runs.robustness(request, run)):
                yield Need(job, seeds, arm=arm, size=size)


def endpoint(data: pd.DataFrame, name: str, arm: str, size: int) -> pd.Series:
    if name in DIMENSIONS:
        return runs.accuracy(data, DIMENSIONS[name], arm=arm, size=size)
    return runs.unseen_returns(data, arm=arm, size=size)


ENDPOINTS = [*DIMENSIONS, "unseen levels"]


def tables(request: Request, data: pd.DataFrame) -> list[Table]:
    rows, usual = list[list[object]](), runs.usual_size(request)
    for size in (1, *runs.sizes(request, TABLE1_SIZES)):
        rows.append([runs.agent_name(size), "the paper", *PUBLISHED[size], "", ""])
        for arm in CHOICES:
            cells = [ours(endpoint(data, name, arm, size)) for name in ENDPOINTS]
            majority = runs.accuracy(data, "majority", arm=arm, size=size)
            rows.append([runs.agent_name(size), arm, *cells, ours(majority)])
    control = [
        [batches, agent, *(ours(endpoint(data, name, arm, usual)) for name in ENDPOINTS)]
        for batches, pair in BATCHES.items()
        for agent, arm in zip(("student", "joint C51"), pair, strict=True)
    ]
    return [
        Table(
            "Separability (%) on levels 1 and 2, and return on unseen levels, under each choice. "
            "Paper: mean (sd). Ours: mean [95% interval over repetitions].",
            ["network", "choice", *ENDPOINTS, "commonest action"],
            rows,
            [0, 0, 1, 1, 0, 0],
        ),
        Table(
            f"A student and one C51 agent on the same {usual} levels, with batches drawn alike.",
            ["a batch holds", "agent", *ENDPOINTS],
            control,
            [0, 0, 1, 1, 0],
        ),
    ]


def explains_shortfall(arm: str, data: pd.DataFrame) -> list[Comparison]:
    own, base = (endpoint(data, "dim 3", each, 24) for each in (arm, BASE))
    return [
        Comparison("gain in dim 3, minus half the shortfall", own - base, SHORTFALL / 2, family=3),
        Comparison("the gain itself", own, base, role="beside"),
    ]


def keeps_robustness(arm: str, data: pd.DataFrame) -> list[Comparison]:
    size = runs.largest(data)
    own, base = (endpoint(data, "unseen levels", each, size) for each in (arm, BASE))
    label = f"change in return on unseen levels, {size} levels"
    return [Comparison(label, own, base, margin=runs.SAME_RETURN, one_sided=True, family=3)]


def beats_joint(name: str, data: pd.DataFrame) -> Iterator[Comparison]:
    for size in present("size", data, arm=BATCHES["one level"][1]):
        leads = {
            batches: endpoint(data, name, student, size) - endpoint(data, name, joint, size)
            for batches, (student, joint) in BATCHES.items()
        }
        pooled = pd.DataFrame(leads).dropna().mean(axis=1).rename_axis("seed")
        yield Comparison("student minus joint agent, over both kinds of batch", pooled, 0, family=2)
        for batches, lead in leads.items():
            yield Comparison(f"with {batches} a batch", lead, 0, role="beside")


CLAIMS = [
    Claim(f"{arm.capitalize()} {wording}", "our question", partial(test, arm))
    for wording, test in [
        ("would explain at least half of our shortfall at 24 levels", explains_shortfall),
        ("would leave the student as robust", keeps_robustness),
    ]
    for arm in list(CHOICES)[1:]
] + [
    Claim(
        f"With batches drawn alike, the student {wording} than one agent on the same levels",
        "our question",
        partial(beats_joint, name),
    )
    for wording, name in [("generalises better", "unseen levels"), ("is more separable", "dim 32")]
]

TARGETS = [
    Target(
        "checks",
        "sensitivity",
        "the pendulum under each choice that the paper leaves open",
        needs,
        tables,
        claims=CLAIMS,
        real_from="quick",
    )
]
