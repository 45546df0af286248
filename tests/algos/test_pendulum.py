import copy

import envpool
import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from torch import nn

from algos import c51_pendulum_madelon as c51
from algos import distill_pendulum_madelon as distill
from tests.algos.test_losses import slow_projection
from tests.support import result


def test_dynamics_match_gymnasium():
    env, rng = gymnasium.make("Pendulum-v1"), np.random.default_rng(0)
    env.reset(seed=0)
    angle, speed = env.unwrapped.state[:, None]
    # Pushing with the swing reaches the speed limit.
    for t in range(200):
        action = 2 * (speed > 0) if t < 150 else rng.integers(3, size=1)
        seen, reward, *_ = env.step(np.array([-2.0, 0, 2])[action])
        angle, speed, ours = c51.swing(angle, speed, action)
        assert np.concatenate([np.cos(angle), np.sin(angle), speed, ours]) == pytest.approx(
            [*seen, reward], abs=1e-4
        )


def test_dynamics_match_envpool_below_the_speed_limit():
    """At the limit, EnvPool turns the pole by the unclipped speed. Gymnasium and we clip first."""
    pool, rng = envpool.make_gymnasium("Pendulum-v1", num_envs=8), np.random.default_rng(0)
    (seen, _), compared = pool.reset(), 0
    for _ in range(200):
        actions = rng.integers(3, size=8)
        angle, speed, ours = c51.swing(np.arctan2(seen[:, 1], seen[:, 0]), seen[:, 2], actions)
        seen, rewards, *_ = pool.step(2.0 * actions[:, None] - 2)
        assert np.c_[speed, ours] == pytest.approx(np.c_[seen[:, 2], rewards], abs=1e-4)
        free = abs(speed) < 8
        assert np.c_[np.cos(angle), np.sin(angle)][free] == pytest.approx(seen[free, :2], abs=1e-4)
        compared += free.sum()
    assert compared > 1_500


def test_the_30_variables_have_the_stated_structure():
    rng, fits = np.random.default_rng(0), []
    angle, speed = rng.uniform(-np.pi, np.pi, (1, 20_000)), rng.uniform(-8, 8, (1, 20_000))
    for level in (1, 2):
        seen = c51.observe(
            angle, speed, rng.normal(size=(1, 20_000, 14)), c51.level_matrix(level)[None]
        )[0].astype(float)
        assert seen[:, :3] == pytest.approx(
            np.c_[np.cos(angle[0]), np.sin(angle[0]), speed[0] / 8], abs=1e-6
        )
        weights = np.linalg.lstsq(seen[:, :3], seen)[0]
        noise = seen - seen[:, :3] @ weights
        assert noise.std(0)[3:23] == pytest.approx([0] * 10 + [0.05] * 10, abs=1e-3)
        assert noise.std(0)[26:] == pytest.approx(1, abs=0.02) and abs(weights[:, 26:]).max() < 0.05
        assert np.corrcoef(noise[:, [*range(13, 23), *range(26, 30)]].T) == pytest.approx(
            np.eye(14), abs=0.03
        )
        assert 0.8 < abs(weights[:, 3:23]).max() < 1.01
        sources = [
            np.flatnonzero((abs(seen[:, :23] - seen[:, [i]]) < 1e-5).all(0)).item()
            for i in (23, 24, 25)
        ]
        fits.append((weights, sources))
    (first, first_sources), (second, second_sources) = fits
    assert first[:, 13:23] == pytest.approx(second[:, 13:23], abs=0.01)
    assert abs(first[:, 3:13] - second[:, 3:13]).mean() > 0.3
    assert len(set(first_sources)) == 3 and first_sources != second_sources


def stacked(seed):
    network = c51.StackedC51(3).initialise([np.random.default_rng([seed, i]) for i in range(3)])
    for bias in (network.b1, network.b2, network.b3):
        nn.init.normal_(bias, std=0.1)
    return network


def plain(network, agent):
    layers = [nn.Linear(30, 32), nn.Linear(32, 32), nn.Linear(32, 153)]
    for number, layer in enumerate(layers, 1):
        layer.weight.data = getattr(network, f"w{number}")[agent].detach().clone()
        layer.bias.data = getattr(network, f"b{number}")[agent, :, 0].detach().clone()
    return nn.Sequential(
        layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2], nn.Unflatten(-1, (51, 3))
    )


def stacked_c51_loss(network, target, rows):
    batch = c51.StackedBatch(rows[..., :30], rows[..., 30:60], *rows[..., 60:].unbind(2), None)
    return c51.c51_losses(network, target, batch, cssc_coef=0)[0]


