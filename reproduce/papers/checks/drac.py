"""DrAC beside plain PPO. A sweep at the same scale shares these runs."""

from collections.abc import Iterator
from functools import partial

from reproduce.measures.logs import scores_of
from reproduce.measures.pixels import features_of
from reproduce.model.request import Request
from reproduce.model.target import Need, Target
from reproduce.papers.cssc.runs import PPO, curves_of
from reproduce.papers.cssc.scales import SMALL_AT
from reproduce.papers.cssc.tables import by_game

ARMS = ("base", "drac")


def needs(request: Request) -> Iterator[Need]:
    yield from PPO.needs(scores_of, ARMS, request)
    for for_sweeps in (curves_of, features_of):
        yield from PPO.needs(for_sweeps, ["drac"], request)


TARGETS = [
    Target(
        "checks",
        "drac",
        "PPO with DrAC, a baseline for your own method",
        needs,
        partial(by_game, PPO, ARMS),
        small_at=SMALL_AT,
    )
]
