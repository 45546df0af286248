"""Installs into new virtual environments, outside the checkout: python -m tests.checks.installs

It downloads packages, and installs the last commit for the git URL.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import tyro

from tests.support import ALL_SCRIPTS, ROOT, command, result, tiny_settings, train_experts


def _run(folder, *words, **environment):
    subprocess.run(
        words, cwd=folder, env=os.environ | environment, stdout=subprocess.DEVNULL, check=True
    )


def _install(folder, *requirements, python=sys.executable):
    """Into the environment of `folder`, which is made if it is new. Returns its Python."""
    if not folder.exists():
        _run(None, python, "-m", "venv", folder / "venv")
    own = folder / "venv" / "bin" / "python"
    _run(folder, own, "-m", "pip", "install", "--quiet", *requirements)
    return own


def _package(folder, source, *pins, python=sys.executable):
    program = _install(folder, source, *pins, python=python).with_name("reproduce")
    _run(folder, program, "table2", "--scale", "smoke")
    _run(folder, program, "report", "--scale", "smoke")
    page = (folder / "results" / "smoke" / "report.html").read_text()
    assert "<h4>Yours</h4>" in page and "<h4>Recorded</h4>" in page
    print(f"{source}: Table 2 and the report work", flush=True)


def _header(script):
    text = re.search(r"# /// script\n(.*?)# ///", Path(script).read_text(), re.DOTALL)[1]
    return tomllib.loads(text.replace("# ", ""))["dependencies"]


def _scripts(folder, experts):
    """Fewest dependencies first, so that one growing environment holds just each script's."""
    installed = set()
    for name in sorted(ALL_SCRIPTS, key=lambda name: len(_header(ALL_SCRIPTS[name].__file__))):
        listed = set(_header(ALL_SCRIPTS[name].__file__))
        assert installed <= listed
        installed = listed
        python = _install(folder, *installed)
        script = shutil.copy(ALL_SCRIPTS[name].__file__, folder)
        _run(folder, *command(python, script, tiny_settings(name, experts) | {"run_dir": name}))
        print(f"{name}.py alone: {result(folder / name)['steps']} steps", flush=True)
    _install(folder, "wandb")
    for name in ALL_SCRIPTS:
        settings = tiny_settings(name, experts) | {"run_dir": f"{name}-tracked", "track": True}
        offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
        _run(folder, *command(python, f"{name}.py", settings), **offline)
        (record,) = folder.glob("wandb/latest-run/*.wandb")
        assert b"charts/SPS" in record.read_bytes() and name.encode() in record.read_bytes()
        print(f"{name}.py --track: its metrics are in the offline record", flush=True)


def main(other_python: str = "python3.12"):
    """The wheel and the pins go onto `other_python`, and the rest onto this Python."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _scripts(folder / "scripts", train_experts(folder / "experts"))
        _package(folder / "git", f"git+{ROOT.as_uri()}")
        _run(folder, sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", ROOT)
        pins = "--requirement", ROOT / "requirements.txt"
        _package(folder / "wheel", *folder.glob("*.whl"), *pins, python=other_python)


if __name__ == "__main__":
    tyro.cli(main)
