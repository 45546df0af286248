"""Where and how jobs run. None of it affects which runs they are."""

import importlib.util
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import joblib
import torch

from analysis.files import stop
from reproduce.model.request import choose, count

# A small run leaves a GPU idle while its games step, and the largest takes about 3 GB of it.
JOBS_A_GPU = 4
PRECISIONS = ("auto", "bfloat16", "float32")


@dataclass(frozen=True)
class Machine:
    jobs: int
    threads: int  # Of a local job.
    cuda: bool
    gpus: tuple[str, ...]  # That local jobs spread over, as CUDA_VISIBLE_DEVICES names them.
    slurm: bool
    profile: Path | None
    minutes: int  # The most that a Slurm job asks for.
    bfloat16: bool  # Whether the small studies may use it.

    @classmethod
    def parse(
        cls,
        jobs: str = "",
        device: str = "auto",
        executor: str = "local",
        profile: str = "",
        minutes: str = "1440",
        precision: str = "auto",
    ) -> "Machine":
        slurm = choose("EXECUTOR", executor, ("local", "slurm")) == "slurm"
        device = choose("DEVICE", device, ("auto", "cpu", "cuda"))
        if slurm and not importlib.util.find_spec("snakemake_executor_plugin_slurm"):
            install = f"{sys.executable} -m pip install snakemake-executor-plugin-slurm"
            stop(f"EXECUTOR=slurm needs: {install}")
        if device == "cuda" and not slurm and not torch.cuda.is_available():
            stop("DEVICE=cuda, but PyTorch finds no GPU here")
        folder = Path(profile).expanduser().resolve() if profile else None
        if folder and not folder.is_dir():
            stop(f"PROFILE must be a Snakemake profile's folder; {folder} is not one")
        cuda = device == "cuda" or (device == "auto" and torch.cuda.is_available())
        gpus, limit = visible_gpus() if cuda and not slurm else (), count("MINUTES", minutes)
        asked = count("JOBS", jobs) if jobs.strip() else None
        bfloat16 = uses_bfloat16(choose("PRECISION", precision, PRECISIONS), cuda, slurm)
        if slurm:
            return cls(asked or 100, 1, cuda, gpus, slurm, folder, limit, bfloat16)
        cores = joblib.cpu_count()  # Unlike the standard library, it sees a container's quota.
        at_once = min(cores, asked or JOBS_A_GPU * len(gpus) or cores)
        return cls(at_once, cores // at_once, cuda, gpus, slurm, folder, limit, bfloat16)


def memory_bytes() -> int:
    """The machine's memory, or a container's limit if that is lower."""
    limits = [file.read_text().strip() for file in Path("/sys/fs/cgroup").glob("memory.max")]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit) for limit in limits if limit != "max")])


def has_bfloat16(cuda: bool) -> bool:
    """Whether the hardware computes in it. Emulated, it is slower than float32."""
    if cuda:
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def uses_bfloat16(precision: str, cuda: bool, slurm: bool) -> bool:
    if precision == "auto":  # It is untested on a GPU, and Slurm's nodes cannot be seen from here.
        return not cuda and not slurm and has_bfloat16(cuda=False)
    if precision == "bfloat16" and not slurm and not has_bfloat16(cuda):
        stop("PRECISION=bfloat16, but this machine has no hardware for it")
    return precision == "bfloat16"


def visible_gpus() -> tuple[str, ...]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split()
    return tuple(visible[i] if visible else str(i) for i in range(torch.cuda.device_count()))
