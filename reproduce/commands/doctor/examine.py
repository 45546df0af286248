"""Checks the system, and then runs each trial in a process of its own, which may crash or hang."""

import os
import platform
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from analysis.files import stop
from reproduce.commands.doctor import trial
from reproduce.commands.options import make_writable
from reproduce.model.request import count
from reproduce.model.scripts import SCRIPTS
from reproduce.runner import gpus, qt
from reproduce.runner.hardware import cpu_name
from reproduce.runner.machine import Machine
from reproduce.runner.placement import environment

# The slowest to start come last.
VARIANTS = {
    "float32": [],
    "bfloat16": ["full_bfloat16"],
    "float32 --compile": ["compile"],
    "bfloat16 --compile": ["full_bfloat16", "compile"],
}


def describe_system(machine: Machine, results: Path) -> str:
    cards = [f"{gpu.name} with {gpu.memory_mb:,} MB" for gpu in machine.gpus]
    drivers = [f"driver {version}" for version in gpus.nvidia_smi("driver_version")[:1]]
    return (
        f"Python {platform.python_version()} and PyTorch {torch.__version__}, "
        f"on {platform.platform()}\n"
        f"CPU: {machine.cores} cores of {cpu_name()}, with {machine.memory_mb:,} MB of memory\n"
        f"GPU: {', '.join(cards + drivers) or 'none is used'}\n"
        f"bfloat16: {'in hardware' if machine.can_run_bfloat16 else 'no hardware, so not tried'}\n"
        f"Disk: {shutil.disk_usage(results).free / 1e9:.0f} GB free in {results}\n"
    )


def run_trial(case: tuple[str, str], machine: Machine, folder: str, deadline: float) -> str:
    """Its line of the report."""
    name, variant = case
    cuda = machine.cuda and SCRIPTS[name].domain == "pixels"
    what = f"{name:<26}{'GPU' if cuda else 'CPU':<5}{variant:<20}"
    command = [sys.executable, "-m", trial.__name__, name, folder, *VARIANTS[variant]]
    variables = os.environ | environment(threads=min(4, machine.cores) if cuda else 1)
    required = variant == "float32"
    try:
        answer = subprocess.run(
            [*command, "cuda"] if cuda else command,
            env=variables,
            capture_output=True,
            text=True,
            timeout=600 if required else max(0, deadline - time.monotonic()),
        )
    except subprocess.TimeoutExpired:
        return f"FAIL  {what}it hangs" if required else f"note  {what}out of time: raise MINUTES"
    if answer.returncode:
        lines = answer.stderr.strip().splitlines() or [f"status {answer.returncode}"]
        errors = [line for line in lines if "error: " in line.lower()] or lines
        return f"FAIL  {what}{errors[-1][:300]}"
    return f"ok    {what}{float(answer.stdout.split()[-1]):>8,.0f} steps a second"


def main(device: str, minutes: str, install_qt: bool, results: Path) -> None:
    began, allowed = time.monotonic(), 60 * count("MINUTES", minutes)
    make_writable(results)
    machine = Machine.parse(device=device)
    print(describe_system(machine, results), flush=True)
    if machine.gpu_trouble:
        stop(f"{machine.gpu_trouble}. To do without the GPU, set DEVICE=cpu")
    qt.ensure(install_qt)
    on_pixels = [name for name in trial.CASES if SCRIPTS[name].domain == "pixels"]
    cases = [(name, "float32") for name in trial.CASES]
    for variant in list(VARIANTS)[1:]:
        if machine.can_run_bfloat16 or "bfloat16" not in variant:
            cases += [(name, variant) for name in on_pixels]
    # Compiling takes most of the time, so a large machine starts the four pixel scripts together.
    at_once = max(1, min(4, machine.cores // 4, machine.jobs_per_gpu if machine.cuda else 4))
    failures = 0
    with (
        TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        ThreadPoolExecutor(at_once) as pool,
    ):
        run = partial(run_trial, machine=machine, folder=folder, deadline=began + allowed)
        for line in pool.map(run, cases):
            print(line, flush=True)
            failures += line.startswith("FAIL")
    if failures:
        stop(f"{failures} of the trials failed. Please send us this output as a bug report")
    print(f"\nNo check failed, in {time.monotonic() - began:.0f} s.")
