"""Kills each script, and then make, at random moments: python -m tests.checks.kills

The tests run short forms of the same functions.
"""

import contextlib
import csv
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import tyro

from tests.support import FORKS, SCRIPTS, make, result, start_make, tiny_settings, train_experts

_LONGER = {
    "c51_pendulum_madelon": {"total_timesteps": 1_600},
    "distill_pendulum_madelon": {"total_timesteps": 1_600},
    "rainbow_expert": {"total_timesteps": 160, "batch_size": 4},
    "distill_amn": {"total_timesteps": 80, "batch_size": 4},
    "rainbow_cssc": {
        "env_id": "pong",
        "max_episode_steps": 10,
        "total_timesteps": 320,
        "eval_frequency": 128,
    },
    "ppo_cssc": {"env_id": "fruitbot", "total_timesteps": 640, "eval_frequency": 256},
}
# Two runs of pendulum experts and one of their students, each training for some seconds.
TARGET = ["reproduce-figure1", "PAPER=distill", "SEEDS=1", "BUDGET=0.02"]


def _train(args):
    torch.set_num_threads(1)
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        SCRIPTS[args.algorithm].train(args)


def train_until_written(args, file_name):
    """Kill this process just before that file of its run would appear."""

    def kill_at_rename(event, details):
        if event == "os.rename" and Path(details[1]).name == file_name:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(kill_at_rename)
    _train(args)


def _rows(run):
    text = (run / "episodes.csv").read_text()
    assert text.endswith("\n")
    _, *rows = csv.reader(text.splitlines())
    return [
        (int(step), task, split, float(score), int(length))
        for step, _, task, split, score, length in rows
    ]


def assert_whole(run, reference):
    """`run` is finished, and its log has neither torn nor repeated rows."""
    assert result(run)["steps"] == result(reference)["steps"]
    assert not (run / ".unfinished").exists()
    if "pendulum" in (run / "config.json").read_text().partition('"args"')[0]:
        for file in ("model.safetensors", "episodes.csv"):
            assert (run / file).read_bytes() == (reference / file).read_bytes(), run / file
        return
    # A resumed pixel run plays other episodes, but no step twice, and the same evaluations.
    rows, expected = _rows(run), _rows(reference)
    assert [row[0] for row in rows] == sorted(row[0] for row in rows)
    assert [r[:3] for r in rows if r[2] != "train"] == [r[:3] for r in expected if r[2] != "train"]
    played = 0
    for step, _, split, _, length in rows:
        played += length * (split == "train")
        assert played <= step


def kill_script(name, experts, folder, kills, rng):
    """Run after run, kill and start again until it finishes. Every other kill aims at a save."""
    settings = tiny_settings(name, experts) | _LONGER[name] | {"checkpoint_seconds": 0.2}
    whole = SCRIPTS[name].Args(**settings, cuda=False, run_dir=folder / "whole")
    (process := FORKS.Process(target=_train, args=[whole])).start()
    started = time.monotonic()
    process.join()
    counts, duration = Counter(), time.monotonic() - started
    while counts["kills"] < kills or not counts["resumes"]:
        args = replace(whole, run_dir=folder / f"cut{counts['runs']}")
        saving = args.run_dir / ".unfinished"
        while True:
            (process := FORKS.Process(target=_train, args=[args])).start()
            if counts["kills"] < kills or not (
                counts["resumes"] or (args.run_dir / "checkpoint.pt").exists()
            ):
                process.join(rng.uniform(0, duration))
                while counts["kills"] % 2 and process.is_alive() and not saving.exists():
                    time.sleep(0.0005)
                process.kill()
            process.join()
            if process.exitcode != -signal.SIGKILL:
                break
            counts.update({"kills": 1, "during a save": int(saving.exists())})
        assert process.exitcode == 0
        assert_whole(args.run_dir, whole.run_dir)
        counts.update({"runs": 1, "resumes": len(result(args.run_dir)["resumes"])})
    return counts


def _child(process):
    return int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()[0])


WAYS = {
    "Ctrl-C": lambda process: os.killpg(process.pid, signal.SIGINT),
    "kill -9 of everything": lambda process: os.killpg(process.pid, signal.SIGKILL),
    "SIGTERM to make": lambda process: process.terminate(),
    "kill -9 of make alone": lambda process: process.kill(),
    "kill -9 of reproduce alone": lambda process: os.kill(_child(process), signal.SIGKILL),
}


def training(results):
    """How many times a script has begun or resumed a run."""
    logs = "".join(log.read_text(errors="replace") for log in results.glob("logs/*.log"))
    return logs.count("training on ") + logs.count("resuming on ")


def interrupt_make(results, way, ready):
    """Interrupt make once `ready()`. False if it ended first."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = start_make(*TARGET, f"RESULTS={results}", **quiet)
    while process.poll() is None and not ready():
        time.sleep(0.05)
    if interrupted := process.poll() is None:
        WAYS[way](process)
    process.wait()
    return interrupted


def kill_make(folder, rounds, rng):
    counts, whole, started = Counter(), folder / "whole", time.monotonic()
    assert make(*TARGET, f"RESULTS={whole}").returncode == 0
    seconds = time.monotonic() - started
    for number, way in enumerate([*WAYS] * rounds):
        results, end = folder / f"cut{number}", time.monotonic() + rng.uniform(0.1, 0.8) * seconds
        counts[way] += interrupt_make(results, way, lambda end=end: time.monotonic() > end)
        answer = make(*TARGET, f"RESULTS={results}")
        assert answer.returncode == 0, answer.stderr
        for run in whole.glob("runs/*"):
            assert_whole(results / "runs" / run.name, run)
    assert all(counts.values()), f"make had ended before it could be killed: {counts}"
    return counts


def main(kills: int = 20, rounds: int = 2, seed: int = 0):
    """Kill each script `kills` times, and make `rounds` times in each way."""
    os.environ |= {"OMP_NUM_THREADS": "1", "TQDM_DISABLE": "1"}
    rng = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as name:
        with contextlib.redirect_stdout(sys.stderr):
            experts = train_experts(Path(name, "experts"))
        for script in SCRIPTS:
            print(
                script,
                dict(kill_script(script, experts, Path(name, script), kills, rng)),
                flush=True,
            )
        if rounds:
            print("make", dict(kill_make(Path(name, "make"), rounds, rng)))


if __name__ == "__main__":
    tyro.cli(main)
