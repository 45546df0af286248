"""A Stable-Baselines3 model as an agent, with its own preprocessing and its own outputs."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space, preprocess_obs
from stable_baselines3.dqn.policies import DQNPolicy
from torch import Tensor

from analysis.files import InputError
from analysis.networks.modules import as_inputs
from analysis.policy import Agent, States


def parts_of(space: gym.Space) -> dict[str | None, gym.Space]:
    """A Dict's spaces by key, and any other space under None."""
    return dict(space.items()) if isinstance(space, gym.spaces.Dict) else {None: space}


def split(rows: Any, space: gym.Space) -> dict[str | None, Any]:
    """Flattened observations, cut into the columns of each of `parts_of(space)`."""
    columns, start = {}, 0
    for key, part in parts_of(space).items():
        size = gym.spaces.flatdim(part)
        columns[key], start = rows[:, start : start + size], start + size
    return columns


def statistics_of(model: BaseAlgorithm) -> Any:
    """The VecNormalize that it trained in, or None. A saved model does not hold the statistics."""
    if (env := model.get_vec_normalize_env()) is not None:
        own, theirs = (parts_of(each.observation_space) for each in (model, env))
        shapes = [{key: part.shape for key, part in each.items()} for each in (own, theirs)]
        if env.norm_obs and shapes[0] != shapes[1]:
            raise InputError(
                "`model`'s VecNormalize must come after what reshapes its observations"
            )
        return env
    if not isinstance(model.policy, DQNPolicy):
        if model._last_original_obs is not None:  # PPO and A2C keep one only in a VecNormalize.
            raise InputError("`model` trained in a VecNormalize: load it with that as its `env`")
    elif model.env is None and (last := model._last_obs) is not None:
        # A DQN always keeps one. Its only trace of a VecNormalize is that this gives float32.
        parts = last.values() if isinstance(last, dict) else [last]
        if any(np.asarray(part).dtype == np.float32 for part in parts):
            raise InputError(
                "a saved DQN does not say whether it trained in a VecNormalize: load `model` with "
                "the `env` that it trained in, as in DQN.load(path, env)"
            )
    return None


class SB3Policy(Agent):
    """A trained PPO, A2C or DQN with discrete actions. Its layers are shared, not copied.

    States have the shape of the model's `observation_space` if that is a Box, so pictures have
    their channels first. Otherwise they are flattened, as by `gymnasium.spaces.flatten`.
    """

    def __init__(self, model: BaseAlgorithm) -> None:
        super().__init__()
        if not isinstance(model, BaseAlgorithm):
            raise InputError(f"`model` must be a whole PPO, A2C or DQN, not {type(model).__name__}")
        if not isinstance(model.action_space, gym.spaces.Discrete):
            raise InputError(f"`model` must have Discrete actions, not {model.action_space}")
        policy: Any = model.policy
        self.body: Callable[[Tensor], Tensor]
        if isinstance(policy, DQNPolicy):
            self.outputs, self.extractor = "values", policy.q_net.features_extractor
            self.body, self.head = policy.q_net.q_net[:-1], policy.q_net.q_net[-1]
        elif isinstance(policy, ActorCriticPolicy) and not hasattr(policy, "lstm_actor"):
            self.outputs, self.extractor = "logits", policy.pi_features_extractor
            self.both = policy.mlp_extractor  # As a child, it follows into evaluation mode.
            self.body, self.head = self.both.forward_actor, policy.action_net
        else:
            raise InputError(f"`model` must be a PPO, A2C or DQN, not {type(model).__name__}")
        self.space, self.normalize_images = model.observation_space, policy.normalize_images
        self.statistics: Any = statistics_of(model)

    def observe(self, rows: np.ndarray, space: gym.Space) -> np.ndarray:
        given, columns, parts = parts_of(space), split(rows, space), []
        misfit = InputError(f"the model takes {self.space}, but the task gives {space}")
        for key, own in parts_of(self.space).items():
            if key not in given or columns[key].shape[1] != gym.spaces.flatdim(own):
                raise misfit
            part = columns[key]
            if (shape := given[key].shape) and shape != own.shape:
                # In training, its pictures' channels were moved to the front.
                part = np.moveaxis(part.reshape(-1, *shape), -1, 1)
                if not is_image_space(own) or part.shape[1:] != own.shape:
                    raise misfit
            parts.append(part.reshape(len(rows), -1))
        return super().observe(np.concatenate(parts, 1), self.space)

    def normalised(self, values: Tensor, key: str | None) -> Tensor:
        """As by the VecNormalize that the model trained in, if there is one."""
        env = self.statistics
        if env is None or not env.norm_obs or (key and key not in env.norm_obs_keys):
            return values
        seen = env.obs_rms[key] if key else env.obs_rms
        mean, spread = as_inputs(self, seen.mean), as_inputs(self, np.sqrt(seen.var + env.epsilon))
        return ((values - mean) / spread).clamp(-env.clip_obs, env.clip_obs)

    def features(self, states: States) -> Tensor:
        """The last hidden layer of the actor, or of the Q-network."""
        is_box = isinstance(self.space, gym.spaces.Box)
        shape = self.space.shape if is_box else (gym.spaces.flatdim(self.space),)
        inputs = split(as_inputs(self, states, shape).flatten(1).clone(), self.space)
        for key, space in parts_of(self.space).items():
            # Discrete parts are one-hot already, as the model would make them.
            if isinstance(space, gym.spaces.Box | gym.spaces.MultiBinary):
                values = self.normalised(inputs[key].unflatten(1, space.shape), key)
                inputs[key] = preprocess_obs(values, space, self.normalize_images)
        return self.body(self.extractor(inputs.get(None, inputs)))

    def forward(self, states: States) -> Tensor:
        return self.head(self.features(states))
