"""Each command's options and help. The module that does its work takes seconds to import."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from reproduce.commands import exchange
from reproduce.commands.options import (
    RESULTS,
    Device,
    Executor,
    Flat,
    InstallQt,
    Paper,
    Precision,
    Results,
    Scope,
    Where,
)

# A test holds it equal to the catalogue, which cannot be read without importing the papers.
TARGET_LIST = Path(__file__).with_name("targets.md")


def load(module: str) -> Any:
    return importlib.import_module(f"reproduce.commands.{module}")


def run(
    target: tuple[str, ...],
    /,
    *,
    scope: Flat[Scope],
    where: Flat[Where],
    paper: Paper = "",
    precision: Precision = "auto",
    install_qt: InstallQt = False,
    results: Results = RESULTS,
) -> None:
    """Train what is missing, measure, and print a table or figure beside the paper's.

    Args:
        target: such as table2, figure5, controls or all; `reproduce list` shows every one
    """
    load("run").main(" ".join(target), scope, where, paper, precision, install_qt, results)


def plan(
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
    """List a target's jobs and their cost, or a sweep's: reproduce plan sweep SCRIPT --flag 1 2

    Args:
        target: such as table2 or figure5; by default all
        hours: propose the games and seeds that fit in this wall time
    """
    load("plan").main(" ".join(target), scope, where, paper, precision, hours, results)


def list_targets() -> None:
    """List every table, figure and control."""
    print(TARGET_LIST.read_text(encoding="utf-8"))
    print("`reproduce plan TARGET --scale SCALE` says what one costs.")


def report(
    scope: Flat[Scope],
    device: Device = "auto",
    executor: Executor = "local",
    results: Results = RESULTS,
) -> None:
    """Write one HTML page of your results and the recorded ones. Nothing is trained."""
    load("report").main(scope, device, executor, results)


def audit() -> None:
    """Recompute each paper's summaries, and set its scores beside blind play."""
    load("audit").main()


def verify() -> None:
    """Check the recorded results against the shipped weights and a fresh short training."""
    load("verify").main()


def doctor(
    device: Device = "auto",
    minutes: str = "6",
    install_qt: InstallQt = False,
    results: Results = RESULTS,
) -> None:
    """Check this machine, train each script briefly, and print its speeds.

    Args:
        minutes: after this long, bfloat16 and --compile are tried no further
    """
    load("doctor.examine").main(device, minutes, install_qt, results)


def sweep(words: list[str], only_plan: bool = False) -> None:
    """Compare scripts, or values of their flags, across tasks."""
    load("sweep").main(words, only_plan)


def migrate(runs: tuple[Path, ...], /) -> None:
    """Convert the checkpoints of an earlier release, and keep each original beside it.

    Args:
        runs: run folders, from which a script's --resume-from then goes on
    """
    load("migrate").main(runs)


def record(
    what: tuple[str, ...],
    /,
    *,
    scope: Flat[Scope],
    paper: Paper = "",
    results: Results = RESULTS,
) -> None:
    """Keep results with the kit. This is for its maintainers.

    Args:
        what: a target, or one of: pages, audit, weights RUN…
    """
    load("record").main(what, scope, paper, results)


COMMANDS: dict[str, Callable[..., None]] = {
    "run": run,
    "plan": plan,
    "list": list_targets,
    "report": report,
    "audit": audit,
    "verify": verify,
    "doctor": doctor,
    "sweep": sweep,
    "export": exchange.export,
    "import": exchange.import_,
    "migrate": migrate,
    "record": record,
}
