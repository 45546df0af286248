import json
import os

import joblib
import pytest

from reproduce.runner import gpus, machine


@pytest.fixture
def programs(monkeypatch, tmp_path):
    """Puts shell scripts first on the PATH."""

    def install(**scripts):
        (folder := tmp_path / "bin").mkdir(exist_ok=True)
        for name, text in scripts.items():
            (folder / name.replace("_", "-")).write_text(f"#!/bin/sh\n{text}")
            (folder / name.replace("_", "-")).chmod(0o755)
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    return install


@pytest.fixture
def large_machine(monkeypatch):
    """16 cores and 256 GB, with no limit on threads."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 16)
    monkeypatch.setattr(machine, "memory_mb", lambda: 256_000)


@pytest.fixture
def cards(monkeypatch, programs, large_machine):
    """Puts cards in that machine."""

    def install(count=1, gb=40, mode="Default"):
        programs(nvidia_smi=f"echo {mode}")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        found = json.dumps([["A100", gb * 1_024, True]] * count)
        monkeypatch.setattr(gpus, "PROBE", f"print({found!r})")

    return install
