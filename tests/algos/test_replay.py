from types import SimpleNamespace

import envpool
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from algos import rainbow_cssc
from algos.rainbow_cssc import PixelEnvs, Replay, SumTree, n_step_transitions, replay_behaviours
from tests.support import scripted, task

GO, TERMINAL, TIME_OUT = (False, False), (True, False), (False, True)


def transitions(replay, slots, n, gamma):
    args = SimpleNamespace(n_step=n, gamma=gamma)
    columns = n_step_transitions(replay, slots, args)
    return SimpleNamespace(**{name: torch.from_numpy(x) for name, x in columns.items()})


def fill(games, capacity, steps, rng):
    """Returns the replay, and every step as it was played."""
    replay, ids, history = Replay(capacity, capacity, games), np.arange(len(games.returns)), []
    lives = np.zeros(len(ids))
    replay.start_episodes(ids, games.observations)
    for _ in range(steps):
        seen = games.observations.copy()
        slots = replay.heads.copy()
        actions = rng.integers(2, size=len(ids))
        step = rainbow_cssc.end_at_lost_lives(games.step(actions), lives)
        replay.add(actions, step, games.observations)
        history.append((slots, seen, actions, step))
    return replay, history


def play(episodes, steps, capacity=64):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(envpool, "make_gymnasium", scripted(*episodes))
        return fill(
            PixelEnvs(task("fake"), len(episodes), [0]), capacity, steps, np.random.default_rng(0)
        )


def first_target(episode, steps, n, gamma, value):
    batch = transitions(play([episode], steps)[0], np.array([0]), n, gamma)
    return (batch.rewards + batch.discounts * value).item()


def test_a_return_stops_at_a_terminal_state():
    assert first_target([(1, *GO), (1, *TERMINAL)], 5, n=3, gamma=0.5, value=100) == 1.5


def test_the_bootstrap_is_discounted_n_times():
    assert first_target([(1, *GO)] * 9, 5, n=3, gamma=0.5, value=8) == 2.75


def test_a_time_out_bootstraps():
    assert first_target([(1, *TIME_OUT)], 3, n=3, gamma=0.9, value=10) == pytest.approx(10)


@pytest.mark.parametrize("end", [TERMINAL, TIME_OUT])
def test_every_step_of_an_episode_can_be_sampled(end):
    replay, _ = play([[(0, *GO)] * 4 + [(0, *end)]], 5)
    assert set(replay.sample(50, 1, np.random.default_rng(0))[0]) == {0, 1, 2, 3, 4}


def test_a_time_out_bootstraps_from_its_own_last_frame():
    replay, _ = play([[(0, *GO)] * 6 + [(0, *TIME_OUT)]], 12)
    assert transitions(replay, np.array([4, 5, 6]), 3, 0.9).next_observations.unique().tolist() == [
        7
    ]


def assert_matches_history(replay, history, n):
    latest = {
        slot: (t, env) for t, (slots, *_) in enumerate(history) for env, slot in enumerate(slots)
    }
    slots = np.flatnonzero(replay.tree.priorities)
    batch = transitions(replay, slots, n, 0.5)
    codes = replay_behaviours(replay, slots, n)
    ngrams = []
    for row, (t, env) in enumerate(latest[slot] for slot in slots):
        total, discount, actions = 0, 1, []
        for _, _, played, step in history[t : t + n]:
            total, discount = total + discount * np.clip(step.rewards[env], -1, 1), discount / 2
            actions.append(played[env])
            discount *= not step.terminated[env]
            if step.dones[env] or not discount:
                break
        assert (batch.observations[row].numpy() == history[t][1][env]).all()
        assert (batch.actions[row], batch.rewards[row], batch.discounts[row]) == (
            actions[0],
            total,
            discount,
        )
        assert (
            not discount or (batch.next_observations[row].numpy() == step.observations[env]).all()
        )
        assert (codes[row] >= 0) == (len(actions) == n)
        if codes[row] >= 0:
            ngrams.append((codes[row], tuple(actions)))
    assert len(set(ngrams)) == len(dict(ngrams)) == len({actions for _, actions in ngrams})
    return len(slots)


