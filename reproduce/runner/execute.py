"""Hands the unfinished jobs to Snakemake, again and again while time limits pause some."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from analysis.files import stop
from analysis.runs.play import is_atari
from reproduce.measures.runs import ATTEMPTS
from reproduce.model.jobs import Job, Run, unfinished
from reproduce.runner import placement, qt, signals
from reproduce.runner.machine import Machine
from reproduce.runner.memory import memory_mb
from reproduce.runner.progress import labels, last_line, say, tokens, watch
from reproduce.runner.slurm import require_sbatch


def log_of(job: Job, results: Path) -> Path:
    return results / "logs" / f"{job.name}.log"


def job_command(job: Job, results: Path, own: placement.Needs, machine: Machine) -> list[str]:
    cuda = bool(own.places)
    if isinstance(job, Run):
        flags = job.flags(results, cuda) + placement.fast_flags(job, own, machine)
        return [sys.executable, str(job.script.frozen(results)), *flags]
    runs = [str(run.folder(results)) for run in job.after]
    order = [job.function.__module__, job.kind, runs, job.options, str(job.mark(results)), cuda]
    return [sys.executable, "-m", "reproduce.measures", json.dumps(order, ensure_ascii=False)]


def thread_variables(threads: int) -> dict[str, str]:
    """What holds a job to its threads. OpenBLAS's would spin, and NumPy does little work here."""
    pools = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS")
    variables = dict.fromkeys(pools, str(threads)) | {"OPENBLAS_NUM_THREADS": "1"}
    # By default an idle thread spins for so long that it starves one whose core is busy.
    variables["GOMP_SPINCOUNT"] = os.environ.get("GOMP_SPINCOUNT", "1000")
    # glibc otherwise hands freed activations back, and every update faults them in again.
    return variables | {
        "MALLOC_TRIM_THRESHOLD_": "2147483647",
        "MALLOC_MMAP_THRESHOLD_": "33554432",
    }


def requests(jobs: list[Job], each: dict[str, placement.Needs], machine: Machine) -> dict[str, Any]:
    """What each pack asks the scheduler for: twice its estimated time, and half an hour more."""
    packs = {}
    for pack in placement.packs(jobs, each, machine):
        rule = "gpu" if each[pack[0].name].places else "cpu"
        packs[f"{rule}-{pack[0].name}"] = pack
    pack_of, asked = {job.name: name for name, pack in packs.items() for job in pack}, {}
    priorities = placement.priorities(list(packs.values()), machine.jobs)
    for (name, pack), priority in zip(packs.items(), priorities, strict=True):
        own = [each[job.name] for job in pack]
        earlier = {pack_of[run.name] for job in pack for run in job.after if run.name in pack_of}
        asked[name] = {
            "members": [job.name for job in pack],
            "after": sorted(earlier),
            "priority": priority,
            "threads": sum(job.threads for job in own),
            "mem_mb": sum(job.mem_mb for job in own) + (placement.OWN_MB if machine.slurm else 0),
            "gpu": 0 if machine.cluster.gpu_gres else own[0].places,  # Locally, places on a GPU.
            "minutes": round(30 + max(job.seconds for job in own) * machine.tuning.slowdown / 30),
        }
    return asked


def make_plan(jobs: list[Job], results: Path, machine: Machine) -> dict[str, Any]:
    """All that the Snakefile and the workers know."""
    each = {job.name: placement.needs(job, machine) for job in jobs}
    entries, names = dict[str, Any](), labels(jobs)
    for job in jobs:
        placement.require_room(job, own := each[job.name], machine)
        entries[job.name] = {
            "command": job_command(job, results, own, machine),
            "environment": thread_variables(own.threads),
            "label": names[job.name],
            "seconds": own.seconds,
            "mark": str(job.mark(results)),
            "log": str(log_of(job, results)),
            "threads": own.threads,
            "places": own.places,
            "resumes": isinstance(job, Run),
            # A user's task may be a module in the folder that the command was typed in.
            "folder": os.getcwd() if isinstance(job, Run) else None,
        }
    plan: dict[str, Any] = {"jobs": entries, "packs": requests(jobs, each, machine)}
    plan |= {"rules": machine.cluster.rule_resources(), "attempts": ATTEMPTS}
    local = {"slots": machine.jobs, "gpus": machine.gpus, "jobs_a_gpu": machine.jobs_a_gpu}
    return plan | local | {"slurm": machine.slurm, "minutes": machine.minutes}


def snakemake_command(machine: Machine, plan: dict[str, Any]) -> list[str]:
    # A hang-up must not end Snakemake or a job: this process alone hears it, and stops them.
    command = ["nohup", sys.executable, "-m", "snakemake", "--keep-going", "--scheduler", "greedy"]
    command += ["--drop-metadata", "--snakefile", str(Path(__file__).with_name("Snakefile"))]
    if machine.slurm:
        command += ["--executor", "slurm", "--jobs", str(machine.jobs), "--retries", "3"]
    else:
        largest = max(pack["mem_mb"] for pack in plan["packs"].values())
        memory = max(largest, memory_mb() - placement.OWN_MB)
        places = machine.jobs_a_gpu * len(machine.gpus)
        command += ["--cores", str(machine.cores), "--resources", f"slots={machine.jobs}"]
        command += [f"mem_mb={memory}", f"gpu={places}"]
    return command + (["--profile", str(machine.profile)] if machine.profile else [])


