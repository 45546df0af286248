import sys
from pathlib import Path
from unittest.mock import patch

import pytest

from reproduce.measures import store
from reproduce.model.jobs import Run
from reproduce.papers import blind_check
from reproduce.runner import complete
from reproduce.sweeps.flags import parse


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    """An empty working folder. Gives a function that forgets all temporary modules."""

    def forget_modules():
        for name, module in list(sys.modules.items()):
            attributes = getattr(module, "__dict__", {})
            places = [attributes.get("__file__"), attributes.get("__path__")]
            if str(tmp_path.parent) in str(places):
                del sys.modules[name]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    forget_modules()  # Those that earlier tests left would count as a run's code.
    yield forget_modules
    forget_modules()


@pytest.fixture
def trained(own_folder, monkeypatch):
    """Sweeps train in this process, in an empty folder. Lists the runs that they train."""
    names = []

    def train(script, words):
        """As `python FILE WORDS`, but with the modules that are loaded already."""
        if script.base is script:
            script.module.train(parse(script, words))
        else:
            with patch.object(sys, "argv", [script.file.name, *words]):
                exec(script.source, {"__name__": "__main__"})

    def execute(jobs, results, *_):
        for job in jobs:
            if isinstance(job, Run):
                assert Path(job.script.frozen(results)).is_file()
                train(job.script, job.flags(results, cuda=False))
                names.append(job.name)
            else:
                runs = [run.folder(results) for run in job.after]
                options = job.options | {"states": 16} if job.takes_script else job.options
                result, script = job.done_file(results), job.script(results)
                store.measure(job.function, runs, options, result, False, script)
        return []

    monkeypatch.setattr(complete, "execute", execute)
    monkeypatch.setitem(blind_check.EPISODES, "quick", 2)
    return names
