"""The script that a sweep names: one of ours, or an edited copy with the files that it imports."""

import ast
import re
from pathlib import Path

from analysis.files import digest_of, read_file, stop
from analysis.networks.rebuild import run_script
from reproduce.model.scripts import SCRIPTS, Script, record_for_copy


def load_script(text: str) -> Script:
    file = Path(text).expanduser()
    if not file.is_file():
        if (name := text.lower().removeprefix("algos/").removesuffix(".py")) not in SCRIPTS:
            stop(f"{text} is neither a file nor one of {', '.join(SCRIPTS)}")
        return SCRIPTS[name]
    source = read_file(file, Path.read_bytes)
    module = run_script(file.resolve())
    algorithm = getattr(getattr(module, "Args", None), "algorithm", "")
    if not re.fullmatch(r"\w+", algorithm, re.ASCII):
        stop(f"{file} must keep our scripts' Args, with one plain word as its `algorithm`")
    return record_for_copy(module, source)


def imported_files(file: Path, folder: Path) -> set[Path]:
    """The modules and packages under `folder` that `file` imports."""
    paths = []
    for node in ast.walk(read_file(file, lambda file: ast.parse(file.read_bytes()))):
        if isinstance(node, ast.Import):
            paths += [folder.joinpath(*alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = file.parents[node.level - 1] if node.level else folder
            module = start.joinpath(*(node.module or "").split("."))
            paths += [module / alias.name for alias in node.names]
    inside = {each for path in paths for each in (path, *path.parents) if folder in each.parents}
    files = {path.with_suffix(".py") for path in inside} | {path / "__init__.py" for path in inside}
    return set(filter(Path.is_file, files))


def helper_digests(script: Script) -> list[str]:
    """Of the files beside a script that it imports, directly or through each other."""
    waiting, found = imported_files(script.file, script.file.parent), set[Path]()
    while waiting:
        found.add(file := waiting.pop())
        waiting |= imported_files(file, script.file.parent) - found
    return [digest_of(file) for file in sorted(found)]
