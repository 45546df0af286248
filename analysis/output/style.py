"""One look for every figure: it survives greyscale print and colour blindness."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette. Colour never stands alone: a dash pattern or a marker goes with it.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9"]
DASHES: list[Any] = ["-", "--", "-.", ":", (0, (8, 1.5)), (0, (4, 1, 1, 1, 1, 1))]
MARKERS = "o^sxvD+P*<>dpX1"


def panels(
    count: int, columns: int, width: float = 3.2, height: float = 2.6
) -> tuple[Figure, list[Axes]]:
    """A figure with `count` axes in rows of `columns`, each about `width` × `height` inches."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure((max(6.4, width * columns), height * rows + 0.6), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.tick_params(labelsize=8)
    return figure, axes


def legend_of(figure: Figure, entries: Mapping[str, Any], columns: int = 4) -> None:
    """One legend above the figure. Its labels are drawn as they are written, $ and _ included."""
    drawn = figure.legend(
        list(entries.values()),
        list(entries),
        loc="outside upper center",
        ncols=columns,
        frameon=False,
        fontsize=9,
    )
    for text in drawn.get_texts():
        text.set_parse_math(False)
    inches = drawn.get_window_extent().width / figure.dpi
    figure.set_figwidth(max(figure.get_figwidth(), inches + 0.2))


def legend(figure: Figure, axes: Iterable[Axes], columns: int = 4) -> None:
    """The same for the labelled lines of `axes`, with each label once."""
    entries: dict[str, Any] = {}
    for each in axes:
        handles, labels = each.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    if entries:
        legend_of(figure, entries, columns)


def band(
    axes: Axes, steps: Iterable[float], runs: np.ndarray, label: str, colour: int, dash: int
) -> None:
    """The mean of `runs` [points, runs], shaded by one standard deviation."""
    x, mean, spread = list(steps), runs.mean(1), runs.std(1)
    shade, marker = COLOURS[colour % len(COLOURS)], MARKERS[colour] if len(x) < 4 else None
    axes.plot(
        x, mean, color=shade, ls=DASHES[dash % len(DASHES)], marker=marker, label=label, lw=1.4
    )
    axes.fill_between(x, mean - spread, mean + spread, color=shade, alpha=0.15, lw=0)
    axes.ticklabel_format(axis="x", scilimits=(-3, 4), useOffset=False)
    axes.xaxis.get_offset_text().set_fontsize(8)
