"""Claims as data, and the rule that turns measurements into a verdict."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd
from scipy import stats

from analysis.intervals import Interval, difference_interval, mean_interval


@dataclass(frozen=True)
class Comparison:
    """`higher` exceeds `lower`; or, with a margin, they differ by less than it.

    With `one_sided`, only falling short by the margin counts. With `wins`, `higher` holds a 1 or a
    0 for each unit, and their share is compared with `lower`.

    With an `excuse`, such as an arm that learnt nothing, it is not tested.

    Each holds one value for each independent unit, and the index is named after the unit.
    """

    label: str
    higher: pd.Series
    lower: pd.Series | float
    paired: bool = True
    margin: float | None = None
    one_sided: bool = False
    wins: bool = False
    excuse: str | None = None

    def interval(self, confidence: float = 0.95) -> Interval | None:
        if self.wins and len(self.higher):
            test = stats.binomtest(int(self.higher.sum()), len(self.higher))
            share, low, high = (
                x - self.lower for x in (test.statistic, *test.proportion_ci(confidence))
            )
            return Interval(share, low, high, len(self.higher))
        if self.paired or not isinstance(self.lower, pd.Series):
            differences = (self.higher - self.lower).dropna()
            return mean_interval(differences, confidence) if len(differences) else None
        arms = self.higher.dropna(), self.lower.dropna()
        return difference_interval(*arms, confidence) if all(map(len, arms)) else None

    def verdict(self, confidence: float = 0.95) -> str:
        if (interval := self.interval(confidence)) is None or self.excuse:
            return "not tested"
        if interval.n < 3:
            return "inconclusive"
        low = -(self.margin or 0)
        high = math.inf if self.margin is None or self.one_sided else self.margin
        if low < interval.low and interval.high < high:
            return "supported"
        return "contradicted" if interval.high < low or interval.low > high else "inconclusive"

    def __str__(self) -> str:
        if (interval := self.interval()) is None:
            return f"{self.label}: not run"
        if self.excuse:
            return f"{self.label}: {self.excuse}"
        bounds = f" [{interval.low:+.4g}, {interval.high:+.4g}]" if interval.n > 1 else ""
        sign = "-" if self.one_sided else "±"
        margin = "" if self.margin is None else f", margin {sign}{self.margin:g}"
        units = f"{interval.n} {self.higher.index.name}{'s' * (interval.n > 1)}"
        return f"{self.label}: {interval.mean:+.4g}{bounds}{margin}; {units}"


@dataclass(frozen=True)
class Claim:
    """`test` gives the comparisons that must all hold. `source` places it in its paper."""

    wording: str
    source: str
    test: Callable[[pd.DataFrame], Iterable[Comparison]]


class Verdict(NamedTuple):
    claim: Claim
    word: str
    reasons: list[str]
    qualifier: str = ""  # Follows the word, where it rests on less than the claim does.


def decide(parts: list[Comparison]) -> str:
    # One failing part refutes the whole, so that test is widened (Bonferroni) to keep its 5%.
    if any(part.verdict(1 - 0.05 / len(parts)) == "contradicted" for part in parts):
        return "contradicted"
    words = {part.verdict() for part in parts}
    if words <= {"not tested"}:
        return "not tested"
    return "supported" if words == {"supported"} else "inconclusive"


def judge(claim: Claim, data: pd.DataFrame, excuse: str | None) -> Verdict:
    """`excuse` says why these runs cannot test the claim, if they cannot."""
    if excuse:
        return Verdict(claim, "not tested", [excuse])
    parts = list(claim.test(data))
    reasons = [str(part) for part in parts] or ["its runs are not part of this request"]
    return Verdict(claim, decide(parts), reasons)
