"""Means, differences and robust aggregates, each with an interval.

python -m analysis.intervals 1.2 1.5 1.1 --baseline 0.9 1.0 0.7
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tyro
from numpy.typing import ArrayLike
from scipy import stats


class Interval(NamedTuple):
    """An estimate from `n` independent units. With one of them, the bounds are NaN."""

    mean: float
    low: float
    high: float
    n: int

    @property
    def no_spread(self) -> bool:
        """Whether the units all gave one value, which says nothing of the error's size."""
        return self.low == self.high

    def text(self, spec: str = ".4g") -> str:
        """'1.2 [0.3, 2.1]', '1.2 (no spread)', or from one unit '1.2'. `spec` formats each."""
        if np.isnan(self.low):
            return f"{self.mean:{spec}}"
        if self.no_spread:
            return f"{self.mean:{spec}} (no spread)"
        return f"{self.mean:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


def is_constant(values: np.ndarray) -> bool:
    return np.allclose(values, values[0], rtol=1e-12, atol=1e-12)


def mean_interval(values: ArrayLike, confidence: float = 0.95) -> Interval:
    """Student's t interval. Given paired differences, it is the paired interval."""
    values = np.asarray(values, float)
    mean, n = float(values.mean()), len(values)
    if n < 2:
        return Interval(mean, np.nan, np.nan, n)
    if is_constant(values):
        return Interval(mean, mean, mean, n)
    low, high = stats.t.interval(confidence, n - 1, mean, values.std(ddof=1) / np.sqrt(n))
    return Interval(mean, float(low), float(high), n)


def prediction_interval(values: ArrayLike, confidence: float = 0.95) -> Interval:
    """Where one more value will fall, if they all come from one normal distribution."""
    mean, low, high, n = mean_interval(values, confidence)
    half_width = (high - low) / 2 * (n + 1) ** 0.5
    return Interval(mean, mean - half_width, mean + half_width, n)


def difference_interval(
    values: ArrayLike, baseline: ArrayLike, confidence: float = 0.95
) -> Interval:
    """Welch's interval for mean(values) − mean(baseline); `n` is the smaller arm's size."""
    ours, theirs = np.asarray(values, float), np.asarray(baseline, float)
    difference, n = float(ours.mean() - theirs.mean()), min(len(ours), len(theirs))
    if n < 2:
        return Interval(difference, np.nan, np.nan, n)
    if is_constant(ours) and is_constant(theirs):
        return Interval(difference, difference, difference, n)
    # SciPy warns of a constant arm unless it is all zeros, so each is shifted by its first value.
    test = stats.ttest_ind(ours - ours[0], theirs - theirs[0], equal_var=False)
    low, high = np.add(test.confidence_interval(confidence), ours[0] - theirs[0])
    return Interval(difference, float(low), float(high), n)


def above_blind_play(mean: float, threshold: float) -> bool:
    """An arm is above blind play when its mean exceeds the upper ends of the 95% intervals of both
    blind policies. `threshold` is the higher of those two ends.
    """
    return bool(mean > threshold)


def stratified_bootstrap(statistic: Callable[..., np.ndarray], *scores: ArrayLike) -> Interval:
    """A 95% percentile interval, resampling the runs within each game of [runs, games] matrices.

    `statistic` takes a stack of each matrix, [B, runs, games], and returns [B].
    """
    matrices = [np.asarray_chkfinite(each, float) for each in scores]
    games = matrices[0].shape[-1]
    if any(matrix.shape[1:] != (games,) or not matrix.size for matrix in matrices):
        raise ValueError(
            "scores must be [runs, games], at least 1 × 1, with the same games in each"
        )

    def of_columns(*columns: np.ndarray, axis: int) -> np.ndarray:
        starts = range(0, len(columns), games)
        return statistic(*(np.stack(columns[i : i + games], -1) for i in starts))

    estimate = float(statistic(*(matrix[None] for matrix in matrices))[0])
    if (runs := min(map(len, matrices))) < 2:
        return Interval(estimate, np.nan, np.nan, runs)
    samples = [column for matrix in matrices for column in matrix.T]
    result = stats.bootstrap(samples, of_columns, n_resamples=2_000, method="percentile", rng=0)
    low, high = result.confidence_interval
    return Interval(estimate, float(low), float(high), runs)


def interquartile_mean(scores: ArrayLike) -> Interval:
    """The mean of the middle half of all the scores in [runs, games] (Agarwal et al., 2021)."""
    return stratified_bootstrap(lambda s: stats.trim_mean(s.reshape(len(s), -1), 0.25, 1), scores)


def probability_of_improvement(scores: ArrayLike, baseline: ArrayLike) -> Interval:
    """The chance that a run beats a baseline run on a random game, ties halved. [runs, games]."""

    def share_of_wins(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        wins = stats.mannwhitneyu(ours, theirs, axis=1, method="asymptotic").statistic
        return wins.mean(1) / (ours.shape[1] * theirs.shape[1])

    return stratified_bootstrap(share_of_wins, scores, baseline)


def performance_profile(scores: ArrayLike, thresholds: ArrayLike) -> list[Interval]:
    """For each threshold, the share of all the scores in [runs, games] that lie above it."""
    scores, shares, profile = np.asarray_chkfinite(scores), dict[int, Interval](), []
    for threshold in np.ravel(thresholds):
        above = scores > threshold
        if (count := int(above.sum())) not in shares:  # Neighbours often have the same runs above.
            shares[count] = stratified_bootstrap(lambda s: s.mean((1, 2)), above)
        profile.append(shares[count])
    return profile


def main(values: tuple[float, ...], /, baseline: tuple[float, ...] = ()) -> None:
    """Print the mean of some runs' scores, or its lead over a baseline's, with a 95% interval."""
    if not values:
        raise SystemExit("error: give at least one score")
    if not np.isfinite([*values, *baseline]).all():
        raise SystemExit("error: every score must be a finite number, unlike nan or inf")
    interval = difference_interval(values, baseline) if baseline else mean_interval(values)
    print(f"{interval.text()}, n = {interval.n}")


if __name__ == "__main__":
    tyro.cli(main)
