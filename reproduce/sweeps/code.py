"""All the user's code behind a run: what its script and its tasks import, less the libraries."""

import hashlib
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

from algos.ppo_cssc_gym import find_task
from analysis.files import read_file, stop
from analysis.networks.rebuild import run_script
from analysis.runs.versions import ALGOS
from reproduce.model.frozen import Module
from reproduce.model.imports import imported_names, own_modules, with_imports
from reproduce.model.scripts import SCRIPTS, Script, record_for_copy


def load_script(text: str) -> Script:
    """From the path of a script or a method, or from the name of one of ours."""
    name, file = text.lower().removeprefix("algos/").removesuffix(".py"), Path(text).expanduser()
    if not file.is_file():
        if name in SCRIPTS:
            return SCRIPTS[name]
        methods = {path.stem: path for path in sorted(ALGOS.glob("methods/[a-z]*.py"))}
        if (name := name.removeprefix("methods/")) not in methods:
            stop(f"{text} is neither a file nor one of {', '.join([*SCRIPTS, *methods])}")
        file = methods[name]
    main = Module("__script__", file.resolve(), read_file(file, Path.read_bytes))
    module = run_script(main.file)
    algorithm = getattr(getattr(module, "Args", None), "algorithm", "")
    if not re.fullmatch(r"\w+", algorithm, re.ASCII):
        stop(f"{file} must have our scripts' Args, with one plain word as its `algorithm`")
    with patch.object(sys, "path", [str(main.file.parent), *sys.path]):
        imports = own_modules(imported_names(main))
    for each in imports:  # This process can hold only one module of a name.
        if (beside := main.file.parent / each.place).is_file() and not beside.samefile(each.file):
            stop(f"{beside} and {each.file} are both imported as {each.name}: rename one")
    return with_imports(record_for_copy(module, main.source), imports)


def helper_digests(script: Script) -> list[str]:
    """Of what a script imports. A method's own script is left out, since `edit` stands for it."""
    covered = [] if script.base is script else [script.base.module.__name__, "algos"]
    return [module.sha256 for module in script.imports if module.name not in covered]


def task_modules(task: dict[str, Any], trusted: Sequence[str]) -> list[Module]:
    """The user's code in a Gymnasium task: its module, its entry points, and what they import."""
    if task["envpool"]:
        return []
    spec, names = find_task(task, trusted), [task["env_id"].rpartition(":")[0]]
    for maker in (spec.entry_point, *(wrapper.entry_point for wrapper in spec.additional_wrappers)):
        maker = getattr(maker, "func", maker)  # What a partial calls.
        names.append(maker.partition(":")[0] if isinstance(maker, str) else maker.__module__)
    return own_modules(names, package=names[0].partition(".")[0])


def task_digest(modules: Sequence[Module]) -> str:
    checksums = sorted({module.sha256 for module in modules})
    return hashlib.sha256(ascii(checksums).encode()).hexdigest()[:10]
