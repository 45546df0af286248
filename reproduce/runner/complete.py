"""Brings measurements up to date: trains what is missing, and remakes the damaged and stale."""

import sys
from collections.abc import Sequence
from pathlib import Path
from textwrap import fill

from reproduce.measures import store
from reproduce.measures.integrity import fault, has_its_runs
from reproduce.measures.runs import damage
from reproduce.model.jobs import Measurement, Run, in_order, unfinished
from reproduce.runner.cost import reads_log
from reproduce.runner.execute import execute
from reproduce.runner.machine import Machine
from reproduce.runner.plan import cost_here
from reproduce.runner.resume import require_own_code, take_over
from reproduce.runner.wanted import to_remake


def read_logs(wanted: Sequence[Measurement], results: Path) -> None:
    """Make these measurements here: it takes less time than starting a process for each."""
    for job in {job.name: job for job in filter(reads_log, wanted)}.values():
        result, folders = job.done_file(results), [run.folder(results) for run in job.after]
        if not has_its_runs(job, results) or (result.exists() and not fault(job, results)):
            continue
        if all((folder / "episodes.csv").exists() and not damage(folder) for folder in folders):
            store.set_aside(result)
            store.measure(job.function, folders, job.options, result, cuda=False)


def complete(
    wanted: Sequence[Measurement], results: Path, machine: Machine, install_qt: bool
) -> list[str]:
    """Returns a message for each job that failed, or cannot run here."""
    for run in in_order(wanted):
        if isinstance(run, Run):
            require_own_code(run, results)
    for job in to_remake(wanted, results):
        with store.locked(results):
            if job.done_file(results).exists() and (reason := fault(job, results)):
                print(f"{reason}, so it is measured again", file=sys.stderr)
                store.set_aside(job.done_file(results))
    jobs, failures = unfinished(wanted, results), list[str]()
    with store.locked(results):
        for run in jobs:
            if isinstance(run, Run):
                take_over(run, results)
    if processes := [job for job in jobs if not reads_log(job)]:
        if not machine.gpu_trouble:
            cost = f"{cost_here(jobs, machine)} Logs: {results / 'logs'}"
            print(fill(cost, 100, break_long_words=False, break_on_hyphens=False), file=sys.stderr)
        failures += execute(processes, results, machine, install_qt)
    if any("--full-bfloat16 needs hardware" in failure for failure in failures):
        failures.append(
            "a seed that began in bfloat16 must finish on hardware that has it. "
            "PRECISION=float32 trains all of its arms again in float32"
        )
    with store.locked(results):
        read_logs(wanted, results)
    return failures
