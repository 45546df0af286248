"""Figures 1 to 5: the pendulum's curves, importance maps, embeddings and robustness."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from analysis import _style
from analysis.importance import _GROUPS
from reproduce import _plots
from reproduce._claims import Claim, Comparison
from reproduce._distill import pendulum_runs as runs
from reproduce._frames import per, present, where
from reproduce._jobs import Measurement
from reproduce._measures.logs import curves
from reproduce._measures.pendulum import (
    VARIABLES,
    pendulum_embedding,
    pendulum_importance,
    pendulum_robustness,
)
from reproduce._request import Request
from reproduce._target import Need, Target

_ALL_SIZES = (2, 3, 4, 6, 12, 24)
_claim = partial(Claim, source="section 3.3")
_target = partial(Target, "distill", real_from="quick")


def _name(size: int) -> str:
    return f"student, {size} levels" if size > 1 else "expert"


def _largest(data: pd.DataFrame) -> int:
    return int(max(2, *present("size", data)))


# Figure 1


def _curve_needs(request: Request) -> Iterator[Need]:
    size = runs.usual_size(request)
    return runs.needs(curves, request, [size], size, paper_seeds=150, split="eval")


def _draw_curves(data: pd.DataFrame) -> Figure:
    figure, axes = _style.panels(3, 3, height=2.9)
    for panel, size, title in zip(
        axes, (1, _largest(data)), ("experts", _name(_largest(data))), strict=False
    ):
        for index, level in enumerate(range(1, 5)):
            rows = where(data, size=size, task=level)
            _plots.curve(
                panel, rows.assign(step=rows["step"] / size / 1_000), f"level {level}", index, index
            )
        panel.set(title=title, xlabel="thousand steps on each level", ylabel="return (mean ± sd)")
    axes[1].sharey(axes[0])
    _style.legend(figure, axes[:2])
    _plots.histograms(axes[2], {"expert": where(runs.final_scores(data), size=1, task=1)["return"]})
    axes[2].set_title("level 1's experts at the end")
    return figure


def _final(data: pd.DataFrame, **labels: int) -> pd.Series:
    return per("seed", "return", runs.final_scores(data), **labels)


_CURVE_CLAIMS = [
    _claim(
        "The experts of all levels converge to the same average score",
        test=lambda data: (
            Comparison(
                f"level {level} minus all",
                _final(data, size=1, task=level),
                _final(data, size=1),
                margin=runs.SAME_RETURN,
            )
            for level in sorted(present("task", data))
        ),
    ),
    _claim(
        "On the training levels, the student performs as well as the experts",
        test=lambda data: [
            Comparison(
                "student minus experts",
                _final(data, size=_largest(data)),
                _final(data, size=1),
                one_sided=True,
                margin=runs.SAME_RETURN,
            )
        ],
    ),
]


# Figures 2 and 3


def _shares(data: pd.DataFrame) -> pd.DataFrame:
    """Importance as a percentage of each agent's total, by variable and by group."""
    shares = data.reindex(columns=VARIABLES)
    shares = 100 * shares.div(shares.sum(axis=1), axis=0)
    groups = {name: shares.iloc[:, part].sum(axis=1, min_count=1) for name, part in _GROUPS.items()}
    return data.assign(**shares, **groups)


def share(group: str, data: pd.DataFrame, **labels: object) -> pd.Series:
    return per("seed", group, _shares(data), **labels)


def _heat_map(rows: dict[str, pd.DataFrame], every: int) -> Figure:
    """Mean shares on one colour scale, ruled between groups and after `every` rows."""
    values = np.array([_shares(own)[VARIABLES].mean() for own in rows.values()], float)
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
        [part.stop + 0.5 for part in _GROUPS.values()][:-1], -0.5, len(rows) - 0.5, "white", lw=2
    )
    axes.hlines(np.arange(every, len(rows), every) - 0.5, 0.5, 30.5, "white", lw=1.5)
    top = axes.secondary_xaxis("top")
    top.set_xticks(
        [(part.start + part.stop + 1) / 2 for part in _GROUPS.values()], _GROUPS, fontsize=9
    )
    top.tick_params(length=0)
    figure.colorbar(image, label="share of importance (%),\nsquare-root scale", pad=0.02)
    return figure


def _importance_by_level(data: pd.DataFrame) -> Figure:
    networks = {"expert": 1, "student": _largest(data)}
    levels = sorted(present("level", data))
    return _heat_map(
        {
            f"level {level}, {name}": where(data, level=level, size=size)
            for level in levels
            for name, size in networks.items()
        },
        every=2,
    )


def _importance_by_size(data: pd.DataFrame) -> Figure:
    sizes = sorted(present("size", data))
    return _heat_map(
        {f"level 1, {_name(size)}": where(data, level=1, size=size) for size in sizes}, every=1
    )


def _expert_leans(more: str, less: str, data: pd.DataFrame) -> list[Comparison]:
    each = [share(group, data, size=1) / len(VARIABLES[_GROUPS[group]]) for group in (more, less)]
    return [Comparison(f"share per variable, {more} minus {less}", each[0], each[1])]


def _student_ignores(
    label: str, groups: list[str], margin: float, data: pd.DataFrame
) -> list[Comparison]:
    shares = [share(group, data, size=_largest(data)) for group in groups]
    total = pd.concat(shares, axis=1).sum(axis=1)
    return [Comparison(f"share (%) of variables {label}", total, 0, margin=margin)]


