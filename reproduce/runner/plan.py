"""The jobs that targets need, what is done, and the rest's cost."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from reproduce.model.jobs import Job, Measurement, Run, in_order
from reproduce.model.request import spans
from reproduce.runner.cost import duration, estimate, summary, with_experts
from reproduce.runner.machine import Machine
from reproduce.runner.placement import wall_seconds
from reproduce.runner.wanted import left_to_do


def row_key(job: Job) -> tuple[str, str, str]:
    """The name, game and steps that the jobs of one row share."""
    if not isinstance(job, Run):
        return f"measure {job.kind}", "", ""
    run, parts = with_experts(job), [job.algorithm]
    if run.role in ("agent", "joint agent"):
        parts.append(f"{run.args.cssc_ngram}-gram" if run.args.cssc_coef else "no CSSC")
    games = dict.fromkeys(each.place for each in run.after or [run])
    unit = " a task" if run.role in ("student", "joint agent") else ""
    return ", ".join(parts + run.switches), "\n".join(games), f"{run.args.total_timesteps:,}{unit}"


def levels_and_seeds(jobs: list[Job]) -> tuple[str, str]:
    levels, seeds = set[int](), set[int]()
    for job in jobs:
        if isinstance(job, Run):
            levels.update(with_experts(job).levels)
            seeds.update(job.seeds)
    return spans(levels), spans(seeds)


def cost_here(jobs: list[Job], machine: Machine) -> str:
    if not jobs:
        return summary(jobs, machine.speeds)
    wall = duration(wall_seconds(jobs, machine))
    if machine.slurm:
        wall += ", apart from the queue"
    return (
        f"{summary(jobs, machine.speeds)} On {machine}, the wall time is about {wall}. "
        f"Times come from {machine.speeds.source}."
    )


def describe_plan(wanted: Sequence[Measurement], results: Path, machine: Machine) -> str:
    to_do = left_to_do(wanted, results)
    waiting, groups, rows = {job.name for job in to_do}, defaultdict(list), []
    for job in in_order(wanted):
        groups[row_key(job)].append(job)
    runs_first = sorted(groups, key=lambda what: (not what[1], what))
    for name, game, steps in runs_first:
        jobs = groups[name, game, steps]
        costs = [estimate(job, machine.speeds) for job in jobs if job.name in waiting]
        time = duration(sum(cost.seconds for cost in costs))
        memory = f"{max((cost.memory for cost in costs), default=0) / 1e9:.1f} GB"
        counts = len(jobs) - len(costs), len(costs)
        rows.append([name, game, *levels_and_seeds(jobs), steps, *counts, time, memory])
    header = ["job", "game", "levels", "seeds", "agent steps", "done", "to do", "time", "memory"]
    text = [cost_here(to_do, machine)]
    if not machine.tuning.seconds:
        text.append("`make doctor` measures this machine's speeds.")
    if machine.gpu_trouble:
        text.append(f"This plan is for the CPU, because {machine.gpu_trouble}.")
    text = [textwrap.fill(paragraph, 100) for paragraph in text]
    return "\n\n".join([tabulate(rows, header, disable_numparse=True), *text])
