"""Claims as data, and the rule that turns measurements into a verdict."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import pandas as pd
from scipy import stats

from analysis.intervals import Interval, difference_interval, mean_interval


@dataclass(frozen=True)
class Comparison:
    """`higher` exceeds `lower`; or, with a margin, they differ by less than it.

    Each holds one value for each independent unit, and the index is named after the unit.
    """

    label: str
    higher: pd.Series
    lower: pd.Series | float
    paired: bool = True
    margin: float | None = None
    one_sided: bool = False  # Only falling short by the margin counts.
    wins: bool = False  # Compare the share of `higher` above 0 with `lower`, leaving out ties.
    excuse: str | None = None  # Why it is not tested, such as an arm that learnt nothing.
    # One that "refutes" need not hold, but must not fail. One "beside" is only shown.
    role: Literal["decides", "refutes", "beside"] = "decides"
    paper: float | None = None  # The same difference, from the paper's figures.
    family: int = 1  # How many comparisons share one 5% chance of error.

    def interval(self, confidence: float = 0.95) -> Interval | None:
        confidence = 1 - (1 - confidence) / self.family
        if self.wins:
            decided = self.higher[self.higher != 0].dropna()
            if decided.empty:
                return None
            test = stats.binomtest(int((decided > 0).sum()), len(decided))
            share, low, high = (
                x - self.lower for x in (test.statistic, *test.proportion_ci(confidence))
            )
            return Interval(share, low, high, len(decided))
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
        label = self.label if self.role == "decides" else f"beside it, {self.label}"
        if (interval := self.interval()) is None:
            return f"{label}: {'all are ties' if self.wins and self.higher.count() else 'not run'}"
        if self.excuse:
            return f"{label}: {self.excuse}"
        text = f"{label}: {interval.mean:+.4g}"
        if interval.n > 1:
            text += f" [{interval.low:+.4g}, {interval.high:+.4g}]"
        if self.family > 1:
            text += f", widened for {self.family} comparisons"
        if self.margin is not None:
            text += f", margin {'-' if self.one_sided else '±'}{self.margin:g}"
        text += f"; {interval.n} {self.higher.index.name}{'s' * (interval.n > 1)}"
        return text if self.paper is None else f"{text}; the paper has {self.paper:+.4g}"


Test = Callable[[pd.DataFrame], Iterable[Comparison]]


class Expected(NamedTuple):
    """A paper's difference on one game and its standard deviation, in the pooled units."""

    difference: float
    deviation: float


@dataclass(frozen=True)
class Claim:
    """`test` gives the comparisons that judge it. `source` places it in its paper."""

    wording: str
    source: str
    test: Test
    hindsight: str = ""  # How the rule was chosen or changed after its data had been seen.
    earlier: Mapping[str, Test] = field(default_factory=dict)  # The rules that it replaced.
    expected: Mapping[str, Expected] = field(default_factory=dict)  # By EnvPool id, for planning.

    @property
    def is_ours(self) -> bool:
        """Whether it is a question of ours, and not something that a paper says."""
        return self.source.startswith("our ")


class Verdict(NamedTuple):
    claim: Claim
    word: str
    reasons: list[str]
    qualifier: str = ""  # Follows the word, where it rests on less than the claim does.
    parts: Sequence[Comparison] = ()
    hindsight: str = ""  # The claim's, with the verdicts of its earlier rules.


def decide(parts: list[Comparison]) -> str:
    judged = [part for part in parts if part.role != "beside"]
    # One failing part refutes the whole, so that test is widened (Bonferroni) to keep its 5%.
    if any(part.verdict(1 - 0.05 / len(judged)) == "contradicted" for part in judged):
        return "contradicted"
    words = {part.verdict() for part in parts if part.role == "decides"}
    if words <= {"not tested"}:
        return "not tested"
    return "supported" if words == {"supported"} else "inconclusive"


def with_hindsight(claim: Claim, data: pd.DataFrame) -> str:
    if not claim.hindsight:
        return ""
    if not claim.earlier:
        return f"Declared after seeing the data: {claim.hindsight}."
    before = [f"{decide(list(test(data)))} {name}".strip() for name, test in claim.earlier.items()]
    return (
        f"Rule changed after seeing the data: {claim.hindsight}. "
        f"By the earlier rule: {', '.join(before)}."
    )


def judge(claim: Claim, data: pd.DataFrame, excuse: str | None) -> Verdict:
    """`excuse` says why these runs cannot test the claim, if they cannot."""
    if excuse:
        return Verdict(claim, "not tested", [excuse])
    parts = list(claim.test(data))
    reasons = [str(part) for part in parts] or ["its runs are not part of this request"]
    return Verdict(claim, decide(parts), reasons, "", parts, with_hindsight(claim, data))
