import numpy as np
import pandas as pd
import pytest
from scipy import stats

from reproduce.model.claims import Comparison
from reproduce.model.power import TTest, power

THREE = pd.Series([-1.0, 0, 1])  # Their standard deviation is 1.


def noise(*shape):
    return np.random.default_rng(0).normal(size=(*shape, 100_000))


def simulated_welch(lead, deviations=(1, 1), sizes=(3, 3)):
    higher, lower = np.split(noise(sum(sizes)), sizes[:1])
    test = stats.ttest_ind(lead + deviations[0] * higher, deviations[1] * lower, equal_var=False)
    return (test.confidence_interval().low > 0).mean()


def test_ten_pairs_find_a_lead_of_one_deviation_four_times_in_five():
    values = pd.Series(range(10))
    assert power(Comparison("", values, 0, paper=values.std())).chance == pytest.approx(0.8, 0.01)
    assert power(Comparison("", values, 0)) == pytest.approx((0.8, values.std()), 0.01)


@pytest.mark.parametrize(("deviations", "sizes"), [((1, 1), (6, 6)), ((2, 0.5), (4, 7))])
def test_welchs_power_is_near_what_simulating_the_test_gives(deviations, sizes):
    test = TTest(deviations, sizes)
    assert test.chance(2) == pytest.approx(simulated_welch(2, deviations, sizes), abs=0.02)
    detected = simulated_welch(test.smallest_detected(), deviations, sizes)
    assert detected == pytest.approx(0.8, abs=0.04)


def test_with_three_seeds_an_arm_it_is_overstated_as_the_manual_says():
    found = power(Comparison("", THREE, THREE, paired=False, paper=2))
    assert (found.chance, simulated_welch(2)) == pytest.approx((0.46, 0.37), abs=0.006)


def test_the_power_of_a_claim_of_sameness_is_what_simulating_the_test_gives():
    low, high = stats.ttest_1samp(noise(3), 0).confidence_interval()
    simulated = ((low > -2.5) & (high < 2.5)).mean()
    assert power(Comparison("", THREE, 0, margin=2.5)) == pytest.approx((simulated, 0), abs=0.006)


def test_weaker_agents_have_the_power_of_a_smaller_effect():
    simulated = (stats.ttest_1samp(2 + noise(3), 0).confidence_interval().low > 0).mean()
    found = power(Comparison("", THREE, 0, paper=20, strength=0.1))
    assert found == pytest.approx((simulated, 2), abs=0.006)


def test_a_count_of_six_games_needs_all_of_them():
    games = pd.Series([1, -1] * 3)
    assert power(Comparison("", games, 0.5, wins=True, paper=0.4)).chance == pytest.approx(0.9**6)


@pytest.mark.parametrize("values", [0 * THREE + 1, THREE[:2]])
def test_no_spread_or_two_units_give_no_power(values):
    assert power(Comparison("", values, 0, paper=1)) is None
