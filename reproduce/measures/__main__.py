"""Makes one measurement. Its one argument is JSON, as each job's log shows."""

import ctypes
import importlib
import json
import sys
from pathlib import Path

import torch

from reproduce.measures.store import measure

if __name__ == "__main__":
    module, name, runs, options, mark, cuda = json.loads(sys.argv[1])
    function = getattr(importlib.import_module(module), name)
    torch.set_flush_denormal(True)  # Tiny probabilities slow a CPU down severalfold.
    # glibc otherwise hands freed activations back, and every pass faults them in again.
    ctypes.CDLL(None).mallopt(-1, 2**31 - 1)  # M_TRIM_THRESHOLD
    ctypes.CDLL(None).mallopt(-3, 2**25)  # M_MMAP_THRESHOLD
    measure(function, [Path(run) for run in runs], options, Path(mark), cuda)
