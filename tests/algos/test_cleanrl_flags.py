"""The flags and TensorBoard tags that are named as CleanRL's are."""

import math

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from algos import c51_pendulum_madelon as c51
from algos import distill_amn, distill_pendulum_madelon, ppo_cssc, rainbow_cssc
from analysis.agents import load_pendulum_agents, load_pixel_agent
from tests.support import SCRIPTS, result, tiny_settings, watch_updates

ATOMS = {"n_atoms": 5, "v_min": -1, "v_max": 3}
NO_EVALUATION = {"eval_frequency": 0, "final_episodes": 0}


def train(name, experts, folder, /, **changes):
    script = SCRIPTS[name]
    return script.train(script.Args(**tiny_settings(name, experts) | changes, run_dir=folder))


def scalars(run):
    events = EventAccumulator(str(run)).Reload()
    return {tag: [each.value for each in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def test_ppo_anneals_its_step_size_and_logs_cleanrls_metrics(experts, tmp_path):
    logged = scalars(train("ppo_cssc", experts, tmp_path, anneal_lr=True, **NO_EVALUATION))
    assert logged["charts/learning_rate"] == pytest.approx([5e-4, 2.5e-4])
    for name in ("approx_kl", "old_approx_kl", "clipfrac", "explained_variance", "cssc_loss"):
        assert len(logged[f"losses/{name}"]) == 2
    assert max(logged["losses/explained_variance"]) <= 1


@pytest.mark.parametrize(("target_kl", "passes"), [(1e-12, 1), (100, 3)])
def test_target_kl_ends_the_passes_over_a_rollout(
    target_kl, passes, experts, tmp_path, monkeypatch
):
    updates = []
    watch_updates(ppo_cssc, monkeypatch, lambda update, inputs: updates.append(update))
    train("ppo_cssc", experts, tmp_path, target_kl=target_kl, **NO_EVALUATION)
    assert len(updates) == 2 * passes * 2  # Rollouts, passes, minibatches.


def test_tau_moves_the_target_part_of_the_way(experts, tmp_path, monkeypatch):
    seen = []

    def look(update, inputs):
        seen.append(
            [next(m.parameters()).detach().clone() for m in (update.target, update.network)]
        )

    watch_updates(rainbow_cssc, monkeypatch, look)
    train("rainbow_cssc", experts, tmp_path, tau=0.25, target_network_frequency=16, **NO_EVALUATION)
    (first_target, _), (second_target, network), *_ = seen
    assert not torch.equal(first_target, network)
    torch.testing.assert_close(second_target, 0.75 * first_target + 0.25 * network)


def test_rainbows_atoms_are_saved_with_it_and_bound_its_logged_values(experts, tmp_path):
    often = {"train_frequency": 1, "total_timesteps": 100, "batch_size": 2}
    run = train("rainbow_cssc", experts, tmp_path, **ATOMS | NO_EVALUATION | often)
    assert load_pixel_agent(run).network.support.tolist() == [-1, 0, 1, 2, 3]
    logged = scalars(run)
    assert -1 < logged["losses/q_values"][0] < 3
    assert logged["charts/beta"][0] == 1


def test_a_pixel_student_takes_its_experts_atoms_which_must_agree(experts, tmp_path):
    expert = train("rainbow_expert", experts, tmp_path / "expert", **ATOMS)
    student = train("distill_amn", experts, tmp_path / "student", experts=(expert,))
    assert load_pixel_agent(student).network.support.tolist() == [-1, 0, 1, 2, 3]
    with pytest.raises(SystemExit, match="experts differ in atoms"):
        distill_amn.train(distill_amn.Args((expert, experts["breakout"])))


def test_a_pendulum_student_takes_its_experts_atoms_which_must_agree(experts, tmp_path):
    expert = c51.train(c51.Args((3,), total_timesteps=600, run_dir=tmp_path / "expert", **ATOMS))
    assert -1 < scalars(expert)["losses/q_values"][0] < 3
    args = distill_pendulum_madelon.Args((expert,), total_timesteps=600, run_dir=tmp_path / "s")
    (student,) = load_pendulum_agents(distill_pendulum_madelon.train(args))
    assert student.network.support.tolist() == [-1, 0, 1, 2, 3]
    with pytest.raises(SystemExit, match="differ in their atoms"):
        distill_pendulum_madelon.train(distill_pendulum_madelon.Args((expert, experts["pendulum"])))


@pytest.mark.parametrize(
    ("flags", "message"),
    [({"n_atoms": 1}, "n_atoms"), ({"v_min": 10}, "below --v-max"), ({"v_max": math.nan}, "v_max")],
)
def test_impossible_atoms_are_refused(flags, message):
    with pytest.raises((SystemExit, ValueError), match=message):
        c51.Args(**flags)


def test_flags_that_would_do_nothing_are_refused():
    with pytest.raises(SystemExit, match=r"--full-bfloat16 would round away .* --tau"):
        rainbow_cssc.Args(tau=0.005, full_bfloat16=True)
    with pytest.raises(SystemExit, match="--start-e needs an --exploration-fraction"):
        c51.Args(start_e=0.5)


def test_exp_name_names_the_default_folder():
    usual, named = (c51.Run(c51.Args(**flags), 1).dir for flags in ({}, {"exp_name": "../my try"}))
    assert named.parent == usual.parent
    assert named.name == usual.name.replace("c51_pendulum_madelon", "..-my try")


def test_a_student_has_curves_for_each_of_its_tasks(experts, tmp_path):
    logged = scalars(train("distill_amn", experts, tmp_path))
    for game, score in result(tmp_path)["scores"].items():
        assert logged[f"charts/eval_return/{game}"] == [score]
        assert logged[f"charts/episodic_length/{game}"] == [20]
    assert "charts/eval_return" not in logged
    assert logged["charts/episodic_length"] == [20, 20]
