"""Runs jobs through Snakemake, and makes them save when the command is told to stop."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from analysis.files import stop
from analysis.runs.play import is_atari
from reproduce.model.jobs import Job, unfinished
from reproduce.runner import qt, signals
from reproduce.runner.attempts import last_saved
from reproduce.runner.machine import Machine
from reproduce.runner.progress import last_line, say, watch
from reproduce.runner.slurm import require_slurm
from reproduce.runner.workflow import Plan, make_plan, snakemake_command


def prepare(work: Path, plan: Plan) -> None:
    """The working folder: the plan, and an empty file for each job under its status."""
    for status in ("running", "done", "failed"):
        (work / status).mkdir()
    (work / "done" / ".keep").touch()  # When a job fails, Snakemake removes an empty folder.
    (work / "plan.json").write_text(json.dumps(plan))


def start_snakemake(work: Path, log: Path, machine: Machine) -> subprocess.Popen[bytes]:
    paths = [str(Path(__file__).parents[2]), *os.getenv("PYTHONPATH", "").split(os.pathsep)]
    environment = os.environ | {
        "TQDM_MININTERVAL": "5",
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, filter(None, paths))),
        "XDG_CACHE_HOME": str(work / "cache"),  # A container's user may have no home.
    }
    with log.open("ab") as output:
        return subprocess.Popen(
            snakemake_command(machine),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=work,
            env=environment,
            # Ctrl-C would make Snakemake cancel Slurm's jobs at once, with no time to save.
            process_group=0 if machine.slurm else None,
        )


def run_snakemake(plan: Plan, work: Path, log: Path, machine: Machine) -> None:
    received: list[int] = []

    def ask_to_stop(number: int) -> None:
        (work / "stop").touch()  # The workers see it, even if this process is stuck in a print.
        received.append(number)

    with signals.handled(ask_to_stop):
        snakemake = start_snakemake(work, log, machine)
        try:
            watch(plan, work, lambda: bool(received) or snakemake.poll() is not None)
        finally:
            if received or snakemake.poll() is None:
                (work / "stop").touch()
                snakemake.terminate()  # It starts no more jobs, and waits for the others.
                say("\nstopping: running jobs save first; the same command resumes")
                if machine.slurm:
                    wait_for_saves(work, received)
                    snakemake.send_signal(signal.SIGINT)  # It cancels the jobs that are queued.
                snakemake.wait()
    if received:
        raise SystemExit(128 + received[0])


def wait_for_saves(work: Path, received: list[int]) -> None:
    """For ten minutes at most, or until a second Ctrl-C."""
    deadline = time.monotonic() + 600
    while any(work.glob("running/*")) and time.monotonic() < deadline:
        if received.count(signal.SIGINT) > 1:
            return
        time.sleep(0.5)


def failure(job: Job, work: Path, log: Path) -> str:
    cause = "it was never started, was killed, or gets no further within Slurm's MINUTES"
    if (work / "failed" / job.name).exists():
        log = log.with_name(f"{job.name}.log")
        cause = last_line(log)
    return f"{job.name} failed: {cause}\n  its log: {log}"


def execute(jobs: list[Job], results: Path, machine: Machine, install_qt: bool) -> list[str]:
    """Run `jobs`, going on past failures. Returns a message for each failure."""
    results = results.resolve()  # Jobs run in other folders.
    if machine.gpu_trouble:
        stop(f"{machine.gpu_trouble}. To train without the GPU, set DEVICE=cpu")
    if machine.slurm:
        require_slurm(results)
    elif any(not is_atari(job.env_id) for job in jobs if job.env_id):
        qt.ensure(install_qt)
    plan, log = make_plan(jobs, results, machine), results / "logs" / "snakemake.log"
    log.parent.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=results, prefix=".work-", ignore_cleanup_errors=True) as folder:
        prepare(work := Path(folder), plan)
        # A run that saved and did not fail has met its time limit, so Snakemake is called again.
        while True:
            before = {job.name: last_saved(job.done_file(results).parent) for job in jobs}
            run_snakemake(plan, work, log, machine)
            jobs = unfinished(jobs, results)
            paused = [job for job in jobs if not (work / "failed" / job.name).exists()]
            if all(last_saved(job.done_file(results).parent) == before[job.name] for job in paused):
                break
        return [failure(job, work, log) for job in jobs if not unfinished(job.after, results)]
