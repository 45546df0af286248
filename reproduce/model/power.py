"""How often runs as many and as noisy as ours would support a claim that is true."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from reproduce.model.claims import Comparison


def true_lead(part: Comparison) -> float | None:
    """How far inside the claim the truth lies, if the paper is exactly right."""
    if part.margin is not None:
        return part.margin + (part.paper or 0 if part.one_sided else -abs(part.paper or 0))
    return part.paper


def error_and_threshold(part: Comparison) -> tuple[float, float, int]:
    """The standard error, the t that a verdict needs, and the degrees of freedom."""
    interval = part.interval()
    assert interval
    threshold = stats.t.ppf(1 - 0.025 / part.family, interval.n - 1)
    return (interval.high - interval.mean) / threshold, threshold, interval.n - 1


def chance_of_support(part: Comparison, lead: float) -> float:
    if part.wins:
        units = int((part.higher != 0).sum())
        chances = stats.binom.pmf(range(units + 1), units, min(1, part.lower + lead))
        outcomes = (pd.Series(np.where(np.arange(units) < k, 1, -1)) for k in range(units + 1))
        words = [Comparison("", wins, part.lower, wins=True).verdict() for wins in outcomes]
        return float(chances[np.array(words) == "supported"].sum())
    error, threshold, freedom = error_and_threshold(part)
    chance = stats.nct.sf(threshold, freedom, lead / error) if error else float(lead > 0)
    return float(max(0, 2 * chance - 1) if part.margin and not part.one_sided else chance)


def smallest_detected(part: Comparison) -> float:
    """About the difference that is supported four times in five."""
    error, threshold, freedom = error_and_threshold(part)
    return float(error * (threshold + stats.t.ppf(0.8, freedom)))


def power(parts: Sequence[Comparison]) -> str:
    """A sentence about the deciding comparisons; empty if none was made."""
    made = [part for part in parts if part.role == "decides" and part.verdict() != "not tested"]
    if not made:
        return ""
    if any((interval := part.interval()) and interval.n < 3 for part in made):
        return "Power: none, with fewer than 3 units."
    leads = [true_lead(part) for part in made]
    if None in leads:
        size = max(map(smallest_detected, made))
        return f"Power: 80% for a true difference of about {size:.3g}."
    chance = min(chance_of_support(part, lead or 0) for part, lead in zip(made, leads, strict=True))
    premise = "the paper's figures" if made[0].paper is not None else "no difference"
    bound = "at most " if len(made) > 1 and chance < 0.995 else ""
    return f"Power: {bound}{chance:.0%}, if the truth were {premise}."