def plain_c51_loss(network, target, rows):
    support, losses = np.linspace(-10, 10, 51), []
    for row in rows:
        probs = target(row[30:60]).softmax(0).detach().numpy()
        wanted = slow_projection(
            probs[:, (support @ probs).argmax()], row[61].item(), row[62].item(), support
        )
        losses.append(
            -torch.tensor(wanted).float() @ network(row[:30])[:, int(row[60])].log_softmax(0)
        )
    return torch.stack(losses).mean()


def stacked_distillation_loss(network, expert, rows):
    batch, args = (
        distill.label_states(expert, rows[..., :30]),
        distill.Args(("e",), feature_coef=0.01),
    )
    return distill.distillation_loss(network, batch, args)[0]


def plain_distillation_loss(network, expert, rows):
    seen = rows[:, :30]
    imitation = -(expert(seen).softmax(1).detach() * network(seen).log_softmax(1)).sum((1, 2))
    return (imitation + 0.01 * ((network[:4](seen) - expert[:4](seen).detach()) ** 2).sum(1)).mean()


@pytest.mark.parametrize(
    ("fast", "slow"),
    [
        (stacked_c51_loss, plain_c51_loss),
        (stacked_distillation_loss, plain_distillation_loss),
    ],
)
def test_a_stacked_update_equals_separate_updates_of_plain_networks(fast, slow):
    torch.manual_seed(0)
    network, other, batches = stacked(0), stacked(1), torch.randn(3, 3, 6, 63)
    batches[..., 60], batches[..., 62] = torch.randint(3, (3, 3, 6)), 0.99
    start = copy.deepcopy(network)
    optimizer = torch.optim.Adam(network.parameters(), 5e-3, eps=3.125e-4, fused=True)
    for rows in batches:
        optimizer.zero_grad()
        fast(network, other, rows).sum().backward()
        optimizer.step()
    for agent in range(3):
        alone = plain(start, agent)
        optimizer = torch.optim.Adam(alone.parameters(), 5e-3, eps=3.125e-4)
        for rows in batches[:, agent]:
            optimizer.zero_grad()
            slow(alone, plain(other, agent), rows).backward()
            optimizer.step()
        torch.testing.assert_close(
            plain(network, agent).state_dict(), alone.state_dict(), atol=2e-5, rtol=0
        )


def test_the_fast_policy_is_greedy_in_the_networks_values():
    network, seen = stacked(0), torch.randn(3, 50, 30, generator=torch.Generator().manual_seed(0))
    assert network.greedy_policy()(seen.numpy()).tolist() == network(seen).argmax(2).tolist()


