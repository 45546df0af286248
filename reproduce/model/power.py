"""How often runs as many and as noisy as ours would support a claim that is true."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from reproduce.model.claims import FEWEST_UNITS, Comparison

WANTED = 0.8  # The power at which a difference counts as detected.
QUANTILES = (np.arange(1_000) + 0.5) / 1_000


class TTest:
    """The t test of one sample, or Welch's of two, on normal units with these deviations."""

    def __init__(self, deviations: ArrayLike, sizes: Sequence[int], family: int = 1) -> None:
        n = np.array(sizes)
        variances = np.square(deviations) / n
        self.error = float(np.sqrt(variances.sum()))
        self.freedom = variances.sum() ** 2 / (variances**2 / (n - 1)).sum()
        self.critical = stats.t.ppf(1 - 0.025 / family, self.freedom)

    def chance(self, truth: float, low: float = 0, high: float = np.inf) -> float:
        """That the whole interval falls between `low` and `high`."""
        if high == np.inf:
            return float(stats.nct.sf(self.critical, self.freedom, (truth - low) / self.error))
        # Two bounds have no closed form, so average over the widths that the interval could have.
        variances = stats.chi2.ppf(QUANTILES, self.freedom) / self.freedom
        half_widths = self.critical * self.error * np.sqrt(variances)
        below = stats.norm.cdf([low + half_widths, high - half_widths], truth, self.error)
        return float((below[1] - below[0]).clip(0).mean())

    def smallest_detected(self) -> float:
        """About the difference that is supported four times in five."""
        return float(self.error * (self.critical + stats.t.ppf(WANTED, self.freedom)))


def t_test(part: Comparison) -> TTest:
    samples = part.samples()
    return TTest([each.std() for each in samples], [len(each) for each in samples], part.family)


def chance_of_support(part: Comparison) -> float:
    """If the paper is exactly right; where it gives no figure, if there is no difference."""
    truth = part.expected or 0
    if not part.wins:
        return t_test(part).chance(truth, *part.claimed)
    units, chance = np.count_nonzero(part.higher.dropna()), 0.0
    for won in range(units + 1):
        outcome = replace(part, higher=pd.Series([1] * won + [-1] * (units - won)))
        if outcome.verdict() == "supported":
            chance += stats.binom.pmf(won, units, min(1, part.lower + truth))
    return chance


class Power(NamedTuple):
    chance: float  # Of support,
    difference: float  # if this is the true difference.


def power(part: Comparison) -> Power | None:
    """None if it is not tested, or has too few units or no spread to judge the noise by."""
    interval = part.interval()
    if not interval or part.untested or interval.n < FEWEST_UNITS or interval.no_spread:
        return None
    if part.paper is None and part.margin is None:
        return Power(WANTED, t_test(part).smallest_detected())
    return Power(chance_of_support(part), part.expected or 0)
