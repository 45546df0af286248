"""`reproduce plan`: what a target needs and costs, or what fits in some hours."""

import shlex
from pathlib import Path

from analysis.files import stop
from reproduce.commands.options import RESULTS, Scope, Where
from reproduce.commands.proposal import parse_hours, propose
from reproduce.migrations.measurements import converted_view
from reproduce.output.forecast import describe_forecasts
from reproduce.papers.catalogue import require_games, select
from reproduce.runner.plan import describe_plan
from reproduce.runner.wanted import in_turn


def variables(where: Where, precision: str, results: Path) -> str:
    """The make variables that are not at their defaults."""
    typed = vars(where) | {"precision": precision, "results": results.resolve()}
    usual = vars(Where()) | {"precision": "auto", "results": RESULTS.resolve()}
    changed = {name: value for name, value in typed.items() if value != usual[name]}
    texts = {name: "1" if value is True else str(value) for name, value in changed.items()}
    return " ".join(f"{name.upper()}={shlex.quote(text)}" for name, text in texts.items())


def main(
    target: str, scope: Scope, where: Where, paper: str, precision: str, hours: str, results: Path
) -> None:
    request, targets = scope.request(), select(target.strip() or "all", paper)
    require_games(targets, request)
    machine = where.machine(results, precision)
    request = machine.with_precision(request)
    with converted_view(results) as view:
        if not hours.strip():
            print(describe_plan(in_turn(targets, request, view), view, machine))
            print(f"\n{describe_forecasts(targets, request)}".rstrip())
            return
        targets = [each for each in targets if each.claims]
        if not 0 < len(targets) <= 3:
            stop("HOURS needs one TARGET that tests a claim, such as TARGET=table2")
        share, more = parse_hours(hours) / len(targets), variables(where, precision, results)
        print(*(propose(each, request, share, view, machine, more) for each in targets), sep="\n\n")
