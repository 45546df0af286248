"""Both Table 2s as the main command prints them: the paper's figures, with ours next to each."""

from collections.abc import Sequence

import pandas as pd

from reproduce.model.table import Table, ours
from reproduce.papers.cssc import published as cssc
from reproduce.papers.cssc.runs import BIGRAM, EASY, HARD, SPLITS
from reproduce.papers.cssc.statistics import Arm, improvement, normalised, raw
from reproduce.papers.distill import pixel_runs
from reproduce.papers.distill.pixel_tables import by_network
from reproduce.papers.distill.published import SALIENT_PIXELS

BLIND = "*"  # Follows a number from an agent that is not above blind play.
BLIND_NOTE = f"{BLIND} Not a result: no better than blind play (random or constant actions)."


def cell(by_seed: pd.Series, spec: str, above_blind_play: bool) -> str:
    if not (interval := ours(by_seed)):
        return "not run"
    return interval.text(spec) + ("" if above_blind_play else BLIND)


def table(caption: str, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    flagged = any(text.endswith(BLIND) for row in rows for text in row)
    return Table(caption, columns, rows, footnote=BLIND_NOTE if flagged else "")


def salient_pixels(data: pd.DataFrame) -> Table:
    rows = []
    for game in dict.fromkeys([*SALIENT_PIXELS, *pixel_runs.games_in(data)]):
        row, printed = [game], SALIENT_PIXELS.get(game)
        papers = [f"{mean:.0f}" for mean in printed[::2]] if printed else ["not played"] * 2
        counts = by_network(data, game, "pixels")
        for network, paper, own in zip(pixel_runs.NETWORKS, papers, counts, strict=True):
            row += [paper, cell(own, ".0f", not pixel_runs.why_untested(data, game, network))]
        rows.append(row)
    caption = (
        "The mean number of pixels whose blurring changes a network's output. An expert learns one "
        "game or level, and a student imitates several experts."
    )
    return table(
        caption, ["", "expert, paper", "expert, ours", "student, paper", "student, ours"], rows
    )


def cssc_scores(data: pd.DataFrame) -> Table:
    rows = []
    for suite in (EASY, HARD):
        for split in SPLITS:
            key, own = (suite.name, split), []
            paper = [f"{cssc.NORMALISED[key][arm]:.4f}" for arm in BIGRAM]
            paper.append(f"{cssc.IMPROVEMENT[key]['bigram']:+.2f}")
            for arm in BIGRAM:
                scores = normalised(suite, raw(data, suite, Arm(split, arm)))
                above = suite.blind_label(data, split, [arm], scores) == "above"
                own.append(cell(scores.mean(axis=1), "z.4f", above))
            gain = improvement(data, suite, split, "bigram")
            own.append(gain.text("+z.0f") if gain else "n/a")
            rows += [[f"{suite.name} ({split})", "paper", *paper], ["", "ours", *own]]
    caption = (
        "The mean score on training levels and on unseen (test) ones, where 0 to 1 is a game's "
        "range. The paper averages 12 games in easy mode and 8 in hard."
    )
    return table(caption, ["", "", "Rainbow", "Rainbow + bi-CSSC", "Improvement (%)"], rows)


LAYOUTS = {"distill/table2": salient_pixels, "cssc/table2": cssc_scores}
