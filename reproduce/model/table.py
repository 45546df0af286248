"""A table, whose cells keep their numbers until it is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from analysis.intervals import Interval, mean_interval


class Published(NamedTuple):
    """A paper's figure, with the spread that it printed."""

    mean: float
    sd: float | None = None


class Sample(Interval):
    """An interval that keeps the values behind it."""

    values: pd.Series


def ours(values: pd.Series) -> Interval | None:
    """The mean over independent units and its interval; None shows as not run."""
    if not values.count():
        return None
    sample = Sample(*mean_interval(values.dropna()))
    sample.values = values.dropna()
    return sample


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    digits: int | Sequence[int] = 2  # For all the columns, or for each.
    footnote: str = ""


def settings_table(
    title: str, paper: Mapping[str, Sequence[Any]], own: Mapping[str, Mapping[str, Any]]
) -> Table:
    """`paper` has each setting's values, for the suites whose settings `own` holds, in order."""
    rows = []
    for name, printed in paper.items():
        row = [name]
        for theirs, settings in zip(printed, own.values(), strict=True):
            for value in (theirs, settings[name]):
                row.append(f"{value:,}" if isinstance(value, int | float) else value or "none")
        rows.append(row)
    sides = [f"{suite}, {whose}" for suite in own for whose in ("paper", "ours")]
    return Table(title, ["setting", *sides], rows)
