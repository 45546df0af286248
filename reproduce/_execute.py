"""Hands the unfinished jobs to Snakemake, and shows their progress."""

import importlib.util
import inspect
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from algos.rainbow_cssc import _is_atari, _memory_bytes, _stop
from reproduce import _qt
from reproduce._cost import Speeds, estimate
from reproduce._jobs import Job, Run
from reproduce._request import choose, count


@dataclass(frozen=True)
class Machine:
    """Where and how jobs run; none of it affects which runs they are."""

    jobs: int
    threads: int
    cuda: bool
    slurm: bool
    profile: Path | None

    @classmethod
    def parse(cls, jobs: str, device: str, executor: str, profile: str) -> "Machine":
        slurm = choose("EXECUTOR", executor, ("local", "slurm")) == "slurm"
        device = choose("DEVICE", device, ("auto", "cpu", "cuda"))
        if slurm and not importlib.util.find_spec("snakemake_executor_plugin_slurm"):
            _stop(
                f"EXECUTOR=slurm needs: {sys.executable} -m pip install "
                "snakemake-executor-plugin-slurm"
            )
        if device == "cuda" and not slurm and not torch.cuda.is_available():
            _stop("DEVICE=cuda, but PyTorch finds no GPU here")
        folder = Path(profile).expanduser().resolve() if profile else None
        if folder and not folder.is_dir():
            _stop(f"PROFILE must be a Snakemake profile's folder; {folder} is not one")
        cores = len(os.sched_getaffinity(0))
        at_once = count("JOBS", jobs) if jobs.strip() else 100 if slurm else cores
        cuda = device == "cuda" or (device == "auto" and torch.cuda.is_available())
        return cls(at_once, 1 if slurm else max(1, cores // at_once), cuda, slurm, folder)


def _memory_mb() -> int:
    return _memory_bytes() // 2**20


def _log(job: Job, results: Path) -> Path:
    return results / "logs" / f"{job.name}.log"


def _plan(jobs: list[Job], results: Path, machine: Machine, speeds: Speeds) -> dict[str, Any]:
    plan, names = {}, {job.name for job in jobs}
    for index, job in enumerate(jobs):
        cost = estimate(job, speeds)
        resources = {"mem_mb": round(cost.memory / 2**20), "runtime": round(30 + cost.seconds / 30)}
        if machine.slurm and machine.cuda:
            resources["gpu"] = 1
        if not machine.slurm and resources["mem_mb"] > _memory_mb():
            _stop(
                f"{job.name} needs about {resources['mem_mb']:,} MB of memory, of {_memory_mb():,}"
            )
        entry: dict[str, Any] = {"mark": str(job.mark(results)), "log": str(_log(job, results))}
        entry |= {"after": [run.name for run in job.after if run.name in names]}
        entry |= {"priority": len(jobs) - index, "threads": machine.threads, "resources": resources}
        if isinstance(job, Run):
            script = inspect.getfile(type(job.args))
            entry["command"] = [sys.executable, script, *job.flags(results, machine.cuda)]
        else:
            entry |= {"module": job.function.__module__, "function": job.kind, "cuda": machine.cuda}
            entry |= {
                "runs": [str(run.folder(results)) for run in job.after],
                "options": job.options,
            }
        plan[job.name] = entry
    return plan


def _snakemake(machine: Machine) -> list[str]:
    command = [
        sys.executable,
        "-m",
        "snakemake",
        "--snakefile",
        str(Path(__file__).with_name("Snakefile")),
    ]
    command += ["--keep-going", "--scheduler", "greedy", "--drop-metadata"]
    if machine.slurm:
        command += ["--executor", "slurm", "--jobs", str(machine.jobs)]
    else:
        cores = min(machine.jobs * machine.threads, len(os.sched_getaffinity(0)))
        command += ["--cores", str(cores), "--resources", f"mem_mb={_memory_mb()}"]
    return command + (["--profile", str(machine.profile)] if machine.profile else [])


def _last_line(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 2_000))
        return re.split(r"[\r\n]+", file.read().decode(errors="replace").strip())[-1]


def _watch(process: subprocess.Popen[bytes], jobs: list[Job], work: Path, results: Path) -> None:
    """A line for each job that ends. Between them, a bar on a terminal or a line a minute."""
    logs, ended, last_line = (
        {job.name: _log(job, results) for job in jobs},
        set[str](),
        time.monotonic(),
    )
    with tqdm(
        total=len(jobs),
        disable=None,
        leave=False,
        bar_format="{n}/{total} jobs, {elapsed}{postfix}",
    ) as bar:
        while True:
            over = process.poll() is not None
            for state in ("done", "failed"):
                for name in sorted(set(os.listdir(work / state)) - ended):
                    ended.add(name)
                    bar.update()
                    bar.write(f"[{len(ended)}/{len(jobs)}] {state} {name}", sys.stderr)
                    last_line = time.monotonic()
            if over:
                return
            running = [
                " ".join([name[:-11], *re.findall(r"\d+%", _last_line(logs[name]))])
                for name in sorted(set(os.listdir(work / "started")) - ended)
            ]
            bar.set_postfix_str("; ".join(running))
            if bar.disable and time.monotonic() - last_line > 60:
                bar.write(f"running: {'; '.join(running) or 'none yet'}", sys.stderr)
                last_line = time.monotonic()
            time.sleep(0.5)


def execute(
    jobs: list[Job], results: Path, machine: Machine, speeds: Speeds, install_qt: bool
) -> list[str]:
    """Run `jobs`, going on past failures. Returns a message for each failure."""
    if not jobs:
        return []
    runs = [job if isinstance(job, Run) else job.after[0] for job in jobs]
    if not machine.slurm and any(run.env_id and not _is_atari(run.env_id) for run in runs):
        _qt.ensure(install_qt)
    plan = _plan(jobs, results, machine, speeds)
    environment = os.environ | {
        "TQDM_MININTERVAL": "5",
        "PYTHONPATH": str(Path(__file__).parents[1]),
    }
    # By default glibc hands freed activations back, and every update faults them in again.
    environment |= {"MALLOC_TRIM_THRESHOLD_": str(2**28), "MALLOC_MMAP_THRESHOLD_": str(2**25)}
    (results / "logs").mkdir(exist_ok=True)
    own_log = results / "logs" / "snakemake.log"
    with (
        tempfile.TemporaryDirectory(
            dir=results, prefix=".work-", ignore_cleanup_errors=True
        ) as folder,
        own_log.open("ab") as output,
    ):
        work = Path(folder)
        for state in ("started", "done", "failed"):
            (work / state).mkdir()
        (work / "plan.json").write_text(json.dumps(plan))
        environment["XDG_CACHE_HOME"] = str(work / "cache")  # A container's user may have no home.
        process = subprocess.Popen(
            _snakemake(machine), cwd=work, env=environment, stdout=output, stderr=output
        )
        try:
            _watch(process, jobs, work, results)
        except KeyboardInterrupt:
            print("\nstopping: running jobs save first; the same command resumes", file=sys.stderr)
            process.send_signal(signal.SIGTERM)
            process.wait()
            raise SystemExit(130) from None
        failed = [_log(job, results) for job in jobs if (work / "failed" / job.name).exists()]
    messages = [f"{log.stem} failed: {_last_line(log)}\n  its log: {log}" for log in failed]
    return messages or ([f"Snakemake failed; its log: {own_log}"] if process.returncode else [])
