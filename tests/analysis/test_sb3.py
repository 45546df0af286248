"""Real models of Stable-Baselines3 are measured as they themselves play."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, Discrete
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from torch import nn

from analysis.agents import features_and_actions
from analysis.importance import gradient_importance
from analysis.policy import Policy
from analysis.robustness import gym_returns
from analysis.saliency import saliency_maps
from analysis.sb3 import SB3Policy
from analysis.states import gym_states


class Lamp(gym.Env):
    """One step, which pays 1 for naming the lit half of a picture whose colours are last."""

    action_space = Discrete(2)

    def __init__(self, parts=False, side=36):
        self.parts, self.picture = parts, Box(0, 255, (side, side, 3), np.uint8)
        spaces = [("picture", self.picture), ("dial", Discrete(3)), ("gauge", Box(0, 9, (2,)))]
        self.observation_space = Dict(spaces) if parts else self.picture

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.lit = int(self.np_random.integers(2))
        picture = self.np_random.integers(32, size=self.picture.shape, dtype=np.uint8)
        np.array_split(picture, 2, axis=1)[self.lit][..., 0] += 200
        others = {"dial": self.np_random.integers(3), "gauge": self.np_random.random(2, "float32")}
        return {"picture": picture, **others} if self.parts else picture, {}

    def step(self, action):
        reward = float(action == self.lit)
        return self.reset()[0], reward, True, False, {}


@pytest.fixture(autouse=True)
def lamp(monkeypatch):
    monkeypatch.setitem(gym.registry, "Lamp-v0", EnvSpec("Lamp-v0", Lamp))


def make(algorithm, kind, env=None, **settings):
    env = env or Lamp(parts=kind == "MultiInputPolicy")
    settings |= (
        {"buffer_size": 500}
        if algorithm is DQN
        else {"n_steps": 64, "clip_range": 5, "learning_rate": 1e-3}
    )
    return algorithm(kind, env, seed=0, device="cpu", **settings)


def own_outputs(model, observations):
    """Action values or probabilities, by the model's own code."""
    seen, _ = model.policy.obs_to_tensor(observations)
    with torch.no_grad():
        if isinstance(model, DQN):
            return model.q_net(seen)
        return model.policy.get_distribution(seen).distribution.probs


KINDS = ["MlpPolicy", "CnnPolicy", "MultiInputPolicy"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_a_model_gets_its_own_states_and_outputs(algorithm, kind):
    model, parts = make(algorithm, kind), kind == "MultiInputPolicy"
    policy = SB3Policy(model)
    states = observations = gym_states(policy, "Lamp-v0", 4, parts=parts)
    if parts:
        each = [gym.spaces.unflatten(model.observation_space, row) for row in states]
        observations = {key: np.stack([one[key] for one in each]) for key in each[0]}
    pictures = observations["picture"] if parts else states
    assert pictures[:, 1:].max() < 32 < pictures[:, 0].max()  # Only the first colour is lit.
    found = policy(states) if algorithm is DQN else policy.probabilities(states)
    torch.testing.assert_close(found, own_outputs(model, observations), atol=1e-6, rtol=1e-6)
    assert policy.outputs == ("values" if algorithm is DQN else "logits")
    actions = features_and_actions(policy, states)[1]
    assert actions.tolist() == model.predict(observations, deterministic=True)[0].tolist()
    assert gradient_importance(policy, states).shape == states.shape[1:]


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "kind"), [*((PPO, kind) for kind in KINDS), (DQN, KINDS[0])])
def test_a_trained_model_gets_its_own_score(algorithm, kind):
    model, parts = (
        make(algorithm, kind).learn(448 if algorithm is DQN else 256),
        kind == "MultiInputPolicy",
    )
    own, _ = evaluate_policy(model, Monitor(Lamp(parts)), 100, deterministic=algorithm is DQN)
    assert own > 0.85
    returns = gym_returns(SB3Policy(model), "Lamp-v0", episodes=100, parts=parts)
    assert returns.mean() == pytest.approx(own, abs=0.1)


def test_saliency_sees_a_models_pictures_as_it_scales_them():
    model = make(DQN, "CnnPolicy")
    states = gym_states(SB3Policy(model), "Lamp-v0", 1)
    layers = nn.Sequential(
        model.q_net.features_extractor.cnn, model.q_net.features_extractor.linear
    )
    expected = saliency_maps(Policy(layers, model.q_net.q_net, 1 / 255, "values"), states, 12)
    assert expected.max() > 0
    by_hand = Policy(model.q_net.features_extractor, model.q_net.q_net, 1 / 255, "values")
    for network in (SB3Policy(model), model.q_net, by_hand):
        torch.testing.assert_close(saliency_maps(network, states, 12), expected, atol=3e-7, rtol=0)
    with pytest.raises(ValueError, match="outside these layers"):
        Policy(by_hand.body, by_hand.head, outputs="values")