_IMPORTANCE_CLAIMS = [
    _claim(
        "Experts are fooled by the level's own mixtures",
        test=partial(_expert_leans, "level mixtures", "noise"),
    ),
    _claim(
        "Experts partly filter out the noisy mixtures",
        test=partial(_expert_leans, "level mixtures", "shared noisy mixtures"),
    ),
    _claim(
        "The copied variables have a strong influence on experts",
        test=partial(_expert_leans, "copies", "noise"),
    ),
    _claim(
        "Experts filter out the purely random variables",
        test=lambda data: [
            Comparison("share (%) of variables 27-30", share("noise", data, size=1), 0, margin=5)
        ],
    ),
    _claim(
        "The student only relies on the three original variables",
        test=partial(_student_ignores, "4-30", list(_GROUPS)[1:], 10),
    ),
    _claim(
        "The student ignores even the mixtures that all levels share",
        test=partial(_student_ignores, "14-23", ["shared noisy mixtures"], 5),
    ),
]
_FILTERING = _claim(
    "The filtering appears with as few as 4 levels, and persists with more",
    test=lambda data: (
        Comparison(
            f"share of variables 1-3, {size} levels minus expert",
            share("original", data, size=size, level=1),
            share("original", data, size=1, level=1),
        )
        for size in sorted(present("size", data))
        if size >= 4
    ),
)


# Figure 4


def _embedding_needs(request: Request) -> Iterator[Need]:
    networks = {
        "student": runs.student(request, 1, runs.usual_size(request)),
        "expert": runs.experts(request, 1, 1)[0],
    }
    for name, run in networks.items():
        yield Need(
            Measurement(pendulum_embedding, (run,), {"every": request.pick(10, 1, 1, 1)}),
            [1],
            network=name,
        )


def _draw_embeddings(data: pd.DataFrame) -> Figure:
    titles = {"expert": "expert, level 1", "student": "student, level 1"}
    return _plots.embeddings(data, "pendulum", ["tsne", "pls"], "network", titles)


# Figure 5


def unseen_levels(request: Request) -> int:
    return request.pick(2, 100, 100, 100)


def _robustness_needs(request: Request) -> Iterator[Need]:
    yield from runs.needs(
        pendulum_robustness,
        request,
        runs.sizes(request, _ALL_SIZES),
        1,
        unseen=unseen_levels(request),
    )
    yield from runs.needs(curves, request, [], runs.usual_size(request), split="eval")


def _draw_robustness(data: pd.DataFrame) -> Figure:
    unseen, own = where(data, kind="pendulum_robustness"), _final(data, size=1)
    sizes = sorted(present("size", unseen))
    figure, axes = _style.panels(max(1, len(sizes)), 4, 2.5, 2.2)
    for panel, size in zip(axes, sizes, strict=False):
        _plots.histograms(
            panel, {"unseen levels": where(unseen, size=size)["return"]}, np.linspace(-2_000, 0, 26)
        )
        panel.axvline(
            own.mean(), color=_style.COLOURS[1], ls="--", label="experts on their own level"
        )
        panel.set_title(_name(size))
    top = max(panel.get_ylim()[1] for panel in axes)
    for panel in axes:
        panel.set_ylim(0, top)
    _style.legend(figure, axes)
    return figure


def _unseen(data: pd.DataFrame, size: int) -> pd.Series:
    return per("seed", "return", data, kind="pendulum_robustness", size=size)


_ROBUSTNESS_CLAIMS = [
    _claim(
        "With more levels, the student becomes more and more robust to new ones",
        test=lambda data: (
            Comparison(f"{many} minus {few} levels", _unseen(data, many), _unseen(data, few))
            for few, many in pairwise(sorted(size for size in present("size", data) if size > 1))
        ),
    ),
    _claim(
        "Eventually its average score on new levels reaches the experts' on their own",
        test=lambda data: [
            Comparison(
                "24 levels minus experts",
                _unseen(data, 24),
                _final(data, size=1),
                margin=runs.SAME_RETURN,
            )
        ],
    ),
]

TARGETS = [
    _target(
        "figure1",
        "training curves on the pendulum",
        _curve_needs,
        figure=_draw_curves,
        claims=_CURVE_CLAIMS,
    ),
    _target(
        "figure2",
        "importance of each variable, level by level",
        lambda request: runs.needs(
            pendulum_importance, request, [runs.usual_size(request)], runs.usual_size(request)
        ),
        figure=_importance_by_level,
        claims=_IMPORTANCE_CLAIMS,
    ),
    _target(
        "figure3",
        "importance as the number of levels grows",
        lambda request: runs.needs(
            pendulum_importance, request, runs.sizes(request, _ALL_SIZES), 1
        ),
        figure=_importance_by_size,
        claims=[_FILTERING],
    ),
    _target(
        "figure4",
        "t-SNE and PLS of the pendulum's features",
        _embedding_needs,
        figure=_draw_embeddings,
    ),
    _target(
        "figure5",
        "returns on unseen pendulum levels",
        _robustness_needs,
        figure=_draw_robustness,
        claims=_ROBUSTNESS_CLAIMS,
    ),
]
