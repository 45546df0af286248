"""`make plan`: the jobs that some targets need, what is done, and the cost of the rest."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from tabulate import tabulate

from reproduce.model.jobs import Job, Run, in_order, unfinished
from reproduce.runner.cost import Speeds, duration, estimate, summary

FLAGS = ("joint", "norm_reward", "shuffle_behaviours", "full_bfloat16")


def spans(numbers: Iterable[int]) -> str:
    """1, 2, 3, 7 -> '1-3, 7'."""
    present = set(numbers)
    starts, ends = (sorted(n for n in present if n + step not in present) for step in (-1, 1))
    return ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True))


def row_key(job: Job) -> tuple[str, str, str]:
    """The name, game and steps that the jobs of one row share."""
    if not isinstance(job, Run):
        return f"measure {job.kind}", "", ""
    args, name = job.args, job.algorithm
    if hasattr(args, "cssc_coef") and (job.env_id or args.joint):
        name += f", {args.cssc_ngram}-gram" if args.cssc_coef else ", no CSSC"
    name += "".join(f", {flag}" for flag in FLAGS if getattr(args, flag, False))
    games = dict.fromkeys(run.env_id or "pendulum" for run in job.after or [job])
    each = " a task" if job.after or getattr(args, "joint", False) else ""
    return name, "\n".join(games), f"{args.total_timesteps:,}{each}"


def levels_and_seeds(jobs: list[Job]) -> tuple[str, str]:
    levels, seeds = set[int](), set[int]()
    for job in jobs:
        for args in [run.args for run in job.after or [job]] if isinstance(job, Run) else []:
            seeds |= set(range(args.seed, args.seed + getattr(args, "repetitions", 1)))
            levels |= set(getattr(args, "levels", ()))
            if getattr(args, "level", None):
                levels.add(args.level)
            elif getattr(args, "num_levels", None):
                levels |= set(range(args.start_level, args.start_level + args.num_levels))
    return spans(levels), spans(seeds)


def describe_plan(wanted: Sequence[Job], results: Path, speeds: Speeds) -> str:
    to_do = unfinished(wanted, results)
    waiting, groups, rows = {job.name for job in to_do}, defaultdict(list), []
    for job in in_order(wanted):
        groups[row_key(job)].append(job)
    runs_first = sorted(groups, key=lambda what: (not what[1], what))
    for name, game, steps in runs_first:
        jobs = groups[name, game, steps]
        costs = [estimate(job, speeds) for job in jobs if job.name in waiting]
        time = duration(sum(cost.seconds for cost in costs))
        memory = f"{max((cost.memory for cost in costs), default=0) / 1e9:.1f} GB"
        counts = len(jobs) - len(costs), len(costs)
        rows.append([name, game, *levels_and_seeds(jobs), steps, *counts, time, memory])
    header = ["job", "game", "levels", "seeds", "agent steps", "done", "to do", "time", "memory"]
    source = (
        f"Times come from {speeds.source}; `make bench` (with DEVICE=cuda for a GPU) measures "
        "yours. Memory and disk are computed from the sizes of the arrays."
    )
    text = [textwrap.fill(paragraph, 100) for paragraph in (summary(to_do, speeds), source)]
    return "\n\n".join([tabulate(rows, header, disable_numparse=True), *text])
