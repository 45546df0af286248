"""Kinds of panel that several figures share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

from analysis.output import style
from reproduce.model.frames import where

SIX = ["NOOP", "FIRE", "RIGHT", "LEFT", "RIGHTFIRE", "LEFTFIRE"]
PROCGEN = "LEFT+DOWN LEFT LEFT+UP DOWN NOOP UP RIGHT+DOWN RIGHT RIGHT+UP D A W S Q E"
ACTIONS = {
    "pendulum": ["torque −2", "torque 0", "torque 2"],
    "VideoPinball": [*SIX[:2], "UP", *SIX[2:4], "DOWN", "UPFIRE", *SIX[4:]],
} | dict.fromkeys(["Breakout", "Pong", "Carnival", "SpaceInvaders"], SIX)


def curve(
    axes: Axes, rows: pd.DataFrame, label: str, colour: int, dash: int, smooth: float = 0
) -> None:
    """Mean and deviation over seeds of `return` against `step`, after a moving average."""
    if len(rows):
        runs = rows.pivot_table("return", "step", "seed").ffill().dropna()
        runs = runs.ewm(alpha=1 - smooth).mean()
        style.band(axes, runs.index, runs.to_numpy(), label, colour, dash)


def histograms(axes: Axes, groups: Mapping[str, pd.Series], bins: np.ndarray | None = None) -> None:
    """Each group's distribution in percent, with a line at its mean."""
    if bins is None:
        bins = np.histogram_bin_edges(np.concatenate(list(groups.values())), 20)
    for index, (label, values) in enumerate(groups.items()):
        if len(values):
            colour, weights = style.COLOURS[index], np.full(len(values), 100 / len(values))
            look: dict[str, Any] = {"color": colour, "alpha": 0.55}
            if index:
                look = {"fill": False, "hatch": "////", "edgecolor": colour}
            look |= {"histtype": "stepfilled", "label": label}
            axes.hist(values, bins.tolist(), weights=weights, **look)
            line = colour if len(groups) > 1 else "black"
            axes.axvline(values.mean(), color=line, ls=style.DASHES[index], lw=1.5)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.set(xlabel="return (line: mean)", ylabel="share (%)")


def dots(axes: Axes, groups: Mapping[str, pd.Series]) -> None:
    """A row for each group, with a dot for each value and a stroke at its mean."""
    for index, values in enumerate(groups.values()):
        colour, heights = style.COLOURS[index], index + np.linspace(-0.2, 0.2, len(values))
        axes.plot(values, heights, style.MARKERS[index], color=colour, ms=4, alpha=0.7)
        axes.vlines(values.mean(), index - 0.3, index + 0.3, "black", label="mean")
    axes.set_yticks(range(len(groups)), list(groups))
    axes.set_ylim(len(groups) - 0.5, -0.5)


def embeddings(
    data: pd.DataFrame, game: str, methods: Sequence[str], column: str, titles: Mapping[str, str]
) -> Figure:
    """A row of panels for each method, and a panel for each network.

    The commonest actions get a colour each. There are too few for Procgen's 15: the rest are grey.
    """
    names = ACTIONS.get(game, PROCGEN.split())
    commonest = data["action"].astype(int).value_counts().index[: len(style.COLOURS)]
    figure, axes = style.panels(
        len(methods) * len(titles), len(titles), 3.6, 3 if len(methods) > 1 else 3.8
    )
    cells = [(method, value, title) for method in methods for value, title in titles.items()]
    for panel, (method, value, title) in zip(axes, cells, strict=True):
        rows, shown = where(data, **{column: value}), {"tsne": "t-SNE"}.get(method, method.upper())
        groups = [
            (where(rows, action=action), names[action], style.COLOURS[n], style.MARKERS[n])
            for n, action in enumerate(sorted(commonest))
        ]
        if len(rare := rows[~rows["action"].isin(commonest)]):
            groups.insert(0, (rare, "other actions", "0.8", "."))
        for points, label, colour, marker in groups:
            look: dict[str, Any] = {"ms": 3 if len(rows) > 500 else 4.5, "mew": 0.6, "alpha": 0.7}
            x, y = points[f"{method}_x"], points[f"{method}_y"]
            panel.plot(x, y, marker, color=colour, label=label, rasterized=True, **look)
        panel.set(xlabel=f"{shown} 1", ylabel=f"{shown} 2")
        panel.set_title(title if method == methods[0] else "", fontsize=10)
        panel.xaxis.set_major_locator(MaxNLocator(5))
    style.legend(figure, axes, columns=4)
    return figure


def overlays(figure: Figure | SubFigure, columns: Mapping[str, pd.DataFrame]) -> None:
    """For each state: its frame, and beneath it the expert's and the student's saliency."""
    if not columns:
        return
    rows = {
        "frame": ("expert", "frame"),
        "expert": ("expert", "overlay"),
        "student": ("student", "overlay"),
    }
    grid = figure.subplots(3, len(columns), squeeze=False)
    for stack, (title, lines) in zip(grid.T, columns.items(), strict=True):
        for axes, (network, column) in zip(stack, rows.values(), strict=True):
            picture = [
                np.frombuffer(bytes.fromhex(line[1:]), np.uint8).reshape(-1, 3)
                for line in where(lines, network=network)[column]
            ]
            axes.imshow(np.stack(picture), interpolation="nearest")
            axes.set(xticks=[], yticks=[])
        stack[0].set_title(title, fontsize=10)
    for axes, label in zip(grid[:, 0], rows, strict=True):
        axes.set_ylabel(label if label == "frame" else f"{label}\n(yellow: salient)")
