"""The one boundary between the measurements and a network: what goes in, and what comes out."""

import sys
from typing import Any, Literal, get_args

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from analysis.files import InputError
from analysis.networks.modules import as_inputs, measuring

Outputs = Literal["values", "logits", "probabilities"]
States = np.ndarray | Tensor

WRAP = "wrap it in analysis.policy.Policy(body, head), or in analysis.sb3.SB3Policy(model)"


class Agent(nn.Module):
    """Called on a batch of states, it gives `outputs` for each action. [B, actions]."""

    outputs: Outputs = "values"
    frame_channels: int | None = None  # Of the newest frame, if a state is a stack of frames.

    def features(self, states: States) -> Tensor:
        """[B, D]."""
        raise NotImplementedError

    def observe(self, rows: np.ndarray, space: gym.Space) -> np.ndarray:
        """Its states, from a task's flattened observations. Those of a Box keep their shape."""
        if isinstance(space, gym.spaces.Box) and space.shape:
            return rows.reshape(-1, *space.shape)
        return rows

    def probabilities(self, states: States) -> Tensor:
        """The policy, or the softmax of the values. [B, actions]."""
        scores = self(states).float()
        return scores if self.outputs == "probabilities" else scores.softmax(1)

    def act(self, rng: np.random.Generator, states: np.ndarray) -> np.ndarray:
        """As in evaluation: a policy is sampled, and values are followed with ε = 0.001."""
        with measuring(self):
            scores = self(states).float()
        values = (scores.log() if self.outputs == "probabilities" else scores).cpu().numpy()
        if self.outputs != "values":
            return (values + rng.gumbel(size=values.shape)).argmax(1)
        explores = rng.random(len(values)) < 0.001
        return np.where(explores, rng.integers(values.shape[1], size=len(values)), values.argmax(1))


class Policy(Agent):
    """Anyone's network, as a `body` that gives features and a `head` that gives `outputs`.

    States are multiplied by `scale` first. The layers are shared, not copied.
    """

    def __init__(
        self, body: nn.Module, head: nn.Module, scale: float = 1, outputs: Outputs = "logits"
    ) -> None:
        super().__init__()
        if outputs not in get_args(Outputs):
            raise InputError(f"`outputs` must be one of {get_args(Outputs)}, not {outputs!r}")
        self.body, self.head, self.scale, self.outputs = body, head, scale, outputs
        if outputs == "logits" and isinstance(list(self.modules())[-1], nn.Softmax):
            raise InputError('`head` ends in a softmax: pass `outputs` as "probabilities"')
        if "stable_baselines3" in sys.modules:
            from analysis.networks.sb3_layers import check_layers

            check_layers(list(self.modules()), outputs, scale)

    def observe(self, rows: np.ndarray, space: gym.Space) -> np.ndarray:
        """Left flat if the first layer is a dense one as wide as a whole observation."""
        first = next(each for each in self.modules() if type(each) not in (Policy, nn.Sequential))
        takes_rows = isinstance(first, nn.Linear) and first.in_features == rows.shape[1]
        return rows if takes_rows else super().observe(rows, space)

    def encode(self, states: States) -> Tensor:
        # The product is a new tensor, which the network may overwrite.
        return call(self.body, as_inputs(self, states) * self.scale)

    def features(self, states: States) -> Tensor:
        return self.encode(states).flatten(1)

    def forward(self, states: States) -> Tensor:
        scores = call(self.head, self.encode(states))
        if scores.ndim != 2 or len(scores) != len(states):
            raise InputError(f"the network gives {list(scores.shape)}, not [states, actions]")
        if scores.isnan().any():
            raise InputError("the network gives NaN")
        if self.outputs == "probabilities" and not are_probabilities(scores):
            raise InputError("`outputs` says probabilities, but the network's do not sum to 1")
        return scores


def call(layers: nn.Module, inputs: Tensor) -> Tensor:
    try:
        given = layers(inputs)
    except torch.OutOfMemoryError:
        raise
    except (IndexError, RuntimeError) as error:  # PyTorch's errors for shapes that do not fit.
        raise InputError(f"the network fails on inputs of {list(inputs.shape)}: {error}") from error
    if not isinstance(given, Tensor):
        raise InputError(f"the network gives a {type(given).__name__}, not one tensor: {WRAP}")
    return given


def are_probabilities(scores: Tensor) -> bool:
    rounding = max(1e-5, 2 * torch.finfo(scores.dtype).eps)
    return bool(scores.min() >= 0 and (scores.sum(1) - 1).abs().max() < rounding)


def require_agent(policy: Any) -> None:
    if not isinstance(policy, Agent):
        raise InputError(f"a {type(policy).__name__} does not say what it gives: {WRAP}")


def as_agent(network: nn.Module, outputs: Outputs | None) -> Agent:
    """An `Agent` says what it gives. For a plain module, the caller has to."""
    if isinstance(network, Agent):
        if outputs not in (None, network.outputs):
            raise InputError(f"`outputs` says {outputs}, but this agent gives {network.outputs}")
        return network
    if not isinstance(network, nn.Module):
        raise InputError(f"a {type(network).__name__} is not a torch.nn.Module: {WRAP}")
    if outputs is None:
        raise InputError(
            f"pass `outputs`, one of {get_args(Outputs)}, to say what the network gives; or {WRAP}"
        )
    return Policy(network, nn.Identity(), outputs=outputs)
