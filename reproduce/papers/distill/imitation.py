"""How well a pixel student imitates. One that hardly does says little about distillation."""

import pandas as pd

from analysis.intervals import Interval
from reproduce.model.frames import per
from reproduce.model.table import ours
from reproduce.papers.distill import pixel_runs as runs

COLUMNS = ["same action (%)", "lead kept (%)"]
LEGEND = (
    "Same action: the share of the expert's states on which the student takes the expert's action. "
    "Lead kept: the student's lead over blind play, as a share of the expert's."
)


def same_action(rows: pd.DataFrame) -> Interval | str | None:
    """From a student's rows of saliency or separability. Older measurements lack the column."""
    if rows.reindex(columns=["agreement"])["agreement"].isna().any():
        return "not measured"
    return ours(per("seed", "agreement", rows))


def lead_kept(data: pd.DataFrame, game: str, student: str) -> Interval | str | None:
    """The ratio of the mean leads over seeds, with the delta method's interval."""
    scores = pd.DataFrame({arm: runs.score(data, game, arm) for arm in ("expert", student)})
    leads = scores.sub(runs.blind_play(data, game), axis=0).dropna()
    if leads.empty:
        return None
    if runs.why_untested(data, game, "expert"):
        return "no lead"
    # One seed's own ratio could divide by a lead near 0.
    ratio = leads[student].mean() / leads["expert"].mean()
    errors = (leads[student] - ratio * leads["expert"]) / leads["expert"].mean()
    return ours(100 * (ratio + errors))


def cells(
    data: pd.DataFrame, game: str, rows: pd.DataFrame, student: str = "student"
) -> list[object]:
    """For `COLUMNS`. `rows` are the measurements of that student which they stand beside."""
    return [same_action(rows), lead_kept(data, game, student)]
