"""Stand-ins and small settings that several tests share."""

import csv
import inspect
import itertools
import json
import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from algos import (
    c51_pendulum_madelon,
    distill_amn,
    distill_gym,
    distill_pendulum_madelon,
    ppo_cssc,
    ppo_cssc_gym,
    rainbow_cssc,
    rainbow_expert,
)

ROOT = Path(__file__).parents[1]
SCRIPTS = {  # The papers' own.
    script.Args.algorithm: script
    for script in (
        c51_pendulum_madelon,
        distill_pendulum_madelon,
        rainbow_expert,
        distill_amn,
        rainbow_cssc,
        ppo_cssc,
    )
}
ALL_SCRIPTS = SCRIPTS | {"ppo_cssc_gym": ppo_cssc_gym, "distill_gym": distill_gym}


def as_if_alone(hash_code):
    """A run's code is all that is imported, but this project's other modules take no part in it."""
    ours = {"algos", "analysis", "reproduce", "tests", "__main__", "__mp_main__"}
    return lambda: {name: x for name, x in hash_code().items() if name.split(".")[0] not in ours}


for each_script in ALL_SCRIPTS.values():
    each_script.hash_code = as_if_alone(each_script.hash_code)

# New processes that need not import PyTorch again.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["envpool", "torch._dynamo", "tests.support"])


def start_make(*words, environment=(), **options):
    """make, on this virtual environment and in a process group of its own."""
    clean = {name: os.environ[name] for name in ("PATH", "HOME")} | dict(environment)
    command = ["make", f"_VENV={sys.prefix}", "-o", f"{sys.prefix}/.ready", *words]
    # A shell's background jobs ignore Ctrl-C, and so would all that they start.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(command, cwd=ROOT, env=clean, process_group=0, text=True, **options)


def make(*words, **options):
    process = start_make(*words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)
    output = process.communicate()
    return subprocess.CompletedProcess(words, process.returncode, *output)


def command(python, script, settings):
    words = [str(python), str(script)]
    for name, value in settings.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words += [f"--{flag}", *map(str, value if isinstance(value, tuple) else (value,))]
    return words


def train_experts(folder):
    """Barely trained experts on real games, by name."""
    short = {"total_timesteps": 48, "learning_starts": 40, "final_episodes": 1}
    for game in ("pong", "breakout", "bigfish"):
        limit = {} if game == "bigfish" else {"max_episode_steps": 20}
        rainbow_expert.train(rainbow_expert.Args(game, run_dir=folder / game, **short, **limit))
    settings = {"repetitions": 2, "total_timesteps": 600, "run_dir": folder / "pendulum"}
    c51_pendulum_madelon.train(c51_pendulum_madelon.Args((1, 2), **settings))
    settings = {"total_timesteps": 512, "final_episodes": 1, "run_dir": folder / "cartpole"}
    ppo_cssc_gym.train(ppo_cssc_gym.Args(**settings))
    return {run.name: run for run in folder.iterdir()}


def task(env_id, **options):
    return {"name": env_id, "env_id": env_id, "options": options}


def watch_updates(script, monkeypatch, look):
    """Calls `look(update, inputs)` before a pixel script computes its losses from `inputs`.

    `update.call` computes them, and `update.batch` is among the inputs. The other attributes of
    `update` are the variables of `train`.
    """
    maybe_compile = script.maybe_compile

    def watched(function, run):
        call = maybe_compile(function, run)
        if not getattr(function, "__name__", "").endswith("_losses"):
            return call
        variables = dict(inspect.currentframe().f_back.f_locals)

        def look_and_call(*inputs):
            (batch,) = (each for each in inputs if isinstance(each, tuple))
            look(SimpleNamespace(call=call, batch=batch, **variables), inputs)
            return call(*inputs)

        return look_and_call

    monkeypatch.setattr(script, "maybe_compile", watched)


def take_no_fast_path(script, patch):
    """PyTorch's default layout and Adam, and the whole batch at once."""
    adam = torch.optim.Adam

    class PlainEncoder(torch.nn.Sequential):
        def encode(self, observations):
            return self(observations.contiguous().float() / 255)

    patch.setattr(script, "Encoder", PlainEncoder)
    patch.setattr(script, "flush_to_zero", lambda run: None)
    patch.setattr(script, "to_device", lambda network, device: network.to(device))
    patch.setattr(script, "Adam", lambda *given, eps, fused: adam(*given, eps=eps))


def short_expert(env_id, **settings):
    """The arguments of an expert that makes one update, and is not evaluated."""
    short = {"total_timesteps": 8, "learning_starts": 4, "batch_size": 2, "final_episodes": 0}
    return rainbow_expert.Args(env_id, **short | settings)


def result(run):
    return json.loads((run / "result.json").read_text())


def resumed_at(run):
    return [resume["step"] for resume in result(run)["resumes"]]


def episode_rows(run):
    return list(csv.DictReader((run / "episodes.csv").read_text().splitlines()))


