"""Each loss against a slow, obvious reference."""

import math
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from algos import distill_amn, ppo_cssc, rainbow_cssc, rainbow_expert
from algos.rainbow_cssc import (
    NoisyLinear,
    RainbowBatch,
    RainbowNetwork,
    cssc_loss,
    ngram_codes,
    project_distribution,
    rainbow_losses,
    sample_triplets,
)


def slow_projection(probs, reward, discount, support):
    gap, projected = support[1] - support[0], np.zeros(len(support))
    for mass, atom in zip(probs, support, strict=True):
        moved = min(max(reward + discount * atom, support[0]), support[-1])
        for i, other in enumerate(support):
            projected[i] += mass * max(0, 1 - abs(moved - other) / gap)
    return projected


@pytest.mark.parametrize(
    ("reward", "expected"), [(0.0, [0, 1, 0]), (5.0, [0, 0, 1]), (-5.0, [1, 0, 0])]
)
def test_projection_keeps_all_the_mass_on_an_exact_atom(reward, expected):
    probs, support = torch.tensor([[0.2, 0.3, 0.5]]), torch.tensor([-1.0, 0, 1])
    assert project_distribution(probs, torch.tensor([reward]), torch.zeros(1), support)[
        0
    ].tolist() == pytest.approx(expected)


@given(st.floats(-25, 25), st.sampled_from([0, 0.5, 0.99**3, 1]), st.integers(0, 99))
def test_projection_matches_the_reference(reward, discount, seed):
    probs, support = np.random.default_rng(seed).dirichlet(np.ones(51)), np.linspace(-10, 10, 51)
    fast = project_distribution(
        *(torch.tensor(x).float() for x in (probs[None], [reward], [discount], support))
    )
    assert fast[0].numpy() == pytest.approx(
        slow_projection(probs, reward, discount, support), abs=2e-5
    )


@given(
    st.lists(st.integers(-2, 3), min_size=1, max_size=12), st.sampled_from([None, 0.0, 1 - 2**-53])
)
def test_triplets_pair_equal_behaviours_against_others(codes, draw):
    torch.manual_seed(0)
    uniforms = None if draw is None else torch.full((len(codes), 2), draw, dtype=torch.float64)
    for p, (q, r, valid) in enumerate(
        zip(*sample_triplets(torch.tensor(codes), uniforms), strict=True)
    ):
        others = [code for code in codes if code >= 0 and code != codes[p]]
        assert valid == (codes[p] >= 0 and codes.count(codes[p]) > 1 and bool(others))
        assert not valid or (q != p and codes[q] == codes[p] and codes[r] in others)


def test_partners_are_uniform_over_rows():
    torch.manual_seed(0)
    positives, negatives, _ = sample_triplets(
        torch.tensor([1, 0, 1, -1, 2, 1, 2]).expand(6_000, 7).contiguous()
    )
    assert Counter(positives[:, 2].tolist()) == pytest.approx({0: 3_000, 5: 3_000}, rel=0.06)
    assert Counter(negatives[:, 2].tolist()) == pytest.approx(
        {1: 2_000, 4: 2_000, 6: 2_000}, rel=0.06
    )


def test_cssc_loss_and_its_gradient_match_equation_4():
    torch.manual_seed(0)
    features = torch.randn(6, 4, requires_grad=True)
    positives, negatives, valid = sample_triplets(torch.tensor([0, 0, 1, 1, 2, -1]))
    slow = torch.stack(
        [
            -torch.log(
                torch.sigmoid(
                    features[p] @ features[positives[p]] - features[p] @ features[negatives[p]]
                )
            )
            * (p < 4)
            for p in range(6)
        ]
    )
    fast = cssc_loss(features, positives, negatives, valid)
    torch.testing.assert_close(fast, slow)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss.mean(), features) for loss in (fast, slow))
    )


def test_cssc_loss_survives_huge_margins_and_logs_what_it_ranked():
    features = torch.tensor([[100.0], [-100.0], [100.0], [100.0]])
    batch = SimpleNamespace(behaviours=torch.tensor([0, 0, 1, -1]), uniforms=torch.zeros(4, 2))
    loss, logs = ppo_cssc.auxiliary_loss(None, features, batch, ppo_cssc.Args(cssc_coef=4))
    assert loss.item() == pytest.approx(20_000 + math.log(2))
    assert (logs["cssc_valid_share"], logs["cssc_ranked_share"]) == (0.5, 0)


