"""Rebuilds the network of a run from before `build_network`: by its class, from its layout.

A change from ReLU to tanh keeps every name and shape, and only a Gymnasium run of that time has a
probe. So any other needs evidence that the class is the one that it trained.
"""

import ast
import hashlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from analysis.files import InputError, digest_of, read_config, read_json, warn
from analysis.runs import versions
from reproduce.migrations.released import RELEASED, script_entry

ADVICE = "pass `script` with the file that trained it"


def names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def network_statements(script: Path) -> list[ast.stmt]:
    """The classes that derive from `nn`'s, and every definition that they lead to, by name."""
    definitions: dict[str, ast.stmt] = {}
    waiting = []
    for statement in ast.parse(script.read_bytes()).body:
        if isinstance(statement, ast.ClassDef | ast.FunctionDef):
            definitions[statement.name] = statement
        elif isinstance(statement, ast.Assign):
            definitions |= dict.fromkeys(names_in(statement.targets[0]), statement)
        elif isinstance(statement, ast.AnnAssign):
            definitions |= dict.fromkeys(names_in(statement.target), statement)
        if isinstance(statement, ast.ClassDef) and any(
            "nn" in names_in(base) for base in statement.bases
        ):
            waiting.append(statement.name)
    reached = set()
    while waiting:
        reached.add(name := waiting.pop())
        waiting += names_in(definitions[name]) & (definitions.keys() - reached)
    return [definitions[name] for name in sorted(reached)]


def finishing_sha256(run: Path) -> str:
    """Of the script that wrote the weights, which may not be the one that began the run."""
    attempts = [read_config(run), *read_json(run / "result.json").get("resumes", [])]
    return str(attempts[-1]["script_sha256"])


def has_our_network(run: Path) -> bool:
    algorithm, sha256 = read_config(run)["algorithm"], finishing_sha256(run)
    if sha256 in script_entry(algorithm, "sha256") + script_entry(algorithm, "same_network"):
        return True
    kept = versions.kept_script(run.resolve().parent.parent, algorithm, sha256)
    released = script_entry(algorithm, "network")
    return kept.is_file() and versions.digest(network_statements(kept)) == released


def require_network_of(run: Path, script: Path) -> None:
    if digest_of(script) == finishing_sha256(run):
        return
    if (then := read_json(run / "result.json").get("statements")) is None:
        warn(f"{run} keeps no digest of its network, and {script} is not the file that trained it")
        return
    now = [ascii(ast.unparse(each)).encode() for each in network_statements(script)]
    if not all(hashlib.sha256(text).hexdigest()[:10] in then for text in now):
        raise InputError(f"the network in {script} has been edited since it trained {run}")


def require_placed_flags(run: Path, about: dict[str, Any]) -> None:
    known = {*RELEASED["flags"], *about, *about.get("network", {})}
    if unknown := sorted(read_config(run)["args"].keys() - known):
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in unknown)
        raise InputError(
            f"{run} does not record whether {flags} changed its network, so that cannot be "
            "rebuilt. Its scores still open. To analyse it, train it with a copy of today's script"
        )


def require_evidence(run: Path, about: dict[str, Any], script: Path | None) -> None:
    """That `script`, or else our own, has the run's network."""
    if "probe" in about:
        return
    require_placed_flags(run, about)
    if script:
        require_network_of(run, script)
    elif not has_our_network(run):
        raise InputError(f"{run} comes from an edited script, whose network may differ: {ADVICE}")
    elif not versions.is_unedited(algorithm := read_config(run)["algorithm"]):
        raise InputError(f"algos/{algorithm}.py has been edited since it trained {run}: {ADVICE}")


def builder(module: ModuleType, class_names: list[str], about: dict[str, Any]) -> Callable:
    """Makes the network, or on the pendulum a stack of as many agents as it is given."""
    if not (defined := [name for name in class_names if hasattr(module, name)]):
        raise InputError(f"{module.__file__} must define the class {' or '.join(class_names)}")
    network_class = getattr(module, defined[0])
    for name, value in vars(module).items():
        if isinstance(value, type) and network_class in value.__bases__:
            both = f"{module.__file__} defines both {defined[0]} and {name}"
            raise InputError(f"{both}: make the edit in the first")
    layout = about.get("network") or {key: about[key] for key in about if key != "agents"}
    return lambda *agents: network_class(*agents, **layout)