EPISODE = st.builds(
    lambda rewards, end: [(r, *GO) for r in rewards[1:]] + [(rewards[0], *end)],
    st.lists(st.integers(-2, 2), min_size=1, max_size=7),
    st.sampled_from([TERMINAL, TIME_OUT]),
)


@given(
    st.lists(EPISODE, min_size=1, max_size=3),
    st.integers(1, 40),
    st.integers(1, 5),
    st.integers(24, 40),
)
def test_returns_and_behaviours_match_what_was_played(episodes, steps, n, capacity):
    assert assert_matches_history(*play(episodes, steps, capacity), n) >= min(steps, 3)


def test_atari_stacks_are_rebuilt_across_lives_time_outs_and_the_rings_end():
    games = PixelEnvs(task("Breakout-v5", max_episode_steps=70, use_fire_reset=False), 2, [0])
    replay, history = fill(games, 200, 260, np.random.default_rng(0))
    assert any(step.terminated.sum() > step.dones.sum() for *_, step in history[-90:])
    assert assert_matches_history(replay, history, 3) > 180


def test_a_million_atari_steps_take_under_7_gib():
    replay = Replay(10_000, 10_000, PixelEnvs(task("Pong-v5"), 1, [0]))
    assert 100 * sum(
        a.nbytes for a in vars(replay).values() if isinstance(a, np.ndarray)
    ) / 2**30 == pytest.approx(6.6, abs=0.05)


def test_a_restored_replay_keeps_its_content_and_starts_a_new_episode():
    replay, _ = play([[(1, *GO)] * 9], 3)
    restored, _ = play([[(0, *GO)]], 0)
    restored.load_state_dict(replay.state_dict())
    restored.start_episodes(np.arange(1), np.zeros((1, 3, 8, 8), np.uint8))
    batch = transitions(restored, np.array([1]), 3, 0.5)
    assert (
        batch.rewards.item(),
        batch.discounts.item(),
        batch.next_observations.unique().item(),
    ) == (1.5, 0.25, 3)


def test_sampling_never_returns_an_empty_or_missing_slot():
    tree = SumTree(4)
    tree.set(np.arange(4), np.array([0, 1, 1, 0]))
    assert tree.find(np.array([0, 1.000001])).tolist() == [1, 2]


def test_capacity_need_not_be_a_power_of_two():
    tree = SumTree(3)
    tree.set(np.arange(3), 1.0)
    assert np.bincount(tree.find((np.arange(300) + 0.5) / 300)).tolist() == [100, 100, 100]


@given(st.integers(1, 3_000), st.integers(0, 99))
def test_the_tree_matches_a_running_sum(capacity, seed):
    rng, tree = np.random.default_rng(seed), SumTree(capacity)
    priorities = rng.integers(3, size=capacity) + (np.arange(capacity) == 0)
    tree.set(np.arange(capacity), priorities)
    targets = rng.integers(priorities.sum(), size=50) + 0.5
    assert (
        tree.find(targets / priorities.sum()).tolist()
        == priorities.cumsum().searchsorted(targets, "right").tolist()
    )


def test_priorities_and_importance_weights_follow_their_exponents():
    replay, _ = play([[(0, *GO)] * 9], 2)
    replay.set_priorities(np.array([0, 1]), torch.tensor([0.0, 80.0]), alpha=0.5, eps=1)
    slots, weights = replay.sample(10, 0.5, np.random.default_rng(0))
    assert slots.tolist() == [0] + [1] * 9
    assert weights.tolist() == pytest.approx([1] + [1 / 3] * 9)
    assert replay.max_priority == pytest.approx(9)


def test_a_checkpoint_has_the_last_updates_priorities():
    (replay, _), (restored, _) = (play([[(0, *GO)] * 9], 2) for _ in range(2))
    replay.set_priorities(np.array([0, 1]), torch.tensor([3.0, 80.0]), alpha=0.5, eps=1)
    restored.load_state_dict(replay.state_dict())
    assert restored.tree.priorities[:3].tolist() == [2, 9, 0]


def test_a_replay_is_saved_without_a_second_copy_of_its_frames():
    replay, _ = play([[(0, *GO)] * 9], 5)
    (frames,) = replay.state_dict()["columns"][0]
    assert len(frames) == 6
    assert np.shares_memory(frames.numpy(), replay.frames)
