"""ppo_cssc_gym.py and distill_gym.py."""

import json
import math
import os
import shutil
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import safetensors.torch
import torch
import tyro
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from algos import distill_gym as distill
from algos import ppo_cssc_gym as ppo
from tests.support import ROOT, command, episode_rows, result, stop_in_iteration

TINY = {"total_timesteps": 64, "num_envs": 2, "num_steps": 16, "final_episodes": 2, "cuda": False}
TINY_STUDENT = {"total_timesteps": 24, "learning_starts": 8, "final_episodes": 2, "cuda": False}


class Doors(gym.Env):
    """One step: a cue names the door that pays 1. The room is seen too, and shifts the answer."""

    action_space = gym.spaces.Discrete(3, start=-1)
    observation_space = gym.spaces.Dict(cue=gym.spaces.Discrete(3), room=gym.spaces.Discrete(2))

    def __init__(self, room=0):
        self.room = room

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(3))
        return {"cue": self.cue, "room": self.room}, {}

    def step(self, action):
        right = action == (self.cue + self.room) % 3 - 1
        return {"cue": 0, "room": self.room}, float(right), True, False, {}


class Counter(gym.Env):
    """Shows its step count, pays 1 a step, and terminates at step `length`."""

    action_space = gym.spaces.Discrete(1)
    observation_space = gym.spaces.Box(0, 100, (1,))

    def __init__(self, length=None):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        return np.full(1, self.t, np.float32), 1.0, self.t == self.length, False, {}


gym.register("TestDoors-v0", Doors)
gym.register("TestCounter-v0", Counter)


def train_ppo(folder, **settings):
    return ppo.train(ppo.Args(**TINY | settings, run_dir=folder))


def train_student(folder, *experts, **settings):
    return distill.train(distill.Args(experts=experts, **TINY_STUDENT | settings, run_dir=folder))


def rows(run, split):
    return [row for row in episode_rows(run) if row["split"] == split]


def weights(run):
    tensors = safetensors.torch.load_file(run / "model.safetensors")
    return {name: tensor.tolist() for name, tensor in tensors.items()}


def open_envs(env_id, *keywords, count=1):
    return closing(
        ppo.FlatEnvs(ppo.gym_task(ppo.Args(env_id=env_id, env_kwargs=keywords)), count, [1])
    )


@pytest.fixture(scope="module")
def cartpole(tmp_path_factory):
    return train_ppo(tmp_path_factory.mktemp("cartpole"))


# The mathematics


@pytest.mark.parametrize(
    ("ending", "advantages"),
    [("length=2", [6 + 0.25 * -9, -9]), ("max_episode_steps=2", [6 + 0.25 * 1, 1])],
)
def test_only_a_time_out_bootstraps_and_from_its_last_observation(ending, advantages):
    """V(s) = 10 s and γ = λ = 0.5: the TD errors are 1 + 5 − 0, then 1 + (0 or 10) − 10."""
    args = ppo.Args(num_envs=1, num_steps=4, num_minibatches=1, gamma=0.5, gae_lambda=0.5)
    logged = []
    run = SimpleNamespace(args=args, step=0, device="cpu", settings={}, log=lambda *_, **__: None)
    run.csv = SimpleNamespace(writerows=logged.extend)
    with open_envs("TestCounter-v0", ending) as envs:
        actor, rng = ppo.MLPNetwork(1, 1), np.random.default_rng(0)
        rollout = ppo.collect_flat_rollout(actor, lambda states: 10 * states, envs, rng, run)
    assert rollout["observations"][:, 0].tolist() == [0, 1, 0, 1]
    assert rollout["advantages"].tolist() == advantages * 2
    assert rollout["behaviours"].tolist() == [0, -1, 0, -1]
    assert [(row[0], *row[-2:]) for row in logged] == [(2, 2, 2), (4, 2, 2)]


