"""Do the authors' released settings give the paper's Table 1?"""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from reproduce.measures.pendulum import pendulum_separability
from reproduce.model.claims import Claim, Comparison, Test
from reproduce.model.jobs import Measurement
from reproduce.model.request import Request
from reproduce.model.table import Table, ours
from reproduce.model.target import Need, Target
from reproduce.papers.checks.sensitivity import BASE, ENDPOINTS, SHORTFALL, Choice, endpoint
from reproduce.papers.distill import pendulum_runs as runs
from reproduce.papers.distill.pendulum_tables import DIMENSIONS, PUBLISHED
from reproduce.papers.distill.scales import PENDULUM

RELEASED = "the released settings"
ARMS = {
    BASE: Choice({}, {}),  # The runs of Table 1.
    RELEASED: Choice({"bootstrap_timeouts": False}, {"feature_coef": 0.01}),
}
# How far our recorded students of 24 levels were below the paper's when this was designed.
SHORTFALLS = {"dim 3": SHORTFALL, "dim 32": 2.33}


def most_levels(request: Request) -> int:
    return max(PENDULUM[request.scale].student_sizes)


def needs(request: Request) -> Iterator[Need]:
    """The student with the most levels, and the first run of its experts, labelled size 1."""
    for seeds in runs.blocks(request):
        for arm, choice in ARMS.items():
            levels = most_levels(request)
            student = runs.student(request, seeds[0], levels, choice.experts, **choice.student)
            experts = runs.experts(request, seeds[0], 1, **choice.experts)[0]
            for size, run in ((levels, student), (1, experts)):
                yield Need(Measurement(pendulum_separability, (run,)), seeds, arm=arm, size=size)
                yield Need(runs.robustness(request, run), seeds, arm=arm, size=size)


def tables(request: Request, data: pd.DataFrame) -> list[Table]:
    rows = list[list[object]]()
    for size in (1, most_levels(request)):
        rows.append([runs.agent_name(size), "the paper", *PUBLISHED[size], "", ""])
        for arm in ARMS:
            cells = [ours(endpoint(data, name, arm, size)) for name in ENDPOINTS]
            majority = runs.accuracy(data, "majority", arm=arm, size=size)
            rows.append([runs.agent_name(size), arm, *cells, ours(majority)])
    title = (
        "Separability (%) on levels 1 and 2, return on unseen levels, and the share (%) of states "
        "that get the commonest action. The released settings have the feature loss, and treat "
        "time-outs as terminal. Paper: mean (sd). Ours: mean [95% interval over repetitions]."
    )
    columns = ["network", "settings", *ENDPOINTS, "commonest action"]
    return [Table(title, columns, rows, [0, 0, 1, 1, 0, 0])]


def reaches_paper(name: str, data: pd.DataFrame) -> list[Comparison]:
    size = runs.largest(data)
    own = endpoint(data, name, RELEASED, size)
    paper = dict(zip(DIMENSIONS, PUBLISHED[size], strict=True))[name].mean
    label = f"{size} levels, minus the paper's {paper}"
    return [Comparison(label, own, paper, margin=SHORTFALLS[name] / 2, one_sided=True)]


def raises_separability(data: pd.DataFrame) -> Iterator[Comparison]:
    def change(column: str) -> list[pd.Series]:
        size = runs.largest(data)
        return [runs.accuracy(data, column, arm=arm, size=size) for arm in (RELEASED, BASE)]

    own, base = change("dim3")
    yield Comparison("gain over our defaults, dim 3", own, base)
    for name, column in (("dim 32", "all_features"), ("the commonest action's share", "majority")):
        own, base = change(column)
        yield Comparison(f"change in {name}", own, base, role="beside")
    sizes = runs.largest(data), 1
    student, experts = (runs.accuracy(data, "dim3", arm=RELEASED, size=size) for size in sizes)
    paper = PUBLISHED[sizes[0]][0].mean - PUBLISHED[1][0].mean
    yield Comparison("lead over the experts, dim 3", student, experts, role="beside", paper=paper)


def keeps_robustness(data: pd.DataFrame) -> list[Comparison]:
    own, base = (endpoint(data, "unseen levels", a, runs.largest(data)) for a in (RELEASED, BASE))
    label = "change in return on unseen levels"
    return [Comparison(label, own, base, margin=runs.SAME_RETURN, one_sided=True)]


QUESTIONS: dict[str, Test] = {
    "reach the paper's separability in dim 3": partial(reaches_paper, "dim 3"),
    "reach the paper's separability in dim 32": partial(reaches_paper, "dim 32"),
    "raise the student's separability in dim 3": raises_separability,
    "leave the student as robust": keeps_robustness,
}
CLAIMS = [
    Claim(f"The released settings {wording}", "our question", test)
    for wording, test in QUESTIONS.items()
]

TARGETS = [
    Target(
        "checks",
        "released",
        "the pendulum with the authors' released settings",
        needs,
        tables,
        claims=CLAIMS,
        real_from="mini",
    )
]
