"""Whether a measure rises with a student's number of levels. Values are by that number."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from reproduce.model.claims import Comparison

RULE = "it takes a rising trend and no clear fall, where it took a clear rise at every step"


def steps(values: Mapping[int, pd.Series], suffix: str = "") -> Iterator[Comparison]:
    for few, many in pairwise(sorted(values)):
        yield Comparison(f"{many} minus {few} levels{suffix}", values[many], values[few])


def trend(
    values: Mapping[int, pd.Series], suffix: str = "", paper: Mapping[int, float] | None = None
) -> Iterator[Comparison]:
    """Each seed's least-squares slope against the levels' logarithm, and then each step."""
    if len(values) < 2:
        return
    doublings = np.log2(list(values)) - np.log2(list(values)).mean()
    weights = doublings / (doublings**2).sum()
    slopes = (pd.DataFrame(dict(values)).dropna() @ weights).rename_axis("seed")
    theirs = float(np.dot([paper[size] for size in values], weights)) if paper else None
    yield Comparison(f"rise for each doubling of the levels{suffix}", slopes, 0, paper=theirs)
    yield from (replace(step, role="refutes") for step in steps(values, suffix))
