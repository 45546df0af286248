"""Procgen draws with the system's Qt 5. Run as a module, this installs it where it may."""

import os
import shutil
import subprocess

from analysis.files import stop

MISSING = "Procgen needs Qt 5. On Debian or Ubuntu: sudo apt-get install libqt5gui5"


def loads() -> bool:
    try:
        from envpool.procgen import ProcgenEnvSpec  # noqa: F401
    except ImportError:
        return False
    return True


def can_install() -> bool:
    return os.geteuid() == 0 and bool(shutil.which("apt-get"))


def ensure(install: bool) -> None:
    """Stop with the command that installs Qt, unless it is there or root may run that command."""
    if loads():
        return
    if not (install and can_install()):
        stop(MISSING)
    print("installing Qt 5, which Procgen needs", flush=True)
    for words in (["update"], ["install", "-y", "--no-install-recommends", "libqt5gui5"]):
        quiet = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        if subprocess.run(
            ["apt-get", "-qq", *words], env=quiet, stdout=subprocess.DEVNULL
        ).returncode:
            stop(MISSING)


if __name__ == "__main__":
    ensure(install=True)
