"""Copies of a script and of the user's modules, which jobs run so that no edit reaches them."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from analysis.files import write_atomically
from analysis.runs.versions import ALGOS

LAUNCHER = Path(__file__).with_name("launcher.py").read_bytes()


class Module(NamedTuple):
    name: str
    file: Path
    source: bytes  # As it was read, once, for both a run's name and its job.

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.source).hexdigest()

    @property
    def place(self) -> Path:
        """Its file, from a folder on the search path."""
        stem = Path(*self.name.split("."))
        return stem / "__init__.py" if self.file.stem == "__init__" else stem.with_suffix(".py")


def write_copy(file: Path, source: bytes) -> Path:
    if not file.exists() or file.read_bytes() != source:
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, lambda path: path.write_bytes(source))
    return file


def freeze(modules: Sequence[Module], results: Path) -> Path:
    """Returns the program that runs the module named __script__, with the others as its imports."""
    digest = hashlib.sha256(ascii([LAUNCHER, *modules]).encode()).hexdigest()
    folder, origins = results / "scripts" / digest, list[tuple[Path, Path]]()
    for module in modules:
        write_copy(folder / module.place, module.source)
        if not module.file.is_relative_to(ALGOS):  # Ours need no data.
            origins += zip(module.place.parents, module.file.parents, strict=False)
    write_copy(folder / "__origins__.json", json.dumps(origins, default=str).encode())
    return write_copy(folder / "__main__.py", LAUNCHER)
