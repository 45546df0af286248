"""How much of the host's memory this command may use."""

import os
from collections.abc import Iterator
from pathlib import Path


def cgroup_limits(root: Path) -> Iterator[int]:
    """Bytes, for this process's control group and each that encloses it, in either version."""
    for listing in root.glob("proc/self/cgroup"):
        for line in listing.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            top = root / "sys/fs/cgroup" / controllers
            own = Path(group.lstrip("/"))
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for file in (top / folder / name for folder in (own, *own.parents)):
                if os.access(file, os.R_OK) and (limit := file.read_text().strip()).isdecimal():
                    yield int(limit)


def slurm_mb() -> int:
    """Of the allocation that this command runs in, or else 0."""
    each = int(os.getenv("SLURM_MEM_PER_CPU", 0)) * int(os.getenv("SLURM_CPUS_ON_NODE", 1))
    return int(os.getenv("SLURM_MEM_PER_NODE", each))


def memory_mb(root: Path = Path("/")) -> int:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = min([physical, *cgroup_limits(root)]) // 2**20
    return min(limit, slurm_mb() or limit)