def start_snakemake(
    plan: dict[str, Any], work: Path, results: Path, machine: Machine
) -> subprocess.Popen[bytes]:
    for state in ("started", "done", "failed", "paused"):
        (work / state).mkdir()
    (work / "done" / ".keep").touch()  # When a job fails, Snakemake removes an empty folder.
    (work / "plan.json").write_text(json.dumps(plan))
    paths = [str(Path(__file__).parents[2]), *os.getenv("PYTHONPATH", "").split(os.pathsep)]
    environment = os.environ | {
        "TQDM_MININTERVAL": "5",
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, filter(None, paths))),
        "XDG_CACHE_HOME": str(work / "cache"),  # A container's user may have no home.
    }
    with (results / "logs" / "snakemake.log").open("ab") as output:
        return subprocess.Popen(
            snakemake_command(machine, plan),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=work,
            env=environment,
            # Ctrl-C would make Snakemake cancel Slurm's jobs at once, with no time to save.
            process_group=0 if machine.slurm else None,
        )


def wind_down(
    snakemake: subprocess.Popen[bytes], work: Path, slurm: bool, received: list[int]
) -> None:
    (work / "stop").touch()
    snakemake.terminate()  # It starts no more jobs, and waits for the others.
    say("\nstopping: running jobs save first; the same command resumes")
    if slurm:
        deadline = time.monotonic() + 600
        while tokens(work, "started") and time.monotonic() < deadline:
            if received.count(signal.SIGINT) > 1:  # A second Ctrl-C does not wait.
                break
            time.sleep(0.5)
        snakemake.send_signal(signal.SIGINT)  # It cancels the jobs that are still queued.
    snakemake.wait()


def run_round(plan: dict[str, Any], results: Path, machine: Machine) -> dict[str, set[str]]:
    """One call of Snakemake. Names the jobs that failed, and those that paused."""
    with TemporaryDirectory(dir=results, prefix=".work-", ignore_cleanup_errors=True) as folder:
        work, received = Path(folder), list[int]()

        def ask_to_stop(number: int) -> None:
            (work / "stop").touch()  # The workers see it, even if this process is stuck in a print.
            received.append(number)

        with signals.handled(ask_to_stop):
            snakemake = start_snakemake(plan, work, results, machine)
            try:
                watch(plan["jobs"], work, lambda: bool(received) or snakemake.poll() is not None)
            finally:
                if received or snakemake.poll() is None:
                    wind_down(snakemake, work, machine.slurm, received)
        if received:
            raise SystemExit(128 + received[0])
        return {state: tokens(work, state) for state in ("failed", "paused")}


def failure(job: Job, results: Path, ended: dict[str, set[str]]) -> str:
    log = log_of(job, results)
    if job.name in ended["failed"]:
        cause = last_line(log)
    elif job.name in ended["paused"]:
        cause = "it gets no further within its time limit: raise MINUTES"
    else:
        cause, log = "it was never started, or was killed", log.with_name("snakemake.log")
    return f"{job.name} failed: {cause}\n  its log: {log}"


def execute(jobs: list[Job], results: Path, machine: Machine, install_qt: bool) -> list[str]:
    """Run `jobs`, going on past failures. Returns a message for each failure."""
    results = results.resolve()  # Jobs run in other folders.
    if machine.gpu_trouble:
        stop(f"{machine.gpu_trouble}. To train without the GPU, set DEVICE=cpu")
    if machine.slurm:
        require_sbatch(results)
    elif any(not is_atari(job.env_id) for job in jobs if job.env_id):
        qt.ensure(install_qt)
    failures, paused_at = list[str](), dict[str, list[str]]()
    while jobs:
        plan = make_plan(jobs, results, machine)
        (results / "logs").mkdir(exist_ok=True)
        ended, again = run_round(plan, results, machine), dict[str, Job]()
        left, further = unfinished(jobs, results), set()
        for job in left:
            if isinstance(job, Run) and job.name in ended["paused"] - ended["failed"]:
                step = re.findall(r"saved at step \d+", last_line(log_of(job, results)))
                if step != paused_at.get(job.name):
                    further.add(job.name)
                paused_at[job.name] = step
        for job in left:
            # One that never began may have been waiting for the rest of a pack.
            held_up = further and job.name not in ended["paused"] | ended["failed"]
            if waiting := unfinished(job.after, results):
                if all(run.name in again for run in waiting):
                    again[job.name] = job
            elif job.name in further or held_up:
                again[job.name] = job
            else:
                failures.append(failure(job, results, ended))
        jobs = list(again.values())
    return failures
