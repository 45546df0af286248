"""What `make docker-…` asks of an engine. tests/checks/image.py tries real ones."""

import itertools
import os
import shlex

import pytest

from tests.support import ROOT, make

ENGINE = """#!/bin/bash
case $1 in
  --version) echo "$(basename "$0") version 1" ;;
  info) echo "[name=seccomp $MODE]" ;;
  *) printf '%q ' "$@"; echo ;;
esac
"""


def ask(tmp_path, *words, target="docker-verify", **environment):
    """The words of the engine's two commands, on a machine with GPUs and as user 1000."""
    programs = {"docker": ENGINE, "podman": ENGINE, "nvidia-smi": "#!/bin/sh"}
    for name, text in (programs | {"id": "#!/bin/sh\necho 1000"}).items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    environment["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    results = f"RESULTS={tmp_path / 'my $(results)'}"
    answer = make(target, results, *words, environment=environment)
    assert answer.returncode == 0, answer.stderr
    return [shlex.split(line) for line in answer.stdout.splitlines() if line.endswith(" ")]


def values(words, *flags):
    return [value for flag, value in itertools.pairwise(words) if flag in flags]


@pytest.mark.parametrize(
    ("words", "visible", "expected"),
    [
        ([], None, ["all"]),
        ([], "2", ['"device=2"']),
        ([], "2, 5", ['"device=2,5"']),
        ([], "", []),
        (["DEVICE=cpu"], "2", []),
        (["DOCKER=podman"], "2,5", ["nvidia.com/gpu=2", "nvidia.com/gpu=5"]),
    ],
)
def test_only_the_chosen_gpus_are_passed_through(words, visible, expected, tmp_path):
    _, run = ask(tmp_path, *words, **({} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}))
    assert values(run, "--gpus", "--device") == expected
    assert ("NVIDIA_VISIBLE_DEVICES=void" in values(run, "--env")) == (not expected)


@pytest.mark.parametrize(
    ("engine", "mode", "expected"),
    [
        ("docker", "", ["1000:1000"]),
        ("docker", "name=rootless", ["0:0"]),
        ("podman", "", ["keep-id", "1000:1000"]),
    ],
)
def test_the_results_are_mounted_and_written_as_the_caller(engine, mode, expected, tmp_path):
    build, run = ask(tmp_path, f"DOCKER={engine}", "BASE=mine", MODE=mode)
    assert "BASE=mine" in values(build, "--build-arg")
    assert values(run, "--userns", "--user") == expected
    assert values(run, "--volume") == [f"{tmp_path}/my $(results):/kit/results"]
    assert {"OMP_NUM_THREADS", "NVIDIA_TF32_OVERRIDE", "COMPILE"} <= set(values(run, "--env"))
    assert run[-3:] == ["action-clusters", "make", "verify"]


def test_the_shell_works_in_the_checkout_and_shows_tensorboard_to_this_machine_alone(tmp_path):
    _, run = ask(tmp_path, "PORT=7007", target="docker-shell")
    assert f"{ROOT}:/kit" in values(run, "--volume")
    assert values(run, "--user") == ["1000:1000"]
    assert values(run, "--gpus") == ["all"]
    assert values(run, "--publish") == ["127.0.0.1:7007:6006"]
    assert "--interactive" in run
    assert run[-3:] == ["action-clusters", "bash", "--norc"]


def test_the_image_is_a_cuda_image_that_refuses_no_driver():
    """NVIDIA's bases refuse a driver that is older than their CUDA, unless that check is off."""
    words = (ROOT / "Dockerfile").read_text().split()
    assert "BASE=nvidia/cuda:13.0.1-base-ubuntu24.04" in words
    assert {"NVIDIA_DISABLE_REQUIRE=true", "NVIDIA_DRIVER_CAPABILITIES=compute,utility"} <= {*words}


def test_the_workflow_tests_on_pytorchs_cpu_build():
    steps = (ROOT / ".github/workflows/ci.yml").read_text().partition("run: .ci/run")[0]
    assert "--torch-backend cpu" in steps
