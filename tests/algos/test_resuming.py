"""A stop loses no update, and changes no evaluation."""

import os
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch

from algos import ppo_cssc, ppo_cssc_gym, rainbow_expert
from tests.checks.kills import train_until_written
from tests.support import (
    ALL_SCRIPTS,
    FORKS,
    SCRIPTS,
    result,
    resumed_at,
    short_expert,
    stop_in_iteration,
    tiny_settings,
    watch_updates,
)


def test_ppo_stopped_after_each_update_keeps_to_its_schedule(experts, tmp_path, monkeypatch):
    settings = tiny_settings("ppo_cssc", experts) | {"total_timesteps": 96, "eval_frequency": 0}
    args = ppo_cssc.Args(**settings | {"final_episodes": 0}, anneal_lr=True, run_dir=tmp_path)
    rates = []
    watch_updates(
        ppo_cssc,
        monkeypatch,
        lambda update, _: rates.append(update.optimizer.param_groups[0]["lr"]),
    )
    for _ in range(3):
        assert not stop_in_iteration(ppo_cssc, args, 1)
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
        adam = torch.load(tmp_path / "checkpoint.pt")["states"]["optimizer"]["state"]
        assert adam[0]["step"] == updates * 4 * 4  # Passes × minibatches.
    assert resumed_at(ppo_cssc_gym.train(args)) == [32, 64]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rainbow_expert", "distill_amn", "rainbow_cssc", "ppo_cssc"])
@pytest.mark.parametrize("cut", ["signal", "failure"])
def test_a_cut_evaluation_loses_no_training_and_gives_the_same_scores(
    name, cut, experts, tmp_path, monkeypatch
):
    script, settings = SCRIPTS[name], tiny_settings(name, experts) | {"final_episodes": 2}
    if "cssc" in name:
        settings |= {"env_id": "fruitbot", "eval_frequency": 0}
    whole = script.train(script.Args(**settings, run_dir=tmp_path / "whole"))
    args, log_episodes = script.Args(**settings, run_dir=tmp_path / "cut"), script.log_episodes

    def log_and_cut(run, task, split, episodes):
        log_episodes(run, task, split, episodes)
        if split != "train" and cut == "failure":
            raise MemoryError
        if split != "train":
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises((SystemExit, MemoryError)):
        patch.setattr(script, "log_episodes", log_and_cut)
        script.train(args)
    assert resumed_at(script.train(args)) == [result(whole)["steps"]]
    assert result(args.run_dir)["sha256"] == result(whole)["sha256"]
    assert result(args.run_dir)["scores"] == result(whole)["scores"]


@pytest.mark.parametrize("name", ALL_SCRIPTS)
def test_a_copy_that_draws_from_pytorchs_generator_goes_on_where_it_stopped(
    name, experts, tmp_path, monkeypatch
):
    script, settings, draws = ALL_SCRIPTS[name], tiny_settings(name, experts), []
    step = torch.optim.Adam.step

    def noisy_step(optimizer):
        draws.append(torch.rand(()).item())
        if len(draws) == stop_after:
            os.kill(os.getpid(), signal.SIGTERM)
        step(optimizer)

    monkeypatch.setattr(torch.optim.Adam, "step", noisy_step)
    settings |= {"final_episodes": 0} if "final_episodes" in settings else {}
    stop_after = 0
    script.train(script.Args(**settings, run_dir=tmp_path / "whole"))
    unbroken, stop_after = draws.copy(), 1
    draws.clear()
    with pytest.raises(SystemExit, match="143"):
        script.train(script.Args(**settings, run_dir=tmp_path / "cut"))
    script.train(script.Args(**settings, run_dir=tmp_path / "cut"))
    assert draws == unbroken


def test_the_result_says_where_training_episodes_were_cut(tmp_path):
    args = short_expert("maze", encoder="small", run_dir=tmp_path)
    for iteration in (2, 3):
        assert not stop_in_iteration(rainbow_expert, args, iteration)
    assert resumed_at(rainbow_expert.train(args)) == [2, 5]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["c51_pendulum_madelon", "distill_pendulum_madelon"])
def test_a_pendulum_run_killed_as_it_writes_its_results_equals_an_unbroken_one(
    name, experts, tmp_path
):
    script = SCRIPTS[name]
    args = script.Args(**tiny_settings(name, experts), run_dir=tmp_path / "cut")
    for file in ("model.safetensors", "result.json"):
        (process := FORKS.Process(target=train_until_written, args=[args, file])).start()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        assert not (args.run_dir / file).exists()
    cut, whole = script.train(args), script.train(replace(args, run_dir=tmp_path / "whole"))
    assert resumed_at(cut) == [result(whole)["steps"]]
    assert result(cut)["sha256"] == result(whole)["sha256"]
    assert result(cut)["scores"] == result(whole)["scores"]
