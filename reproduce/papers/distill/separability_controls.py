"""The pendulum's separability: what are its baselines, and does it buy anything?"""

from collections.abc import Iterator

import pandas as pd

from reproduce.measures.optimal import NEAR_TIE, pendulum_ties
from reproduce.measures.pendulum import pendulum_floors, pendulum_separability
from reproduce.model.claims import Claim, Comparison
from reproduce.model.frames import per, present, where
from reproduce.model.jobs import Measurement
from reproduce.model.request import Request
from reproduce.model.table import Table, ours
from reproduce.model.target import Need
from reproduce.papers.distill import pendulum_runs as runs
from reproduce.papers.distill.scales import PENDULUM

# Baselines

SOURCES = {"commonest action": "majority", "raw input": "from_input"}
SOURCES |= {"untrained network": "from_untrained"}
# The columns that tell each network's actions from the expert's features, and from the student's.
FEATURES = {"expert": ("all_features", "from_other"), "student": ("from_other", "all_features")}


def baseline_sizes(request: Request) -> list[int]:
    return sorted({runs.usual_size(request), max(PENDULUM[request.scale].student_sizes)})


def baseline_needs(request: Request) -> Iterator[Need]:
    for seeds in runs.blocks(request):
        for size in baseline_sizes(request):
            pair = runs.student(request, seeds[0], size), runs.experts(request, seeds[0], 1)[0]
            yield Need(Measurement(pendulum_floors, pair), seeds, size=size)


def baseline_tables(request: Request, data: pd.DataFrame) -> list[Table]:
    rows = []
    for size in baseline_sizes(request):
        for network, features in FEATURES.items():
            own = where(data, size=size, network=network)
            cells = [ours(per("seed", column, own)) for column in (*SOURCES.values(), *features)]
            rows.append([size, f"{network}'s", *cells])
    title = (
        "Accuracy (%) of a linear classifier of each network's actions on levels 1 and 2, from all "
        "of each kind of features: mean [95% interval over repetitions]. Within a row the actions "
        "are the same, so only the features differ."
    )
    columns = ["student's levels", "actions", *SOURCES, "expert's features", "student's features"]
    return [Table(title, columns, rows, digits=1)]


def on_the_same_actions(data: pd.DataFrame) -> Iterator[Comparison]:
    """Each network's features suit its own actions best, so both sets of actions are averaged."""
    for size in present("size", data):
        leads = {}
        for network, (expert, student) in FEATURES.items():
            own = where(data, size=size, network=network)
            leads[network] = per("seed", student, own) - per("seed", expert, own)
        label = f"student's features minus expert's, {size} levels"
        yield Comparison(label, (leads["expert"] + leads["student"]) / 2, 0)
        for network, lead in leads.items():
            yield Comparison(f"on the {network}'s actions alone", lead, 0, role="beside")


# Near-ties


def ties_needs(request: Request) -> Iterator[Need]:
    for seeds in runs.blocks(request):
        student = runs.student(request, seeds[0], runs.usual_size(request))
        for run in (runs.experts(request, seeds[0], 1)[0], student):
            yield Need(Measurement(pendulum_ties, (run,)), seeds, network=run.role)


def ties_tables(request: Request, data: pd.DataFrame) -> list[Table]:
    columns = {"near-ties": "near_ties", "takes the optimal action": "optimal"}
    columns["separability of the optimal actions"] = "all_features"
    rows = [
        [network, *(ours(per("seed", c, data, network=network)) for c in columns.values())]
        for network in FEATURES
    ]
    title = (
        "Shares (%) of the states of levels 1 and 2: mean [95% interval over repetitions]. In a "
        f"near-tie, the network's values for its two best actions differ by less than {NEAR_TIE}."
    )
    return [Table(title, ["network", *columns], rows, digits=1)]


def on_optimal_actions(data: pd.DataFrame) -> list[Comparison]:
    expert, student = (per("seed", "all_features", data, network=n) for n in FEATURES)
    return [Comparison("student's features minus expert's", student, expert)]


# The link


def link_needs(request: Request) -> Iterator[Need]:
    yield from runs.needs(pendulum_separability, request, runs.sizes(request), expert_levels=0)
    yield from runs.robustness_needs(request, expert_levels=0)


def both_criteria(data: pd.DataFrame, size: int) -> list[pd.Series]:
    return [per("seed", "all_features", data, size=size), runs.unseen_returns(data, size=size)]


def agreement(data: pd.DataFrame, size: int) -> pd.Series:
    """For each seed, a product of standardised ranks. Their mean is Spearman's correlation."""
    ranks = pd.concat(both_criteria(data, size), axis=1).dropna().rank()
    return ((ranks - ranks.mean()) / ranks.std(ddof=0)).prod(axis=1, skipna=False)


def link_tables(request: Request, data: pd.DataFrame) -> list[Table]:
    rows = []
    for size in runs.sizes(request):
        own = agreement(data, size)
        means = map(ours, both_criteria(data, size))
        rows.append([size, *means, float(own.mean()) if len(own) else None])
    title = (
        "Students with more levels are both more separable and more robust. Among students with "
        "as many levels, do the two still go together? Mean [95% interval over repetitions]."
    )
    columns = ["student's levels", "SVM, dim 32 (%)", "return on unseen levels", "rank correlation"]
    return [Table(title, columns, rows, digits=[0, 1, 0, 2])]


def go_together(data: pd.DataFrame) -> list[Comparison]:
    by_size = pd.DataFrame({size: agreement(data, size) for size in present("size", data)})
    pooled = by_size.mean(axis=1).rename_axis("seed")
    return [Comparison("rank correlation within a number of levels, pooled", pooled, 0)]


TARGETS = [
    runs.target(
        "controls-floors",
        "separability beside its baselines, and on one set of actions",
        baseline_needs,
        baseline_tables,
        claims=[
            Claim(
                "On the same actions, the student's features are more separable than the expert's",
                "our question",
                on_the_same_actions,
                "a trial on one expert and student showed that their actions differ in difficulty",
            )
        ],
    ),
    runs.target(
        "controls-ties",
        "near-ties, and separability of the optimal actions",
        ties_needs,
        ties_tables,
        claims=[
            Claim(
                "The student's features separate the optimal actions better than the expert's",
                "our question",
                on_optimal_actions,
                "a trial on these weights had shown many near-ties, and no lead",
            )
        ],
    ),
    runs.target(
        "controls-link",
        "does separability go with generalisation?",
        link_needs,
        link_tables,
        claims=[
            Claim(
                "More separable students generalise better",
                "section 3.1, as 'to ease generalization'",
                go_together,
                "the paper's premise had no test, and these measurements were already recorded",
            )
        ],
    ),
]
