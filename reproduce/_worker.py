"""Does one job of the plan.json in the working folder: python -m reproduce._worker NAME."""

import fcntl
import importlib
import json
import os
import shlex
import sys
import time
from pathlib import Path


def _work(name: str) -> None:
    job = json.loads(Path("plan.json").read_bytes())[name]
    # The log doubles as the job's lock. A second command, or the successor of a killed one whose
    # jobs live on, waits here and then finds the work done.
    log = os.open(job["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    fcntl.flock(log, fcntl.LOCK_EX)
    if Path(job["mark"]).exists():
        return
    Path("started", name).touch()
    os.dup2(log, 1)
    os.dup2(log, 2)
    print(time.strftime("%Y-%m-%d %H:%M:%S"), shlex.join(job.get("command", [name])), flush=True)
    if "command" in job:
        os.execv(sys.executable, job["command"])
    from reproduce._store import measure

    function = getattr(importlib.import_module(job["module"]), job["function"])
    measure(
        function, [Path(run) for run in job["runs"]], job["options"], Path(job["mark"]), job["cuda"]
    )


if __name__ == "__main__":
    _work(sys.argv[1])
