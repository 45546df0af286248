"""Which version a measurement's code counts as, by the same rule as a script's.

Its code is the measuring function and all that it uses in analysis/ and in this folder.
"""

import ast
import inspect
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from analysis.runs.versions import TABLE, digest


def measures(thing: Any) -> bool:
    """Whether this function or class is ours, and could bear on a number."""
    module = str(getattr(thing, "__module__", ""))
    return module.startswith(("analysis.", "reproduce.measures.")) and module != "analysis.files"


def used_by(tree: ast.AST, scope: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The global names in `tree`, and the attributes that it takes of modules, with values."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id in scope and not node.id.startswith("__"):
            yield node.id, scope[node.id]
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            module = scope.get(node.value.id)
            if inspect.ismodule(module) and module.__name__.startswith("analysis."):
                yield node.attr, getattr(module, node.attr)


@cache
def definitions(module: str) -> dict[str, ast.stmt]:
    tree = ast.parse(Path(str(sys.modules[module].__file__)).read_bytes())
    return {x.name: x for x in tree.body if isinstance(x, ast.FunctionDef | ast.ClassDef)}


@cache
def code_digest(function: Callable[..., Any]) -> str:
    parts, waiting = dict[str, ast.stmt](), [function]
    while waiting:
        thing = inspect.unwrap(waiting.pop())
        if (key := f"{thing.__module__}.{thing.__name__}") in parts:
            continue
        parts[key] = definitions(thing.__module__)[thing.__name__]
        for name, value in used_by(parts[key], vars(sys.modules[thing.__module__])):
            if callable(value) and measures(value):
                waiting.append(value)
            elif isinstance(value, int | float | str | tuple | list | dict) and value is not TABLE:
                parts[name] = ast.Assert(ast.Constant(repr(value)))
    return digest([parts[key] for key in sorted(parts)])


def version(function: Callable[..., Any]) -> str:
    """What a measurement stores of its code: "version N", or the digest of any other code."""
    entry = TABLE["measurements"].get(function.__name__, {})
    own = code_digest(function)
    return f"version {entry['VERSION']}" if own == entry.get("digest") else own