def test_the_losses_have_their_hand_worked_values():
    actor = SimpleNamespace(features=lambda states: states, head=lambda _: torch.zeros(3, 2))
    batch = ppo.Minibatch(
        observations=torch.tensor([[1.0], [2.0], [0.0]]),  # Also the features, and the values.
        actions=torch.tensor([0, 1, 0]),
        log_probs=torch.tensor([0.25, 0.25, 0.5]).log(),  # So the ratios are 2, 2 and 1.
        values=torch.zeros(3),
        advantages=torch.tensor([1.0, -1.0, 2.0]),
        behaviours=torch.tensor([0, 0, 1]),
        uniforms=torch.zeros(3, 2),
    )
    args = ppo.Args(norm_adv=False, cssc_coef=0.3)
    total, losses = ppo.actor_critic_losses(actor, lambda states: states, batch, args)
    losses["loss"] = total
    policy, value = -(1.2 - 2 + 2) / 3, 0.5 * (0.8**2 + 3**2 + 2**2) / 3
    cssc = 2 * math.log(1 + math.exp(-2)) / 3  # The third row has no partner.
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(
        {
            "loss": policy + 0.5 * value - 0.01 * math.log(2) + 0.3 * cssc,
            "policy_loss": policy,
            "value_loss": value,
            "entropy": math.log(2),
            "cssc_loss": cssc,
            "old_approx_kl": -2 * math.log(2) / 3,
            "approx_kl": 2 * (1 - math.log(2)) / 3,
            "clipfrac": 2 / 3,
        }
    )


def test_each_expert_teaches_on_its_own_states():
    states = torch.tensor([[[0.25, 0.75]], [[0.9, 0.1]]])
    experts = [torch.log, torch.zeros_like]  # The second agrees with the student.
    expected = (0.25 * math.log(0.5) + 0.75 * math.log(1.5) + 0) / 2
    student = SimpleNamespace(features=lambda states: states, head=torch.zeros_like)
    loss, _ = distill.imitation_loss(student, distill.ask_experts(experts, states), None)
    assert loss == pytest.approx(expected)


@pytest.mark.slow
def test_experts_learn_their_rooms_and_one_student_learns_both(tmp_path):
    settings = {"env_id": "TestDoors-v0", "total_timesteps": 640, "learning_rate": 5e-3}
    settings |= {"num_minibatches": 1, "cssc_ngram": 1, "final_episodes": 20}
    experts = [train_ppo(tmp_path / n, env_kwargs=(f"room={n}",), **settings) for n in "01"]
    assert min(result(expert)["scores"]["eval"] for expert in experts) >= 0.9  # Chance is 1/3.
    settings = {"total_timesteps": 300, "learning_rate": 1e-2, "final_episodes": 20}
    scores = result(train_student(tmp_path / "student", *experts, **settings))["scores"]
    assert list(scores) == ["TestDoors-v0 room=0", "TestDoors-v0 room=1"]
    assert min(scores.values()) >= 0.9


# Tasks


@pytest.mark.parametrize(
    ("env_id", "keywords", "pooled", "inputs"),
    [
        ("CartPole-v1", (), True, 4),
        ("CartPole-v1", ("max_episode_steps=9",), False, 4),
        ("FrozenLake-v1", (), True, 16),
        ("FrozenLake-v1", ("map_name=8x8", "is_slippery=false"), False, 64),
        ("Blackjack-v1", (), False, 32 + 11 + 2),
        ("MiniGrid-Empty-5x5-v0", (), True, 4 + 7 * 7 * 3 + 96),
    ],
)
def test_observations_are_flattened_in_either_library(env_id, keywords, pooled, inputs):
    with open_envs(env_id, *keywords, count=3) as envs:
        assert (envs.task["envpool"], envs.observations.shape) == (pooled, (3, inputs))
        assert envs.step(np.zeros(2, int), np.array([0, 2])).observations.shape == (2, inputs)


def test_envpools_reset_step_is_no_transition():
    with open_envs("CartPole-v1", count=2) as envs:
        steps = [envs.step(np.array([0, t % 2])) for t in range(60)]
    assert all(step.rewards.tolist() == [1, 1] for step in steps)
    last_angles = [abs(row[2]) for step in steps for row in step.observations[step.terminated]]
    assert len(last_angles) > 5
    assert min(last_angles) > math.radians(12)


