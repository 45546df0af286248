"""What each job reserves of a machine. Snakemake schedules from that alone."""

import os
from typing import NamedTuple

from analysis.files import stop
from reproduce.model.jobs import Job, Run
from reproduce.runner import gpus
from reproduce.runner.cost import SMALL_ENCODERS, encoder_of, estimate, pixel_run
from reproduce.runner.machine import Machine

# Allowances, not measured: what CUDA takes of the host's memory, and a job of the GPU's.
CUDA_MB, GPU_MB, PPO_GPU_MB = 2_500, 2_000, 4_500
SNAKEMAKE_MB = 700  # Inside a Slurm job.


class Resources(NamedTuple):
    threads: int
    mem_mb: int
    gpu_mb: int  # 0 is a job for the CPU.


def resources(job: Job, machine: Machine) -> Resources:
    run = pixel_run(job)
    share = 1 if machine.slurm else machine.cores // machine.jobs
    memory = round(estimate(job, machine.speeds).memory / 2**20)
    if machine.slurm:
        memory += SNAKEMAKE_MB
    if not (run and machine.cuda):
        # A small network gains little from a second thread, and loses much if its core is busy.
        is_large = run and encoder_of(run) not in SMALL_ENCODERS
        threads, gpu_mb = share if is_large or thread_limit() else 1, 0
    elif isinstance(job, Run) and not run.script.has_replay:
        # PPO plays many games between updates, and those run on the host.
        threads, gpu_mb = max(share, 4 if machine.slurm else min(4, machine.cores)), PPO_GPU_MB
    else:
        threads, gpu_mb = 1, GPU_MB
    threads = min(threads, thread_limit() or threads)
    return Resources(threads, memory + (CUDA_MB if gpu_mb else 0), gpu_mb)


def thread_limit() -> int:
    """The user's OMP_NUM_THREADS, or else 0. Of a list, such as 4,2, the first number counts."""
    first = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(first) if first.isdecimal() else 0


def require_room(job: Job, own: Resources, machine: Machine) -> None:
    """Snakemake would lower a request to what there is, and the job would then be killed."""
    if not machine.slurm and own.mem_mb > machine.memory_mb:
        stop(f"{job.name} needs about {own.mem_mb:,} MB of memory, of {machine.memory_mb:,}")
    if own.gpu_mb > (least := min((gpu.memory_mb for gpu in machine.gpus), default=own.gpu_mb)):
        stop(f"{job.name} needs about {own.gpu_mb:,} MB of a GPU, of {least:,}: set DEVICE=cpu")


def environment(threads: int) -> dict[str, str]:
    """The variables that hold a job to its threads, and that speed it up from outside."""
    defaults = gpus.ORDER | {
        # An idle thread otherwise spins for so long that it starves one whose core is busy.
        "GOMP_SPINCOUNT": "1000",
        # glibc otherwise hands freed activations back, and every update faults them in again.
        "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
        "MALLOC_MMAP_THRESHOLD_": str(2**25),
    }
    variables = {name: os.environ.get(name, value) for name, value in defaults.items()}
    pools = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS")
    return variables | dict.fromkeys(pools, str(threads)) | {"OPENBLAS_NUM_THREADS": "1"}
