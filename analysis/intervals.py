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
    "performance_profile",
    "probability_of_improvement",
]

MOST_SCORES = 10_000  # Runs × games. The bootstrap holds 2,000 copies of them.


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


def score_matrix(scores: ArrayLike, name: str = "scores") -> np.ndarray:
    """Finite numbers of shape [runs, games], or a ValueError that says what they are instead."""
    try:
        matrix = np.asarray(scores, float)
    except ValueError as error:
        raise ValueError(
            f"{name} must be numbers, with a score for every run on every game"
        ) from error
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(f"{name} must be [runs, games], at least 1 × 1, not {list(matrix.shape)}")
    if matrix.size > MOST_SCORES:
        raise ValueError(f"{name} may hold {MOST_SCORES:,} numbers, not {matrix.size:,}")
    for run, game in np.argwhere(~np.isfinite(matrix)):
        raise ValueError(f"{name} has {matrix[run, game]} for run {run} on game {game}")
    return matrix


def resample_runs(*matrices: np.ndarray) -> list[np.ndarray]:
    """Draw the runs again within each game, 2,000 times. [runs, games] -> [2000, runs, games]."""
    rng = np.random.default_rng(0)
    return [
        m[rng.integers(len(m), size=(2_000, *m.shape)), np.arange(m.shape[1])] for m in matrices
    ]


def stratified_bootstrap(statistic: Callable[..., np.ndarray], *matrices: np.ndarray) -> Interval:
    """A 95% percentile interval, resampling the runs within each game of [runs, games] matrices."""
    runs, low, high = min(map(len, matrices)), np.nan, np.nan
    if runs > 1:
        low, high = np.percentile(statistic(*resample_runs(*matrices)), [2.5, 97.5])
    estimate = statistic(*(matrix[None] for matrix in matrices))[0]
    return Interval(float(estimate), float(low), float(high), runs)


def interquartile_mean(scores: ArrayLike) -> Interval:
    """The mean of the middle half of all the scores in [runs, games] (Agarwal et al., 2021)."""
    return stratified_bootstrap(
        lambda s: stats.trim_mean(s.reshape(len(s), -1), 0.25, 1), score_matrix(scores)
    )


def probability_of_improvement(scores: ArrayLike, baseline: ArrayLike) -> Interval:
    """The chance that a run beats a baseline run on a random game, ties halved. [runs, games]."""
    scores, baseline = score_matrix(scores), score_matrix(baseline, "baseline")
    if (games := scores.shape[1]) != (others := baseline.shape[1]):
        raise ValueError(f"scores has {games} games and baseline {others}: give both the same")

    def share_of_wins(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        # Mann and Whitney's U counts the wins from ranks, without holding every pair in memory.
        n, m = ours.shape[1], theirs.shape[1]
        ranks = stats.rankdata(np.concatenate([ours, theirs], 1), axis=1)
        return np.asarray((ranks[:, :n].sum(1) - n * (n + 1) / 2).mean(1) / (n * m))

    return stratified_bootstrap(share_of_wins, scores, baseline)


def performance_profile(scores: ArrayLike, thresholds: ArrayLike) -> list[Interval]:
    """For each threshold, the share of all the scores in [runs, games] that lie above it."""
    scores = score_matrix(scores)
    (resampled,), profile = resample_runs(scores), []
    for threshold in np.ravel(thresholds):
        low, high = np.nan, np.nan
        if len(scores) > 1:
            low, high = np.percentile((resampled > threshold).mean((1, 2)), [2.5, 97.5])
        share = float((scores > threshold).mean())
        profile.append(Interval(share, float(low), float(high), len(scores)))
    return profile


def main(values: tuple[float, ...], /, baseline: tuple[float, ...] = ()) -> None:
    """Print the mean of some runs' scores, or its lead over a baseline's, with a 95% interval."""
    if not values:
        raise SystemExit("error: give at least one score")
    if not np.isfinite([*values, *baseline]).all():
        raise SystemExit("error: every score must be a finite number, unlike nan or inf")
    interval = difference_interval(values, baseline) if baseline else mean_interval(values)
    print("{:.4g} [{:.4g}, {:.4g}], n = {}".format(*interval))


if __name__ == "__main__":
    tyro.cli(main)
