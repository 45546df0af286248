import math
from types import SimpleNamespace

import envpool
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from algos import ppo_cssc
from algos.ppo_cssc import RewardScaler, rollout_behaviours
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
    errors = rewards + 0.9 * np.where(ended, last, values[1:]) - values[:-1]
    assert ppo_cssc.generalised_advantages(errors, ended, 0.9 * 0.8) == pytest.approx(slow)


def test_a_rollout_bootstraps_from_the_last_frame_of_a_time_out_only(monkeypatch):
    monkeypatch.setattr(envpool, "make_gymnasium", scripted([(1, False, True)], [(1, True, False)]))

    def policy(seen):  # The last frame is filled with 1 and is worth 10; the first with 0.
        return torch.zeros(len(seen), 1), 10.0 * seen[:, 0, 0, 0]

    monkeypatch.setattr(ppo_cssc, "log_episodes", lambda *_: None)
    args = ppo_cssc.Args(num_envs=2, num_steps=2, num_minibatches=1, gamma=0.9)
    run = SimpleNamespace(args=args, step=0, device=torch.device("cpu"))
    envs = ppo_cssc.ProcgenEnvs(args, 2, [0])
    rollout = ppo_cssc.collect_rollout(policy, envs, None, np.random.default_rng(0), run)
    assert (rollout["advantages"] + rollout["values"]).tolist() == [10, 1, 10, 1]


@pytest.mark.parametrize(("norm_adv", "clip_vloss"), [(True, True), (False, False)])
def test_clipped_losses_match_the_reference(norm_adv, clip_vloss):
    torch.manual_seed(0)
    outputs, actions = torch.randn(40, 4), torch.randint(3, (40,))
    logits, values = outputs[:, :3], outputs[:, 3]
    network = SimpleNamespace(
        features=lambda x: x, actor=lambda x: x[:, :3], critic=lambda x: x[:, 3:]
    )
    old_values = values + 0.3 * torch.randn(40)
    played = actions, -2 * torch.rand(40), old_values, torch.randn(40)
    batch = ppo_cssc.Minibatch(outputs, *played, behaviours=actions, uniforms=torch.rand(40, 2))
    mean, sd = (
        (batch.advantages.mean().item(), batch.advantages.std().item()) if norm_adv else (0, 1)
    )
    slow = []
    for i in range(40):
        probs, old, new = logits[i].softmax(0).tolist(), batch.values[i].item(), values[i].item()
        ratio = probs[actions[i]] / math.exp(batch.log_probs[i])
        advantage = (batch.advantages[i].item() - mean) / sd
        surrogate = advantage * (min(ratio, 1.2) if advantage > 0 else max(ratio, 0.8))
        estimates = [new, min(max(new, old - 0.2), old + 0.2)] if clip_vloss else [new]
        error = max((v - old - batch.advantages[i].item()) ** 2 for v in estimates)
        entropy = -sum(p * math.log(p) for p in probs)
        divergences = -math.log(ratio), ratio - 1 - math.log(ratio)
        slow.append([-surrogate, error / 2, entropy, *divergences, abs(ratio - 1) > 0.2])
    args = ppo_cssc.Args(norm_adv=norm_adv, clip_vloss=clip_vloss)
    loss, metrics = ppo_cssc.ppo_losses(network, batch, args)
    names = ["policy_loss", "value_loss", "entropy", "old_approx_kl", "approx_kl", "clipfrac"]
    assert [metrics[name].item() for name in names] == pytest.approx(np.mean(slow, 0), abs=1e-5)
    total = np.mean(slow, 0)[:3] @ [1, 0.5, -0.01] + 0.01 * metrics["cssc_loss"].item()
    assert loss.item() == pytest.approx(total, abs=1e-5)


@given(st.integers(1, 8), st.integers(1, 4), st.integers(0, 99))
def test_behaviours_stay_within_an_episode_and_the_rollout(steps, n, seed):
    rng = np.random.default_rng(seed)
    actions, ended = rng.integers(2, size=(steps, 3)), rng.random((steps, 3)) < 0.2
    codes = rollout_behaviours(actions, ended, n)
    slow = {
        (t, env): tuple(actions[t : t + n, env])
        for t, env in np.ndindex(steps, 3)
        if t + n <= steps and not ended[t : t + n - 1, env].any()
    }
    assert set(zip(*np.nonzero(codes >= 0), strict=True)) == set(slow)
    assert all((codes[a] == codes[b]) == (slow[a] == slow[b]) for a in slow for b in slow)


def test_rewards_are_scaled_by_the_deviation_of_discounted_returns():
    scaler, rewards = RewardScaler(2, 0.5), np.array([[4.0, 0], [2, 8], [2, 2]])
    for row, ended in zip(rewards, ([0, 0], [0, 1], [0, 0]), strict=True):
        scaled = scaler(row, np.array(ended, bool))
    assert scaled == pytest.approx(2 / np.std([4, 0, 4, 8, 4, 2]), rel=1e-3)
    restored = RewardScaler(2, 0.5)
    restored.load_state_dict(scaler.state_dict())
    assert (restored.count, restored.mean, restored.var) == (scaler.count, scaler.mean, scaler.var)
