"""Figures 1 to 5: the pendulum's curves, importance maps, embeddings and robustness."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from analysis.importance import GROUPS
from analysis.output import style
from reproduce.measures.logs import curves
from reproduce.measures.pendulum import (
    VARIABLES,
    pendulum_embedding,
    pendulum_importance,
)
from reproduce.model.claims import Claim, Comparison
from reproduce.model.frames import per, present, where
from reproduce.model.jobs import Measurement
from reproduce.model.request import Request
from reproduce.model.table import Table, ours
from reproduce.model.target import Need
from reproduce.papers import plots
from reproduce.papers.distill import pendulum_runs as runs
from reproduce.papers.distill import trends
from reproduce.papers.distill.pendulum_runs import agent_name, largest, own_returns, target
from reproduce.papers.distill.scales import PENDULUM

claim = partial(Claim, source="section 3.3")


# Figure 1


def curve_needs(request: Request) -> Iterator[Need]:
    size = runs.usual_size(request)
    repetitions = PENDULUM[request.scale].curve_repetitions
    return runs.needs(curves, request, [size], size, repetitions, split="eval")


def draw_curves(data: pd.DataFrame) -> Figure:
    figure, axes = style.panels(3, 3, height=2.9)
    for panel, size, title in zip(
        axes, (1, largest(data)), ("experts", agent_name(largest(data))), strict=False
    ):
        for index, level in enumerate(range(1, 5)):
            rows = where(data, size=size, task=level)
            plots.curve(
                panel, rows.assign(step=rows["step"] / size / 1_000), f"level {level}", index, index
            )
        panel.set(title=title, xlabel="thousand steps on each level", ylabel="return (mean ± sd)")
    axes[1].sharey(axes[0])
    style.legend(figure, axes[:2])
    plots.histograms(axes[2], {"expert": where(runs.final_scores(data), size=1, task=1)["return"]})
    axes[2].set_title("level 1's experts at the end")
    return figure


def converge_alike(data: pd.DataFrame) -> Iterator[Comparison]:
    for level in sorted(present("task", data)):
        own, all_levels = own_returns(data, size=1, task=level), own_returns(data, size=1)
        yield Comparison(f"level {level} minus all", own, all_levels, margin=runs.SAME_RETURN)


def matches_experts(data: pd.DataFrame) -> Iterator[Comparison]:
    student, experts = own_returns(data, size=largest(data)), own_returns(data, size=1)
    label = "student minus experts"
    yield Comparison(label, student, experts, margin=runs.SAME_RETURN, one_sided=True)


CURVE_CLAIMS = [
    claim("The experts of all levels converge to the same average score", test=converge_alike),
    claim(
        "On the training levels, the student performs as well as the experts", test=matches_experts
    ),
]


# Figures 2 and 3


def importance_shares(data: pd.DataFrame) -> pd.DataFrame:
    """Importance as a percentage of each agent's total, by variable and by group."""
    shares = data.reindex(columns=VARIABLES)
    shares = 100 * shares.div(shares.sum(axis=1), axis=0)
    groups = {name: shares.iloc[:, part].sum(axis=1, min_count=1) for name, part in GROUPS.items()}
    return data.assign(**shares, **groups)


def share(group: str, data: pd.DataFrame, **labels: object) -> pd.Series:
    return per("seed", group, importance_shares(data), **labels)


def heat_map(rows: dict[str, pd.DataFrame], every: int) -> Figure:
    """Mean shares on one colour scale, ruled between groups and after `every` rows."""
    values = np.array([importance_shares(own)[VARIABLES].mean() for own in rows.values()], float)
    figure = Figure((8.5, 1.9 + 0.24 * len(rows)), layout="constrained")
    axes = figure.add_subplot(xlabel="variable")
    image = axes.imshow(
        values,
        aspect="auto",
        cmap="cividis",
        norm=PowerNorm(0.5, vmin=0),
        extent=(0.5, 30.5, len(rows) - 0.5, -0.5),
    )
    axes.set_xticks(range(1, 31))
    axes.set_yticks(range(len(rows)), rows)
    axes.tick_params(labelsize=8)
    axes.vlines(
        [part.stop + 0.5 for part in GROUPS.values()][:-1], -0.5, len(rows) - 0.5, "white", lw=2
    )
    axes.hlines(np.arange(every, len(rows), every) - 0.5, 0.5, 30.5, "white", lw=1.5)
    top = axes.secondary_xaxis("top")
    top.set_xticks(
        [(part.start + part.stop + 1) / 2 for part in GROUPS.values()], GROUPS, fontsize=9
    )
    top.tick_params(length=0)
    figure.colorbar(image, label="share of importance (%),\nsquare-root scale", pad=0.02)
    return figure


