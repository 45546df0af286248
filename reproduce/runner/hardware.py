"""This machine's processor, and the memory that a command may use."""

import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path


def cpu_name() -> str:
    for file in Path("/proc").glob("cpuinfo"):
        if found := re.search(r"model name\s*: (.*)", file.read_text()):
            return found[1]
    return platform.machine()


def cgroup_limits(root: Path) -> Iterator[int]:
    """Bytes, for this process's control group and each that encloses it, in either version."""
    for listing in root.glob("proc/self/cgroup"):
        for line in listing.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            top, own = root / "sys/fs/cgroup" / controllers, Path(group.lstrip("/"))
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for file in (top / folder / name for folder in (own, *own.parents)):
                if os.access(file, os.R_OK) and (limit := file.read_text().strip()).isdecimal():
                    yield int(limit)


def memory_mb(root: Path = Path("/")) -> int:
    """Within the limits of a container or a Slurm allocation."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = min([physical, *cgroup_limits(root)]) // 2**20
    per_cpu = int(os.getenv("SLURM_MEM_PER_CPU", 0)) * int(os.getenv("SLURM_CPUS_ON_NODE", 1))
    return min(limit, int(os.getenv("SLURM_MEM_PER_NODE", per_cpu)) or limit)
