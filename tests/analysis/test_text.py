"""Users' text in Markdown and in CSV."""

import markdown
import pytest

from analysis.output.text import for_csv, for_markdown


@pytest.mark.parametrize("text", ["a|b", "<b>", "*a* `b` _c_ d_e", "[a](b) [1, 2]", r"&lt; \|"])
def test_text_stays_text_in_a_markdown_table(text):
    page = markdown.markdown(
        f"| x | y |\n|-|-|\n| {for_markdown(text)} | 1 |", extensions=["tables"]
    )
    cell = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    assert f"<td>{cell}</td>\n<td>1</td>" in page


def test_formulas_stay_text_in_a_csv_and_numbers_stay_numbers():
    assert list(map(for_csv, ["-2+3", "=A1", " @x", "+ a"])) == ["'-2+3", "'=A1", "' @x", "'+ a"]
    assert list(map(for_csv, ["-2.5e-3", -2, "a-b"])) == ["-2.5e-3", -2, "a-b"]
