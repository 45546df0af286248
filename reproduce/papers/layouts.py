"""Both Table 2s in their papers' own rows and columns, as the main command prints them."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import pandas as pd

from reproduce.papers.cssc import published as cssc
from reproduce.papers.cssc.runs import BIGRAM, EASY, HARD, SHUFFLED, SPLITS
from reproduce.papers.cssc.statistics import Arm, normalised, raw
from reproduce.papers.distill import pixel_runs
from reproduce.papers.distill.pixel_tables import by_network
from reproduce.papers.distill.published import SALIENT_PIXELS

Cells = Mapping[str, Mapping[str, str]]  # By row, and then by column.
BLIND = "*"  # Follows a number from an agent that is not above blind play.


class Layout(NamedTuple):
    caption: str
    paper: Cells
    ours: Callable[[pd.DataFrame], Cells]


def salient_pixels(data: pd.DataFrame) -> Cells:
    cells: dict[str, dict[str, str]] = {network: {} for network in pixel_runs.NETWORKS}
    for game in pixel_runs.games_in(data):
        for network, counts in zip(cells, by_network(data, game, "pixels"), strict=True):
            if len(counts):
                flag = BLIND if pixel_runs.why_untested(data, game, network) else ""
                cells[network][game] = f"{counts.mean():.0f}{flag}"
    return cells


CSSC_COLUMNS = ("Rainbow", "Rainbow + bi-CSSC", "Improvement (%)")


def cssc_scores(data: pd.DataFrame) -> Cells:
    cells = {}
    for suite, mode in ((EASY, "easy"), (SHUFFLED, "easy"), (HARD, "hard")):
        for split in SPLITS:
            scores = [normalised(suite, raw(data, suite, Arm(split, arm))) for arm in BIGRAM]
            if any(own.empty for own in scores) or list(scores[0]) != list(scores[1]):
                continue
            base, bigram = (own.mean(axis=None) for own in scores)
            above = [suite.blind_label(data, split, [arm], scores[0]) == "above" for arm in BIGRAM]
            row = [
                f"{mean:z.4f}{'' if is_above else BLIND}"
                for mean, is_above in zip((base, bigram), above, strict=True)
            ]
            # A gain over a baseline near or below zero means nothing.
            meant = base > 0.01 and any(above) and not suite.why_untested(data, BIGRAM, scores[0])
            row.append(f"{100 * (bigram / base - 1):z.2f}" if meant else "n/a")
            cells[f"{mode} ({split})"] = dict(zip(CSSC_COLUMNS, row, strict=True))
    return cells


def printed_by_cssc(mode: str, split: str) -> dict[str, str]:
    row = [f"{cssc.NORMALISED[mode, split][arm]:.4f}" for arm in BIGRAM]
    row.append(f"{cssc.IMPROVEMENT[mode, split]['bigram']:.2f}")
    return dict(zip(CSSC_COLUMNS, row, strict=True))


LAYOUTS = {
    "distill/table2": Layout(
        "The mean number of pixels whose blurring changes a network's output. An expert learns one "
        "game or level, and a student imitates several experts.",
        {
            network: {game: f"{figures[index]:.0f}" for game, figures in SALIENT_PIXELS.items()}
            for network, index in (("expert", 0), ("student", 2))
        },
        salient_pixels,
    ),
    "cssc/table2": Layout(
        "The mean score on training levels and on unseen (test) ones, where 0 to 1 is a game's "
        "range. The paper averages 12 games in easy mode and 8 in hard, and we average fewer.",
        {f"{mode} ({split})": printed_by_cssc(mode, split) for mode, split in cssc.NORMALISED},
        cssc_scores,
    ),
}
