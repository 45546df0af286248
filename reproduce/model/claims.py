"""Claims as data, and the rule that turns measurements into a verdict."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import pandas as pd
from scipy import stats

from analysis.intervals import Interval, difference_interval, mean_interval

FEWEST_UNITS = 3
# A comparison that "refutes" need not hold, but must not fail. One "beside" is only shown.
Role = Literal["decides", "refutes", "beside"]


def strength(our_lead: float, papers_lead: float) -> float:
    """How strong our baseline is beside the paper's, up to 1, from their leads over blind play."""
    return max(our_lead, 0) / papers_lead if papers_lead > max(our_lead, 0) else 1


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
    untested: str | None = None  # Why it is not tested, such as an arm that learnt nothing.
    role: Role = "decides"
    paper: float | None = None  # The same difference, from the paper's figures.
    strength: float = 1  # The share of that difference that agents as strong as ours would show.
    family: int = 1  # How many comparisons share one 5% chance of error.
    suite: str = ""  # Atari or Procgen, where a claim is judged on each apart.

    @property
    def expected(self) -> float | None:
        """Our difference, if the paper is exactly right."""
        return None if self.paper is None else self.paper * self.strength

    @property
    def claimed(self) -> tuple[float, float]:
        """The range in which the claim puts the difference."""
        if self.margin is None:
            return 0, math.inf
        return -self.margin, math.inf if self.one_sided else self.margin

    def samples(self) -> list[pd.Series]:
        """The paired differences, or the two independent arms."""
        if self.paired or not isinstance(self.lower, pd.Series):
            return [(self.higher - self.lower).dropna()]
        return [self.higher.dropna(), self.lower.dropna()]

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
        samples = self.samples()
        if any(sample.empty for sample in samples):
            return None
        if len(samples) == 1:
            return mean_interval(samples[0], confidence)
        return difference_interval(samples[0], samples[1], confidence)

    def verdict(self, confidence: float = 0.95) -> str:
        if (interval := self.interval(confidence)) is None or self.untested:
            return "not tested"
        if interval.n < FEWEST_UNITS:
            return "inconclusive"
        # A t interval needs a spread. The sign test doesn't: could so many units agree by chance?
        if interval.no_spread and 2 * 0.5**interval.n > (1 - confidence) / self.family:
            return "inconclusive"
        low, high = self.claimed
        if low < interval.low and interval.high < high:
            return "supported"
        return "contradicted" if interval.high < low or interval.low > high else "inconclusive"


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
    paired: bool = True  # Whether its comparisons are, also for planning.

    @property
    def is_ours(self) -> bool:
        """Whether it is a question of ours, and not something that a paper says."""
        return self.source.startswith("our ")


class Verdict(NamedTuple):
    claim: Claim
    word: str
    qualifier: str = ""  # What the word rests on, or why the claim is not tested.
    parts: Sequence[Comparison] = ()
    earlier: Sequence[tuple[str, str]] = ()  # Each of the claim's earlier rules, and its word.


def decide(parts: list[Comparison]) -> str:
    judged = [part for part in parts if part.role != "beside"]
    # One failing part refutes the whole, so that test is widened (Bonferroni) to keep its 5%.
    if any(part.verdict(1 - 0.05 / len(judged)) == "contradicted" for part in judged):
        return "contradicted"
    words = {part.verdict() for part in parts if part.role == "decides"}
    if words <= {"not tested"}:
        return "not tested"
    return "supported" if words == {"supported"} else "inconclusive"


def judge(claim: Claim, data: pd.DataFrame, untested: str | None, small: bool = False) -> Verdict:
    """`untested` says why these runs cannot test the claim, if they cannot.

    Agents that are `small` beside the paper's can support it at their scale, but not contradict it.
    """
    if untested:
        return Verdict(claim, "not tested", untested)
    if not (parts := list(claim.test(data))):
        return Verdict(claim, "not tested", "its runs are not part of this request")
    word, qualifier = decide(parts), ""
    if small and word == "contradicted" and not claim.is_ours:
        word, qualifier = "inconclusive", "small-scale evidence points the other way"
    elif small and word != "not tested":
        qualifier = "small-scale evidence"
    earlier = [(name, decide(list(test(data)))) for name, test in claim.earlier.items()]
    return Verdict(claim, word, qualifier, parts, earlier)
