"""What the results page says of a CSSC study, whichever way it goes."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from reproduce.model.request import Request
from reproduce.output.effects import reading, rows_of
from reproduce.output.report import as_html
from reproduce.output.verdicts import claims_table, comparisons_table
from reproduce.papers.catalogue import select
from tests.reproduce.papers.test_cssc import TABLE2, made_up

STUDY = Request.parse("mini", "starpilot easy")
(TABLE7,) = select("table7", "cssc")


@pytest.mark.parametrize(
    ("with_cssc", "ours", "word"),
    [
        (5, "+1.00 [+0.99, +1.02]", "supported (small-scale evidence)"),
        (3, "-0.99 [-1.01, -0.98]", "inconclusive (small-scale evidence points the other way)"),
    ],
)
def test_a_claims_rows_follow_the_result(with_cssc, ours, word, tmp_path):
    study = made_up(TABLE2, STUDY, tmp_path, train=[5, 6], test=[4, with_cssc])
    (verdict,) = [each for each in study.verdicts if "test score in easy" in each.claim.wording]
    claim, comparison = claims_table([verdict]).rows
    assert claim[1:] == ["", "", word]
    # The paper gains 43.4 - 26.37. Over blind play, our baseline leads by 3, and its by 25.37.
    assert comparison[1:] == ["+17.03, scaled +2.01", ours, ""]
    assert comparisons_table([verdict]).rows[0][5:8] == ["6 seeds", "95%", "no"]


def test_a_claims_text_stays_text(tmp_path):
    claim = replace(TABLE2.claims[0], wording="a | <b> *c*")
    study = made_up(replace(TABLE2, claims=[claim]), STUDY, tmp_path, train=[5, 6], test=[4, 5])
    assert "<td>1. a | &lt;b&gt; *c* (" in as_html(study.markdown())


def test_forms_of_cssc_that_disagree_are_mixed_and_share_a_row(tmp_path):
    study = made_up(TABLE7, STUDY, tmp_path, train=[5, 6, 6], test=[4, 5, 3])
    (rows,) = rows_of([study]).values()
    unigram, bigram = rows["CSSC raises PPO's score on unseen levels"].ratios
    assert reading(rows["CSSC raises PPO's score on unseen levels"]) == "mixed"
    assert unigram[0] < 0 < bigram[0]


def test_intervals_that_all_include_zero_are_not_mixed():
    row = SimpleNamespace(ratios=[(-1.7, -4.2, 0.9), (-0.7, -4.1, 2.7)])
    assert reading(row) == "too noisy"
