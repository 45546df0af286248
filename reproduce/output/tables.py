"""A table as text cells, Markdown, LaTeX, or a frame for CSV."""

import math
import re
import textwrap
from typing import Any

import pandas as pd
from tabulate import LATEX_ESCAPE_RULES, tabulate

from analysis.intervals import Interval
from reproduce.model.table import Published, Table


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
    bounds = "" if math.isnan(cell.low) else f" [{number(cell.low)}, {number(cell.high)}]"
    return number(cell.mean) + bounds


def as_cells(table: Table) -> list[list[str]]:
    digits = [table.digits] * len(table.columns) if isinstance(table.digits, int) else table.digits
    return [list(map(cell_text, row, digits)) for row in table.rows]


def as_markdown(table: Table) -> str:
    body = tabulate(as_cells(table), table.columns, "github", disable_numparse=True)
    parts = textwrap.fill(table.title, 100), body, textwrap.fill(table.footnote, 100)
    return "\n\n".join(filter(None, parts))


def as_latex(table: Table, notes: str) -> str:
    body = tabulate(as_cells(table), table.columns, "latex_booktabs", disable_numparse=True)
    text = " ".join(filter(None, [table.title, table.footnote, notes]))
    caption = re.sub(".", lambda match: LATEX_ESCAPE_RULES.get(match[0], match[0]), text)
    return f"\\begin{{table}}\n\\centering\n\\caption{{{caption}}}\n{body}\n\\end{{table}}\n"


def as_csv(table: Table, notes: str) -> str:
    def inert(cell: Any) -> Any:
        """A spreadsheet would take such text for a formula."""
        risky = isinstance(cell, str) and re.match(r"\s*([=@]|[+-].*[(|!])", cell)
        return f"'{cell}" if risky and not cell.startswith("+ ") else cell

    frame = as_frame(table).assign(notes=notes).map(inert).rename(columns=inert)
    return str(frame.to_csv(index=False))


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
