"""A table as text cells, Markdown, LaTeX, or a frame for CSV."""

import math
import textwrap
from itertools import takewhile
from typing import Any

import pandas as pd

from analysis.intervals import Interval
from analysis.output.latex import latex_table
from analysis.output.text import csv_text, for_markdown, markdown_table
from reproduce.model.table import Published, Sample, Table


def cell_text(cell: Any, digits: int) -> str:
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
    return "n/a" if math.isnan(cell.mean) else cell.text(f"z.{digits}f")


def as_cells(table: Table) -> list[list[str]]:
    digits = [table.digits] * len(table.columns) if isinstance(table.digits, int) else table.digits
    return [list(map(cell_text, row, digits)) for row in table.rows]


def as_text(table: Table) -> pd.DataFrame:
    return pd.DataFrame(as_cells(table), columns=list(table.columns), dtype=object)


def as_markdown(table: Table) -> str:
    title, footnote = (textwrap.fill(for_markdown(t), 100) for t in (table.title, table.footnote))
    return "\n\n".join(filter(None, [title, markdown_table(as_text(table)), footnote]))


def as_latex(table: Table, notes: str) -> str:
    return latex_table(as_text(table), " ".join(filter(None, [table.title, table.footnote, notes])))


def as_csv(table: Table, notes: str) -> str:
    return csv_text(as_frame(table).assign(notes=notes))


def as_frame(table: Table) -> pd.DataFrame:
    """Full precision. Spreads, bounds and counts get columns of their own."""
    columns: dict[str, list[Any]] = {}
    for name, cells in zip(table.columns, zip(*table.rows, strict=True), strict=False):
        columns[name] = [
            c[0] if isinstance(c, tuple) else "not run" if c is None else c for c in cells
        ]
        for part in ("sd", "low", "high", "n"):
            values = [getattr(cell, part, None) for cell in cells]
            if any(value is not None for value in values):
                columns[f"{name}: {part}"] = values
    return pd.DataFrame(columns, dtype=object)


def values_behind(table: Table) -> pd.DataFrame:
    """A row for each seed, or other unit, of each mean. The table's rows count from 1."""
    rows = []
    for number, cells in enumerate(table.rows, 1):
        names = takewhile(lambda cell: isinstance(cell, str | int), cells)
        label = ", ".join(str(name) for name in names if name != "")
        for column, cell in zip(table.columns, cells, strict=False):
            if isinstance(cell, Sample):
                unit = cell.values.index.name or "unit"
                rows += [[number, label, column, unit, *each] for each in cell.values.items()]
    return pd.DataFrame(rows, columns=["row", "label", "column", "unit", "which", "value"])
