"""Both Table 2s on other seeds, and the range that those predict for each value of a new seed."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from analysis.intervals import Interval, prediction_interval
from reproduce.measures.logs import scores_of
from reproduce.model.request import Request
from reproduce.model.table import Table
from reproduce.model.target import Need, Target
from reproduce.papers import blind_check
from reproduce.papers.cssc.runs import BIGRAM, EASY, SPLITS
from reproduce.papers.cssc.statistics import Arm, raw
from reproduce.papers.distill import pixel_runs
from reproduce.papers.distill.pixel_tables import by_network, saliency_needs

SEEDS, FRESH = 8, 100  # Its seeds are FRESH above the request's, so the default run is not one.
FALSE_ALARMS = 0.01  # The chance that any value of a sound run falls outside its range.
AGENTS = {"base": "Rainbow", "bigram": "Rainbow + bi-CSSC"}


def needs(request: Request) -> Iterator[Need]:
    """A larger scale has the default's runs too: it has seeds enough for intervals of its own."""
    scale, seeds = ("smoke", 1) if request.scale == "smoke" else ("quick", SEEDS)
    fresh = tuple(FRESH + seed for seed in request.seeds(seeds))
    request = replace(request, scale=scale, only_seeds=fresh)
    yield from saliency_needs(request)
    yield from EASY.needs(scores_of, BIGRAM, request)


def values(data: pd.DataFrame) -> Iterator[tuple[str, pd.Series, str]]:
    """What either Table 2 rests on: a name, its value by seed, and its label on blind play."""
    for game in pixel_runs.games_in(data):
        both = zip(pixel_runs.NETWORKS, by_network(data, game, "pixels"), strict=True)
        for network, counts in both:
            if len(counts):
                label = blind_check.label(pixel_runs.why_untested(data, game, network))
                yield f"{game}, {network}: salient pixels", counts, label
    for method, agent in AGENTS.items():
        for split in SPLITS:
            for game, scores in raw(data, EASY, Arm(split, method)).items():
                label = EASY.blind_label(data, split, [method], [str(game)])
                yield f"{game}, {agent}: {split} return", scores, label


def ranges(data: pd.DataFrame) -> dict[str, Interval]:
    """The false alarms are shared equally among the values (Bonferroni)."""
    by_name = {name: own for name, own, _ in values(data)}
    return {
        name: prediction_interval(own, 1 - FALSE_ALARMS / len(by_name))
        for name, own in by_name.items()
    }


def tables(request: Request, data: pd.DataFrame) -> list[Table]:
    predicted = ranges(data)
    rows = [
        [name, float(own.min()), float(own.max()), predicted[name], label]
        for name, own, label in values(data)
    ]
    title = (
        "Each value's mean over these seeds [the range that they predict for a new seed]. The "
        f"ranges are prediction intervals which together miss {FALSE_ALARMS:.0%} of sound runs."
    )
    return [Table(title, ["value", "lowest", "highest", "mean [range]", "blind play"], rows)]


AGREEMENT = Target(
    "checks",
    "agreement",
    "what both Table 2s give on other seeds",
    needs,
    tables,
    real_from="quick",
)
TARGETS = [AGREEMENT]
