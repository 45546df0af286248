"""What each job takes of a machine, which jobs share a GPU under Slurm, and how long all take."""

import math
from collections import defaultdict
from typing import NamedTuple

from analysis.files import stop
from reproduce.model.jobs import Job, Run
from reproduce.runner import gpus
from reproduce.runner.cost import Speeds, estimate, key_of, step_key
from reproduce.runner.machine import Machine
from reproduce.runner.memory import memory_mb

OWN_MB = 700  # This process and Snakemake, or the two Snakemakes inside a Slurm job.
# Allowances, not measured: what CUDA takes of the host's memory, and each job of a GPU's.
CUDA_MB = 2_500
GPU_MB = {"ppo_cssc procgen": 4_500, "rainbow_cssc procgen": 2_000, "measurement": 2_000}
SMALL_GPU_MB = 1_000
WORTH_COMPILING = 1_800  # Seconds of training. Compiling takes a minute or more.


class Needs(NamedTuple):
    threads: int
    mem_mb: int
    places: int  # Of the `jobs_a_gpu` on one GPU. 0 is a job for the cores.
    seconds: float


def is_for_a_gpu(job: Job) -> bool:
    """The networks of tasks without pixels are too small for one, and blind play has none."""
    return bool(job.env_id) and (isinstance(job, Run) or bool(job.after))


def gpu_mb(job: Job, machine: Machine) -> int:
    if not isinstance(job, Run):
        return GPU_MB["measurement"]
    return machine.tuning.gpu_mb.get(step_key(job)) or GPU_MB.get(key_of(job), SMALL_GPU_MB)


def needs(job: Job, machine: Machine, speeds: Speeds) -> Needs:
    cost = estimate(job, speeds)
    memory = round(cost.memory / 2**20)
    if not (machine.cuda and is_for_a_gpu(job)):
        return Needs(machine.threads, memory, 0, cost.seconds)
    games = min(4, job.args.num_envs) if isinstance(job, Run) else 1
    if machine.slurm:
        return Needs(games, memory + CUDA_MB, 1, cost.seconds)
    threads = min(max(games, machine.threads), machine.jobs * machine.threads)
    places = math.ceil(machine.jobs_a_gpu * gpu_mb(job, machine) / gpus.smallest_memory_mb())
    return Needs(threads, memory + CUDA_MB, places, cost.seconds)


def require_room(job: Job, own: Needs, machine: Machine) -> None:
    if machine.slurm:
        return
    if own.mem_mb > memory_mb():
        stop(f"{job.name} needs about {own.mem_mb:,} MB of memory, of {memory_mb():,}")
    if own.places > machine.jobs_a_gpu:
        stop(
            f"{job.name} needs about {gpu_mb(job, machine):,} MB of GPU memory, of "
            f"{gpus.smallest_memory_mb():,}. DEVICE=cpu trains without the GPU"
        )


def fast_flags(run: Run, own: Needs, machine: Machine) -> list[str]:
    """The doctor's. They are not among a run's settings, so a run that has begun can take them."""
    paths = machine.tuning.paths.get(step_key(run), []) if run.env_id else []
    kept = [path for path in paths if path != "compile" or own.seconds > WORTH_COMPILING]
    return [f"--{path.replace('_', '-')}" for path in kept]


def packs(jobs: list[Job], machine: Machine) -> list[list[Job]]:
    """The jobs that are submitted together, in order.

    Slurm lends whole GPUs, which one environment cannot keep busy, so like runs share one.
    """
    packed, filling = list[list[Job]](), defaultdict[object, list[Job]](list)
    for job in jobs:
        shares = machine.slurm and machine.cuda and is_for_a_gpu(job)
        if not (shares and isinstance(job, Run) and job.args.num_envs == 1):
            packed.append([job])
            continue
        like = job.algorithm, job.args.total_timesteps, len(job.after)
        if len(filling[like]) in (0, machine.jobs_a_gpu):
            filling[like] = []
            packed.append(filling[like])
        filling[like].append(job)
    return packed


def priorities(packs: list[list[Job]], slots: int) -> list[int]:
    """Earlier packs first, except that a measurement lets the next `slots` runs begin before it.

    Measurements are short, so the last ones then fill the slots that the last runs leave idle.
    """
    runs, turns = 0, []
    for pack in packs:
        trains = isinstance(pack[0], Run)
        runs += trains
        turns.append(runs if trains else runs + slots + 0.5)
    order = sorted(range(len(packs)), key=turns.__getitem__)
    priority = {index: len(packs) - place for place, index in enumerate(order)}
    return [priority[index] for index in range(len(packs))]


def wall_seconds(jobs: list[Job], machine: Machine, speeds: Speeds) -> float:
    """The longer of the longest chain of jobs, and the time for which they fill the scarcest thing.

    `jobs` are in order. Waiting in Slurm's queue is not counted.
    """
    each = {job.name: needs(job, machine, speeds) for job in jobs}
    ends = defaultdict[str, float](float)
    for job in jobs:
        ends[job.name] = each[job.name].seconds + max([0, *(ends[run.name] for run in job.after)])
    if machine.slurm:
        held = sum(max(each[job.name].seconds for job in pack) for pack in packs(jobs, machine))
        filled = [held / machine.jobs]
    else:
        room = {"threads": machine.jobs * machine.threads, "mem_mb": memory_mb()}
        room["places"] = machine.jobs_a_gpu * len(machine.gpus) or 1
        filled = [
            sum(own.seconds * min(1, getattr(own, thing) / amount) for own in each.values())
            for thing, amount in room.items()
        ]
    return max([max(filled) * machine.tuning.slowdown, *ends.values()])
