"""Which version a script's code counts as.

Each script has an integer VERSION, and versions.json has the digest of today's code for it, less
comments. Code with that digest counts as the version, and any other code as its own digest.
"""

import ast
import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

from reproduce.migrations import released

ALGOS = Path(__file__).parents[2] / "algos"
TABLE = json.loads(Path(__file__).with_suffix(".json").read_bytes())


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


@cache
def code_digest(source: bytes) -> str:
    return digest(ast.parse(source).body)


def method_label(name: str) -> str:
    """What the table's code for one of algos/methods/ counts as."""
    return f"{name} version {TABLE['methods'][name]['VERSION']}"


def is_unedited(algorithm: str) -> bool:
    source = (ALGOS / f"{algorithm}.py").read_bytes()
    return bool(code_digest(source) == TABLE["scripts"][algorithm])


def kept_script(results: Path, algorithm: str, script_sha256: str) -> Path:
    """Where `reproduce` keeps the very file that it trained with."""
    return results / "scripts" / script_sha256 / f"{algorithm}.py"


@cache
def our_checksums() -> set[str]:
    """Of the files in algos/, less its methods and any script that has been edited."""
    scripts = TABLE["scripts"]
    files = [x for x in ALGOS.glob("*.py") if x.stem not in scripts or is_unedited(x.stem)]
    return {hashlib.sha256(file.read_bytes()).hexdigest() for file in files}


def code_label(config: dict[str, Any]) -> str:
    """What trained a run: "ppo_cssc.py" for version 1 of our script, and else with more words."""
    if "code" in config:
        own = sorted(set(config["code"].values()) - our_checksums())
    else:
        own = released.own_code(config)
    words = [f"{config['algorithm']}.py"]
    if (version := config.get("version", 1)) != 1:
        words.append(f"version {version}")
    if own:
        words.append(hashlib.sha256(" ".join(own).encode()).hexdigest()[:10])
    return " ".join(words)
