"""Runs one job of the working folder's plan.json, and leaves a file that says how it ended."""

import fcntl
import json
import math
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TextIO

from reproduce.runner import attempts, gpus, signals, slurm


def try_lock(file: TextIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def run(job: dict[str, Any], log: TextIO, stopping: Callable[[], bool]) -> bool:
    """Whether its command succeeded."""
    print(time.strftime("%F %T"), shlex.join(job["command"]), file=log, flush=True)
    environment = os.environ | job["environment"]
    try:  # A script would fall back to the CPU.
        gpu = gpus.probe(environment)[0].name if job["cuda"] else None
    except gpus.NoGpu as error:
        print(f"error: this job was planned for a GPU, but {error}", file=log)
        return False
    record = job["attempts"] and attempts.recorded(Path(job["attempts"]), job["threads"], gpu)
    with record or nullcontext():
        process = subprocess.Popen(
            job["command"], stdout=log, stderr=log, cwd=job["folder"], env=environment
        )
        while process.poll() is None and not stopping():
            time.sleep(0.2)
        process.terminate()  # A run saves, and this waits for that.
        if (code := process.wait()) < 0 and not stopping():
            print(f"\nended by {signal.Signals(-code).name}; is memory short?", file=log)
    return code == 0


def work(name: str) -> bool:
    """Whether the job is done. One that is neither done nor failed has paused."""
    job, received = json.loads(Path("plan.json").read_bytes())[name], list[int]()
    if Path("failed", name).exists():  # Another attempt would fail in the same way.
        return False
    # A measurement cannot save, so it may as well use all of its time.
    deadline = slurm.time_to_save() if job["slurm"] and job["attempts"] else math.inf

    def stopping() -> bool:
        return bool(received) or time.monotonic() > deadline or Path("stop").exists()

    with signals.handled(received.append), open(job["log"], "a", errors="replace") as log:
        # The log is also the job's lock, which the job inherits. A second command, or the
        # successor of a killed one whose jobs live on, waits here and then finds the work done.
        while not try_lock(log) and not stopping():
            time.sleep(0.5)
        if stopping():
            return False
        Path("running", name).touch()
        if done := Path(job["result"]).exists() or run(job, log, stopping):
            Path(job["done"]).touch()
        elif not stopping():
            Path("failed", name).touch()
        Path("running", name).unlink()
    return done


if __name__ == "__main__":
    sys.exit(not work(sys.argv[1]))