def test_keywords_become_values():
    words = ("a=3", "b=0.5", "c=False", "d=true", "e=4x4", "f=[1, 2]", "g=", "h=None")
    values = [3, 0.5, False, True, "4x4", [1, 2], "", None]
    assert ppo.parse_keywords(words) == dict(zip("abcdefgh", values, strict=True))


def test_an_endless_episode_is_cut_in_the_final_score(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(ppo, "LONGEST_EPISODE", 7)
    assert result(train_ppo(tmp_path, env_id="TestCounter-v0"))["scores"] == {"eval": 7}
    assert "episodes cut at 7" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env_id": "Pendulum-v1"}, "Pendulum-v1 has continuous actions"),
        ({"env_id": "Pendulum-v1", "envpool": False}, "Pendulum-v1 has continuous actions"),
        ({"env_id": "CartPol-v1"}, "cannot make the task CartPol-v1.*Did you mean: `CartPole`"),
        ({"env_id": "absent:Task-v0"}, "No module named 'absent'"),
        ({"env_id": "TicTacToe-v1"}, "several players"),
        ({"env_kwargs": ("level=3",)}, "unexpected keyword argument 'level'"),
        ({"env_kwargs": ("level",)}, "takes NAME=VALUE"),
        ({"num_steps": 10**5, "num_envs": 4_096, "cssc_ngram": 999}, "a rollout needs"),
        ({"num_minibatches": 17}, "at least 2 steps in a minibatch"),
    ],
)
def test_a_wrong_task_or_size_gets_one_message(settings, message, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(SystemExit, match=message):
        train_ppo(tmp_path, **settings)
    assert not (tmp_path / "config.json").exists()


# As users run them


@pytest.mark.slow
def test_copied_alone_both_train_on_a_module_in_the_current_folder(tmp_path):
    """The scripts are in another folder, which is the only one that Python searches."""
    (tmp_path / "scripts").mkdir()
    shutil.copy(ROOT / "algos" / "confounders.py", tmp_path / "mine.py")
    expert = {"env_id": "mine:CartPoleMadelon-v0", "env_kwargs": "level=3", "run_dir": "expert"}
    student = {"experts": "expert", "modules": "mine", "run_dir": "student"}
    for script, settings in ((ppo, TINY | expert), (distill, TINY_STUDENT | student)):
        copy = shutil.copy(script.__file__, tmp_path / "scripts")
        subprocess.run(command(sys.executable, copy, settings), cwd=tmp_path, check=True)
    assert list(result(tmp_path / "student")["scores"]) == ["CartPoleMadelon-v0 level=3"]

    (tmp_path / "mine.py").write_text("raise AssertionError('imported')")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match="--modules mine"):
        patch.chdir(tmp_path)
        train_student(tmp_path / "other", tmp_path / "expert", modules=("another",))


@pytest.mark.slow
def test_envpool_plays_cartpole_where_qt_cannot_load(tmp_path):
    for library in ("Core", "Gui"):
        (tmp_path / f"libQt5{library}.so.5").touch()
    code = (
        "from algos.ppo_cssc_gym import FlatEnvs;"
        "task = {'name': 'the game', 'env_id': 'CartPole-v1', 'envpool': True};"
        "print(FlatEnvs(task, 1, [1]).spaces);"
        "FlatEnvs(task | {'env_id': 'MazeEasy-v0'}, 1, [1])"
    )
    hidden = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    ran = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, env=hidden, capture_output=True, text=True
    )
    assert ran.stdout == "Box[4] observations, 2 actions (actions from 0)\n"
    assert "requires the system Qt 5" in ran.stderr


