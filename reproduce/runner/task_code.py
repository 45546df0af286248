"""The user's own code in a Gymnasium task, whose digest is part of the names of a sweep's runs."""

import ast
import hashlib
import os
import sys
from collections.abc import Sequence
from importlib import machinery, util
from pathlib import Path
from typing import Any

from algos.ppo_cssc_gym import find_task
from analysis.files import digest_of


def module_file(name: str) -> Path | None:
    """Where a module is, found without running it."""
    top, *inner = name.split(".")
    if top in sys.modules and not inner:  # As __main__ is, which no search would find.
        file = getattr(sys.modules[top], "__file__", None)
    else:
        found = util.find_spec(top) if top != "__main__" else None
        for part in inner:
            folders = found.submodule_search_locations if found else None
            found = machinery.PathFinder.find_spec(part, folders or [])
        file = found and found.origin
    return Path(file) if file and os.path.isfile(file) else None


def task_files(task: dict[str, Any], modules: Sequence[str]) -> set[Path]:
    """The task's module and entry points, and all that they import, less other libraries."""
    spec, module = find_task(task, modules), task["env_id"].rpartition(":")[0]
    waiting, files = [module], set()
    for maker in (spec.entry_point, *(wrapper.entry_point for wrapper in spec.additional_wrappers)):
        maker = getattr(maker, "func", maker)  # What a partial calls.
        waiting.append(maker.partition(":")[0] if isinstance(maker, str) else maker.__module__)
    while waiting:
        parts = (name := waiting.pop()).split(".")
        if not name or parts[0] in sys.stdlib_module_names:
            continue
        waiting.append(".".join(parts[:-1]))  # Its package is imported first.
        if (file := module_file(name)) is None or file in files:
            continue
        if {"site-packages", "dist-packages"} & {*file.parts} and parts[0] != module.split(".")[0]:
            continue
        files.add(file)
        parts += ["__init__"] if file.stem == "__init__" else []
        for node in ast.walk(ast.parse(file.read_bytes() if file.suffix == ".py" else "")):
            if isinstance(node, ast.Import):
                waiting += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):  # Each leading dot goes up by one name.
                start = parts[: -node.level] + ([node.module] if node.module else [])
                waiting += [".".join([*start, alias.name]) for alias in node.names]
    return files


def task_digest(tasks: Sequence[dict[str, Any]], modules: Sequence[str]) -> str | None:
    """Of the user's own code in these tasks, if they have any: an edit to it gives a new run."""
    files = [file for task in tasks if not task["envpool"] for file in task_files(task, modules)]
    checksums = sorted({digest_of(file) for file in files})
    return hashlib.sha256(ascii(checksums).encode()).hexdigest()[:10] if files else None
