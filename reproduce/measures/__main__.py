"""Makes one measurement. Its one argument is JSON, as each job's log shows."""

import importlib
import json
import sys
from pathlib import Path

import torch

from analysis.files import InputError, stop
from reproduce.measures.store import measure

if __name__ == "__main__":
    module, name, runs, options, result, cuda, script = json.loads(sys.argv[1])
    function = getattr(importlib.import_module(module), name)
    print(f"device: cuda, {torch.cuda.get_device_name()}" if cuda else "device: cpu", flush=True)
    torch.set_flush_denormal(True)  # Tiny probabilities slow a CPU down severalfold.
    try:
        measure(function, [Path(run) for run in runs], options, Path(result), cuda, script)
    except InputError as error:
        stop(str(error))
