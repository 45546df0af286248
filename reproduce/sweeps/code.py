"""All the user's code behind a run: what its script and its tasks import, less the libraries."""

import ast
import hashlib
import os
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib import machinery, util
from pathlib import Path
from typing import Any
from unittest.mock import patch

from algos.ppo_cssc_gym import find_task
from analysis.files import read_file, stop
from analysis.networks.rebuild import run_script
from analysis.runs.versions import ALGOS
from reproduce.model.frozen import Module
from reproduce.model.scripts import SCRIPTS, Script, record_for_copy


def is_library(file: Path) -> bool:
    is_installed = bool({"site-packages", "dist-packages"} & set(file.parts))
    return is_installed or file.is_relative_to(Path(os.__file__).parent)


def module_file(name: str) -> Path | None:
    """Where a module is, found without running it."""
    if name in sys.modules:
        file = getattr(sys.modules[name], "__file__", None)
    else:
        top, *inner = name.split(".")
        try:
            found = util.find_spec(top)
        except ValueError:  # It is a running script, and so no package.
            return None
        for part in inner:
            folders = found.submodule_search_locations if found else None
            found = machinery.PathFinder.find_spec(part, folders or [])
        file = found and found.origin
    return Path(file) if file and os.path.isfile(file) else None


def imported_names(module: Module) -> list[str]:
    """From every import statement. `from a import b` gives a.b, which may be no module."""
    names = []
    for node in ast.walk(read_file(module.file, lambda _: ast.parse(module.source))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):  # Each leading dot goes up by one name.
            package = [*module.place.parts[: -node.level], *filter(None, [node.module])]
            names += [".".join([*package, alias.name]) for alias in node.names]
    return names


def own_modules(names: Iterable[str], package: str = "") -> list[Module]:
    """These and all that they import, less libraries. `package` counts even if it is installed."""
    waiting, found = list(names), dict[str, Module]()
    while waiting:
        if not (name := waiting.pop()) or name in found:
            continue
        waiting.append(name.rpartition(".")[0])  # Its package is imported first.
        file = module_file(name)
        if file and (not is_library(file) or name.partition(".")[0] == package):
            found[name] = Module(name, file, read_file(file, Path.read_bytes))
            waiting += imported_names(found[name]) if file.suffix == ".py" else []
    return sorted(found.values(), key=lambda module: module.file)


def with_imports(script: Script, modules: Sequence[Module]) -> Script:
    """The script, whose jobs get frozen copies of these too. A library stays where it is."""
    own = [each for each in modules if each.file.suffix == ".py" and not is_library(each.file)]
    by_name = {module.name: module for module in [*own, *script.imports]}
    return replace(script, imports=tuple(by_name.values()))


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
