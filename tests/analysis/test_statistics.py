import numpy as np
import pytest
from scipy import stats

from analysis.intervals import (
    difference_interval,
    interquartile_mean,
    mean_interval,
    probability_of_improvement,
)
from analysis.scores import normalised_score


def test_t_intervals_match_scipys():
    a, b = [1, 2, 4.5, 3], [0.5, 0.1, 1]
    assert mean_interval(a)[1:3] == pytest.approx(stats.ttest_1samp(a, 0).confidence_interval())
    assert difference_interval(a, b)[1:3] == pytest.approx(
        stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    )


def test_one_run_has_no_interval_and_equal_runs_have_a_point():
    for interval in (
        mean_interval([2]),
        difference_interval([3], [1, 1]),
        interquartile_mean([[1, 3]]),
    ):
        assert interval.mean == 2 and np.isnan(interval.low)
    assert mean_interval([2, 2]) == difference_interval([3, 3], [1, 1]) == (2, 2, 2, 2)


def test_the_bootstrap_resamples_runs_and_not_games():
    mean, low, high, runs = interquartile_mean(np.arange(5)[:, None])
    assert (mean, runs) == (2, 5) and low < 2 < high
    assert interquartile_mean([[0, 1, 2, 100]] * 3)[:3] == (1.5, 1.5, 1.5)


def test_probability_of_improvement_averages_games_and_halves_ties():
    assert probability_of_improvement([[1, 5], [2, 5]], [[1, 9], [0, 9]]).mean == (3.5 / 4 + 0) / 2


def test_scores_are_normalised_by_game_and_mode_and_not_clipped():
    assert [normalised_score(score, "CoinRun") for score in (0, 7.5, 10)] == [-1, 0.5, 1]
    assert (normalised_score(1, "bigfish"), normalised_score(1, "BigfishHard-v0")) == (0, 1 / 40)
