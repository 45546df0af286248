"""The modules behind a file: what its `import` statements name, and theirs, less the libraries."""

import ast
import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from importlib import machinery, util
from pathlib import Path
from types import ModuleType

from analysis.files import read_file
from reproduce.model.frozen import Module
from reproduce.model.scripts import Script, record_for_copy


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


@cache
def our_method(module: ModuleType) -> Script:
    """The record of a file in algos/methods/, for a target's runs."""
    file = Path(str(module.__file__))
    main = Module("__script__", file, file.read_bytes())
    return with_imports(record_for_copy(module, main.source), own_modules(imported_names(main)))
