"""Tables 1 and 5: how well a linear SVM tells the pendulum agents' actions from their features."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

import pandas as pd

from reproduce.measures.pendulum import pendulum_separability
from reproduce.model.claims import Claim, Comparison
from reproduce.model.frames import per, present
from reproduce.model.request import Request
from reproduce.model.table import Published, Table, ours
from reproduce.model.target import Need, Target
from reproduce.papers.distill import pendulum_runs as runs
from reproduce.papers.distill.scales import PENDULUM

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
    return runs.needs(
        pendulum_separability,
        request,
        runs.sizes(request, columns),
        PENDULUM[request.scale].expert_levels,
    )


def tables(columns: Sequence[int], request: Request, data: pd.DataFrame) -> list[Table]:
    rows = []
    for size in (1, *columns):
        dim3, dim32, majority = (
            ours(per("seed", c, data, size=size)) for c in [*DIMENSIONS.values(), "majority"]
        )
        name = f"student, {size} levels" if size > 1 else "experts"
        rows.append(
            [name, PUBLISHED[size][0], dim3, PUBLISHED[size][1], dim32, majority and majority.mean]
        )
    title = "Accuracy (%). Paper: mean (sd). Ours: mean [95% interval over repetitions]."
    sides = [f"{name}, {whose}" for name in DIMENSIONS for whose in ("paper", "ours")]
    return [Table(title, ["network", *sides, "commonest action"], rows)]


def students(data: pd.DataFrame) -> list[int]:
    return sorted(size for size in present("size", data) if size > 1)


def above_experts(column: str, data: pd.DataFrame) -> Iterator[Comparison]:
    at = partial(per, "seed", column, data)
    for size in students(data):
        if size > 2:
            yield Comparison(f"{size} levels minus experts", at(size=size), at(size=1))


def monotonic(column: str, data: pd.DataFrame) -> Iterator[Comparison]:
    at = partial(per, "seed", column, data)
    for few, many in pairwise(students(data)):
        yield Comparison(f"{many} minus {few} levels", at(size=many), at(size=few))


CLAIMS = [
    Claim(
        f"{wording}, in {name}",
        f"section 3.3; the paper has {PUBLISHED[first][index].mean} and "
        f"{PUBLISHED[24][index].mean} for {whom}",
        partial(test, column),
    )
    for wording, test, first, whom in [
        (
            "Beyond 2 levels, the student is more separable than the experts",
            above_experts,
            1,
            "experts and 24 levels",
        ),
        (
            "Separability rises monotonically with the number of levels",
            monotonic,
            2,
            "2 and 24 levels",
        ),
    ]
    for index, (name, column) in enumerate(DIMENSIONS.items())
]

TARGETS = [
    Target(
        "distill",
        name,
        title,
        partial(needs, columns),
        partial(tables, columns),
        claims=CLAIMS,
        real_from="quick",
    )
    for name, title, columns in [
        ("table1", "separability on the pendulum", (2, 6, 12, 24)),
        ("table5", "separability on the pendulum, in detail", (2, 3, 4, 6, 12, 24)),
    ]
]