def importance_by_level(data: pd.DataFrame) -> Figure:
    networks = {"expert": 1, "student": largest(data)}
    levels = sorted(present("level", data))
    return heat_map(
        {
            f"level {level}, {name}": where(data, level=level, size=size)
            for level in levels
            for name, size in networks.items()
        },
        every=2,
    )


def importance_by_size(data: pd.DataFrame) -> Figure:
    sizes = sorted(present("size", data))
    return heat_map(
        {f"level 1, {agent_name(size)}": where(data, level=1, size=size) for size in sizes}, every=1
    )


def expert_leans(more: str, less: str, data: pd.DataFrame) -> list[Comparison]:
    each = [share(group, data, size=1) / len(VARIABLES[GROUPS[group]]) for group in (more, less)]
    return [Comparison(f"share per variable, {more} minus {less}", each[0], each[1])]


def student_ignores(
    label: str, groups: list[str], margin: float, data: pd.DataFrame
) -> list[Comparison]:
    shares = [share(group, data, size=largest(data)) for group in groups]
    total = pd.concat(shares, axis=1).sum(axis=1)
    return [Comparison(f"share (%) of variables {label}", total, 0, margin=margin)]


IMPORTANCE_CLAIMS = [
    claim(
        "Experts are fooled by the level's own mixtures",
        test=partial(expert_leans, "level mixtures", "noise"),
    ),
    claim(
        "Experts partly filter out the noisy mixtures",
        test=partial(expert_leans, "level mixtures", "shared noisy mixtures"),
    ),
    claim(
        "The copied variables have a strong influence on experts",
        test=partial(expert_leans, "copies", "noise"),
    ),
    claim(
        "Experts filter out the purely random variables",
        test=lambda data: [
            Comparison("share (%) of variables 27-30", share("noise", data, size=1), 0, margin=5)
        ],
    ),
    claim(
        "The student only relies on the three original variables",
        test=partial(student_ignores, "4-30", list(GROUPS)[1:], 10),
    ),
    claim(
        "The student ignores even the mixtures that all levels share",
        test=partial(student_ignores, "14-23", ["shared noisy mixtures"], 5),
    ),
]


def filters(data: pd.DataFrame) -> Iterator[Comparison]:
    yield from more_than_the_expert(data)
    for size in runs.student_sizes(data, fewest=4):
        own = share("original", data, size=size, level=1)
        yield Comparison(f"that share minus a half, {size} levels", own, 50)


def more_than_the_expert(data: pd.DataFrame) -> Iterator[Comparison]:
    for size in runs.student_sizes(data, fewest=4):
        own, expert = (share("original", data, size=each, level=1) for each in (size, 1))
        yield Comparison(f"share (%) of variables 1-3, {size} levels minus expert", own, expert)


FILTERING = claim(
    "The filtering appears with as few as 4 levels, and persists with more",
    test=filters,
    hindsight="'minor dependence' on the confounders now means under half of the importance, since "
    "any gain over the expert is already met with 2 levels",
    earlier={"": more_than_the_expert},
)


def importance_tables(request: Request, data: pd.DataFrame) -> list[Table]:
    rows = []
    for size in (1, *runs.sizes(request)):
        own = share("original", data, size=size, level=1)
        rows.append([agent_name(size), ours(own), ours((own / 3) / ((100 - own) / 27))])
    title = (
        "Importance on level 1: the share (%) of the 3 original variables, and how many times one "
        "of them outweighs one of the other 27. Mean [95% interval over repetitions]."
    )
    footnote = (
        "The paper reads its claims from a heat map, in which each variable is seen alone. Its "
        "released code also differentiates other outputs than the action values."
    )
    return [Table(title, ["network", "share", "per variable"], rows, 1, footnote)]


# Figure 4


