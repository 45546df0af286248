"""What Snakemake is told: the plan that its Snakefile and the workers read, and its flags."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from reproduce.measures.runs import ATTEMPTS
from reproduce.model.jobs import Job, Run
from reproduce.runner import placement
from reproduce.runner.cost import estimate, pixel_run
from reproduce.runner.machine import Machine

Plan = dict[str, dict[str, Any]]  # By the job's name.


def job_command(job: Job, results: Path, cuda: bool, compile: bool) -> list[str]:
    if isinstance(job, Run):
        fast = ["--compile"] if compile and pixel_run(job) else []
        return [sys.executable, str(job.script.frozen(results)), *job.flags(results, cuda), *fast]
    runs = [str(run.folder(results)) for run in job.after]
    order = [
        job.function.__module__,
        job.kind,
        runs,
        job.options,
        str(job.done_file(results)),
        cuda,
        job.script(results),
    ]
    return [sys.executable, "-m", "reproduce.measures", json.dumps(order, ensure_ascii=False)]


def make_plan(jobs: list[Job], results: Path, machine: Machine) -> Plan:
    """`jobs` are in order, and the earlier ones start first."""
    plan: Plan = {}
    load = [0.0] * len(machine.gpus)  # Seconds of work. Each job goes to the GPU with the least.
    for position, job in enumerate(jobs):
        own, seconds = placement.resources(job, machine), estimate(job, machine.speeds).seconds
        placement.require_room(job, own, machine)
        environment, cuda = placement.environment(own.threads), own.gpu_mb > 0
        reserved = {f"gpu{index}": 0 for index in range(len(machine.gpus))}
        if cuda and not machine.slurm:
            gpu = machine.gpus[index := load.index(min(load))]
            load[index] += seconds
            reserved[f"gpu{index}"] = max(own.gpu_mb, gpu.memory_mb // machine.jobs_per_gpu)
            environment["CUDA_VISIBLE_DEVICES"] = gpu.id
        reserved |= {"gpu": int(cuda)} if machine.slurm else {"slots": 1}
        plan[job.name] = {
            "command": job_command(job, results, cuda, machine.compile),
            "environment": environment,
            # A user's task may be a module in the folder that the command was typed in.
            "folder": os.getcwd() if isinstance(job, Run) else None,
            "result": str(job.done_file(results)),
            "attempts": str(job.folder(results) / ATTEMPTS) if isinstance(job, Run) else None,
            "log": str(results / "logs" / f"{job.name}.log"),
            "done": f"done/{job.name}.{'gpu' if cuda else 'cpu'}",
            "after": [run.name for run in job.after if run.name in plan],
            "priority": len(jobs) - position,
            "threads": own.threads,
            "resources": reserved | {"mem_mb": own.mem_mb},
            "cuda": cuda,
            "slurm": machine.slurm,
            "seconds": seconds,
            "minutes": round(30 + 2 * seconds / 60),
            "most_minutes": machine.minutes,
        }
    return plan


def snakemake_command(machine: Machine) -> list[str]:
    # A hang-up must not end Snakemake or a job: our own process alone hears it, and stops them.
    command = ["nohup", sys.executable, "-m", "snakemake", "--keep-going", "--scheduler", "greedy"]
    command += ["--drop-metadata", "--snakefile", str(Path(__file__).with_name("Snakefile"))]
    if machine.slurm:
        command += ["--executor", "slurm", "--jobs", str(machine.jobs), "--retries", "3"]
    else:
        command += ["--cores", str(machine.cores), "--resources", f"slots={machine.jobs}"]
        command += [f"mem_mb={machine.memory_mb}"]
        command += [f"gpu{index}={gpu.memory_mb}" for index, gpu in enumerate(machine.gpus)]
    return command + (["--profile", str(machine.profile)] if machine.profile else [])