def test_long_ngrams_do_not_overflow():
    actions = np.full((3, 40), 15)
    actions[1, 0] = 14
    codes = ngram_codes(actions, np.ones(3, bool))
    assert codes[0] == codes[2] != codes[1] and codes.min() >= 0


def test_noise_is_on_when_collecting_and_off_when_evaluating():
    layer = NoisyLinear(1, 1).requires_grad_(False)
    for part, weight in ((layer.mean, 1), (layer.scale, 0.5)):
        part.weight.fill_(weight)
        part.bias.zero_()
    layer.noise.copy_(torch.tensor([1.0, 2.0]))
    assert (layer(torch.ones(1, 1)).item(), layer.eval()(torch.ones(1, 1)).item()) == (2, 1)


def random_batch():
    frames = torch.randint(256, (2, 5, 3, 16, 16), dtype=torch.uint8)
    return rainbow_expert.Transitions(
        frames[0],
        torch.randint(4, (5,)),
        torch.randn(5),
        torch.tensor([0, 0.9, 0.9, 0.5, 1]),
        frames[1],
        torch.rand(5),
    )


def perturbed(network):
    for parameter in network.requires_grad_(False).parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    return network


def log_probs(network, frame):
    return network.log_probs(network.features(frame[None]))[0].numpy()


@pytest.mark.parametrize("double", [True, False])
def test_q_learning_losses_match_the_reference(double):
    torch.manual_seed(0)
    network, target = (
        perturbed((RainbowNetwork if double else rainbow_expert.ExpertNetwork)((3, 16, 16), 4))
        for _ in range(2)
    )
    batch, support, slow = random_batch(), np.linspace(-10, 10, 51), []
    assert (
        network(batch.next_observations).argmax(1) != target(batch.next_observations).argmax(1)
    ).any()
    for seen, action, reward, discount, following, _ in zip(*batch, strict=True):
        best = (np.exp(log_probs(network if double else target, following)) @ support).argmax()
        wanted = slow_projection(
            np.exp(log_probs(target, following)[best]), reward.item(), discount.item(), support
        )
        entropy = -sum(p * math.log(p) for p in wanted if p > 0)
        slow.append(-wanted @ log_probs(network, seen)[action] - double * entropy)
    if double:
        whole = RainbowBatch(*batch, torch.tensor([0, 0, 1, 1, 2]), torch.rand(5, 2))
        loss, metrics = rainbow_losses(network, target, whole, rainbow_cssc.Args(cssc_coef=0.5))
        triplets = sample_triplets(whole.behaviours, whole.uniforms)
        rows = metrics["td_loss"] + 0.5 * cssc_loss(network.features(batch.observations), *triplets)
    else:
        loss, metrics = rainbow_expert.expert_losses(network, target, batch)
        rows = metrics["td_loss"]
    assert metrics["td_loss"].tolist() == pytest.approx(slow, rel=1e-3, abs=1e-4)
    torch.testing.assert_close(loss, batch.weights @ rows / 5)
    q_values = network(batch.observations)[range(5), batch.actions]
    torch.testing.assert_close(metrics["q_values"], q_values)


def test_actor_mimic_loss_uses_only_the_experts_actions():
    torch.manual_seed(0)
    student, expert = (perturbed(distill_amn.ExpertNetwork((3, 16, 16), n)) for n in (6, 4))
    adapter, frames = torch.nn.Conv2d(64, 64, 1).requires_grad_(False), random_batch().observations
    slow = [
        -sum(np.exp(log_probs(expert, f)[a]) @ log_probs(student, f)[a] for a in range(4))
        + 0.01 * ((adapter(student.features(f[None])) - expert.features(f[None])) ** 2).sum().item()
        for f in frames
    ]
    batch = distill_amn.ExpertBatch(
        frames, torch.ones(5), *distill_amn.expert_targets(expert, frames)
    )
    _, fast = distill_amn.actor_mimic_losses(student, adapter, batch, distill_amn.Args(("e",)))
    assert fast["distillation_loss"].tolist() == pytest.approx(slow, rel=1e-4)


@pytest.mark.parametrize(
    ("network", "shape", "encoder", "features"),
    [
        (rainbow_expert.ExpertNetwork, (4, 84, 84), "nature", 7_744),
        (rainbow_expert.ExpertNetwork, (3, 64, 64), "nature", 4_096),
        (RainbowNetwork, (4, 84, 84), "nature", 3_136),
        (RainbowNetwork, (3, 64, 64), "impala", 2_048),
    ],
)
def test_networks_have_the_papers_number_of_features(network, shape, encoder, features):
    assert network(shape, 2, encoder).features(torch.zeros(1, *shape)).numel() == features
