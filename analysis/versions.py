"""Which versions of our training scripts learn the same, and which have the same network.

A run names its script only by a SHA-256, so versions.csv lists what each one was. After editing a
script in algos/, add the new version to that list:

python -m analysis.versions
"""

import ast
import csv
import hashlib
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import tyro

from analysis.files import stop

__all__ = ["learns_the_same"]

ALGOS = Path(__file__).parents[1] / "algos"
LIST = Path(__file__).with_suffix(".csv")


class Version(NamedTuple):
    algorithm: str
    sha256: str  # Of the file.
    code: str  # A digest that ignores comments, docstrings and layout.
    network: str  # The same, of the modules alone and of what they call.
    learns_as: str  # The `code` of the first version that learnt the same.
    computes_as: str  # The `network` of the first version that made the same of its weights.


def is_prose(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def outline(node: Any) -> Any:
    """A syntax tree less its docstrings. Unlike `ast.dump`, it is the same in every Python."""
    if isinstance(node, list):
        return [outline(each) for each in node if not is_prose(each)]
    if isinstance(node, ast.JoinedStr):  # Some Pythons pad an f-string with empty pieces.
        return ["f", *(outline(part) for part in node.values if getattr(part, "value", 0) != "")]
    if isinstance(node, ast.AST):
        fields = [field for field in ast.iter_fields(node) if field[1] not in (None, [])]
        return [type(node).__name__, *((name, outline(value)) for name, value in fields)]
    return node


def digest(statements: list[ast.stmt]) -> str:
    return hashlib.sha256(ascii(outline(statements)).encode()).hexdigest()[:12]


def names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def network_statements(script: list[ast.stmt]) -> list[ast.stmt]:
    """The classes that derive from `nn`'s, and every definition that they lead to, by name."""
    definitions: dict[str, ast.stmt] = {}
    waiting = []
    for statement in script:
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


@cache
def describe(algorithm: str, source: bytes) -> Version:
    """A version that is like no other."""
    script = ast.parse(source).body
    code, network = digest(script), digest(network_statements(script))
    return Version(algorithm, hashlib.sha256(source).hexdigest(), code, network, code, network)


def relate(version: Version, others: list[Version]) -> Version:
    """`version`, with what is known of any of `others` that has its code or its network."""
    for other in others:
        if other.code == version.code:
            version = version._replace(learns_as=other.learns_as)
        if other.network == version.network:
            version = version._replace(computes_as=other.computes_as)
    return version


def scripts() -> list[str]:
    return sorted(file.stem for file in ALGOS.glob("*.py") if b"\nclass Args" in file.read_bytes())


def listed(algorithm: str) -> list[Version]:
    rows = csv.reader(LIST.read_text().splitlines())
    return [Version(*row) for row in rows if row[0] == algorithm]


def then_and_now(algorithm: str, script_sha256: str) -> tuple[Version, Version] | None:
    """That version and today's, or None if that one is unknown."""
    file = ALGOS / f"{algorithm}.py"
    if file not in ALGOS.iterdir():
        return None
    known = listed(algorithm)
    now = relate(describe(algorithm, file.read_bytes()), known)
    return next(((then, now) for then in [now, *known] if then.sha256 == script_sha256), None)


def learns_the_same(algorithm: str, script_sha256: str) -> bool:
    """Whether a run begun by that version of our script learnt, on a CPU, what today's would."""
    pair = then_and_now(algorithm, script_sha256)
    return pair is not None and pair[0].learns_as == pair[1].learns_as


def has_our_network(algorithm: str, script_sha256: str) -> bool:
    """Whether today's script makes of a run's weights what that version made of them."""
    pair = then_and_now(algorithm, script_sha256)
    return pair is not None and pair[0].computes_as == pair[1].computes_as


def network_is_unedited(algorithm: str) -> bool:
    return has_our_network(algorithm, listed(algorithm)[0].sha256)


def history(algorithm: str) -> Iterator[bytes]:
    """Every committed version of a script, oldest first, and then the file as it is."""

    def git(*words: str) -> bytes:
        return subprocess.check_output(["git", "-C", ALGOS, *words])

    file = f"./{algorithm}.py"
    commits = git("rev-list", "--reverse", "--topo-order", "--full-history", "HEAD", "--", file)
    for commit in commits.decode().split():
        yield git("show", f"{commit}:{file}")
    yield (ALGOS / file).read_bytes()


def main(new_learning: tuple[str, ...] = (), new_network: tuple[str, ...] = ()) -> None:
    """List the scripts' new versions. Each learns what the one before it did, unless named here.

    Args:
        new_learning: scripts, such as ppo_cssc, whose edits change what a run learns
        new_network: scripts whose edits also change what their network makes of the same weights
    """
    if unknown := {*new_learning, *new_network} - set(scripts()):
        stop(f"no script is named {', '.join(sorted(unknown))}; there are {', '.join(scripts())}")
    rows = [",".join(Version._fields)]
    for algorithm in scripts():
        known = listed(algorithm)
        for source in history(algorithm):
            version = describe(algorithm, source)
            if any(other.sha256 == version.sha256 for other in known):
                continue
            if known and algorithm not in new_network:
                version = version._replace(computes_as=known[-1].computes_as)
                if algorithm not in new_learning:
                    version = version._replace(learns_as=known[-1].learns_as)
            known.append(version := relate(version, known))
            print(f"{algorithm} {version.sha256[:10]} learns as {version.learns_as}")
        rows += map(",".join, known)
    LIST.write_text("\n".join(rows) + "\n")


if __name__ == "__main__":
    tyro.cli(main)
