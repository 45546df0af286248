"""Refuses layers of a Stable-Baselines3 model that would be misread apart from the model."""

import gc
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.dqn.policies import QNetwork
from torch import nn

from analysis.files import InputError


def check_layers(layers: Sequence[nn.Module], outputs: str, scale: float) -> None:
    advice = "pass the whole model to analysis.sb3.SB3Policy"
    # A DQN's layers look like a PPO's, and do not know their owner, so every live DQN is asked.
    heads = [each.q_net[-1] for each in gc.get_objects() if type(each) is QNetwork]
    if outputs != "values" and any(layer in heads for layer in layers):
        raise InputError(f"a DQN gives action values, not {outputs}: {advice}")
    if any(isinstance(layer, BaseModel) for layer in layers):
        return  # A whole Q-network prepares its own inputs.
    # Channels in the wrong place would fail in a convolution, but pass a dense layer unnoticed.
    prepared = scale == 1 / 255 and any(isinstance(layer, nn.Conv2d) for layer in layers)
    for layer in layers:
        space: Any = getattr(layer, "_observation_space", None)  # Only extractors have one.
        if isinstance(space, gym.spaces.Dict) or (is_image_space(space) and not prepared):
            raise InputError(f"the model prepares {space} outside these layers: {advice}")
