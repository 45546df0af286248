"""The device, the memory limit, and machines unlike this one, through stand-ins."""

import ctypes
import json
import os
import platform
import shutil
from dataclasses import replace

import pytest
import torch

from algos import c51_pendulum_madelon as c51
from algos import rainbow_expert
from tests.support import ALL_SCRIPTS, tiny_settings, watch_updates


@pytest.fixture
def args(tmp_path):
    return c51.Args((1,), total_timesteps=200, run_dir=tmp_path)


@pytest.mark.parametrize("name", ALL_SCRIPTS)
def test_require_cuda_stops_before_anything_is_written(name, experts, tmp_path):
    script, settings = ALL_SCRIPTS[name], tiny_settings(name, experts)
    with pytest.raises(SystemExit, match=r"--require-cuda is given, but PyTorch .* no usable GPU"):
        script.train(script.Args(**settings, require_cuda=True, run_dir=tmp_path))
    assert [file.name for file in tmp_path.iterdir()] == [".lock"]


def test_a_run_finished_on_a_cpu_is_the_same_run_with_require_cuda(args, capsys):
    c51.train(args)
    c51.train(replace(args, require_cuda=True))
    assert capsys.readouterr().out.endswith("is finished\n")


@pytest.mark.parametrize("cuda", [True, False])
def test_only_an_unasked_fall_back_to_the_cpu_warns(cuda, args, monkeypatch, capsys):
    monkeypatch.setattr(shutil, "which", lambda program: program == "nvidia-smi")
    assert c51.choose_device(replace(args, cuda=cuda)).type == "cpu"
    assert ("warning: using the CPU" in capsys.readouterr().err) == cuda


def test_a_card_that_the_build_cannot_run_on_is_named(args, monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    with pytest.raises(SystemExit, match=r"cannot run on this GPU; .*no kernel image"):
        c51.train(args)


def test_cudnn_benchmark_lasts_for_the_run_and_is_no_setting(tmp_path, monkeypatch):
    plain = rainbow_expert.Args("maze", 1, 1, 12, "small", learning_starts=8, final_episodes=0)
    tuned, seen = replace(plain, cudnn_benchmark=True, run_dir=tmp_path), []
    watch_updates(
        rainbow_expert, monkeypatch, lambda *_: seen.append(torch.backends.cudnn.benchmark)
    )
    rainbow_expert.train(tuned)
    assert [*seen, torch.backends.cudnn.benchmark] == [True, False]
    assert rainbow_expert.run_settings(tuned) == rainbow_expert.run_settings(plain)


@pytest.mark.parametrize("name", ALL_SCRIPTS)
def test_a_run_prints_its_device_and_needs_no_proc_no_mallopt_and_no_git(
    name, experts, tmp_path, monkeypatch, capsys
):
    script, settings = ALL_SCRIPTS[name], tiny_settings(name, experts)
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    monkeypatch.setattr(ctypes, "CDLL", lambda library: object())
    monkeypatch.setenv("GIT_COMMIT", "abc123")
    run = script.train(script.Args(**settings, run_dir=tmp_path))
    assert capsys.readouterr().out.startswith("device: cpu\n")
    config = json.loads((run / "config.json").read_text())
    assert config["hardware"]["cpu"] == platform.machine()
    assert config["git_commit"] == "abc123"


@pytest.mark.parametrize(
    ("groups", "files", "slurm", "expected"),
    [
        ("0::/", {"memory.max": "500\n"}, {}, 500),
        ("0::/job/step", {"job/memory.max": "300\n", "job/step/memory.max": "max\n"}, {}, 300),
        ("5:cpu:/a\n4:memory:/b/c", {"memory/b/memory.limit_in_bytes": "200\n"}, {}, 200),
        ("4:memory:/docker/id", {"memory/memory.limit_in_bytes": "100\n"}, {}, 100),
        ("", {}, {"MEM_PER_NODE": "7"}, 7 * 2**20),
        ("", {}, {"MEM_PER_CPU": "3", "CPUS_ON_NODE": "4"}, 12 * 2**20),
        ("0::/", {"other/memory.max": "1\n"}, {"MEM_PER_NODE": "0"}, 10**10),
    ],
)
def test_the_tightest_memory_limit_counts(groups, files, slurm, expected, tmp_path, monkeypatch):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(os, "sysconf", lambda name: 10**5)
    monkeypatch.setattr(os, "environ", {f"SLURM_{name}": value for name, value in slurm.items()})
    assert c51.memory_limit(tmp_path) == expected
