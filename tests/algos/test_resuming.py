"""A stop loses no update and no evaluation episode, and the bias that it leaves is recorded."""

import os
import signal

import envpool
import numpy as np
import pytest
import torch

from algos import ppo_cssc, ppo_cssc_gym, rainbow_cssc, rainbow_expert
from tests.algos.test_run_folder import rows, stop_at_tick
from tests.support import result, task, tiny_settings, watch_updates


def with_stops(script, args, tick):
    """Train, with SIGTERM at this tick of every attempt. Returns how many stops there were."""
    return next(stops for stops in range(50) if stop_at_tick(script, args, tick))


def resumed_at(run):
    return [resume["step"] for resume in result(run)["resumes"]]


@pytest.mark.parametrize("target_kl", [None, 1e-12])
def test_a_ppo_update_that_is_cut_is_completed(target_kl, experts, tmp_path):
    settings = tiny_settings("ppo_cssc", experts)
    settings |= {"total_timesteps": 32, "eval_frequency": 0, "final_episodes": 0, "cuda": False}
    whole, cut = (
        ppo_cssc.Args(**settings, target_kl=target_kl, run_dir=tmp_path / name) for name in "ab"
    )
    assert not stop_at_tick(ppo_cssc, cut, 17)  # After 16 steps, before the first minibatch.
    assert with_stops(ppo_cssc, cut, 2) == (1 if target_kl else 5)
    assert result(cut.run_dir)["sha256"] == result(ppo_cssc.train(whole))["sha256"]


def test_ppo_stopped_in_each_update_makes_every_adam_step(experts, tmp_path, monkeypatch):
    settings = tiny_settings("ppo_cssc", experts) | {"total_timesteps": 96, "eval_frequency": 0}
    args = ppo_cssc.Args(**settings | {"final_episodes": 0}, anneal_lr=True, run_dir=tmp_path)
    rates = []
    watch_updates(
        ppo_cssc,
        monkeypatch,
        lambda update, _: rates.append(update.optimizer.param_groups[0]["lr"]),
    )
    for ticks in (18, 23, 23):  # A rollout has 16 ticks, and its update 6.
        assert not stop_at_tick(ppo_cssc, args, ticks)
    assert resumed_at(ppo_cssc.train(args)) == [32, 64, 96]
    assert rates == pytest.approx(np.repeat([3, 2, 1], 6) * 5e-4 / 3)


def test_the_gymnasium_ppo_completes_an_update_before_it_stops(experts, tmp_path, monkeypatch):
    args = ppo_cssc_gym.Args(**tiny_settings("ppo_cssc_gym", experts), run_dir=tmp_path)
    step = torch.optim.Adam.step

    def signalled(optimizer):
        os.kill(os.getpid(), signal.SIGTERM)
        step(optimizer)

    monkeypatch.setattr(torch.optim.Adam, "step", signalled)
    for updates in (1, 2):
        with pytest.raises(SystemExit, match="143"):
            ppo_cssc_gym.train(args)
        adam = torch.load(tmp_path / "checkpoint.pt")["parts"]["optimizer"]["state"]
        assert adam[0]["step"] == updates * 4 * 4  # Passes × minibatches.
    assert resumed_at(ppo_cssc_gym.train(args)) == [32, 64]


@pytest.mark.parametrize(
    ("game", "episodes", "tick"),
    [
        (task("BigfishEasy-v0", num_levels=0), 130, 150),  # 26 environments play 5 each.
        (task("SpaceInvaders-v5", repeat_action_probability=0.25, max_episode_steps=200), 2, 60),
    ],
)
def test_a_cut_evaluation_plays_the_same_episodes(game, episodes, tick, tmp_path):
    asked = []

    def policy(seen, rng):
        asked.append(len(seen))
        return (rng.integers(6, size=len(seen)) + seen[:, -1, 60].sum(1, int)) % 6

    class Script:
        Run = rainbow_cssc.Run

        @staticmethod
        def train(folder):
            with rainbow_cssc.Run(rainbow_cssc.Args(run_dir=folder), 1) as run:
                run.begin()
                run.attach()
                run.step = 1
                mean = rainbow_cssc.evaluate(run, game, "final_test", episodes, policy)
                run.finish(torch.nn.Identity(), {}, {"test": mean})
            return folder

    whole = rows(Script.train(tmp_path / "whole"))
    assert with_stops(Script, tmp_path / "cut", tick) >= 3
    assert rows(tmp_path / "cut") == whole
    assert sum(asked) == 2 * sum(int(row["length"]) for row in whole)  # No step is chosen twice.


def test_procgens_action_minus_one_skips_to_the_next_level():
    waiting, skipping = (envpool.make_gymnasium("MazeEasy-v0", num_levels=0) for _ in range(2))
    first, _ = waiting.reset(), skipping.reset()
    for _ in range(501):  # To the time-out, and the reset.
        following = waiting.step(np.full(1, 4))
    skipping.step(np.full(1, -1))
    assert skipping.step(np.full(1, 4))[-1]["level_seed"] == following[-1]["level_seed"]
    assert following[-1]["level_seed"] != first[-1]["level_seed"]


def test_the_result_says_where_training_episodes_were_cut(tmp_path):
    args = rainbow_expert.Args("maze", 1, 1, 8, "small", final_episodes=0, run_dir=tmp_path)
    for tick in (3, 4):
        assert not stop_at_tick(rainbow_expert, args, tick)
    assert resumed_at(rainbow_expert.train(args)) == [2, 5]
