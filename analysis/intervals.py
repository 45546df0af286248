"""Means, differences and robust aggregates, each with an interval.

python -m analysis.intervals 1.2 1.5 1.1 --baseline 0.9 1.0 0.7
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tyro
from numpy.typing import ArrayLike
from scipy import stats

__all__ = [
    "Interval",
    "difference_interval",
    "interquartile_mean",
    "mean_interval",
    "probability_of_improvement",
]


class Interval(NamedTuple):
    """An estimate from `n` independent units. With too few of them the bounds are NaN."""

    mean: float
    low: float
    high: float
    n: int


def t_interval(mean: float, variance: float, freedom: float, n: int, confidence: float) -> Interval:
    half = stats.t.ppf((1 + confidence) / 2, freedom) * np.sqrt(variance) if variance else 0
    return Interval(float(mean), float(mean - half), float(mean + half), n)


def mean_interval(values: ArrayLike, confidence: float = 0.95) -> Interval:
    """Student's t interval. Given paired differences, it is the paired interval."""
    values = np.asarray(values, float)
    variance = values.var(ddof=1) / len(values) if len(values) > 1 else np.nan
    return t_interval(values.mean(), variance, len(values) - 1, len(values), confidence)


def difference_interval(
    values: ArrayLike, baseline: ArrayLike, confidence: float = 0.95
) -> Interval:
    """Welch's interval for mean(values) − mean(baseline); `n` is the smaller arm's size."""
    arms = np.asarray(values, float), np.asarray(baseline, float)
    sizes, difference = np.array([len(arm) for arm in arms]), arms[0].mean() - arms[1].mean()
    if sizes.min() < 2:
        return Interval(float(difference), np.nan, np.nan, int(sizes.min()))
    variances = np.array([arm.var(ddof=1) for arm in arms]) / sizes
    freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum() if variances.any() else 1
    return t_interval(difference, variances.sum(), freedom, int(sizes.min()), confidence)


def stratified_bootstrap(statistic: Callable[..., np.ndarray], *matrices: ArrayLike) -> Interval:
    """A 95% percentile interval, resampling the runs within each game of [runs, games] matrices."""
    scores, rng = [np.asarray(matrix, float) for matrix in matrices], np.random.default_rng(0)
    runs, low, high = min(map(len, scores)), np.nan, np.nan
    if runs > 1:
        resampled = [
            s[rng.integers(len(s), size=(2_000, *s.shape)), np.arange(s.shape[1])] for s in scores
        ]
        low, high = np.percentile(statistic(*resampled), [2.5, 97.5])
    return Interval(float(statistic(*(s[None] for s in scores))[0]), float(low), float(high), runs)


def interquartile_mean(scores: ArrayLike) -> Interval:
    """The mean of the middle half of all the scores in [runs, games] (Agarwal et al., 2021)."""
    return stratified_bootstrap(lambda s: stats.trim_mean(s.reshape(len(s), -1), 0.25, 1), scores)


def probability_of_improvement(scores: ArrayLike, baseline: ArrayLike) -> Interval:
    """The chance that a run beats a baseline run on a random game, ties halved. [runs, games]."""
    return stratified_bootstrap(
        lambda a, b: (1 + np.sign(a[:, :, None] - b[:, None]).mean((1, 2, 3))) / 2, scores, baseline
    )


def main(values: tuple[float, ...], /, baseline: tuple[float, ...] = ()) -> None:
    """Print the mean of some runs' scores, or its lead over a baseline's, with a 95% interval."""
    if not values:
        raise SystemExit("error: give at least one score")
    interval = difference_interval(values, baseline) if baseline else mean_interval(values)
    print("{:.4g} [{:.4g}, {:.4g}], n = {}".format(*interval))


if __name__ == "__main__":
    tyro.cli(main)