def same_weights(run, other):
    ours, theirs = (load_file(each / "model.safetensors") for each in (run, other))
    return ours.keys() == theirs.keys() and all(torch.equal(ours[x], theirs[x]) for x in ours)


def stop_in_iteration(script, args, number, **hooks):
    """Train, with SIGTERM in this iteration of the attempt. True if the run finished first."""
    iterations, end_iteration = itertools.count(1), script.Run.end_iteration

    def counted(run):
        if next(iterations) == number:
            signal.raise_signal(signal.SIGTERM)
        end_iteration(run)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(script.Run, "end_iteration", counted)
        try:
            return bool(script.train(args, **hooks))
        except SystemExit as stop:
            assert stop.code == 128 + signal.SIGTERM
            return False


def tiny_settings(name, experts):
    """A few updates on a real game."""
    evaluation = {
        "encoder": "small",
        "num_envs": 2,
        "eval_episodes": 1,
        "final_episodes": 1,
        "eval_frequency": 32,
    }
    return {
        "c51_pendulum_madelon": {
            "levels": (1, 2, 3),
            "stack_size": 2,
            "total_timesteps": 800,
            "cssc_coef": 0.01,
            "eval_frequency": 400,
        },
        "distill_pendulum_madelon": {
            "experts": (experts["pendulum"],),
            "total_timesteps": 600,
            "learning_starts": 100,
        },
        "rainbow_expert": {
            "env_id": "pong",
            "total_timesteps": 64,
            "learning_starts": 32,
            "max_episode_steps": 10,
            "batch_size": 8,
            "final_episodes": 1,
        },
        "distill_amn": {
            "experts": (experts["breakout"], experts["pong"]),
            "total_timesteps": 32,
            "learning_starts": 16,
            "batch_size": 8,
            "final_episodes": 1,
        },
        "rainbow_cssc": {
            "env_id": "bigfish",
            "total_timesteps": 64,
            "learning_starts": 16,
            "batch_size": 16,
            **evaluation,
        },
        "ppo_cssc": {
            "env_id": "bigfish",
            "total_timesteps": 64,
            "num_steps": 16,
            "num_minibatches": 2,
            "norm_reward": True,
            **evaluation,
        },
        "ppo_cssc_gym": {
            "total_timesteps": 64,
            "num_envs": 2,
            "num_steps": 16,
            "final_episodes": 2,
        },
        "distill_gym": {
            "experts": (experts["cartpole"],),
            "total_timesteps": 24,
            "learning_starts": 8,
            "final_episodes": 2,
        },
    }[name]


class FakePool:
    """EnvPool's protocol: the step after an episode's end ignores its action and only resets."""

    actions = 3

    def __init__(self, env_id, env_seed, start_level=0, **options):
        seeds, self.rng, self.level = env_seed, np.random.default_rng(env_seed), start_level
        self.t, self.over = np.zeros(len(seeds), int), np.zeros(len(seeds), bool)
        self.action_space = SimpleNamespace(n=self.actions)
        self.axes = (0, 1, 2) if env_id.endswith("-v5") else (1, 2, 0)

    def reset(self):
        return np.stack([self.frame(i).transpose(self.axes) for i in range(len(self.t))]), {}

    def step(self, actions, ids):
        rows = []
        for action, i in zip(actions, ids, strict=True):
            outcome = (0.0, False, False) if self.over[i] else self.play(i, action)
            self.t[i] = 0 if self.over[i] else self.t[i] + 1
            self.over[i] = outcome[1] or outcome[2]
            rows.append((self.frame(i).transpose(self.axes), *outcome))
        return *map(np.array, zip(*rows, strict=True)), {}


def scripted(*episodes):
    """Environment i plays `episodes[i]`, a list of (reward, terminated, truncated), over and over.

    A frame is filled with the number of steps taken in its episode.
    """

    class Scripted(FakePool):
        def frame(self, i):
            return np.full((3, 8, 8), self.t[i], np.uint8)

        def play(self, i, action):
            return episodes[i % len(episodes)][self.t[i]]

    return Scripted


class TwoDoors(FakePool):
    """A lit stripe names the right action, twice. Only two right answers pay: 1, at the end.

    Chance scores 1/9. Each level tints the frame and assigns the actions differently.
    """

    def __init__(self, env_id, **options):
        super().__init__(env_id, **options)
        self.cue = np.zeros(len(self.t), int)

    def frame(self, i):
        self.cue[i] = cue = self.rng.integers(3)
        frame = np.zeros((3, 16, 16), np.uint8)
        frame[0, 5 * cue : 5 * cue + 5] = 255
        frame[1], frame[2] = 100 * self.t[i], 255 * (self.level % 2)
        return frame

    def play(self, i, action):
        right, last = action == (self.cue[i] + self.level) % 3, self.t[i] == 1
        return float(right and last), bool(last or not right), False
