"""The figures of a tidy table: each task's curves, the aggregate over steps, and profiles."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis.intervals import Interval, interquartile_mean, performance_profile
from analysis.output import style
from analysis.scoring.estimates import Suite, normalised
from analysis.scoring.games import is_procgen, title_of
from analysis.scoring.tidy import BLIND, LEVELS, curve_points, final_scores

BLIND_LOOK: dict[str, Any] = {"color": "0.55", "ls": (0, (1, 2)), "lw": 1.2}


class Chart:
    """Titled panels under one legend, in which a method has the same look throughout."""

    def __init__(self, titles: Sequence[str], columns: int, methods: Sequence[str]) -> None:
        self.figure, self.panels = style.panels(len(titles), columns, 3.6, 2.7)
        self.methods, self.lines = list(methods), dict[str, Any]()
        for axes, title in zip(self.panels, titles, strict=True):
            axes.set_title(textwrap.fill(title, 40, max_lines=3), fontsize=10, parse_math=False)
            axes.ticklabel_format(axis="x", scilimits=(-3, 4), useOffset=False)

    def band(self, axes: Axes, method: str, x: Any, mean: Any, low: Any, high: Any) -> None:
        index = self.methods.index(method)
        colour = style.COLOURS[index % len(style.COLOURS)]
        dashes = style.DASHES[index % len(style.DASHES)]
        axes.fill_between(x, low, high, color=colour, alpha=0.15, lw=0)
        (self.lines[method],) = axes.plot(x, mean, color=colour, ls=dashes, lw=1.4)

    def intervals(self, axes: Axes, method: str, x: Any, intervals: Sequence[Interval]) -> None:
        mean, low, high, _ = np.transpose(intervals)
        self.band(axes, method, x, mean, low, high)

    def finish(self, x_label: str, y_label: str) -> Figure:
        for axes in self.panels:
            axes.set_xlabel(x_label)
        self.figure.supylabel(y_label, fontsize=9)
        entries = {textwrap.fill(name[:1_000], 50): line for name, line in self.lines.items()}
        columns = 4 if max(map(len, entries)) < 20 else 2
        text_lines = sum(label.count("\n") + 1 for label in entries)
        self.figure.set_figheight(self.figure.get_figheight() + 0.2 * text_lines / columns)
        style.legend_of(self.figure, entries, columns)
        return self.figure


def smoothed(points: pd.DataFrame) -> pd.DataFrame:
    """One method's curves on one task as [steps, seeds], over the steps that every seed covers."""
    curves = points.pivot_table("score", "step", "seed")
    curves = curves.interpolate("index", limit_area="inside").dropna()
    return curves.rolling(max(1, len(curves) // 10), min_periods=1, center=True).mean()


def panel_title(task: str, split: str) -> str:
    if is_procgen(task) and split in LEVELS:
        return f"{title_of(task)}, {LEVELS[split]} levels"
    return f"{title_of(task)}, {split}"


def draw_curves(table: pd.DataFrame) -> Figure | None:
    """A panel for each task and split that has a line."""
    points, scores = curve_points(table), final_scores(table)
    if points.empty:
        return None
    tasks, panels = list(table["task"].unique()), dict(iter(points.groupby(["task", "split"])))
    keys = sorted(panels, key=lambda key: (tasks.index(key[0]), key[1] != "train"))
    columns = 3 if points["split"].nunique() != 2 else 2 if len(tasks) < 4 else 4
    chart = Chart([panel_title(*key) for key in keys], columns, table["method"].unique())
    blind = scores.groupby(["task", "split"])["blind"].mean().dropna()
    for axes, key in zip(chart.panels, keys, strict=True):
        for method, own in panels[key].groupby("method", sort=False):
            seeds = smoothed(own)
            mean, low, high = seeds.mean(axis=1), seeds.min(axis=1), seeds.max(axis=1)
            chart.band(axes, method, seeds.index, mean, low, high)
        if key in blind:
            chart.lines[BLIND] = axes.axhline(blind[key], **BLIND_LOOK)
    for method in scores["method"][scores["score"].isna()].unique():
        if method in chart.lines:
            chart.lines[f"{method} (some seeds failed)"] = chart.lines.pop(method)
    return chart.finish("agent steps", "smoothed return: mean and range of seeds")


def iqm_over_steps(points: pd.DataFrame, games: pd.Index) -> tuple[Any, list[Interval]] | None:
    """One method's, over the steps that all its runs cover. Each game needs as many curves."""
    curves = [smoothed(points[points["task"] == game]) for game in games]
    if any(own.empty for own in curves) or len({own.shape[1] for own in curves}) > 1:
        return None
    first, last = max(own.index[0] for own in curves), min(own.index[-1] for own in curves)
    if first >= last:
        return None
    steps = np.linspace(first, last, 21)
    scores = [[np.interp(steps, own.index, own[seed]) for seed in own] for own in curves]
    return steps, [interquartile_mean(matrix) for matrix in np.transpose(scores)]


def draw_aggregate(table: pd.DataFrame, suites: Sequence[Suite]) -> Figure | None:
    """For each suite, the IQM of the methods that have curves on all its games."""
    points = dict(iter(normalised(curve_points(table)).groupby(["method", "split"])))
    panels = []
    for suite in suites:
        lines = {}
        for method, matrix in suite.matrices.items():
            own = points.get((method, suite.split))
            if own is not None and (line := iqm_over_steps(own, matrix.columns)):
                lines[method] = line
        if lines:
            panels.append((suite, lines))
    if not panels:
        return None
    chart = Chart([suite.title for suite, _ in panels], 2, table["method"].unique())
    for axes, (suite, lines) in zip(chart.panels, panels, strict=True):
        for method, line in lines.items():
            chart.intervals(axes, method, *line)
        for name, matrix in suite.references.items():
            chart.lines[name] = axes.axhline(interquartile_mean(matrix).mean, **BLIND_LOOK)
    return chart.finish("agent steps", "normalised IQM, with 95% interval")


def draw_profiles(table: pd.DataFrame, suites: Sequence[Suite]) -> Figure | None:
    """For each suite, the share of runs whose normalised score is above each threshold."""
    if not (suites := [suite for suite in suites if suite.matrices]):
        return None
    chart = Chart([suite.title for suite in suites], 2, table["method"].unique())
    references = list(dict.fromkeys(name for suite in suites for name in suite.references))
    for axes, suite in zip(chart.panels, suites, strict=True):
        scores = pd.concat([*suite.matrices.values(), *suite.references.values()]).to_numpy()
        margin = 0.05 * (np.ptp(scores) or 1)
        x = np.linspace(scores.min() - margin, scores.max() + margin, 150)
        for method, matrix in suite.matrices.items():
            chart.intervals(axes, method, x, performance_profile(matrix, x))
        for name, matrix in suite.references.items():
            marker = style.MARKERS[references.index(name)]
            look = {"color": "0.5", "lw": 0.8, "marker": marker, "markevery": 15, "ms": 4}
            shares = [share.mean for share in performance_profile(matrix, x)]
            (chart.lines[name],) = axes.plot(x, shares, **(BLIND_LOOK if name == BLIND else look))
        axes.set_ylim(-0.02, 1.02)
    return chart.finish("normalised score τ", "share of runs above τ")
