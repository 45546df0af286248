"""Baselines that a sweep shares, and so need not train: DrAC, and the laptop scale's PPO."""

from collections.abc import Iterator
from functools import partial

from reproduce.measures.logs import scores_of
from reproduce.measures.pixels import features_of
from reproduce.model.request import Request
from reproduce.model.target import Need, Target
from reproduce.papers.cssc.figures import draw_games
from reproduce.papers.cssc.runs import LAPTOP, PPO, SPLITS, curves_of
from reproduce.papers.cssc.scales import SMALL_AT
from reproduce.papers.cssc.tables import by_game

ARMS = ("base", "drac")


def drac_needs(request: Request) -> Iterator[Need]:
    yield from PPO.needs(scores_of, ARMS, request)
    for for_sweeps in (curves_of, features_of):
        yield from PPO.needs(for_sweeps, ["drac"], request)


def laptop_needs(request: Request) -> Iterator[Need]:
    for measure in (scores_of, curves_of, features_of):
        yield from LAPTOP.needs(measure, ["base"], request)


TARGETS = [
    Target(
        "checks",
        "drac",
        "PPO with DrAC, a baseline for your own method",
        drac_needs,
        partial(by_game, PPO, ARMS),
        small_at=SMALL_AT,
    ),
    Target(
        "checks",
        "laptop",
        "PPO at the laptop scale, a baseline for your own method",
        laptop_needs,
        partial(by_game, LAPTOP, ["base"]),
        partial(draw_games, ["base"], SPLITS),
        real_from="mini",
    ),
]
