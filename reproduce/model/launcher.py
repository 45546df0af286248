"""Is copied into a frozen folder as __main__.py, and runs the script there on the modules there."""

import json
import runpy
import shutil
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from tempfile import TemporaryDirectory


class FrozenModules:
    """Finds them first, whatever a script puts at the front of `sys.path`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        stem = self.folder.joinpath(*name.split("."))
        for file in (stem / "__init__.py", stem.with_suffix(".py")):
            if file.is_file() and file.resolve() == file:  # Links lead to what is not frozen.
                return spec_from_file_location(name, file)
        return None


def run_in(folder: Path) -> None:
    """Code finds its data by `__file__`, so it runs among links to all that lay beside it."""
    shutil.copytree(Path(__file__).parent, folder, dirs_exist_ok=True)
    for place, origin in json.loads((folder / "__origins__.json").read_bytes()):
        for path in Path(origin).glob("*"):
            if path.name != "__pycache__":
                with suppress(FileExistsError):
                    (folder / place / path.name).symlink_to(path)
    sys.path[0] = str(folder)
    sys.meta_path.insert(0, FrozenModules(folder))
    runpy.run_path(str(folder / "__script__.py"), run_name="__main__")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        run_in(Path(temporary).resolve())
