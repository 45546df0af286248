"""Supervises the job, or the pack of jobs, that its argument names in the folder's plan.json."""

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
from typing import Any

THREADED = ("OMP", "MKL", "OPENBLAS")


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


def open_lock(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)


def try_lock(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def lock_some(
    groups: list[list[Path]], count: int, give_up: Callable[[], bool]
) -> tuple[int, list[int]]:
    """Wait for `count` free files in the emptiest group. Returns its index, and those files."""
    files = [[open_lock(path) for path in group] for group in groups]
    turn = open_lock(groups[0][0].with_name(".turn"))
    while not give_up():
        fcntl.flock(turn, fcntl.LOCK_EX)  # Counting the free files locks them all for a moment.
        free = [list(filter(try_lock, group)) for group in files]
        emptiest = max(free, key=len)
        taken = emptiest[:count] if len(emptiest) >= count else []
        for file in [*itertools.chain(*free), turn]:
            if file not in taken:
                fcntl.flock(file, fcntl.LOCK_UN)
        if taken:
            return free.index(emptiest), taken
        time.sleep(0.5)
    raise SystemExit(1)


def take_room(job: dict[str, Any], plan: dict[str, Any], give_up: Callable[[], bool]) -> list[int]:
    """Commands on one results folder share the machine's slots, and the places on its GPUs."""

    def files(name: str, count: int) -> list[Path]:
        return [Path(job["log"]).with_name(f".{name}-{platform.node()}-{i}") for i in range(count)]

    _, held = lock_some([files("slot", plan["slots"])], 1, give_up)
    if job["places"]:
        names = [re.sub(r"\W", "-", f"gpu {gpu}") for gpu in plan["gpus"]]
        groups = [files(name, plan["jobs_a_gpu"]) for name in names]
        index, places = lock_some(groups, job["places"], give_up)
        os.environ["CUDA_VISIBLE_DEVICES"] = plan["gpus"][index]
        held += places
    return held


def work_on_pack(name: str, members: list[str]) -> int:
    """A member that fails holds up only what needs it. One that pauses has the pack tried again."""
    for number in (signal.SIGINT, signal.SIGTERM):  # The members get them too.
        signal.signal(number, lambda *_: None)
    for process in [subprocess.Popen([sys.executable, __file__, member]) for member in members]:
        process.wait()
    if not all(Path("done", each).exists() or Path("failed", each).exists() for each in members):
        return 1
    Path("done", name).touch()
    return 0


def work(name: str) -> int:
    plan, signals = json.loads(Path("plan.json").read_bytes()), list[int]()
    if name not in plan["jobs"]:
        return work_on_pack(name, plan["packs"][name]["members"])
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
    _, (log,) = lock_some([[Path(job["log"])]], 1, stopping)
    if Path(job["mark"]).exists():
        Path("done", name).touch()
        return 0
    held = [] if plan["slurm"] else take_room(job, plan, stopping)
    os.environ |= {f"{each}_NUM_THREADS": str(job["threads"]) for each in THREADED}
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
