"""`reproduce TARGET`: trains what is missing, measures, and prints and writes the result."""

from pathlib import Path

from reproduce.commands.options import Scope, Where, make_writable, stop_for
from reproduce.measures import store
from reproduce.model.request import Request
from reproduce.model.target import Target
from reproduce.output.outcome import Outcome
from reproduce.output.review import is_reviewed, review
from reproduce.output.screen import screen
from reproduce.papers.catalogue import require_games, select
from reproduce.runner.complete import complete
from reproduce.runner.wanted import in_turn


def show(targets: list[Target], request: Request, results: Path) -> list[str]:
    """Write and then print the targets. Returns what is wrong with any of their measurements."""
    with store.locked(results):
        outcomes = [Outcome(target, request, results) for target in targets]
        written = {outcome: outcome.write(results) for outcome in outcomes}
    reviewed = {outcome: files for outcome, files in written.items() if is_reviewed(outcome)}
    for outcome, files in written.items():
        if outcome not in reviewed:
            print(f"\n{screen(outcome, files)}")
    if reviewed:
        print(f"\n{review(reviewed)}")
    mixed = [f"{each.target.label} mixes two trainings of a run" for each in outcomes if each.mixed]
    return [fault for outcome in outcomes for fault in outcome.faults] + mixed


def main(
    target: str,
    scope: Scope,
    where: Where,
    paper: str,
    precision: str,
    install_qt: bool,
    results: Path,
) -> None:
    request, targets = scope.request(), select(target, paper)
    require_games(targets, request)
    machine = where.machine(results, precision)
    request = machine.with_precision(request)
    make_writable(results)
    failures = complete(in_turn(targets, request, results), results, machine, install_qt)
    stop_for(failures + show(targets, request, results))
