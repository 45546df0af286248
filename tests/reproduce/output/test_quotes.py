"""A figure that a page quotes must be that of the cell which its link names."""

import re

import pytest
from markdown import markdown

from analysis.intervals import Interval
from reproduce.model.table import Table
from reproduce.output.quotes import LINK, misquoted, quotes
from tests.support import ROOT

ROWS = [["Pong", "expert's", Interval(-1239.44, -1273.0, 4.06, 3)], ["Pong", "student", 4.6]]
TABLES = {"result": [Table("", ["game", "network", "return"], ROWS)]}


def faults(text, title="expert's / return", anchor="result"):
    (quote,) = quotes(f'It scores [{text}][x].\n\n[x]: page.md#{anchor} "{title}"')
    return list(misquoted(quote, TABLES))


@pytest.mark.parametrize("text", ["−1,239", "-1239.4", "−1,239.44", "−1,239 [−1,273,\n+4.1]"])
def test_a_figure_may_be_rounded(text):
    assert faults(text) == []


@pytest.mark.parametrize(
    "text", ["1,239", "−1,240", "−1,239.5", "−1,273", "4.6", "−1,239 [−1,273, 4.0]", "many"]
)
def test_any_other_figure_is_named_even_if_the_table_has_it_elsewhere(text):
    assert faults(text) == [
        f"{text!r} is quoted from #result, which has '-1239.44 [-1273.00, 4.06]'"
    ]


def test_a_link_must_name_one_cell():
    assert "names 2 different cells" in faults("4.6", "Pong / return")[0]
    assert "names 0 different cells" in faults("4.6", "student / score")[0]
    assert "names 0 different cells" in faults("4.6", "student / return", "gone")[0]


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/results/*.md")], ids=lambda page: page.name
)
def test_no_finding_has_a_signed_or_decimal_figure_that_is_not_checked(page):
    html = markdown(page.read_text(), extensions=["tables"])
    for findings in re.findall(r"<h2>(?:What we found|Findings)</h2>(.*?)<h2>", html, re.DOTALL):
        unchecked = re.sub("<.*?>", "", LINK.sub("", findings))
        assert re.findall(r"[−+]\d+|\d+[.,]\d+|\d+%", unchecked) == []
