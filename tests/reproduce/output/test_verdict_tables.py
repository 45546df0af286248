"""What the results page says of a CSSC study, whichever way it goes."""

from dataclasses import replace

import pandas as pd
import pytest

from reproduce.model.claims import Comparison
from reproduce.model.request import Request
from reproduce.output import verdicts
from reproduce.output.report import as_html
from reproduce.output.verdicts import claims_table, comparisons_table
from tests.reproduce.papers.test_cssc import TABLE2, made_up

STUDY = Request.parse("mini", "starpilot easy")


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
    assert comparisons_table([verdict]).rows[0][5:7] == ["6 seeds", "no"]


def test_a_claims_text_stays_text(tmp_path):
    claim = replace(TABLE2.claims[0], wording="a | <b> *c*")
    study = made_up(replace(TABLE2, claims=[claim]), STUDY, tmp_path, train=[5, 6], test=[4, 5])
    assert "<td>1. a | &lt;b&gt; *c* (" in as_html(study.markdown())


def test_a_widened_interval_says_its_level():
    changes = pd.Series([1.0, 2.0, 3.0])
    assert verdicts.ours(Comparison("", changes, 0)) == "+2.00 [-0.48, +4.48]"
    assert verdicts.ours(Comparison("", changes, 0, family=2)) == "+2.00 [-1.58, +5.58] at 97.5%"
