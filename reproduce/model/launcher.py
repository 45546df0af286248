"""Is copied into a frozen folder as __main__.py, and runs the script there.

The folder's modules are found first, whatever a script puts at the front of `sys.path`.
"""

import runpy
import sys
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path

FOLDER = Path(__file__).resolve().parent


class FrozenModules:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        stem = FOLDER.joinpath(*name.split("."))
        for file in (stem / "__init__.py", stem.with_suffix(".py")):
            if file.is_file() and file.resolve() == file:  # Links lead to what is not frozen.
                return spec_from_file_location(name, file)
        return None


if __name__ == "__main__":
    sys.meta_path.insert(0, FrozenModules())
    runpy.run_path(str(FOLDER / "__script__.py"), run_name="__main__")
