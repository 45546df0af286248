"""What Slurm needs before a job is submitted, and a running job's time limit."""

import importlib.util
import math
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from analysis.files import stop


def require_slurm(results: Path) -> None:
    if not importlib.util.find_spec("snakemake_executor_plugin_slurm"):
        install = f"{sys.executable} -m pip install snakemake-executor-plugin-slurm"
        stop(f"EXECUTOR=slurm needs: {install}")
    # Snakemake pastes these paths into shell commands, the first in quotes and the second bare.
    for path, unsafe in ((results, r"""[$`"'\\%\n]"""), (sys.executable, r"[^\w/.,+=:@-]")):
        if found := re.search(unsafe, str(path)):
            stop(f"Snakemake cannot submit Slurm jobs with {found[0]!r} in the path {path}")
    if not shutil.which("sbatch"):
        stop("EXECUTOR=slurm, but there is no sbatch here")


def time_to_save() -> float:
    """By time.monotonic: ten minutes before this job's time limit, or a third of a short one."""
    ask = ["squeue", "--noheader", "--format=%L", "--jobs", os.environ["SLURM_JOB_ID"]]
    # It answers [days-][hours:]minutes:seconds, or with a word such as UNLIMITED.
    if not (numbers := re.findall(r"\d+", subprocess.check_output(ask, text=True))):
        return math.inf
    parts = zip(reversed(numbers), (1, 60, 3_600, 86_400), strict=False)
    left = sum(int(number) * unit for number, unit in parts)
    return time.monotonic() + left - min(600, left / 3)
