"""The settings that the small studies add: bfloat16, stored targets, and shuffled behaviours."""

import os
from collections import Counter

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.utils._pytree import tree_leaves

from algos import distill_amn, rainbow_cssc
from analysis.runs.episodes import read_episodes
from tests.support import SCRIPTS, result, stop_in_iteration, tiny_settings, watch_updates

every_script = pytest.mark.parametrize(
    "name", ["rainbow_expert", "distill_amn", "rainbow_cssc", "ppo_cssc"]
)


def train_with_a_pause(script, args, iteration):
    assert not stop_in_iteration(script, args, iteration)
    return script.train(args)


@every_script
def test_bfloat16_is_never_emulated(name, experts, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    script, settings = SCRIPTS[name], tiny_settings(name, experts)
    with pytest.raises(SystemExit, match="--full-bfloat16 needs hardware"):
        script.train(script.Args(**settings, full_bfloat16=True, cuda=False, run_dir=tmp_path))


@every_script
def test_the_working_copy_is_the_rounded_float32_weights_even_after_a_resume(
    name, experts, tmp_path, monkeypatch
):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    script, first_layers = SCRIPTS[name], []

    def look(update, inputs):
        weights = update.optimizer.param_groups[0]["params"]
        working = update.student if name == "distill_amn" else update.network
        for weight, rounded in zip(weights, working.parameters(), strict=False):
            assert weight.dtype == torch.float32
            assert torch.equal(rounded, weight.bfloat16())
        first_layers.append(weights[0].detach().clone())

    watch_updates(script, monkeypatch, look)
    smaller = {} if name == "ppo_cssc" else {"batch_size": 4}
    settings = tiny_settings(name, experts) | smaller | {"full_bfloat16": True, "cuda": False}
    if name == "ppo_cssc":
        settings["total_timesteps"] = 96
    pause = {"ppo_cssc": 1, "rainbow_cssc": 24}.get(name, 48)  # After some updates.
    run = train_with_a_pause(script, script.Args(**settings, run_dir=tmp_path), pause)
    assert len(result(run)["resumes"]) == 1
    assert not torch.equal(first_layers[0], first_layers[-1])
    assert {w.dtype for w in load_file(run / "model.safetensors").values()} == {torch.float32}


def student(experts, **changes):
    settings = tiny_settings("distill_amn", experts) | {"batch_size": 4, "cuda": False}
    return distill_amn.Args(**settings | {"final_episodes": 0} | changes)


def test_stored_targets_are_the_experts_outputs_as_the_replay_wraps_and_resumes(
    experts, tmp_path, monkeypatch
):
    checked = []

    def look(update, inputs):
        batch, expert = update.batch, update.experts[update.adapters.index(inputs[1])]
        fresh = distill_amn.expert_targets(expert, batch.observations)
        torch.testing.assert_close((batch.expert_probs, batch.expert_features), fresh)
        checked.append(len(batch.observations))

    watch_updates(distill_amn, monkeypatch, look)
    changes = {"num_envs": 2, "buffer_size": 48, "total_timesteps": 64, "store_targets": True}
    train_with_a_pause(distill_amn, student(experts, run_dir=tmp_path, **changes), 40)
    assert len(checked) == (128 - 32) // 4


def test_storing_targets_trains_the_same_student(experts, tmp_path):
    runs = [
        distill_amn.train(student(experts, store_targets=flag, run_dir=tmp_path / str(flag)))
        for flag in (False, True)
    ]
    torch.testing.assert_close(*(load_file(run / "model.safetensors") for run in runs))


def test_stored_targets_that_cannot_fit_are_refused(experts, tmp_path, monkeypatch):
    # The frames take 1.1 MB and the targets 5.1 MB.
    monkeypatch.setattr(os, "sysconf", lambda name: 1_500)
    distill_amn.train(student(experts, run_dir=tmp_path / "frames"))
    with pytest.raises(SystemExit, match="the replay needs"):
        distill_amn.train(student(experts, store_targets=True, run_dir=tmp_path / "targets"))


@pytest.mark.slow
def test_several_environments_change_neither_the_update_ratio_nor_the_tasks_shares(
    experts, tmp_path, monkeypatch
):
    updates = []
    watch_updates(distill_amn, monkeypatch, lambda update, inputs: updates.append(update))
    run = distill_amn.train(student(experts, num_envs=8, total_timesteps=155, run_dir=tmp_path))
    assert result(run)["steps"] == 2 * 160
    assert len(updates) == (2 * 160 - 2 * 16) // 4
    # Each of 8 environments played one whole episode, of 20 steps, on each task.
    assert read_episodes(run).groupby("task")["length"].sum().tolist() == [160, 160]


def test_each_step_changes_the_task_between_updates(experts, tmp_path, monkeypatch):
    updates = []
    watch_updates(distill_amn, monkeypatch, lambda update, inputs: updates.append(inputs[1]))
    distill_amn.train(student(experts, task_order="each-step", num_envs=4, run_dir=tmp_path))
    first, second = updates[:2]
    assert first is not second
    assert updates == [first, second] * 4


@pytest.mark.parametrize(("envs", "frequency"), [(1, 4), (1, 2), (2, 8), (2, 3)])
def test_each_step_gives_every_task_its_share_of_updates(
    envs, frequency, experts, tmp_path, monkeypatch
):
    updates = Counter()
    watch_updates(distill_amn, monkeypatch, lambda update, inputs: updates.update([inputs[1]]))
    changes = {"task_order": "each-step", "num_envs": envs, "train_frequency": frequency}
    distill_amn.train(student(experts, **changes, total_timesteps=24, run_dir=tmp_path))
    assert list(updates.values()) == [24 // frequency - 16 // frequency] * 2


def test_with_several_environments_tasks_change_at_every_step_unless_told_otherwise(experts):
    assert student(experts).task_order == "fewest-steps"
    assert student(experts, num_envs=16).task_order == "each-step"
    assert student(experts, num_envs=16, task_order="in-turn").task_order == "in-turn"


def test_shuffling_moves_the_behaviours_and_nothing_else(experts, tmp_path, monkeypatch):
    batches = []
    watch_updates(
        rainbow_cssc, monkeypatch, lambda update, inputs: batches.append(tree_leaves(update.batch))
    )
    settings = tiny_settings("rainbow_cssc", experts) | {"cssc_coef": 0, "cuda": False}
    for flag in (False, True):
        args = rainbow_cssc.Args(**settings, shuffle_behaviours=flag, run_dir=tmp_path / str(flag))
        rainbow_cssc.train(args)
    assert len(batches) == 6
    for plain, shuffled in zip(batches[:3], batches[3:], strict=True):
        same = [torch.equal(a, b) for a, b in zip(plain, shuffled, strict=True)]
        assert np.flatnonzero(np.logical_not(same)).tolist() == [6]  # After the transitions.
        assert torch.equal(plain[6].sort().values, shuffled[6].sort().values)
