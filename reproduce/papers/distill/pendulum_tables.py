"""Tables 1 and 5: how well a linear SVM tells the pendulum agents' actions from their features."""

from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd

from reproduce.measures.pendulum import pendulum_separability
from reproduce.model.claims import Claim, Comparison
from reproduce.model.frames import per, where
from reproduce.model.request import Request
from reproduce.model.table import Published, Table, ours
from reproduce.model.target import Need, Target
from reproduce.papers.distill import pendulum_runs as runs
from reproduce.papers.distill import trends
from reproduce.papers.distill.pendulum_runs import accuracy, student_sizes
from reproduce.papers.distill.scales import PENDULUM

TABLE1_SIZES = (2, 6, 12, 24)
DIMENSIONS = {"dim 3": "dim3", "dim 32": "all_features"}
# The paper's Table 5, by number of levels, with 1 for the experts. Its Table 1 omits 3 and 4.
PUBLISHED = {
    1: (Published(78.05, 4.90), Published(91.29, 2.06)),
    2: (Published(75.56, 6.27), Published(91.60, 2.16)),
    3: (Published(80.65, 4.87), Published(93.60, 1.22)),
    4: (Published(81.33, 4.67), Published(93.43, 1.87)),
    6: (Published(83.06, 5.66), Published(93.68, 1.87)),
    12: (Published(88.03, 1.56), Published(95.37, 0.75)),
    24: (Published(91.01, 4.60), Published(95.81, 1.78)),
}


def needs(columns: Sequence[int], request: Request) -> Iterator[Need]:
    levels = PENDULUM[request.scale].expert_levels
    return runs.needs(pendulum_separability, request, runs.sizes(request, columns), levels)


def paper_lead(index: int, higher: int, lower: int) -> float:
    return PUBLISHED[higher][index].mean - PUBLISHED[lower][index].mean


def tables(columns: Sequence[int], request: Request, data: pd.DataFrame) -> list[Table]:
    def row(name: str, paper: Sequence[object], own: pd.DataFrame) -> list[object]:
        dim3, dim32, majority = (
            ours(per("seed", column, own)) for column in [*DIMENSIONS.values(), "majority"]
        )
        return [name, paper[0], dim3, paper[1], dim32, majority and majority.mean]

    experts = where(data, size=1)
    rows = [row("experts", PUBLISHED[1], experts)]
    rows.append(row("experts of levels 1 and 2", ["", ""], runs.on_shared_levels(experts)))
    leads = list[list[object]]()
    for size in columns:
        rows.append(row(f"student, {size} levels", PUBLISHED[size], where(data, size=size)))
        leads.append(own := list[object]([f"{size} levels"]))
        for index, column in enumerate(DIMENSIONS.values()):
            lead = accuracy(data, column, size=size) - accuracy(data, column, size=1)
            own += [paper_lead(index, size, 1), ours(lead)]
    slopes = [part for part in rises(data) if part.role == "decides"]
    if slopes:
        cells = [cell for part in slopes for cell in (part.paper, part.interval())]
        leads.append(["rise for each doubling of the levels", *cells])
    sides = [f"{name}, {whose}" for name in DIMENSIONS for whose in ("paper", "ours")]
    return [
        Table(
            "Accuracy (%). Paper: mean (sd). Ours: mean [95% interval over repetitions].",
            ["network", *sides, "commonest action"],
            rows,
            footnote="Students are measured on levels 1 and 2. The target controls-floors "
            "gives the baselines of raw input and an untrained network.",
        ),
        Table(
            "The student's lead over the experts of the same levels.", ["student", *sides], leads
        ),
    ]


def above_experts(data: pd.DataFrame) -> Iterator[Comparison]:
    for index, (name, column) in enumerate(DIMENSIONS.items()):
        for size in student_sizes(data, fewest=3):
            own, experts = accuracy(data, column, size=size), accuracy(data, column, size=1)
            label = f"{size} levels minus experts, {name}"
            yield Comparison(label, own, experts, paper=paper_lead(index, size, 1))


def above_all_experts(column: str, data: pd.DataFrame) -> Iterator[Comparison]:
    at = partial(per, "seed", column, data)
    return (Comparison("", at(size=size), at(size=1)) for size in student_sizes(data, fewest=3))


def each_step(name: str, data: pd.DataFrame) -> Iterator[Comparison]:
    values = {size: accuracy(data, DIMENSIONS[name], size=size) for size in student_sizes(data)}
    return trends.steps(values, f", {name}")


def rises(data: pd.DataFrame) -> Iterator[Comparison]:
    for index, (name, column) in enumerate(DIMENSIONS.items()):
        values = {size: accuracy(data, column, size=size) for size in student_sizes(data)}
        paper = {size: PUBLISHED[size][index].mean for size in values}
        yield from trends.trend(values, f", {name}", paper)


# Each is one sentence of the paper, which cites Table 1 for both. So Table 5 has no verdict.
CLAIMS = [
    Claim(
        "Beyond 2 levels, the student is more separable than the experts, in dim 3 and dim 32",
        "section 3.3",
        above_experts,
        "the experts are now those of the student's two measured levels, and the sentence has one "
        "verdict",
        {f"in {name}": partial(above_all_experts, column) for name, column in DIMENSIONS.items()},
    ),
    Claim(
        "Separability has a rising trend with the number of levels",
        "section 3.3, as 'monotonically increases'",
        rises,
        trends.RULE,
        {f"in {name}": partial(each_step, name) for name in DIMENSIONS},
    ),
]


def target(name: str, title: str, columns: Sequence[int], claims: list[Claim]) -> Target:
    return runs.target(
        name, title, partial(needs, columns), partial(tables, columns), claims=claims
    )


TARGETS = [
    target("table1", "separability on the pendulum", TABLE1_SIZES, CLAIMS),
    target("table5", "separability on the pendulum, in detail", runs.ALL_SIZES, []),
]
