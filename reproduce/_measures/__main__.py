"""Makes one measurement. Its one argument is JSON, as each job's log shows."""

import importlib
import json
import sys
from contextlib import ExitStack
from pathlib import Path

from algos.rainbow_cssc import _tune_cpu
from reproduce._store import measure

if __name__ == "__main__":
    module, name, runs, options, mark, cuda = json.loads(sys.argv[1])
    function = getattr(importlib.import_module(module), name)
    with ExitStack() as scope:
        _tune_cpu(scope)
        measure(function, [Path(run) for run in runs], options, Path(mark), cuda)
