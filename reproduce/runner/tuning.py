"""What `make doctor` measured, as the runner uses it."""

import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch

from analysis.files import FORMAT_VERSION, read_file, read_versioned, write_json


@dataclass
class Tuning:
    """The dictionaries are by speed key, such as 'rainbow_expert procgen bfloat16'."""

    hardware: str = ""
    pytorch: str = ""
    paths: dict[str, list[str]] = field(default_factory=dict)  # Flags that agreed, and were faster.
    seconds: dict[str, float] = field(default_factory=dict)  # An agent step, with those flags.
    gpu_mb: dict[str, int] = field(default_factory=dict)
    bfloat16: bool | None = None  # None if it was not tried.
    jobs_a_gpu: int = 0
    slowdown: float = 1  # Of each job, when the machine is full.


def tuning_file(results: Path, cuda: bool) -> Path:
    return results / f"doctor-{'cuda' if cuda else 'cpu'}.json"


def hardware_name(cuda: bool) -> str:
    if cuda:
        return torch.cuda.get_device_name()
    return str(torch.cpu.get_capabilities()["cpu_name"])


def save_tuning(tuning: Tuning, results: Path, cuda: bool) -> None:
    write_json(tuning_file(results, cuda), {"format_version": FORMAT_VERSION, "of": asdict(tuning)})


def load_tuning(results: Path, cuda: bool, slurm: bool) -> Tuning:
    """Empty if it is of another machine. Slurm's nodes cannot be seen from here."""
    if not (file := tuning_file(results, cuda)).exists():
        return Tuning()
    tuning = read_file(file, lambda file: Tuning(**read_versioned(file)["of"]))
    if tuning.pytorch == torch.__version__ and (slurm or tuning.hardware == hardware_name(cuda)):
        return tuning
    print(
        f"{file.name} is not used, as it is of PyTorch {tuning.pytorch} on {tuning.hardware}: "
        "run make doctor again",
        file=sys.stderr,
    )
    return Tuning()
