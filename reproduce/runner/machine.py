"""Where and how jobs run. Apart from the precision, none of it affects which runs they are."""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path

import joblib
import torch

from analysis.files import stop
from reproduce.model.request import Request, choose, count
from reproduce.runner import gpus
from reproduce.runner.cost import Speeds, load_speeds
from reproduce.runner.hardware import memory_mb


def find_gpus(device: str) -> tuple[list[gpus.Gpu], str]:
    """The GPUs to use, or why the one that the machine shows cannot be used."""
    if device == "cpu" or not (device == "cuda" or gpus.is_shown() or torch.cuda.is_available()):
        return [], ""
    try:
        return gpus.probe(os.environ), ""
    except gpus.NoGpu as error:
        return [], f"{error}. docs/gpus.md says which build suits which driver and card"


@dataclass(frozen=True)
class Machine:
    jobs: int  # At once.
    cores: int
    memory_mb: int
    cuda: bool  # Whether jobs on pixels take a GPU.
    gpus: list[gpus.Gpu]  # This machine's. Slurm's cannot be seen from here.
    jobs_per_gpu: int
    gpu_trouble: str
    slurm: bool
    profile: Path | None
    minutes: int  # The most that a Slurm job asks for.
    compile: bool
    precision: str
    speeds: Speeds

    @classmethod
    def parse(
        cls,
        jobs: str = "",
        device: str = "auto",
        executor: str = "local",
        profile: str = "",
        minutes: str = "1440",
        compile: bool = False,
        precision: str = "auto",
        results: Path = Path(os.devnull),
    ) -> "Machine":
        slurm = choose("EXECUTOR", executor, ("local", "slurm")) == "slurm"
        device = choose("DEVICE", device, ("auto", "cpu", "cuda"))
        folder = Path(profile).expanduser().resolve() if profile else None
        if folder and not folder.is_dir():
            stop(f"PROFILE must be a Snakemake profile's folder; {folder} is not one")
        found, trouble = find_gpus("cpu" if slurm and device == "cuda" else device)
        if device == "cuda" and trouble:
            stop(f"DEVICE=cuda, but {trouble}")
        cuda = device == "cuda" or bool(found)
        asked = count("JOBS", jobs) if jobs.strip() else None
        cores = joblib.cpu_count()  # Unlike the standard library, it sees a container's quota.
        at_once = (asked or 100) if slurm else min(cores, asked or cores)
        one_each = not found or (not asked and gpus.is_exclusive(found))
        machine = cls(
            jobs=at_once,
            cores=cores,
            memory_mb=memory_mb(),
            cuda=cuda,
            gpus=[] if slurm else found,
            jobs_per_gpu=1 if one_each else math.ceil(at_once / len(found)),
            gpu_trouble=trouble,
            slurm=slurm,
            profile=folder,
            minutes=count("MINUTES", minutes),
            compile=compile,
            precision=choose("PRECISION", precision, ("auto", "bfloat16", "float32")),
            speeds=load_speeds(results, cuda),
        )
        if machine.precision == "bfloat16" and not machine.can_run_bfloat16:
            stop("PRECISION=bfloat16, but this machine has no hardware for it")
        return machine

    @property
    def can_run_bfloat16(self) -> bool:
        """In hardware: emulated, it is slower than float32. Of Slurm's nodes, the user must say."""
        if self.slurm:
            return self.precision == "bfloat16"
        if self.cuda:
            return all(gpu.has_bfloat16 for gpu in self.gpus)
        return torch.cpu._is_avx512_bf16_supported()

    def with_precision(self, request: Request) -> Request:
        return replace(request, precision=self.precision, has_bfloat16=self.can_run_bfloat16)

    def __str__(self) -> str:
        if self.slurm:
            place = "Slurm's GPUs" if self.cuda else "Slurm's CPUs (DEVICE=cuda asks for GPUs)"
        else:
            place = " and ".join([*(gpu.name for gpu in self.gpus), f"{self.cores} CPU cores"])
        return f"{place}, with JOBS={self.jobs}"
