"""The image under real Podman and Apptainer, as a non-root user.

Run it as root, with a base image that Podman has, and any further options for the build:

    debootstrap --variant=minbase bookworm base && tar -C base -c . | podman import - base
    python -m tests.checks.image localhost/base
"""

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

from reproduce.measures.runs import ATTEMPTS
from tests.analysis.support import replaced
from tests.checks.kills import TARGET, training
from tests.reproduce.commands import test_your_method as page
from tests.support import ROOT, result

IMAGE, USER = "localhost/action-clusters-check", "4321:4321"


def build(folder, base, options):
    """From a clone that only its owner can read, with a results folder in it."""
    clone = folder / "clone"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True, umask=0o077)
    (clone / "out").mkdir()
    (clone / "out" / "secret").touch()
    engine = folder / "podman"
    engine.write_text(f'#!/bin/sh\nshift\nexec podman build {" ".join(options)} "$@"')
    engine.chmod(0o755)
    words = ["docker-build", f"DOCKER={engine}", f"BASE={base}", f"IMAGE={IMAGE}"]
    subprocess.run(["make", *words], cwd=clone, check=True)


def start(results, *command):
    results.mkdir(exist_ok=True)
    results.chmod(0o777)
    words = [ROOT / "container", "run", "--network", "none", "--user", USER, IMAGE, *command]
    variables = {"DOCKER": "podman", "RESULTS": str(results), "DEVICE": "cpu"}
    return start_alone(words, env=os.environ | variables)


def start_alone(words, **options):
    # A shell's background jobs ignore Ctrl-C, and so would all that they start.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(words, process_group=0, **options)


def stop_and_resume(results, begin, number):
    process = begin()
    while process.poll() is None and not training(results):
        time.sleep(0.1)
    process.send_signal(number)
    assert process.wait() and list(results.glob("runs/*/checkpoint.pt"))
    assert begin().wait() == 0
    assert any(result(run)["resumes"] for run in results.glob("runs/*"))
    print(f"passed: {number.name} saves, and the same command resumes", flush=True)


def under_podman(folder):
    results = folder / "my résults"
    assert start(results, "test", "!", "-e", "/kit/out").wait() == 0
    assert start(results, "make", "reproduce-table2", "SCALE=smoke").wait() == 0
    record = next(results.glob(f"runs/*/{ATTEMPTS}"))
    assert json.loads(record.read_text())["attempts"][0]["git_commit"]
    assert record.stat().st_uid == 4321
    assert start(results, "make", "verify").wait() == 0
    stopped = folder / "stopped"
    stop_and_resume(stopped, lambda: start(stopped, "make", *TARGET), signal.SIGINT)


def your_method():
    """The commands of docs/your-method.md at a tiny size, as a script for a shell."""
    tiny = [*page.TINY, ("--seeds 1", "--seeds 1 --scale smoke")]
    return [
        page.COPY,
        replaced(page.SWEEP, *tiny),
        replaced(page.AT_SCALE, ("sweep", "plan sweep")),
        shlex.join(["python", "-c", page.FILM]),
    ]


def tensorboard_runs(port, shell):
    while shell.poll() is None:
        with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/data/runs", timeout=5) as answer:
            if runs := json.load(answer):
                return runs
        time.sleep(1)
    return []


def in_the_shell(clone):
    """What `make docker-shell` opens, in a checkout that belongs to the user."""
    steps = ["set -ex", "touch pyproject.toml", "make setup", *your_method()]
    few = "--episodes 2 --blind-episodes 2"
    steps += [f"python -m analysis.evaluate results/runs/*/ --script mine.py {few}"]
    steps += ["exec tensorboard --logdir results/runs --bind_all"]
    (clone / "page.sh").write_text("\n".join(steps))
    (clone / "results").mkdir(exist_ok=True)
    subprocess.run(["chown", "-R", USER, clone], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    variables = {"DOCKER": "podman", "IMAGE": IMAGE, "DEVICE": "cpu", "PORT": str(port)}
    words = ["./container", "shell", "--user", USER]
    shell = start_alone(words, cwd=clone, env=os.environ | variables, stdin=subprocess.PIPE)
    with shell.stdin:
        shell.stdin.write(b"exec bash page.sh")
    runs = tensorboard_runs(port, shell)
    shell.terminate()
    shell.wait()
    assert runs
    assert (clone / "mine.py").read_text().endswith(page.METHOD)
    for name in ("mine.py", "results/sweeps/mine.tex", "mine.gif", "evaluation.csv"):
        assert (clone / name).stat().st_uid == 4321
    print("passed: docs/your-method.md runs in the shell, and TensorBoard answers", flush=True)


def under_apptainer(folder):
    subprocess.run(["podman", "save", "--output", "kit.tar", IMAGE], cwd=folder, check=True)
    words = ["apptainer", "build", "kit.sif", "docker-archive:kit.tar"]
    subprocess.run(words, cwd=folder, check=True)
    stop_and_resume_the_sif(folder)


def stop_and_resume_the_sif(folder):
    """As an ordinary user, and by the signal that Slurm sends."""
    folder.chmod(0o777)
    words = ["apptainer", "exec", "kit.sif", "reproduce", "figure1", "--paper", "distill"]
    words += ["--seeds", "1", "--budget", "0.02"]
    options = {"cwd": folder, "user": "nobody", "group": "nogroup", "extra_groups": []}
    options["env"] = {"PATH": os.environ["PATH"]}
    stop_and_resume(folder / "results", lambda: start_alone(words, **options), signal.SIGTERM)


def main(base, *options):
    folder = Path(tempfile.mkdtemp())
    print(f"working in {folder}, which is removed if all goes well", flush=True)
    build(folder, base, options)
    under_podman(folder)
    in_the_shell(folder / "clone")
    under_apptainer(folder)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
