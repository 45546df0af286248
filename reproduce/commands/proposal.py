"""`make plan HOURS=…`: the games and seeds that fit in that time, the cheapest games first."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from textwrap import fill

from analysis.files import stop
from reproduce.model.claims import FEWEST_UNITS
from reproduce.model.jobs import Job
from reproduce.model.request import Request
from reproduce.model.target import Target
from reproduce.output.forecast import describe_forecasts, seeds_by_game
from reproduce.runner.machine import Machine
from reproduce.runner.plan import cost_here, wall_seconds
from reproduce.runner.wanted import in_turn, left_to_do, wanted_by

MOST_SEEDS = 20  # The most that either paper has for a table.


def parse_hours(text: str) -> float:
    """A comma is a decimal point, so 1,000 is refused."""
    typed = re.fullmatch(r"(\d*\.?\d+|\d+,\d\d?) ?(h|hours?)?", text.strip().lower())
    if not typed or not (hours := float(typed[1].replace(",", "."))):
        stop(f"HOURS must be a number above 0, such as 48 or 1.5, not {text!r}")
    return hours


def largest(
    target: Target, request: Request, hours: float, hours_of: Callable[[Request], float]
) -> Request | None:
    """The fewest seeds that give a verdict; then games while they fit; then more seeds."""

    def sized(games: list[str | None], seeds: int = FEWEST_UNITS) -> Request:
        named = tuple(sorted(filter(None, games)))  # The pendulum is None.
        return replace(request, only_games=named, only_seeds=tuple(range(1, 1 + seeds)))

    whole = replace(request, scale="paper", only_seeds=(1,))
    games = sorted(
        seeds_by_game(wanted_by(target, whole).needs), key=lambda g: hours_of(sized([g]))
    )
    counts = range(1, 1 + len(games))
    if not (fitting := list(takewhile(lambda n: hours_of(sized(games[:n])) <= hours, counts))):
        return None
    larger = (sized(games[: fitting[-1]], seeds) for seeds in range(FEWEST_UNITS, 1 + MOST_SEEDS))
    return list(takewhile(lambda each: hours_of(each) <= hours, larger))[-1]


def propose(
    target: Target, request: Request, hours: float, results: Path, machine: Machine, more: str
) -> str:
    """`more` has the make variables that the proposed command must repeat."""
    if request.only_seeds or request.budget < 1:
        stop("HOURS chooses the seeds and keeps the runs whole, so leave out SEEDS and BUDGET")

    def jobs(own: Request) -> list[Job]:
        return left_to_do(in_turn([target], own, results), results)

    request = replace(request, scale="paper" if request.scale == "paper" else "core")
    chosen = largest(target, request, hours, lambda own: wall_seconds(jobs(own), machine) / 3_600)
    if not chosen:
        return fill(
            f"{target.heading}: no test of a claim fits in {hours:g} h, at the rates of "
            f"{machine.speeds.source}. `make plan SCALE=quick` shows what small agents take.",
            100,
        )
    command = f"    {target.command(chosen)} {more}".rstrip()
    cost = fill(cost_here(jobs(chosen), machine), 100)
    return "\n\n".join([f"In {hours:g} h:", command, cost, describe_forecasts([target], chosen)])
