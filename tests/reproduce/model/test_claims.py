import numpy as np
import pandas as pd
import pytest

from reproduce.model.claims import Claim, Comparison, decide, judge, strength
from reproduce.model.pooling import pooled
from reproduce.papers.cssc.statistics import compare


def seeds(values):
    return pd.Series(values, dtype=float).rename_axis("seed")


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize(
    ("higher", "margin", "word"),
    [
        ([11, 12.2, 12.9], None, "supported"),
        ([-9, -8.2, -6.9], None, "contradicted"),
        ([3, -1, 5], None, "inconclusive"),
        ([100, 101], None, "inconclusive"),
        ([], None, "not tested"),
        ([1.1, 1.9, 3], 3, "supported"),
        ([11, 12.2, 12.9], 3, "contradicted"),
        ([3, -1, 5], 3, "inconclusive"),
    ],
)
def test_the_verdict_follows_the_interval(higher, margin, word, paired):
    assert decide([Comparison("", seeds(higher), seeds([1, 2, 3]), paired, margin)]) == word


@pytest.mark.slow
@pytest.mark.parametrize(
    ("paired", "parts", "least"), [(True, 1, 0.035), (False, 1, 0.02), (True, 4, 0.01)]
)
def test_pure_noise_with_three_runs_an_arm_errs_at_most_about_5_percent(paired, parts, least):
    noise = np.random.default_rng(0).normal(size=(2_000 // parts, parts, 2, 3))
    words = [
        decide([Comparison("", seeds(a), seeds(b), paired) for a, b in trial]) for trial in noise
    ]
    assert least < np.mean(np.array(words) != "inconclusive") < 0.06


def test_a_one_sided_margin_allows_a_lead():
    words = [
        Comparison("", seeds([lead, lead + 1, lead - 1]), 0, margin=5, one_sided=True).verdict()
        for lead in (50, -1, -50)
    ]
    assert words == ["supported", "supported", "contradicted"]


@pytest.mark.parametrize(
    ("games", "word"), [(0, "not tested"), (5, "inconclusive"), (6, "supported")]
)
def test_winning_every_game_counts_only_when_chance_would_rarely_do_it(games, word):
    assert Comparison("", seeds([1] * games), 0.5, wins=True).verdict() == word


def test_every_part_must_hold():
    up, down, unclear = (
        Comparison("", seeds(v), 0) for v in ([5, 5.1, 5.2], [-5, -5.1, -5.2], [1, -1, 0])
    )
    assert [decide(parts) for parts in ([up, up], [up, unclear], [up, down], [])] == [
        "supported",
        "inconclusive",
        "contradicted",
        "not tested",
    ]


@pytest.mark.parametrize("lower", [0.5, seeds([0.5] * 6)])
@pytest.mark.parametrize(("units", "word"), [(3, "inconclusive"), (6, "supported")])
def test_units_with_no_spread_are_judged_by_the_sign_test(units, word, lower):
    part = Comparison("solved", seeds([1] * units), lower, paired=False, paper=0.1)
    assert part.verdict() == word
    assert part.interval() == (0.5, 0.5, 0.5, units)


def test_rounding_is_no_spread():
    part = Comparison("", seeds([0.3, 0.4, 0.8]), seeds([0.2, 0.3, 0.7]))
    assert part.interval().no_spread
    assert part.verdict() == "inconclusive"


@pytest.mark.parametrize(("our_lead", "expected"), [(50, 10), (4, 2)])
def test_the_papers_size_is_taken_in_proportion(our_lead, expected):
    part = Comparison("", seeds([1, 2, 3]), 0, paper=10, strength=strength(our_lead, 20))
    assert part.expected == expected


def test_each_pooled_game_keeps_its_own_proportion():
    games = {
        "weak": Comparison("", seeds([1, 2, 3]), 0, paper=10, strength=0.1),
        "strong": Comparison("", seeds([1, 2, 4]), 0, paper=2),
    }
    together = next(pooled("lead", games))
    assert (together.paper, together.expected) == (6, 1.5)


@pytest.mark.parametrize(
    ("sign", "source", "verdict"),
    [
        (1, "section 5", "supported (small-scale evidence)"),
        (-1, "section 5", "inconclusive (small-scale evidence points the other way)"),
        (-1, "our control", "contradicted (small-scale evidence)"),
    ],
)
def test_small_agents_never_contradict_a_paper(sign, source, verdict):
    claim = Claim("", source, lambda data: [Comparison("", sign * seeds([5, 5.1, 5.2]), 0)])
    judged = judge(claim, pd.DataFrame(), None, small=True)
    assert f"{judged.word} ({judged.qualifier})" == verdict


def test_a_reason_not_to_test_overrides_any_data():
    claim = Claim("", "", lambda data: [Comparison("", seeds([5, 5.1, 5.2]), 0)])
    assert [judge(claim, pd.DataFrame(), untested).word for untested in (None, "too short")] == [
        "supported",
        "not tested",
    ]


@pytest.mark.parametrize(("runs", "unit"), [(1, "4 games"), (3, "3 seeds")])
def test_the_unit_is_a_game_only_when_seeds_are_few(runs, unit):
    scores = pd.DataFrame(np.ones((runs, 4))).rename_axis("seed")
    part = compare("lead", scores, 0 * scores, None)
    assert f"{part.interval().n} {part.higher.index.name}s" == unit
