"""The precision of each repetition on pixels: a seed on a Procgen game, or on all of Atari.

A scale's row states it, and PRECISION overrides that. A repetition that has begun keeps its own,
so all its arms have one precision, even if the results folder moves between machines.
"""

import copy
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path

from analysis.runs.play import is_atari
from reproduce.model.jobs import Job, Measurement, Run, in_order, unfinished
from reproduce.model.request import Request


@cache
def run_in_bfloat16(run: Run) -> Run:
    args = copy.copy(run.args)
    args.full_bfloat16 = True
    return replace(run, args=args, after=tuple(map(run_in_bfloat16, run.after)))


def measured_in_bfloat16(job: Measurement) -> Measurement:
    return replace(job, after=tuple(map(run_in_bfloat16, job.after)))


def repetition(job: Job) -> tuple[str, int]:
    run = job if isinstance(job, Run) else job.after[0]
    return "Atari" if is_atari(str(run.env_id)) else str(run.env_id), run.args.seed


def has_begun(jobs: list[Measurement], results: Path) -> bool:
    files = [job.done_file(results) for job in in_order(jobs)]
    return any(file.exists() or file.with_name("checkpoint.pt").exists() for file in files)


def takes_bfloat16(plain: list[Measurement], request: Request, results: Path) -> bool:
    lower = [measured_in_bfloat16(job) for job in plain] if results.is_dir() else []
    if has_begun(lower, results):
        # Only PRECISION=float32 starts it again, and not once it is fully trained.
        if not any(isinstance(job, Run) for job in unfinished(lower, results)):
            return True
        return request.precision != "float32" and not has_begun(plain, results)
    if request.precision == "auto":
        # A student follows its experts.
        stated = {
            job.precision for job in in_order(plain) if isinstance(job, Run) and not job.after
        }
        wanted = request.has_bfloat16 and stated == {"bfloat16"}
    else:
        wanted = request.precision == "bfloat16"
    return wanted and not has_begun(plain, results)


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
