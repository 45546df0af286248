"""The papers' own arithmetic."""

import pandas as pd

from reproduce.model.request import Request
from reproduce.output.tables import as_cells
from reproduce.papers.audit import audit
from reproduce.papers.catalogue import select
from reproduce.papers.cssc import published


def test_the_audit_finds_the_known_differences():
    distillation, one_pixel, _, cssc, ppo, *_ = (as_cells(table) for table in audit())
    # The mask exceeds 1/20 at the 481 points with x² + y² ≤ 149, and sums to 2π × 5².
    assert [row[1] for row in one_pixel] == ["481", "253", "133"]
    assert one_pixel[0][2] == "157"
    assert [row[2] for row in distillation if row[3] == "differs"] == [
        "93.6 at 3 levels, 93.43 at 4",
        "1443 (193) against 1497 (203)",
    ]
    means = [row[2] for row in cssc if row[1].startswith("0.")]
    assert (
        " ".join(means) == "0.2995 0.3956 0.4131 0.1161 0.1811 0.2006 0.0815 0.1234 0.0354 0.0860"
    )
    assert "25 of 38 higher, on one seed" in [row[2] for row in cssc]
    assert [row[2] for row in ppo] == ["0.053", "0.056", "0.048", "0.341"]


def test_the_papers_own_scores_reproduce_the_audit_through_table_2():
    """The path from measurements to a table and its verdicts, on data whose answer is known."""
    data = pd.DataFrame(
        {
            "kind": "scores",
            "suite": suite,
            "game": game,
            "split": f"final_{split}",
            "method": method,
            "seed": 1,
            "return": cell.mean,
        }
        for suite, scores in (("easy", published.EASY), ("hard", published.HARD))
        for (game, split, method), cell in scores.items()
    )
    (target,) = select("table2", "cssc")
    assert next(target.claims[1].test(data)).untested == "blind play was not measured"
    scores = pd.DataFrame(
        {"kind": "versus_blind", "agent": "Rainbow", "arm": method, "played": f"{game}Easy-v0"}
        for game, _, method in published.EASY
    )
    data = pd.concat([data, scores.assign(own=1, threshold=0)], ignore_index=True)
    cells = as_cells(target.tables(Request("paper"), data)[0])
    assert (
        " ".join(row[4] for row in cells)
        == "0.2995 0.4131 0.1161 0.2006 0.0815 0.1234 0.0354 0.0860"
    )
    comparison, *_ = target.claims[1].test(data)
    assert comparison.verdict() == "supported"
    assert (comparison.interval().n, comparison.higher.index.name) == (12, "game")
