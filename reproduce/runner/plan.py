"""The jobs that targets need, what is done, and the rest's cost."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from textwrap import fill, shorten

from tabulate import tabulate

from reproduce.model.jobs import Job, Measurement, Run, in_order
from reproduce.model.request import spans
from reproduce.runner.cost import duration, estimate, summary, time_by_device, with_experts
from reproduce.runner.machine import Machine
from reproduce.runner.placement import resources
from reproduce.runner.wanted import left_to_do


def wall_seconds(jobs: list[Job], machine: Machine) -> float:
    """The longest chain of these ordered jobs, or the time for which they fill the machine."""
    ends, filled = defaultdict[str, float](float), 0.0
    for job in jobs:
        seconds, own = estimate(job, machine.speeds).seconds, resources(job, machine)
        ends[job.name] = seconds + max((ends[run.name] for run in job.after), default=0)
        shares = [1 / machine.jobs]
        if not machine.slurm:
            shares += [own.threads / machine.cores, min(1, own.mem_mb / machine.memory_mb)]
        if own.gpu_mb and machine.gpus:
            of_one = max(1 / machine.jobs_per_gpu, own.gpu_mb / machine.gpus[0].memory_mb)
            shares.append(of_one / len(machine.gpus))
        filled += seconds * max(shares)
    return max([filled, *ends.values()])


def cost_here(jobs: list[Job], machine: Machine) -> str:
    text = summary(jobs, machine.speeds)
    if jobs:
        wall = duration(wall_seconds(jobs, machine))
        text += f" At those rates, on {machine}, the wall time is about {wall}."
        text += f" Rates come from {machine.speeds.source}."
    if jobs and machine.cuda and "GPU" not in machine.speeds.devices.values():
        text += " No GPU has been timed: `make bench` on one does that."
    return text


def row_key(job: Job) -> tuple[str, str, str]:
    """The name, game and steps that the jobs of one row share."""
    if not isinstance(job, Run):
        return f"measure {job.kind}", "", ""
    run, parts = with_experts(job), [job.algorithm]
    if (title := getattr(run.args, "exp_name", run.algorithm)) != run.algorithm:
        parts = [title]
    elif run.role in ("agent", "joint agent"):
        parts.append(f"{run.args.cssc_ngram}-gram" if run.args.cssc_coef else "no CSSC")
    games = dict.fromkeys(each.place for each in run.after or [run])
    unit = " a task" if run.role in ("student", "joint agent") else ""
    return ", ".join(parts + run.switches), "\n".join(games), f"{run.args.total_timesteps:,}{unit}"


def describe_plan(wanted: Sequence[Measurement], results: Path, machine: Machine) -> str:
    to_do = left_to_do(wanted, results)
    waiting, groups, rows = {job.name for job in to_do}, defaultdict(list), []
    for job in in_order(wanted):
        groups[row_key(job)].append(job)
    for name, game, steps in sorted(groups, key=lambda key: (not key[1], key)):  # Runs first.
        jobs = groups[name, game, steps]
        runs = [with_experts(job) for job in jobs if isinstance(job, Run)]
        levels = shorten(spans(level for run in runs for level in run.levels), 60, placeholder=" …")
        seeds = spans(seed for run in runs for seed in run.seeds)
        costs = [estimate(job, machine.speeds) for job in jobs if job.name in waiting]
        memory = f"{max((cost.memory for cost in costs), default=0) / 1e9:.1f} GB"
        counts = len(jobs) - len(costs), len(costs)
        rows.append([name, game, levels, seeds, steps, *counts, time_by_device(costs), memory])
    header = ["job", "game", "levels", "seeds", "agent steps", "done", "to do", "time", "memory"]
    parts = [tabulate(rows, header, disable_numparse=True), fill(cost_here(to_do, machine), 100)]
    if machine.gpu_trouble:
        parts.append(fill(f"This plan is for the CPU, because {machine.gpu_trouble}.", 100))
    return "\n\n".join(parts)
