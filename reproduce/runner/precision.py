"""The precision that each repetition on pixels trains in: one for all of its arms.

A repetition is a seed on a Procgen game, or on Atari, where one student spans the games. It keeps
the precision that it began in, so a results folder can move between machines with and without
bfloat16.
"""

import copy
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path

from analysis.runs.play import is_atari
from reproduce.model.jobs import Job, Measurement, Run, in_order, unfinished
from reproduce.model.request import Request, game_name


@cache
def run_in_bfloat16(run: Run) -> Run:
    args = copy.copy(run.args)
    args.full_bfloat16 = True
    return replace(run, args=args, after=tuple(map(run_in_bfloat16, run.after)))


def measured_in_bfloat16(job: Measurement) -> Measurement:
    return replace(job, after=tuple(map(run_in_bfloat16, job.after)))


def is_trained(jobs: list[Measurement], results: Path) -> bool:
    return not any(isinstance(job, Run) for job in unfinished(jobs, results))


def has_results(jobs: list[Measurement], results: Path) -> bool:
    return any(job.mark(results).exists() for job in in_order(jobs))


def has_checkpoint(jobs: list[Measurement], results: Path) -> bool:
    runs = [job for job in in_order(jobs) if isinstance(job, Run)]
    return any((run.folder(results) / "checkpoint.pt").exists() for run in runs)


def is_small(jobs: list[Measurement]) -> bool:
    """The small encoder is known to learn in bfloat16. A student takes its experts' encoder."""
    runs = [job for job in in_order(jobs) if isinstance(job, Run) and not job.after]
    return all(run.args.encoder == "small" for run in runs)


def takes_bfloat16(plain: list[Measurement], request: Request, results: Path) -> bool:
    asked = request.bfloat16 if is_small(plain) else request.bfloat16_everywhere
    if not results.is_dir():
        return asked
    lower = [measured_in_bfloat16(job) for job in plain]
    if is_trained(lower, results):
        return True
    if request.only_float32 or has_results(plain, results):
        return False
    if has_results(lower, results):
        return True
    return asked and not has_checkpoint(plain, results)


def repetition(job: Job) -> tuple[str, int]:
    run = job if isinstance(job, Run) else job.after[0]
    return "Atari" if is_atari(str(run.env_id)) else str(run.env_id), run.args.seed


def settle(jobs: list[Measurement], request: Request, results: Path) -> list[Measurement]:
    """`jobs`, which are declared in float32, with each repetition in the precision it takes."""
    repetitions, lower = defaultdict(list), set()
    for job in jobs:
        if job.after and job.env_id:
            repetitions[repetition(job)].append(job)
    for own in repetitions.values():
        if takes_bfloat16(own, request, results):
            lower.update(own)
    return [measured_in_bfloat16(job) if job in lower else job for job in jobs]


def without_bfloat16(jobs: list[Job]) -> tuple[list[Job], list[str]]:
    """Those of the ordered `jobs` that a machine without bfloat16 can run, and why not the rest."""
    possible, waiting, messages = [], set(), []
    for job in jobs:
        in_bfloat16 = isinstance(job, Run) and "full_bfloat16" in job.switches
        if in_bfloat16 or any(run.name in waiting for run in job.after):
            waiting.add(job.name)
            env_id, seed = repetition(job)
            messages.append(
                f"seed {seed} on {game_name(env_id)} began in bfloat16, which cannot run here. "
                "Finish it on a machine that has it, or set PRECISION=float32 to train all of its "
                "arms again in float32"
            )
        else:
            possible.append(job)
    return possible, list(dict.fromkeys(messages))
