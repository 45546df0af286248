"""The functions take anyone's module, in any mode, and leave it as it was."""

import copy
from contextlib import nullcontext

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import TransformObservation
from torch import nn

from analysis.agents import features_and_actions
from analysis.importance import gradient_importance
from analysis.policy import Policy
from analysis.robustness import gym_returns, pendulum_returns
from analysis.runs import play
from analysis.saliency import saliency_maps
from analysis.states import gym_states

TASK = "algos.confounders:PendulumMadelon-v0"
VECTORS = np.random.default_rng(0).normal(size=(6, 30)).astype(np.float32)
MEASURES = {
    "saliency": lambda policy: saliency_maps(policy, VECTORS.reshape(6, 1, 5, 6)).numpy(),
    "importance": lambda policy: gradient_importance(policy, VECTORS),
    "features": lambda policy: features_and_actions(policy, VECTORS)[0],
    "states": lambda policy: gym_states(policy, TASK, 8),
    "gym_returns": lambda policy: gym_returns(policy, TASK, [1], 1, max_episode_steps=20),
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


@pytest.mark.parametrize("mode", [nullcontext, torch.no_grad, torch.inference_mode])
def test_importance_takes_its_own_gradients(mode):
    layer = nn.Linear(4, 3)
    nn.init.ones_(layer.weight)
    with mode():
        assert gradient_importance(layer, torch.ones(2, 4).double(), "values").tolist() == [
            3,
            3,
            3,
            3,
        ]


def test_importance_needs_to_be_told_what_a_plain_module_gives():
    """The logits are ±s¹ + s². At s¹ = 1/2, each probability has the slope ±2 σ′(1) in s¹."""
    logits, states = nn.Linear(2, 2, bias=False), np.array([[0.5, 3]], np.float32)
    logits.weight.data = torch.tensor([[1.0, 1], [-1, 1]])
    with pytest.raises(ValueError, match="pass `outputs`"):
        gradient_importance(logits, states)
    assert gradient_importance(logits, states, "values").tolist() == [0, 2]
    for network, outputs in [
        (logits, "logits"),
        (nn.Sequential(logits, nn.Softmax(1)), "probabilities"),
        (Policy(nn.Identity(), logits), None),
    ]:
        assert gradient_importance(network, states, outputs) == pytest.approx([0.7864, 0], abs=1e-4)
    normal = np.random.default_rng(0).normal(size=(64, 2))
    assert gradient_importance(logits, normal, "logits") == pytest.approx([0.63, 0], abs=0.005)
    with pytest.raises(ValueError, match="`outputs` must be"):
        gradient_importance(logits, states, "policy")
    with pytest.raises(ValueError, match="do not sum to 1"):
        gradient_importance(logits, states, "probabilities")


def test_probabilities_have_the_saliency_of_their_logits(policy):
    probabilities, states = nn.Sequential(policy, nn.Softmax(1)), VECTORS.reshape(6, 1, 5, 6)
    maps = saliency_maps(policy, states)
    assert maps.max() > 0.01
    torch.testing.assert_close(saliency_maps(probabilities, states), maps)


def test_a_head_that_ends_in_a_softmax_is_not_taken_for_logits(policy):
    with pytest.raises(ValueError, match="ends in a softmax"):
        Policy(policy.body, nn.Sequential(policy.head, nn.Softmax(1)))


class Scaled(nn.Module):
    def __init__(self, in_place):
        super().__init__()
        torch.manual_seed(0)
        self.in_place, self.layer = in_place, nn.Linear(64, 3)

    def forward(self, x):
        return self.layer((x.div_(255) if self.in_place else x / 255).flatten(1))


@pytest.mark.parametrize("as_states", [torch.clone, lambda states: states.numpy().copy()])
@pytest.mark.parametrize(
    "measure",
    [
        lambda network, states: saliency_maps(network, states).numpy(),
        lambda network, states: gradient_importance(network, states, "logits"),
        lambda network, states: features_and_actions(Policy(network, nn.Identity()), states)[0],
    ],
)
def test_a_network_may_overwrite_its_input(measure, as_states):
    original = 255 * torch.rand(3, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    states = as_states(original)
    np.testing.assert_array_equal(measure(Scaled(True), states), measure(Scaled(False), original))
    np.testing.assert_array_equal(states, original)


class WithValue(nn.Flatten):
    def forward(self, x):
        return super().forward(x)[:, :3], x.sum()


@pytest.mark.parametrize("measure", MEASURES.values(), ids=MEASURES)
def test_a_network_that_gives_logits_and_a_value_is_pointed_to_policy(measure):
    with pytest.raises(ValueError, match=r"Policy\(body, head\)"):
        measure(WithValue())


def test_a_policy_must_have_the_tasks_actions(policy):
    with pytest.raises(ValueError, match=r"`policy` has 2 actions, and .* 3"):
        gym_returns(Policy(policy.body, nn.Linear(8, 2)), TASK, [1])


def test_playing_leaves_the_callers_generators_alone(policy):
    def draws(measure):
        torch.manual_seed(1)
        np.random.seed(1)
        measure(policy)
        return torch.rand(()).item(), np.random.rand()

    assert draws(MEASURES["states"]) == draws(lambda policy: None)


class Endless(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (30,)), gym.spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        return np.zeros(30, np.float32), {}

    def step(self, action):
        return np.zeros(30, np.float32), 1.0, False, False, {}


@pytest.mark.parametrize(
    ("shape", "body", "given"),
    [
        ((1, 5, 6), nn.Sequential(nn.Conv2d(1, 3, (5, 6)), nn.Flatten()), (1, 5, 6)),
        ((1, 5, 6), nn.Sequential(nn.Linear(30, 3)), (30,)),
        ((), nn.Linear(1, 3), (1,)),
    ],
)
def test_a_box_keeps_its_shape_unless_the_network_is_dense(shape, body, given, monkeypatch):
    def make():
        space, size = gym.spaces.Box(0, 1, shape), int(np.prod(shape))
        return TransformObservation(Endless(), lambda seen: seen[:size].reshape(shape), space)

    monkeypatch.setitem(gym.registry, "Shaped-v0", EnvSpec("Shaped-v0", make))
    assert gym_states(Policy(body, nn.Identity()), "Shaped-v0", 1).shape[1:] == given


def test_an_episode_is_cut_only_if_its_task_has_no_limit(policy, monkeypatch, capsys):
    monkeypatch.setitem(gym.registry, "Endless-v0", EnvSpec("Endless-v0", Endless))
    monkeypatch.setattr(play, "LONGEST_EPISODE", 50)
    assert gym_returns(policy, "Endless-v0", episodes=1, max_episode_steps=60).tolist() == [[60]]
    assert not capsys.readouterr().err
    assert gym_returns(policy, "Endless-v0", episodes=1).tolist() == [[50]]
    assert "has no time limit" in capsys.readouterr().err


@pytest.mark.parametrize(("levels", "shape"), [((), (1, 128)), (range(3), (3, 43))])
def test_by_default_there_are_enough_episodes_for_an_interval(policy, levels, shape):
    assert gym_returns(policy, TASK, levels, max_episode_steps=1).shape == shape


def test_a_registered_task_is_not_taken_for_the_procgen_game_of_its_name(policy, monkeypatch):
    monkeypatch.setitem(gym.registry, "Maze-v0", EnvSpec("Maze-v0", Endless))
    assert gym_states(policy, "Maze-v0", 1).shape == (1, 30)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("maze", {"levels": [1, 3]}, "consecutive"),
        ("maze", {"levels": range(0, 10**9, 2)}, "consecutive"),
        ("maze", {"levels": range(2**31)}, "consecutive"),
        ("maze", {"level": 1}, "only `levels`, not level"),
        ("maze:3", {}, "name the game alone"),
        ("maze", {}, "fails on inputs"),
    ],
)
def test_a_slip_on_procgen_is_named(policy, name, options, message):
    for measure in (gym_states, gym_returns):
        with pytest.raises(ValueError, match=message):
            measure(policy, name, **options)


def test_playing_a_task_seeds_no_gpu(policy, monkeypatch):
    seeds = []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    MEASURES["gym_returns"](policy)
    torch.manual_seed(7)
    assert seeds == [7]
