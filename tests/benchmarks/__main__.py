"""`make bench`: the rates that `make plan` uses, and then saliency's speed and Rainbow's memory."""

import json
import os
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import torch
import tyro
from tabulate import tabulate

from reproduce.runner.hardware import cpu_name
from reproduce.runner.machine import Machine
from reproduce.runner.placement import environment
from tests.benchmarks import memory, rates, saliency
from tests.benchmarks.timing import in_new_process


def main(device: str = "auto", results: Path = Path("results"), brief: bool = False):
    """Measure on one thread, or on a GPU and four threads. --brief: only what `make plan` uses."""
    machine, results = Machine.parse(device=device), results.expanduser()
    cuda = machine.cuda
    threads = min(4, machine.cores) if cuda else 1
    os.environ |= environment(threads)
    torch.set_num_threads(threads)
    if cuda and subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "cuda"]).returncode:
        sys.exit("error: the CUDA tests above failed, so any speed might be of wrong results")
    results.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=results) as folder:
        measured = in_new_process(rates.on_pixels, Path(folder), cuda)
        if not cuda:
            measured |= in_new_process(rates.on_the_cpu, Path(folder))
        hardware = machine.gpus[0].name if cuda else f"one CPU core ({cpu_name()})"
        versions = {name: metadata.version(name) for name in ("torch", "numpy", "envpool")}
        rounded = {key: float(f"{value:.3g}") for key, value in measured.items()}
        content = {"hardware": hardware, "versions": versions, "seconds": rounded}
        path = results / f"speed-{'cuda' if cuda else 'cpu'}.json"
        path.write_text(json.dumps(content, indent=1))
        print(tabulate(rounded.items(), ["work", "seconds each"]))
        print(f"Measured on {hardware}; written to {path}\n")
        if not brief:
            saliency.measure(cuda)
            memory.measure(Path(folder), cuda)


if __name__ == "__main__":
    tyro.cli(main)
