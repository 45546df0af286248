"""`reproduce report`: one HTML page from the measurements that exist."""

from pathlib import Path

from reproduce.commands.options import Scope, make_writable
from reproduce.measures import store
from reproduce.output.report import write_report
from reproduce.papers.catalogue import TARGETS
from reproduce.runner.complete import read_logs
from reproduce.runner.machine import Machine
from reproduce.runner.wanted import in_turn


def main(scope: Scope, device: str, executor: str, results: Path) -> None:
    request = scope.request()
    make_writable(results)
    machine = Machine.parse(device=device, executor=executor, results=results)
    with store.locked(results):
        read_logs(in_turn(TARGETS, request, results), results)
        print(write_report(request, results, machine.speeds))
