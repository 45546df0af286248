"""Checks the numbers that a written page quotes. Each is a link whose title names a table's cell:

    [−277](results/pendulum.md#distill-figure5 "student, 24 levels / unseen levels")

The title's last part is the column. Any parts before it are other cells of the same row.
"""

import html
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from markdown import markdown

from reproduce.model.table import Table
from reproduce.output.pages import Outcomes, anchor
from reproduce.output.tables import as_cells
from reproduce.output.verdicts import comparisons_table
from reproduce.papers.audit import audit

LINK = re.compile(r'<a href="[^"#]*#([^"]+)" title="([^"]+)">(.*?)</a>', re.DOTALL)
NUMBER = re.compile(r"-?\d+(?:,\d{3})*(?:\.\d+)?")


class Quote(NamedTuple):
    anchor: str
    title: str
    text: str


def quotes(page: str) -> list[Quote]:
    found = LINK.findall(markdown(page, extensions=["tables", "fenced_code"]))
    return [Quote(*map(html.unescape, parts)) for parts in found]


def quotable(recorded: Outcomes) -> dict[str, Sequence[Table]]:
    """By anchor, the tables that stand under it."""
    tables: dict[str, Sequence[Table]] = {"audit-tables": audit()}
    for outcome in recorded.values():
        beside = [outcome.scope_table(), comparisons_table(outcome.verdicts)]
        tables[anchor(outcome.target)] = [*outcome.tables, *beside]
    return tables


def cells_named(title: str, tables: Sequence[Table]) -> set[str]:
    *labels, column = title.split(" / ")
    return {
        row[table.columns.index(column)]
        for table in tables
        if column in table.columns
        for row in as_cells(table)
        if set(labels) <= set(row)
    }


def numbers(text: str) -> list[Decimal]:
    return [Decimal(each.replace(",", "")) for each in NUMBER.findall(text.replace("−", "-"))]


def agrees(text: str, cell: str) -> bool:
    """Whether `text` has the cell's first numbers, rounded to as many decimals as it shows."""
    quoted, shown = numbers(text), numbers(cell)
    return 0 < len(quoted) <= len(shown) and all(
        2 * abs(own - exact) <= Decimal(1).scaleb(int(own.as_tuple().exponent))
        for own, exact in zip(quoted, shown, strict=False)
    )


def misquoted(quote: Quote, tables: Mapping[str, Sequence[Table]]) -> Iterator[str]:
    cells, place = cells_named(quote.title, tables.get(quote.anchor, [])), f"#{quote.anchor}"
    if len(cells) != 1:
        yield f"{quote.title!r} names {len(cells)} different cells of {place}, where it needs one"
    elif not agrees(quote.text, cell := cells.pop()):
        yield f"{' '.join(quote.text.split())!r} is quoted from {place}, which has {cell!r}"
