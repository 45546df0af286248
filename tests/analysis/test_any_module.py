"""The functions take anyone's module, in any mode, and leave it as it was."""

import copy
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch import nn

from analysis.agents import features_and_actions
from analysis.importance import gradient_importance
from analysis.policy import Policy
from analysis.robustness import gym_returns, pendulum_returns
from analysis.saliency import overlay, saliency_maps
from analysis.states import gym_states

TASK = "algos.confounders:PendulumMadelon-v0"
VECTORS = np.random.default_rng(0).normal(size=(6, 30)).astype(np.float32)
MEASURES = {
    "saliency": lambda policy: saliency_maps(policy, VECTORS.reshape(6, 1, 5, 6)).numpy(),
    "importance": lambda policy: gradient_importance(policy, VECTORS),
    "features": lambda policy: features_and_actions(policy, VECTORS)[0],
    "states": lambda policy: gym_states(policy, TASK, 8),
    "gym_returns": lambda policy: gym_returns(policy, TASK, [1], max_episode_steps=20),
    "pendulum_returns": lambda policy: pendulum_returns(policy, [1]),
}


@pytest.fixture
def policy():
    """In training mode, but for its head."""
    torch.manual_seed(0)
    body = nn.Sequential(nn.Flatten(), nn.Linear(30, 8), nn.BatchNorm1d(8), nn.Dropout())
    return Policy(body, nn.Linear(8, 3).eval())


@pytest.mark.parametrize("measure", MEASURES.values(), ids=MEASURES)
def test_training_mode_changes_neither_the_numbers_nor_the_module(measure, policy):
    evaluating = copy.deepcopy(policy).eval()
    with torch.autocast("cpu"):
        found = measure(policy)
    np.testing.assert_array_equal(found, measure(evaluating))
    torch.testing.assert_close(policy.state_dict(), evaluating.state_dict(), atol=0, rtol=0)
    assert [layer for layer in policy.modules() if not layer.training] == [policy.head]
    assert [weight.grad for weight in policy.parameters()] == [None] * 6


def precisions():
    backends = torch.backends
    switches = backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.matmul
    old_switches = backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()
    return *(each.fp32_precision for each in switches), *old_switches


@pytest.mark.parametrize("products", ["highest", "high", "medium"])
@pytest.mark.parametrize("name", ["saliency", "importance", "features"])
def test_tf32_is_off_while_measuring_and_as_it_was_afterwards(name, products, policy, request):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision(products)
    before, during = precisions(), set()
    policy.head.register_forward_hook(lambda *_: during.add(precisions()))
    MEASURES[name](policy)
    assert before[0] == "tf32"
    assert during == {("ieee", "ieee", "ieee", False, "highest")}
    assert precisions() == before


@pytest.mark.parametrize("shape", [(2, 64, 64, 3), (2, 84, 84, 4), (2, 210, 160, 3)])
def test_channels_last_is_refused(shape):
    states = np.zeros(shape, np.uint8)
    with pytest.raises(ValueError, match="channels last"):
        saliency_maps(nn.Flatten(), states)
    with pytest.raises(ValueError, match="channels last"):
        overlay(states, torch.zeros(shape[:3]))


@pytest.mark.parametrize("mode", [nullcontext, torch.no_grad, torch.inference_mode])
def test_importance_takes_its_own_gradients(mode):
    layer = nn.Linear(4, 3)
    nn.init.ones_(layer.weight)
    with mode():
        assert gradient_importance(layer, torch.ones(2, 4).double()).tolist() == [3, 3, 3, 3]


def test_a_policys_importance_ignores_what_its_logits_share():
    """The logits are ±s¹ + 5 s². At 0, each probability has the slope ±1/2 in s¹."""
    logits, states = nn.Linear(2, 2, bias=False), np.zeros((1, 2), np.float32)
    logits.weight.data = torch.tensor([[1.0, 5], [-1, 5]])
    assert gradient_importance(logits, states).tolist() == [0, 10]  # Taken for values.
    assert gradient_importance(logits, states, "logits") == pytest.approx([1, 0])
    for last in (nn.Softmax(1), nn.LogSoftmax(1)):
        assert gradient_importance(nn.Sequential(logits, last), states) == pytest.approx([1, 0])
    assert gradient_importance(Policy(nn.Identity(), logits), states) == pytest.approx([1, 0])
    with pytest.raises(ValueError, match="outputs must be"):
        gradient_importance(logits, states, "policy")


def test_probabilities_have_the_saliency_of_their_logits(policy):
    probabilities = nn.Sequential(policy, nn.Softmax(1))
    maps = MEASURES["saliency"](policy)
    assert maps.max() > 0.1
    assert MEASURES["saliency"](probabilities) == pytest.approx(maps, abs=1e-6)
