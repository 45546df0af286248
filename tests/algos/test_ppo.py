import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from algos import ppo_cssc
from algos.ppo_cssc import (
    _advantages,
    _ppo_losses,
    _RewardScaler,
    _Rollout,
    _rollout_behaviours,
    _Step,
)
from tests.support import scripted


@given(st.integers(1, 9), st.integers(0, 99))
def test_advantages_are_discounted_sums_of_errors_within_an_episode(steps, seed):
    rng = np.random.default_rng(seed)
    rewards = rng.normal(size=(steps, 2))
    last = rng.normal(size=(steps, 2))
    values = rng.normal(size=(steps + 1, 2))
    ended, slow = rng.random((steps, 2)) < 0.3, np.zeros((steps, 2))
    for t, env in np.ndindex(steps, 2):
        for k in range(t, steps):
            following = last[k, env] if ended[k, env] else values[k + 1, env]
            slow[t, env] += (0.9 * 0.8) ** (k - t) * (
                rewards[k, env] + 0.9 * following - values[k, env]
            )
            if ended[k, env]:
                break
    assert _advantages(rewards, values, ended, last, 0.9, 0.8) == pytest.approx(slow)


def test_a_rollout_bootstraps_from_the_last_frame_of_a_time_out_only(monkeypatch):
    monkeypatch.setattr(ppo_cssc, "_make_pool", scripted([(1, False, True)], [(1, True, False)]))

    def act(seen):  # The last frame is filled with 1 and is worth 10; the first is filled with 0.
        return 0, 0, 10.0 * seen[:, 0, 0, 0]

    args = ppo_cssc.Args(num_envs=2, num_steps=2, num_minibatches=1, gamma=0.9)
    games = ppo_cssc._Games("fake", {}, 2, [0])
    rollout, _ = ppo_cssc._collect(args, act, games, None, torch.device("cpu"), lambda: None)
    assert (rollout.advantages + rollout.values).tolist() == [10, 1, 10, 1]


def test_clipped_losses_match_the_reference():
    torch.manual_seed(0)
    logits, values, actions = torch.randn(40, 3), torch.randn(40), torch.randint(3, (40,))
    batch = _Rollout(
        None, actions, -2 * torch.rand(40), values + 0.3 * torch.randn(40), torch.randn(40), None
    )
    mean, sd, slow = batch.advantages.mean().item(), batch.advantages.std().item(), []
    for i in range(40):
        probs, old, new = logits[i].softmax(0).tolist(), batch.values[i].item(), values[i].item()
        ratio = probs[actions[i]] / math.exp(batch.log_probs[i])
        advantage = (batch.advantages[i].item() - mean) / sd
        surrogate = advantage * (min(ratio, 1.2) if advantage > 0 else max(ratio, 0.8))
        errors = [
            (v - old - batch.advantages[i].item()) ** 2
            for v in (new, min(max(new, old - 0.2), old + 0.2))
        ]
        slow.append([-surrogate, max(errors) / 2, -sum(p * math.log(p) for p in probs)])
    assert [loss.item() for loss in _ppo_losses(logits, values, batch, 0.2)] == pytest.approx(
        np.mean(slow, 0), abs=1e-5
    )


@given(st.integers(1, 8), st.integers(1, 4), st.integers(0, 99))
def test_behaviours_stay_within_an_episode_and_the_rollout(steps, n, seed):
    rng = np.random.default_rng(seed)
    actions, ended = rng.integers(2, size=(steps, 3)), rng.random((steps, 3)) < 0.2
    codes = _rollout_behaviours(actions, ended, n)
    slow = {
        (t, env): tuple(actions[t : t + n, env])
        for t, env in np.ndindex(steps, 3)
        if t + n <= steps and not ended[t : t + n - 1, env].any()
    }
    assert set(zip(*np.nonzero(codes >= 0), strict=True)) == set(slow)
    assert all((codes[a] == codes[b]) == (slow[a] == slow[b]) for a in slow for b in slow)


def test_rewards_are_scaled_by_the_deviation_of_discounted_returns():
    scaler, rewards = _RewardScaler(2, 0.5), np.array([[4.0, 0], [2, 8], [2, 2]])
    for row, ended in zip(rewards, ([], [1], []), strict=True):
        scaled = scaler(_Step(None, row, None, None, np.array(ended, int), []))
    assert scaled == pytest.approx(2 / np.std([4, 0, 4, 8, 4, 2]), rel=1e-3)
    restored = _RewardScaler(2, 0.5)
    restored.load_state_dict(scaler.state_dict())
    assert (restored.count, restored.mean, restored.variance) == (
        scaler.count,
        scaler.mean,
        scaler.variance,
    )
