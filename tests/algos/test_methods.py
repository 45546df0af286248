"""A method gives a script its own flags, loss and weights. Its files count as the run's code."""

import json
import math
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from pydantic.dataclasses import dataclass
from safetensors import safe_open
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from algos import ppo_cssc, ppo_cssc_gym
from algos.methods import decorrelation
from tests.support import (
    ALL_SCRIPTS,
    command,
    result,
    resumed_at,
    same_weights,
    stop_in_iteration,
    tiny_settings,
)

# For each script with hooks, an iteration that follows its first update.
PAUSES = {
    "ppo_cssc": 1,
    "ppo_cssc_gym": 1,
    "rainbow_cssc": 20,
    "distill_amn": 48,
    "distill_gym": 16,
    "distill_pendulum_madelon": 3,
}


def method_for(script):
    """Its `Args` and hooks. The loss pulls the features to a learnt number, at first 5."""
    stacked = "pendulum" in script.Args.algorithm

    @dataclass
    class Args(script.Args):
        pull_coef: script.NonNegativeFloat = 1.0

    def build_network(args, *sizes):
        network = script.build_network(args, *sizes)
        network.centre = torch.nn.Parameter(torch.full((sizes[0], 1, 1) if stacked else (1,), 5.0))
        return network

    def auxiliary_loss(network, features, batch, args):
        loss = (features - network.centre).square().mean((-2, -1))  # For each agent of a stack.
        return args.pull_coef * loss, {"pull": loss}

    return Args, {"auxiliary_loss": auxiliary_loss, "build_network": build_network}


@pytest.mark.parametrize("name", PAUSES)
def test_a_method_with_weights_runs_resumes_and_changes_what_is_learnt(name, experts, tmp_path):
    script, settings = ALL_SCRIPTS[name], tiny_settings(name, experts)
    settings |= {"eval_frequency": 0} if "eval_frequency" in settings else {}
    settings |= {"final_episodes": 0} if "final_episodes" in settings else {}
    Args, hooks = method_for(script)
    runs = [tmp_path / "off", tmp_path / "on"]
    for coef, run in enumerate(runs):
        args = Args(**settings, pull_coef=coef, run_dir=run)
        assert not stop_in_iteration(script, args, PAUSES[name], **hooks)
        with pytest.raises(SystemExit, match="pull_coef was"):
            script.train(replace(args, pull_coef=2), **hooks)
        paused = torch.load(run / "checkpoint.pt")["states"]["optimizer"]["state"][0]["step"]
        assert paused > 0
        assert len(resumed_at(script.train(args, **hooks))) == 1

    off, on = (load_file(run / "model.safetensors") for run in runs)
    assert (off.pop("centre") == 5).all()
    assert (on.pop("centre") < 5).all()
    assert any(not torch.equal(off[layer], on[layer]) for layer in on)
    with safe_open(runs[1] / "model.safetensors", "pt") as file:
        assert json.loads(file.metadata()["about"])["args"]["pull_coef"] == 1
    if "pendulum" in name:
        assert same_weights(
            script.train(replace(args, run_dir=tmp_path / "whole"), **hooks), runs[1]
        )


def test_the_decorrelation_loss_has_its_hand_worked_value():
    features = torch.tensor([[1.0, 2, 0], [-1, -2, 0]])  # The first two have a covariance of 4.
    args = decorrelation.Args(decorrelation_coef=3)
    loss, metrics = decorrelation.auxiliary_loss(None, features, None, args)
    assert (loss.item(), metrics["covariance"].item()) == pytest.approx((16, 16 / 3))


@pytest.mark.parametrize("flag", ["decorrelation_coef", "gamma"])
def test_a_methods_flags_have_limits_too(flag):
    with pytest.raises(ValueError, match=flag):
        decorrelation.Args(**{flag: math.nan})


@pytest.mark.slow
def test_the_decorrelation_method_runs_from_the_command_line(experts, tmp_path):
    settings = tiny_settings("ppo_cssc", experts) | {"eval_frequency": 0, "cuda": False}
    words = command(sys.executable, decorrelation.__file__, settings | {"decorrelation_coef": 100})
    subprocess.run(words, cwd=tmp_path, check=True)
    (run,) = tmp_path.glob("runs/BigfishEasy-v0__decorrelation__1__*")
    config = json.loads((run / "config.json").read_text())
    assert config["settings"]["decorrelation_coef"] == 100
    assert ppo_cssc.sha256(Path(decorrelation.__file__).read_bytes()) in config["code"].values()
    assert "losses/covariance" in EventAccumulator(str(run)).Reload().Tags()["scalars"]
    plain = ppo_cssc.train(ppo_cssc.Args(**settings, cssc_coef=0, run_dir=tmp_path / "plain"))
    assert not same_weights(run, plain)


CUE = """
import gymnasium as gym

class Cue(gym.Env):
    action_space = observation_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.integers(2)
        return self.cue, {}

    def step(self, action):
        return self.cue, float(action == self.cue), True, False, {}

gym.register("Cue-v0", Cue)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("module", "file"), [("outer", "inner.py"), ("pkg", "pkg/__init__.py")])
def test_an_edit_to_any_module_that_a_copy_imports_makes_a_new_run(module, file, tmp_path):
    source = Path(ppo_cssc_gym.__file__).read_text()
    source = source.replace("import tyro\n", f"import tyro\nfrom {module} import SIGN\n")
    (tmp_path / "mine.py").write_text(source.replace("loss.backward()", "(SIGN * loss).backward()"))
    (tmp_path / "my_tasks.py").write_text(CUE)
    (tmp_path / "outer.py").write_text("from inner import SIGN")
    (tmp_path / "pkg").mkdir()
    settings = {"env_id": "my_tasks:Cue-v0", "total_timesteps": 384, "num_steps": 16}
    words, scores = command(sys.executable, "mine.py", settings | {"learning_rate": 0.01}), {}
    for sign in (1, -1):
        (tmp_path / file).write_text(f"SIGN = {sign}")
        subprocess.run(words, cwd=tmp_path, check=True)
        (run,) = set(tmp_path.glob("runs/*")) - scores.keys()
        scores[run] = result(run)["scores"]["eval"]
    assert list(scores.values()) == pytest.approx([1, 0], abs=0.1)