def embedding_needs(request: Request) -> Iterator[Need]:
    networks = {
        "student": runs.student(request, 1, runs.usual_size(request)),
        "expert": runs.experts(request, 1, 1)[0],
    }
    options = {"every": PENDULUM[request.scale].embed_every}
    for name, run in networks.items():
        yield Need(Measurement(pendulum_embedding, (run,), options), [1], network=name)


def draw_embeddings(data: pd.DataFrame) -> Figure:
    titles = {"expert": "expert, level 1", "student": "student, level 1"}
    return plots.embeddings(data, "pendulum", ["tsne", "pls"], "network", titles)


# Figure 5


def robustness_needs(request: Request) -> Iterator[Need]:
    yield from runs.robustness_needs(request, expert_levels=1)
    yield from runs.needs(curves, request, [], runs.usual_size(request), split="eval")


def draw_robustness(data: pd.DataFrame) -> Figure:
    unseen, own = where(data, kind="pendulum_robustness"), own_returns(data, size=1)
    sizes = sorted(present("size", unseen))
    figure, axes = style.panels(max(1, len(sizes)), 4, 2.5, 2.2)
    for panel, size in zip(axes, sizes, strict=False):
        plots.histograms(
            panel, {"unseen levels": where(unseen, size=size)["return"]}, np.linspace(-2_000, 0, 26)
        )
        panel.axvline(
            own.mean(), color=style.COLOURS[1], ls="--", label="experts on their own level"
        )
        panel.set_title(agent_name(size))
    top = max(panel.get_ylim()[1] for panel in axes)
    for panel in axes:
        panel.set_ylim(0, top)
    style.legend(figure, axes)
    return figure


def robustness_tables(request: Request, data: pd.DataFrame) -> list[Table]:
    rows = [
        [agent_name(size), ours(runs.unseen_returns(data, size=size))]
        for size in sorted(present("size", data, kind="pendulum_robustness"))
    ]
    rows.append(["experts on their own level", ours(own_returns(data, size=1))])
    title = "Return on unseen levels: mean [95% interval over repetitions]."
    return [Table(title, ["agent", "return"], rows, digits=0)]


def unseen_by_size(data: pd.DataFrame) -> dict[int, pd.Series]:
    return {size: runs.unseen_returns(data, size=size) for size in runs.student_sizes(data)}


def reaches_the_experts(one_sided: bool, data: pd.DataFrame) -> list[Comparison]:
    student, experts = runs.unseen_returns(data, size=24), own_returns(data, size=1)
    label = "24 levels minus experts"
    return [Comparison(label, student, experts, margin=runs.SAME_RETURN, one_sided=one_sided)]


ROBUSTNESS_CLAIMS = [
    claim(
        "With more levels, the student becomes more and more robust to new ones",
        test=lambda data: trends.trend(unseen_by_size(data)),
        hindsight=trends.RULE,
        earlier={"": lambda data: trends.steps(unseen_by_size(data))},
    ),
    claim(
        "Eventually its average score on new levels reaches the experts' on their own",
        test=partial(reaches_the_experts, True),
        hindsight="only falling short counts, where a lead of as much did too",
        earlier={"": partial(reaches_the_experts, False)},
    ),
]

TARGETS = [
    target(
        "figure1",
        "training curves on the pendulum",
        curve_needs,
        figure=draw_curves,
        claims=CURVE_CLAIMS,
    ),
    target(
        "figure2",
        "importance of each variable, level by level",
        lambda request: runs.needs(
            pendulum_importance, request, [runs.usual_size(request)], runs.usual_size(request)
        ),
        figure=importance_by_level,
        claims=IMPORTANCE_CLAIMS,
    ),
    target(
        "figure3",
        "importance as the number of levels grows",
        lambda request: runs.needs(pendulum_importance, request, runs.sizes(request), 1),
        tables=importance_tables,
        figure=importance_by_size,
        claims=[FILTERING],
    ),
    target(
        "figure4",
        "t-SNE and PLS of the pendulum's features",
        embedding_needs,
        figure=draw_embeddings,
    ),
    target(
        "figure5",
        "returns on unseen pendulum levels",
        robustness_needs,
        tables=robustness_tables,
        figure=draw_robustness,
        claims=ROBUSTNESS_CLAIMS,
    ),
]
