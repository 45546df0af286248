"""Tables as text, CSV and LaTeX."""

import pandas as pd
import pytest

from reproduce.model.table import Published, Table, ours
from reproduce.output.tables import as_cells, as_frame, as_latex


def test_a_table_keeps_its_numbers_and_escapes_its_text():
    table = Table(
        "50% & more",
        ["a_b", "paper", "ours"],
        [["x", Published(1, 0.5), ours(pd.Series([1, 2, 3]))], ["y", Published(2), None]],
        1,
    )
    assert as_cells(table) == [["x", "1.0 (0.5)", "2.0 [-0.5, 4.5]"], ["y", "2.0", "not run"]]
    assert as_frame(table).iloc[0].tolist() == pytest.approx(
        ["x", 1, 0.5, 2, -0.484, 4.484, 3], abs=1e-3
    )
    assert r"50\% \& more" in as_latex(table, "") and r"a\_b" in as_latex(table, "")
