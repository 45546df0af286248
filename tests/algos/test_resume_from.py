"""--resume-from starts a new run from another's checkpoint, paused or kept."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from algos import c51_pendulum_madelon as c51
from algos import rainbow_expert
from tests.support import (
    ALL_SCRIPTS,
    episode_rows,
    result,
    resumed_at,
    same_weights,
    short_expert,
    stop_in_iteration,
    tiny_settings,
)

# What takes the total out of a script's schedule.
NO_SCHEDULE = {
    "c51_pendulum_madelon": {"stack_size": 3},
    "rainbow_cssc": {"prioritized_replay_beta": 1},
    "ppo_cssc_gym": {"anneal_lr": False},
}
every_script = pytest.mark.parametrize(
    "name", [n if "pendulum" in n else pytest.param(n, marks=pytest.mark.slow) for n in ALL_SCRIPTS]
)


def contents(run):
    return {file.name: file.read_bytes() for file in run.iterdir()}


def evaluations(run):
    return [(x["step"], x["task"], x["split"]) for x in episode_rows(run) if x["split"] != "train"]


@pytest.fixture
def short(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return c51.Args((1,), total_timesteps=600, learning_starts=300)


@every_script
def test_a_kept_run_is_trained_further_and_left_as_it_was(name, experts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script, settings = ALL_SCRIPTS[name], tiny_settings(name, experts) | NO_SCHEDULE.get(name, {})
    args = script.Args(**settings)
    before = contents(parent := script.train(replace(args, keep_checkpoint=True)))
    longer = replace(args, total_timesteps=2 * args.total_timesteps)
    further = script.train(replace(longer, resume_from=parent))
    assert contents(parent) == before
    assert resumed_at(further) == [result(parent)["steps"]]
    assert result(further)["steps"] == 2 * result(parent)["steps"]
    assert not same_weights(further, parent)
    assert not (further / "checkpoint.pt").exists()
    assert len(set(evaluations(further)) - set(evaluations(parent))) > 0
    if "eval_frequency" in settings or "pendulum" in name:
        whole = script.train(longer)
        assert evaluations(further) == evaluations(whole)
    if "pendulum" in name:
        assert same_weights(further, whole)
        assert episode_rows(further) == episode_rows(whole)


@every_script
def test_a_paused_run_goes_on_after_an_edit_as_it_would_have(name, experts, tmp_path, monkeypatch):
    script, parent = ALL_SCRIPTS[name], tmp_path / "parent"
    args = script.Args(**tiny_settings(name, experts), run_dir=parent)
    assert not stop_in_iteration(script, args, 1 if "ppo" in name else 5)
    before = contents(parent)
    with monkeypatch.context() as patch:
        patch.setattr(script, "SCRIPT_SHA256", "edited")
        child = script.train(replace(args, resume_from=parent, run_dir=tmp_path / "child"))
    assert contents(parent) == before
    assert json.loads((child / "config.json").read_text())["code"]["script"] == "edited"
    assert resumed_at(child) == resumed_at(script.train(args))
    assert same_weights(child, parent)
    assert episode_rows(child) == episode_rows(parent)


def test_crashes_stops_and_a_mistyped_length_do_not_change_the_longer_run(short, monkeypatch):
    parent = c51.train(replace(short, keep_checkpoint=True))
    mistyped = replace(short, total_timesteps=12_000, resume_from=parent, run_dir=Path("mistyped"))
    with monkeypatch.context() as patch, pytest.raises(TypeError):  # Before its first checkpoint.
        patch.setattr(c51, "require_finite", None)
        c51.train(mistyped)
    assert not stop_in_iteration(c51, mistyped, 1)
    (parent / "checkpoint.pt").unlink()
    assert not stop_in_iteration(c51, mistyped, 1)
    longer = replace(short, total_timesteps=1_200)
    run, whole = c51.train(replace(longer, resume_from=mistyped.run_dir)), c51.train(longer)
    assert resumed_at(run) == [600, 800, 1_000]
    assert same_weights(run, whole)
    assert episode_rows(run) == episode_rows(whole)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"gamma": 0.5}, r"needs that run's settings: gamma was 0\.99"),
        ({"total_timesteps": 400}, "has played more than --total-timesteps"),
        ({"resume_from": Path("nowhere")}, "nowhere is not a run folder"),
        ({"run_dir": Path("parent")}, "parent holds another run"),
    ],
)
def test_a_command_that_cannot_go_on_changes_nothing(change, cause, short):
    parent = c51.train(replace(short, keep_checkpoint=True, run_dir=Path("parent")))
    before = contents(parent)
    with pytest.raises(SystemExit, match=cause):
        c51.train(replace(short, **{"resume_from": parent, "run_dir": Path("child")} | change))
    assert contents(parent) == before
    assert not list(Path("child").glob("[!.]*"))


def test_a_run_that_kept_no_checkpoint_says_so(short):
    with pytest.raises(SystemExit, match=r"checkpoint\.pt .*No such file"):
        c51.train(replace(short, total_timesteps=800, resume_from=c51.train(short)))


def test_a_checkpoint_of_another_network_is_refused(short, monkeypatch):
    parent = c51.train(replace(short, keep_checkpoint=True))
    monkeypatch.setattr(
        c51, "build_network", lambda _, agents, __: c51.StackedC51(agents, (0, 1, 5))
    )
    with pytest.raises(SystemExit, match="the checkpoint's network does not fit this code"):
        c51.train(replace(short, total_timesteps=800, resume_from=parent))


def test_a_run_stopped_in_its_final_evaluation_has_no_replay_to_go_further_with(short):
    assert not stop_in_iteration(c51, replace(short, run_dir=Path("parent")), 3)
    with pytest.raises(SystemExit, match="has no replay to train further with"):
        c51.train(replace(short, total_timesteps=800, resume_from=Path("parent")))


@pytest.mark.parametrize(
    ("name", "schedule", "cause"),
    [
        (
            "c51_pendulum_madelon",
            {"exploration_fraction": 0.5, "stack_size": 3},
            "--exploration-fraction",
        ),
        ("c51_pendulum_madelon", {}, "--stack-size below 3"),
        ("distill_pendulum_madelon", {"stack_size": 1}, "--stack-size below 2"),
        ("rainbow_cssc", {"eval_frequency": 0}, "--prioritized-replay-beta below 1"),
        ("ppo_cssc", {"anneal_lr": True, "eval_frequency": 0}, "--anneal-lr"),
        ("ppo_cssc_gym", {}, "--anneal-lr"),
    ],
)
def test_a_schedule_rules_out_another_total(name, schedule, cause, experts, tmp_path):
    script, parent = ALL_SCRIPTS[name], tmp_path / "parent"
    args = script.Args(**tiny_settings(name, experts) | schedule, run_dir=parent)
    with pytest.raises(SystemExit, match=f"--keep-checkpoint .* {cause} rules out"):
        script.train(replace(args, keep_checkpoint=True))
    assert not stop_in_iteration(script, args, 1)
    longer = replace(args, total_timesteps=2 * args.total_timesteps, run_dir=tmp_path / "child")
    with pytest.raises(SystemExit, match=f"total_timesteps was {args.total_timesteps}"):
        script.train(replace(longer, resume_from=parent))


@pytest.mark.parametrize("lengths", [(40, 600), (600, 40)])
def test_a_replay_of_another_size_draws_what_the_saved_one_would(lengths):
    games = rainbow_expert.PixelEnvs(rainbow_expert.expert_task(short_expert("pong")), 1, [0])
    saved, other = (rainbow_expert.Replay(10**6, steps, games) for steps in lengths)
    assert len(saved.tree.levels) != len(other.tree.levels)
    saved.start_episodes(np.arange(1), games.observations)
    for action in np.arange(40)[:, None] % 6:
        saved.add(action, games.step(action), games.observations)
    saved.tree.set(np.arange(40), np.arange(40.0))
    other.load_state_dict(saved.state_dict())
    drawn = [replay.sample(64, 0.5, np.random.default_rng(0)) for replay in (saved, other)]
    np.testing.assert_array_equal(*drawn)
    np.testing.assert_array_equal(*(each.observations(drawn[0][0]) for each in (saved, other)))
    assert other.heads.tolist() == [40]
