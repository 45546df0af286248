"""Tables whose cells keep their numbers, written as Markdown, CSV or LaTeX."""

import math
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
from tabulate import LATEX_ESCAPE_RULES, tabulate

from analysis.intervals import Interval, mean_interval


class Published(NamedTuple):
    """A paper's figure, with the spread that it printed."""

    mean: float
    sd: float | None = None


def ours(values: pd.Series) -> Interval | None:
    """The mean over independent units and its interval; None shows as not run."""
    return mean_interval(values.dropna()) if values.count() else None


def with_interval(differences: pd.Series, digits: int) -> str:
    """For a sentence: '+1.2 [-0.3, +2.7]', or with one unit '+1.2'."""
    mean, low, high, units = mean_interval(differences.dropna())
    bounds = f" [{low:+z,.{digits}f}, {high:+z,.{digits}f}]" if units > 1 else ""
    return f"{mean:+z,.{digits}f}{bounds}"


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    digits: int | Sequence[int] = 2  # For all the columns, or for each.
    footnote: str = ""

    def _text(self, cell: Any, digits: int) -> str:
        if cell is None:
            return "not run"
        if not isinstance(cell, Published | Interval | float):
            return str(cell)

        def number(value: float) -> str:
            return "n/a" if math.isnan(value) else f"{value:z.{digits}f}"

        if isinstance(cell, float):
            return number(cell)
        if isinstance(cell, Published):
            return number(cell.mean) + ("" if cell.sd is None else f" ({number(cell.sd)})")
        bounds = "" if math.isnan(cell.low) else f" [{number(cell.low)}, {number(cell.high)}]"
        return number(cell.mean) + bounds

    def cells(self) -> list[list[str]]:
        digits = [self.digits] * len(self.columns) if isinstance(self.digits, int) else self.digits
        return [list(map(self._text, row, digits)) for row in self.rows]

    def markdown(self) -> str:
        body = tabulate(self.cells(), self.columns, "github", disable_numparse=True)
        parts = textwrap.fill(self.title, 100), body, textwrap.fill(self.footnote, 100)
        return "\n\n".join(filter(None, parts))

    def latex(self, notes: str) -> str:
        body = tabulate(self.cells(), self.columns, "latex_booktabs", disable_numparse=True)
        text = " ".join(filter(None, [self.title, self.footnote, notes]))
        caption = re.sub(".", lambda match: LATEX_ESCAPE_RULES.get(match[0], match[0]), text)
        return f"\\begin{{table}}\n\\centering\n\\caption{{{caption}}}\n{body}\n\\end{{table}}\n"

    def frame(self) -> pd.DataFrame:
        """Full precision. Spreads, bounds and counts get columns of their own."""
        columns: dict[str, list[Any]] = {}
        for name, cells in zip(self.columns, zip(*self.rows, strict=True), strict=False):
            columns[name] = [
                c[0] if isinstance(c, tuple) else "not run" if c is None else c for c in cells
            ]
            for part in ("sd", "low", "high", "n"):
                if any(values := [getattr(cell, part, None) for cell in cells]) or 0 in values:
                    columns[f"{name}: {part}"] = values
        return pd.DataFrame(columns, dtype=object)
