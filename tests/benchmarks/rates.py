"""The seconds that each unit of work takes, under the keys that `make plan` looks up."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import torch

from algos import distill_amn, ppo_cssc, rainbow_cssc, rainbow_expert
from analysis.agents import features_and_actions, load_pendulum_agents
from analysis.separability import separability
from analysis.states import pendulum_states
from reproduce.commands.doctor.trial import EARLY, SMALL, short_run, steps_per_second
from reproduce.model.jobs import Run
from reproduce.model.request import Request
from reproduce.papers.cssc.runs import EASY, LAPTOP, PPO
from reproduce.runner.cost import network_key, step_key
from tests.benchmarks.timing import quietly, seconds
from tests.support import task

PONG, BIGFISH = "Pong-v5", "BigfishEasy-v0"


def _step(script, args, folder):
    with quietly():
        return 1 / steps_per_second(script, args, folder / "lock")


@torch.no_grad()
def _forward(run, cuda):
    """For each frame of a batch. A student has its experts' network."""
    run, device = (run.after or [run])[0], torch.device("cuda" if cuda else "cpu")
    shape = (4, 84, 84) if run.env_id == PONG else (3, 64, 64)
    network = rainbow_cssc.to_device(run.script.module.build_network(run.args, shape, 15), device)
    batch = torch.randint(256, (128, *shape), dtype=torch.uint8, device=device)
    return min(seconds(lambda: network.eval()(batch)) for _ in range(5)) / 128


def _pixel_runs(folder, cuda):
    """The papers' networks on each suite, and the small ones with few and many environments."""
    few = {"num_envs": 4, "batch_size": 32, "train_frequency": 4}
    kinds = [(PONG, {}, {}), (BIGFISH, {}, {})]
    kinds += [(BIGFISH, {"encoder": "small"}, settings) for settings in (few, SMALL)]
    for number, (game, encoder, settings) in enumerate(kinds):
        expert = Run(rainbow_expert.Args(game, **encoder, **settings, **EARLY))
        brief = {"total_timesteps": 320, "final_episodes": 0, "run_dir": folder / f"{number}"}
        with quietly():
            trained = rainbow_expert.train(replace(expert.args, **brief, cuda=cuda))
        yield expert
        yield Run(distill_amn.Args((trained,), **settings, **EARLY), (expert,))
        yield Run(rainbow_cssc.Args(game, eval_frequency=0, **encoder, **settings, **EARLY))
    # On a CPU, a rollout is one of the paper's eight minibatches.
    rollout = {} if cuda else {"num_steps": 32, "num_minibatches": 1}
    for encoder in ("impala", "small"):
        yield Run(ppo_cssc.Args(BIGFISH, encoder=encoder, eval_frequency=0, **rollout))
    for suite, encoder in [
        (EASY, "pooled"),
        (EASY, "averaged"),
        (PPO, "pooled"),
        (LAPTOP, "averaged"),
    ]:
        small = suite.train(Request("mini"), "StarpilotEasy-v0", "bigram", 1)
        yield Run(replace(small.args, encoder=encoder, eval_frequency=0))


def on_pixels(folder, cuda):
    rates = {}
    for run in _pixel_runs(folder, cuda):
        args = replace(run.args, cuda=cuda, run_dir=folder / step_key(run))
        rates[step_key(run)] = _step(run.script.module, args, folder)
        rates[f"{network_key(run)} forward"] = _forward(run, cuda)
    return rates


def _blind_step(env_id):
    envs = rainbow_expert.PixelEnvs(task(env_id), 16, [0])
    return seconds(lambda: envs.step(np.zeros(16, int)), 200) / 16


def on_the_cpu(folder):
    """What never runs on a GPU. Gymnasium's scripts play CartPole."""
    rates = {"blind procgen": _blind_step(BIGFISH), "blind atari": _blind_step(PONG)}
    cases = {
        "pendulum alone": ("c51_pendulum_madelon", {"levels": (1,)}),
        "pendulum stacked": ("c51_pendulum_madelon", {"levels": tuple(range(60))}),
        "ppo_cssc_gym": ("ppo_cssc_gym", {}),
        "distill_gym": ("distill_gym", {}),
    }
    for key, (name, changes) in cases.items():
        with quietly():
            rates[key] = _step(*short_run(name, folder / key, **changes), folder)
    with quietly():
        _, student = short_run("distill_pendulum_madelon", folder)
    agent, states = load_pendulum_agents(student.experts[0])[0], pendulum_states(0)
    rates["pendulum analysis"] = seconds(lambda: separability(*features_and_actions(agent, states)))
    command = [sys.executable, rainbow_expert.__file__, "--no-cuda", "--total-timesteps", "8"]
    command += ["--learning-starts", "4", "--final-episodes", "0", "--run-dir", folder / "start"]
    rates["start"] = seconds(lambda: subprocess.run(command, check=True, capture_output=True))
    return rates
