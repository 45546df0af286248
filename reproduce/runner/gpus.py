"""The GPUs that PyTorch can compute on. A child process tries them, so its caller holds none."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

# CUDA would number the fastest card first, unlike nvidia-smi, Docker and Slurm.
ORDER = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
DRIVER_NODE = Path("/dev/nvidiactl")
PROBE = """
import json, torch
torch.cuda.init()
found = []
for index in range(torch.cuda.device_count()):
    torch.ones(1, device=index).sum().item()  # A build may see a card, and have no code for it.
    card = torch.cuda.get_device_properties(index)
    found.append([card.name, card.total_memory // 2**20, card.major >= 8])
print(json.dumps(found))
"""


class Gpu(NamedTuple):
    id: str  # As CUDA_VISIBLE_DEVICES names it.
    name: str
    memory_mb: int
    has_bfloat16: bool


class NoGpu(Exception):
    """Its message is PyTorch's reason."""


def probe(environment: Mapping[str, str]) -> list[Gpu]:
    """Those that a process with this environment computes on."""
    ask = [sys.executable, "-P", "-c", PROBE]
    answer = subprocess.run(ask, capture_output=True, text=True, env={**ORDER, **environment})
    if answer.returncode:
        errors = [line for line in answer.stderr.splitlines() if "Error: " in line]
        cause = errors[-1].partition("Error: ")[2] if errors else f"status {answer.returncode}"
        raise NoGpu(f"PyTorch cannot use a GPU here ({cause})")
    found = json.loads(answer.stdout.splitlines()[-1])
    ids = environment.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split()
    return [Gpu(ids[index] if ids else str(index), *card) for index, card in enumerate(found)]


def nvidia_smi(column: str, *options: str) -> list[str]:
    """A line for each card."""
    if not shutil.which("nvidia-smi"):
        return []
    ask = ["nvidia-smi", f"--query-gpu={column}", "--format=csv,noheader", *options]
    answer = subprocess.run(ask, capture_output=True, text=True)
    return [] if answer.returncode else answer.stdout.splitlines()


def is_shown() -> bool:
    """Whether the machine has a GPU that the user has not hidden, be it usable or not."""
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1", "NoDevFiles"):
        return False
    return DRIVER_NODE.exists() or bool(nvidia_smi("name"))


def is_exclusive(gpus: list[Gpu]) -> bool:
    """Whether one of these admits only one process at a time."""
    ids = ",".join(gpu.id for gpu in gpus)
    return "Exclusive_Process" in nvidia_smi("compute_mode", f"--id={ids}")