def test_a_models_running_statistics_are_applied():
    env = VecNormalize(DummyVecEnv([lambda: gym.make("CartPole-v1")]))
    model = make(DQN, "MlpPolicy", env).learn(50)
    states = gym_states(SB3Policy(model), "CartPole-v1", 8)
    expected = own_outputs(model, env.normalize_obs(states))
    torch.testing.assert_close(SB3Policy(model)(states), expected)


def test_a_model_that_was_loaded_without_its_running_statistics_is_refused(tmp_path):
    env = VecNormalize(DummyVecEnv([lambda: gym.make("CartPole-v1")]))
    make(PPO, "MlpPolicy", env, n_epochs=1).learn(1).save(tmp_path / "model")
    with pytest.raises(ValueError, match="trained in a VecNormalize"):
        SB3Policy(PPO.load(tmp_path / "model", device="cpu"))
    assert SB3Policy(PPO.load(tmp_path / "model", env, device="cpu")).statistics is env


@pytest.mark.parametrize("wrap", [VecNormalize, lambda env: env])
def test_a_saved_dqn_is_measured_only_with_the_env_that_it_trained_in(wrap, tmp_path):
    env = wrap(DummyVecEnv([lambda: gym.make("CartPole-v1")]))
    model = make(DQN, "MlpPolicy", env).learn(50)
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="whether it trained in a VecNormalize"):
        SB3Policy(DQN.load(tmp_path / "model", device="cpu"))
    loaded, states = DQN.load(tmp_path / "model", env, device="cpu"), torch.ones(1, 4)
    torch.testing.assert_close(SB3Policy(loaded)(states), SB3Policy(model)(states))


def test_a_saved_dqn_on_pictures_needs_no_env(tmp_path):
    make(DQN, "MlpPolicy").learn(2).save(tmp_path / "model")
    assert SB3Policy(DQN.load(tmp_path / "model", device="cpu")).statistics is None


def test_shapes_that_do_not_fit_are_refused():
    env = VecFrameStack(VecNormalize(DummyVecEnv([lambda: gym.make("CartPole-v1")])), 4)
    model = make(PPO, "MlpPolicy", env)
    with pytest.raises(ValueError, match="VecNormalize must come after"):
        gradient_importance(SB3Policy(model), env.reset())
    layers = Policy(model.policy.mlp_extractor.policy_net, model.policy.action_net)
    with pytest.raises(ValueError, match=r"fails on inputs of \[1, 4\]"):
        gym_returns(layers, "CartPole-v1")


def test_a_dqns_layers_are_not_taken_for_a_policys():
    model = make(DQN, "MlpPolicy", gym.make("CartPole-v1"))
    extractor, layers = model.q_net.features_extractor, model.q_net.q_net
    for body, head in [
        (nn.Sequential(extractor, layers[:-1]), layers[-1]),
        (layers[:-1], layers[-1]),
        (extractor, layers),
        (model.q_net, nn.Identity()),
    ]:
        with pytest.raises(ValueError, match="a DQN gives action values, not logits"):
            Policy(body, head)
    by_hand = Policy(layers[:-1], layers[-1], outputs="values")
    assert gym_returns(by_hand, "CartPole-v1", episodes=1) == gym_returns(
        SB3Policy(model), "CartPole-v1", episodes=1
    )


def test_what_cannot_be_measured_is_named():
    model = make(PPO, "MlpPolicy")
    with pytest.raises(ValueError, match=r"pass the whole model to analysis.sb3.SB3Policy"):
        Policy(model.policy.pi_features_extractor, model.policy.action_net)
    with pytest.raises(ValueError, match=r"SB3Policy\(model\)"):
        gym_returns(model, "Lamp-v0")
    with pytest.raises(ValueError, match=r"the model takes .* but the task gives"):
        gym_returns(SB3Policy(model), "Lamp-v0", side=8)
    with pytest.raises(ValueError, match="must have Discrete actions"):
        SB3Policy(make(PPO, "MlpPolicy", gym.make("Pendulum-v1")))


def test_the_layers_of_a_model_on_vectors_make_the_same_policy():
    model = make(PPO, "MlpPolicy", gym.make("FrozenLake-v1"))
    body = nn.Sequential(model.policy.pi_features_extractor, model.policy.mlp_extractor.policy_net)
    policy = Policy(body, model.policy.action_net)
    states = gym_states(policy, "FrozenLake-v1", 5)
    torch.testing.assert_close(policy(states), SB3Policy(model)(states))
    torch.testing.assert_close(policy.probabilities(states), own_outputs(model, states.argmax(1)))
