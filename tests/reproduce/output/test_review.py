"""The main command's last screen, on made-up runs beside the recorded seeds."""

import numpy as np
import pytest

from analysis.intervals import prediction_interval
from reproduce.model.request import Request
from reproduce.output.review import predicted_for, review
from reproduce.papers.catalogue import select
from reproduce.papers.checks.agreement import AGREEMENT, FALSE_ALARMS, SEEDS
from tests.reproduce.papers.test_cssc import TABLE2, made_up
from tests.reproduce.support import runs_of


def shown(results, request=None, **scores):
    """Blind play scores 1."""
    return review({made_up(TABLE2, request or Request(), results, **scores): [results / "t.md"]})


def recorded_means():
    ranges = predicted_for(Request())
    return {
        split: [
            ranges[f"Starpilot, {agent}: {split} return"].mean
            for agent in ("Rainbow", "Rainbow + bi-CSSC")
        ]
        for split in ("train", "test")
    }


def test_the_study_comes_first_and_a_typical_run_agrees(tmp_path):
    study, own = shown(tmp_path, **recorded_means()).split("2. Did my run agree with yours?")
    assert "easy (test) paper 0.1018 0.1892 +85.85 ours 0.0360 [" in " ".join(study.split())
    assert "Yes. All 4 values are inside their ranges." in own
    assert "%" not in own and "But" not in own
    assert max(map(len, (study + own).splitlines()[:-2])) <= 100


@pytest.mark.parametrize("score", [-1, 8])
def test_one_value_outside_its_range_is_a_disagreement(score, tmp_path):
    scores = recorded_means()
    scores["test"][0] = score
    assert "No. Outside their ranges: 1 of 4 values." in shown(tmp_path, **scores)


def test_a_run_that_plays_no_better_than_blind_is_not_said_to_learn(tmp_path):
    text = shown(tmp_path, train=[1.5, 1.5], test=[1.5, 1.5])
    assert "* Not a result" in text.partition("Did my run agree")[2]
    assert "But those marked * do not show that their agent learns" in text


@pytest.mark.parametrize("typed", [("smoke",), ("quick", "bigfish"), ("quick", "", "", "0.5")])
def test_another_run_than_the_default_gets_no_range(typed, tmp_path):
    text = shown(tmp_path, Request.parse(*typed), **recorded_means())
    assert "Cannot tell: ranges are recorded only for the default" in text


def test_the_recorded_seeds_are_the_default_runs_but_for_their_seed():
    others = Request.parse("quick", seeds="101-108")
    names = {run.name for run in runs_of([AGREEMENT], Request())}
    assert names == {run.name for run in runs_of(select("table2", ""), others)}
    assert {own.n for own in predicted_for(Request()).values()} == {SEEDS}


def test_a_new_normal_value_is_outside_its_range_as_often_as_stated():
    rng = np.random.default_rng(0)
    ranges = [prediction_interval(rng.normal(size=SEEDS), 1 - FALSE_ALARMS) for _ in range(500)]
    new = rng.normal(size=(500, 2_000))
    outside = [
        (own < low) | (own > high) for own, (_, low, high, _) in zip(new, ranges, strict=True)
    ]
    assert np.mean(outside) == pytest.approx(FALSE_ALARMS, rel=0.25)
