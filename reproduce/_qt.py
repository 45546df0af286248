"""Procgen draws with the system's Qt 5. `python -m reproduce._qt` installs it where it may."""

import os
import shutil
import subprocess

from algos.rainbow_cssc import _require_qt


def ensure(install: bool) -> None:
    """Stop with the command that installs Qt, unless it is there or root may run that command."""
    try:
        _require_qt()
    except SystemExit:
        if not (install and os.geteuid() == 0 and shutil.which("apt-get")):
            raise
        print("installing Qt 5, which Procgen needs", flush=True)
        for words in (["update"], ["install", "-y", "--no-install-recommends", "libqt5gui5"]):
            quiet = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
            if subprocess.run(
                ["apt-get", "-qq", *words], env=quiet, stdout=subprocess.DEVNULL
            ).returncode:
                raise


if __name__ == "__main__":
    ensure(install=True)