def test_cleanrls_flags_and_tags(cartpole):
    words = "--no-anneal-lr --target-kl 0.1 --no-norm-adv --no-clip-vloss"
    args = tyro.cli(ppo.Args, args=[*words.split(), "--env-kwargs", "a=1", "b=2"])
    assert (args.target_kl, args.env_kwargs) == (0.1, ("a=1", "b=2"))
    events = EventAccumulator(str(cartpole)).Reload()
    charts = ["episodic_return", "episodic_length", "SPS", "learning_rate"]
    losses = ["value_loss", "policy_loss", "entropy", "old_approx_kl", "approx_kl", "clipfrac"]
    tags = {f"charts/{name}" for name in charts} | {f"losses/{name}" for name in losses}
    assert tags | {"losses/explained_variance"} <= set(events.Tags()["scalars"])
    rates = [event.value for event in events.Scalars("charts/learning_rate")]
    assert rates == pytest.approx([2.5e-4, 1.25e-4])


def test_a_seed_gives_one_result_and_cssc_changes_it(cartpole, tmp_path):
    assert weights(train_ppo(tmp_path / "again")) == weights(cartpole)
    assert weights(train_ppo(tmp_path / "plain", cssc_coef=0)) != weights(cartpole)
    students = [train_student(tmp_path / name, cartpole) for name in ("one", "two")]
    assert weights(students[0]) == weights(students[1])


def test_the_weights_rebuild_the_policy(cartpole):
    with safetensors.safe_open(cartpole / "model.safetensors", "pt") as file:
        about = json.loads(file.metadata()["about"])
    network = ppo.MLPNetwork(**about["network"])
    network.load_state_dict(safetensors.torch.load_file(cartpole / "model.safetensors"))
    with closing(ppo.FlatEnvs(about["tasks"][0], 5, [0])) as envs:
        assert network.features(torch.from_numpy(envs.observations)).shape == (5, 64)


@pytest.mark.parametrize("script", [ppo, distill])
def test_repeated_stops_keep_the_steps(script, tmp_path):
    task = {"env_id": "TestCounter-v0", "env_kwargs": ("length=3",)}
    expert, run = train_ppo(tmp_path / "expert", **task), tmp_path / "run"
    if script is ppo:
        settings = TINY | task | {"total_timesteps": 256}
    else:
        settings = TINY_STUDENT | {"experts": (expert,)}
    args = script.Args(**settings | {"final_episodes": 50}, run_dir=run)
    assert any(stop_in_iteration(script, args, 2) for _ in range(20))
    assert result(run)["steps"] == (256 if script is ppo else 24)
    assert len(result(run)["resumes"]) >= 3
    assert [row["return"] for row in rows(run, "eval")] == ["3.0"] * 50


def test_a_diverging_run_stops_with_its_cause(cartpole, tmp_path, monkeypatch):
    def diverge(optimizer):
        optimizer.param_groups[0]["params"][0].data.fill_(np.nan)

    monkeypatch.setattr(torch.optim.Adam, "step", diverge)
    with pytest.raises(SystemExit, match="is not finite"):
        train_ppo(tmp_path / "expert")
    with pytest.raises(SystemExit, match="is not finite"):
        train_student(tmp_path / "student", cartpole)


def test_unlike_or_repeated_experts_are_named(cartpole, tmp_path):
    acrobot = train_ppo(tmp_path / "acrobot", env_id="Acrobot-v1", final_episodes=0)
    message = (
        r"spaces differ: .* has Box\[4\] observations, 2 actions.*; .* has Box\[6\] .* 3 actions"
    )
    with pytest.raises(SystemExit, match=message):
        train_student(tmp_path / "student", cartpole, acrobot)
    with pytest.raises(SystemExit, match="second expert for CartPole-v1"):
        train_student(tmp_path / "student", cartpole, cartpole)
    assert not (tmp_path / "student" / "config.json").exists()


def test_an_expert_whose_network_was_edited_is_refused(tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nn, "Tanh", nn.ReLU)
        expert = train_ppo(tmp_path / "expert")
    with pytest.raises(SystemExit, match="has an edited network"):
        train_student(tmp_path / "student", expert)
