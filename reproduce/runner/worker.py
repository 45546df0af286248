"""Supervises one job of the plan.json in the working folder, whose name is its argument."""

import fcntl
import itertools
import json
import math
import os
import platform
import re
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path


def slurm_seconds(text: str) -> float:
    """Slurm's [days-][hours:]minutes:seconds. A word, such as UNLIMITED, is for ever."""
    numbers = map(int, reversed(re.findall(r"\d+", text)))
    parts = [number * unit for number, unit in zip(numbers, (1, 60, 3_600, 86_400), strict=False)]
    return sum(parts) if parts else math.inf


def slurm_deadline() -> float:
    """When to save: ten minutes before the job's time limit, or a third of a short one."""
    ask = ["squeue", "--noheader", "--format=%L", "--jobs", os.environ["SLURM_JOB_ID"]]
    left = slurm_seconds(subprocess.run(ask, stdout=subprocess.PIPE, text=True, check=True).stdout)
    return time.monotonic() + left - min(600, left / 3)


def lock_one(paths: list[Path], give_up: Callable[[], bool]) -> tuple[int, int]:
    """Wait until one of `paths` is free. Returns its index, and the descriptor that holds it."""
    files = [os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666) for path in paths]
    for index, file in itertools.cycle(enumerate(files)):
        if give_up():
            break
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return index, file
        except BlockingIOError:
            time.sleep(0.5 * (file == files[-1]))
    raise SystemExit(1)


def work(name: str) -> int:
    plan, signals = json.loads(Path("plan.json").read_bytes()), list[int]()
    job, deadline = plan["jobs"][name], slurm_deadline() if plan["slurm"] else math.inf
    for number in (signal.SIGINT, signal.SIGTERM):  # Stay until the job has saved.
        signal.signal(number, lambda number, _: signals.append(number))

    def stopping() -> bool:
        # A measurement cannot save, so it may as well use all of its time.
        late = job["resumes"] and time.monotonic() > deadline
        return bool(signals) or late or Path("stop").exists()

    if Path("failed", name).exists():  # Another attempt would fail in the same way.
        return 1
    # The log doubles as the job's lock. A second command, or the successor of a killed one whose
    # jobs live on, waits here and then finds the work done.
    _, log = lock_one([Path(job["log"])], stopping)
    if Path(job["mark"]).exists():
        Path("done", name).touch()
        return 0
    held: list[int] = []
    if not plan["slurm"]:
        # Such commands also share the machine's slots, which take the GPUs in turn.
        slots = [f".slot-{platform.node()}-{slot}" for slot in range(plan["slots"])]
        slot, *held = lock_one([Path(job["log"]).with_name(slot) for slot in slots], stopping)
        if plan["gpus"]:
            os.environ["CUDA_VISIBLE_DEVICES"] = plan["gpus"][slot % len(plan["gpus"])]
    os.write(log, os.fsencode(f"{time.strftime('%F %T')} {shlex.join(job['command'])}\n"))
    Path("started", name).touch()
    process = subprocess.Popen(
        job["command"], stdout=log, stderr=log, pass_fds=held, cwd=job["folder"]
    )
    while process.poll() is None and not stopping():
        time.sleep(0.2)
    process.terminate()
    if (code := process.wait()) < 0 and not stopping():
        os.write(log, f"\nended by {signal.Signals(-code).name}; is memory short?\n".encode())
    Path("done" if not code else "paused" if stopping() else "failed", name).touch()
    Path("started", name).unlink()
    return int(code != 0)


if __name__ == "__main__":
    sys.exit(work(sys.argv[1]))
