"""What the front pages and the last screen say of a CSSC study, whichever way it goes."""

from types import SimpleNamespace

import pytest

from reproduce.measures import store
from reproduce.model.request import Request
from reproduce.output import outcome, summary
from reproduce.output.effects import reading, rows_of
from reproduce.output.screen import screen
from reproduce.papers.catalogue import select
from tests.reproduce.papers.test_cssc import TABLE2, made_up

STUDY = Request.parse("mini", "starpilot")
(TABLE7,) = select("table7", "cssc")


@pytest.mark.parametrize(
    ("with_cssc", "change", "by"),
    [(5, "a gain", "+1.0"), (4, "no clear change", "+0.0"), (3, "a loss", "-1.0")],
)
def test_the_finding_follows_the_result(with_cssc, change, by, tmp_path):
    study = made_up(TABLE2, STUDY, tmp_path, train=[5, 6], test=[4, with_cssc])
    headline, rest, _ = summary.cssc_on_unseen_levels({TABLE2.key: study})
    assert headline == f"With CSSC, a small Rainbow shows {change}"
    assert "200 levels of Starpilot" in rest
    assert f"Rainbow's score of 4.0 on unseen ones by {by} [" in rest
    # The paper gains 43.4 - 26.37. Over blind play, our baseline leads by 3, and its by 25.37.
    assert rest.endswith("is +2.0, outside that interval")


def test_forms_of_cssc_that_disagree_are_mixed_and_share_a_row(tmp_path):
    study = made_up(TABLE7, STUDY, tmp_path, train=[5, 6, 6], test=[4, 5, 3])
    headline = summary.cssc_on_unseen_levels({TABLE7.key: study}).headline
    assert headline == "With CSSC, a small PPO shows mixed results"
    (rows,) = rows_of([study]).values()
    unigram, bigram = rows["CSSC raises PPO's score on unseen levels"].ratios
    assert reading(rows["CSSC raises PPO's score on unseen levels"]) == "mixed"
    assert unigram[0] < 0 < bigram[0]


def test_intervals_that_all_include_zero_are_not_mixed():
    row = SimpleNamespace(ratios=[(-1.7, -4.2, 0.9), (-0.7, -4.1, 2.7)])
    assert reading(row) == "too noisy"


def test_a_short_run_is_shown_beside_the_study_once_that_is_recorded(tmp_path, monkeypatch):
    made_up(TABLE2, STUDY, tmp_path, train=[5, 6], test=[4, 5])
    short = made_up(TABLE2, Request(), tmp_path, train=[4, 6], test=[0.5, 0.8])
    monkeypatch.setattr(store, "RECORDED", tmp_path)
    monkeypatch.setattr(
        outcome, "recorded_request", lambda target: STUDY if target is TABLE2 else None
    )
    shown = screen(short, [tmp_path / "table2.md"])
    recorded = " ".join(shown.partition("Recorded (Starpilot; ")[2].split())
    assert "easy (train) 0.0407 0.05" in recorded  # StarPilot's range is from 2.5 to 64.
    assert "This run (Fruitbot; 1 training level; 1 seed)" in shown
    assert "Finding (recorded): On unseen levels (Starpilot), Rainbow scores 4.0" in shown
    assert "* Not a result" in shown
    assert len(shown.splitlines()) <= 32