def test_the_replay_is_uniform_over_what_it_keeps_and_behaviours_stay_in_an_episode():
    replay = c51.StackedReplay(1, 300, 63)
    for step in range(450):
        replay.add(np.full((1, 63), step % 2) + 1_000.0 * step * (np.arange(63) == 0))
    numbers = replay.draw((np.arange(300)[None] + 0.5) / 300)
    assert sorted(replay.read(numbers)[0, :, 0] // 1_000) == list(range(150, 450))
    codes = c51.stacked_behaviours(replay, np.array([[198, 199, 299, 301, 448, 449]]), 2)[0]
    assert (codes < 0).tolist() == [False, True, False, False, False, True]
    assert codes[0] == codes[4] != codes[2] == codes[3]


@given(st.integers(1, 4), st.integers(1, 2_500), st.integers(1, 2_500))
def test_level_batches_are_uniform_over_the_kept_rows_of_the_level_in_play(turns, capacity, count):
    replay = c51.StackedReplay(1, capacity, 1)
    replay.count, levels = count, [row // 200 % turns for row in range(count)]
    own = [row for row in range(count)[-capacity:] if levels[row] == levels[-1]]
    uniforms = (np.arange(len(own)) + 0.5) / len(own)
    assert sorted(c51.draw_level_in_play(replay, uniforms, turns)) == own


@pytest.mark.parametrize(("level_batches", "counts"), [(True, {1}), (False, {2})])
def test_level_batches_hold_one_level_where_joint_batches_mix(
    level_batches, counts, tmp_path, monkeypatch
):
    seen, losses = set(), c51.c51_losses

    def look(network, target, batch, cssc_coef):
        states = batch.observations[0].numpy()
        fits = [states[:, :3] @ c51.level_matrix(level)[:3, 3:13] for level in (1, 2)]
        seen.add(len(set(abs(np.stack(fits) - states[:, 3:13]).sum(2).argmin(0))))
        return losses(network, target, batch, cssc_coef)

    monkeypatch.setattr(c51, "c51_losses", look)
    weights_of(tmp_path, levels=(1, 2), joint=True, level_batches=level_batches, train_frequency=50)
    assert seen == counts
    with pytest.raises(SystemExit, match="--level-batches needs --joint"):
        c51.Args(level_batches=True)


def test_mixed_batches_share_out_the_levels_and_teach_each_state_by_its_own_expert(
    experts, tmp_path, monkeypatch
):
    weights, teachers = load_file(experts["pendulum"] / "model.safetensors"), c51.StackedC51(4)
    teachers.load_state_dict(weights)  # Levels 1 and 2 of the first seed, and then of the second.
    counts, fast = [], distill.distillation_loss

    def compare(student, labelled, *rest):
        loss, metrics = fast(student, labelled, *rest)
        for agent, batch in enumerate(labelled.observations):
            # Variables 3 to 12 are a level's own mixtures of the first three.
            fits = [batch.numpy()[:, :3] @ c51.level_matrix(level)[:3, 3:13] for level in (1, 2)]
            levels = 1 + abs(np.stack(fits) - batch.numpy()[:, 3:13]).sum(2).argmin(0)
            own = [plain(teachers, 2 * agent + level - 1) for level in levels]
            slow = [
                plain_distillation_loss(plain(student, agent), expert, state[None])
                for expert, state in zip(own, batch, strict=True)
            ]
            assert loss[agent].item() == pytest.approx(torch.stack(slow).mean().item(), rel=1e-5)
        counts.append(np.bincount(levels)[1:].tolist())
        return loss, metrics

    monkeypatch.setattr(distill, "distillation_loss", compare)
    settings = {"total_timesteps": 200, "learning_starts": 0, "train_frequency": 50, "cuda": False}
    settings |= {"batch_size": 5, "feature_coef": 0.01, "mix_levels": True}
    distill.train(distill.Args((experts["pendulum"],), **settings, run_dir=tmp_path))
    assert counts == [[2, 3], [3, 2], [2, 3], [3, 2]]


def weights_of(folder, **settings):
    args = c51.Args(total_timesteps=600, eval_frequency=0, cuda=False, run_dir=folder, **settings)
    return load_file(c51.train(args) / "model.safetensors")["w1"]


def test_an_agent_does_not_depend_on_its_neighbours(tmp_path):
    together = weights_of(tmp_path / "all", levels=(1, 2), repetitions=2, stack_size=3)
    torch.testing.assert_close(
        together[1:2], weights_of(tmp_path / "one", levels=(2,)), atol=1e-3, rtol=0
    )
    assert min((together[a] - together[b]).abs().mean() for a in range(4) for b in range(a)) > 0.1


def test_students_of_different_levels_learn_together_as_they_would_alone(tmp_path):
    weights_of(tmp_path / "first", levels=(1, 2), seed=1)
    weights_of(tmp_path / "second", levels=(9, 7, 8), seed=2)
    both = tmp_path / "first", tmp_path / "second"

    def students(name, experts, **flags):
        short = {"total_timesteps": 400, "learning_starts": 100, "train_frequency": 20}
        folder = distill.train(distill.Args(experts, run_dir=tmp_path / name, **short, **flags))
        return load_file(folder / "model.safetensors")["w1"]

    together, alone = students("both", both, own_levels=2), students("one", both[1:], levels=(7, 8))
    torch.testing.assert_close(together[1:], alone, atol=1e-3, rtol=0)
    with pytest.raises(SystemExit, match="has only 2 levels with seed 1"):
        students("too many", both, own_levels=3)
    with pytest.raises(SystemExit, match="no expert for level 7 with seed 1"):
        students("all", both)


def test_the_flags_change_what_is_learnt(tmp_path):
    flags = [
        {},
        {"bootstrap_timeouts": False},
        {"cssc_coef": 0.01},
        {"cssc_coef": 0.01, "cssc_ngram": 1},
        {"exploration_fraction": 0.5},
        {"exploration_fraction": 0.5, "start_e": 0.5},
        {"v_max": 0},
    ]
    weights = [weights_of(tmp_path / f"{i}", levels=(1,), **each) for i, each in enumerate(flags)]
    assert len({each.sum().item() for each in weights}) == len(flags)


@pytest.mark.slow
def test_experts_and_their_student_learn_to_swing_up(tmp_path):
    # Without control the return is about -1,250; swinging up from every start gives about -200.
    experts = c51.train(
        c51.Args(
            (1,), repetitions=3, total_timesteps=20_000, eval_frequency=0, run_dir=tmp_path / "e"
        )
    )
    student = distill.train(
        distill.Args((experts,), total_timesteps=6_000, eval_frequency=0, run_dir=tmp_path / "s")
    )
    assert result(experts)["scores"]["eval"] > -500 and result(student)["scores"]["eval"] > -500
