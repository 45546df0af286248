"""`reproduce plan`: what a target needs and costs, or what fits in some hours."""

from reproduce.commands.options import RESULTS, Flat, Paper, Precision, Results, Scope, Where
from reproduce.commands.proposal import parse_hours, propose
from reproduce.migrations.measurements import converted_view
from reproduce.output.forecast import describe_forecasts
from reproduce.papers.catalogue import require_games, select
from reproduce.runner.plan import describe_plan
from reproduce.runner.wanted import in_turn


def main(
    target: tuple[str, ...] = (),
    /,
    *,
    scope: Flat[Scope],
    where: Flat[Where],
    paper: Paper = "",
    precision: Precision = "auto",
    hours: str = "",
    results: Results = RESULTS,
) -> None:
    """List a target's jobs, their cost, and what each claim could show. Nothing is trained.

    For a sweep, put `plan` before its words: reproduce plan sweep SCRIPT --flag 1 2

    Args:
        target: such as table2 or figure5; by default all
        hours: propose the games and seeds that fit in this wall time
    """
    request, targets = scope.request(), select(" ".join(target).strip() or "all", paper)
    require_games(targets, request)
    machine = where.machine(results, precision)
    request = machine.with_precision(request)
    with converted_view(results) as view:
        if hours.strip():
            typed = vars(where) | {"precision": precision, "results": results.resolve()}
            usual = vars(Where()) | {"precision": "auto", "results": RESULTS.resolve()}
            kept = {
                name.upper(): str(value) for name, value in typed.items() if value != usual[name]
            }
            print(propose(targets, request, parse_hours(hours), view, machine, kept))
        else:
            print(describe_plan(in_turn(targets, request, view), view, machine))
            print(f"\n{describe_forecasts(targets, request)}".rstrip())
