"""A sweep's measurements as a tidy table."""

import pandas as pd

from analysis.scoring.tables import as_text
from analysis.scoring.write_up import WriteUp
from reproduce.sweeps.grid import make_grid, read_entry
from reproduce.sweeps.tables import tidy_sweep


def test_a_run_without_a_score_is_shown_as_failed():
    cells = make_grid([read_entry("ppo_cssc_gym")], ["--gamma", "0.5", "0.6", "0.7"], [1, 2], None)
    task = cells[0].task
    rows = [["gamma=0.5", 1, 4.0], ["gamma=0.5", 2, 4.0], ["gamma=0.6", 1, 9.0]]
    measured = pd.DataFrame(rows, columns=["method", "seed", "return"])
    table = tidy_sweep(measured.assign(kind="scores", played=task, split="eval"), cells)
    (row,) = as_text(WriteUp(table).tables[0]).values.tolist()
    assert row == [task, "4.00 (no spread)", "1 of 2 seeds failed", "2 of 2 seeds failed"]
