"""Finished runs as plain modules, which is all that the measurements ask of an agent."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from algos.c51_pendulum_madelon import StackedC51
from algos.distill_amn import _read_weights, _stop
from algos.ppo_cssc import PPONetwork
from algos.rainbow_cssc import RainbowNetwork
from algos.rainbow_expert import ExpertNetwork, _Games, _place

_NETWORKS: dict[str, type[ExpertNetwork | RainbowNetwork | PPONetwork]] = {
    "rainbow_expert": ExpertNetwork,
    "distill_amn": ExpertNetwork,
    "rainbow_cssc": RainbowNetwork,
    "ppo_cssc": PPONetwork,
}


def _device_of(module: nn.Module) -> torch.device:
    return next(module.parameters(), torch.zeros(())).device


def _pick_device(cuda: bool) -> torch.device:
    return torch.device("cuda" if cuda and torch.cuda.is_available() else "cpu")


class PixelAgent(nn.Module):
    """A network on one of its tasks. Observations are [B, C, H, W], from 0 to 255."""

    def __init__(
        self, network: ExpertNetwork | RainbowNetwork | PPONetwork, task: dict[str, Any]
    ) -> None:
        super().__init__()
        self.network, self.task = network, task

    def forward(self, observations: Tensor) -> Tensor:
        """Action values, or PPO's logits. [B, actions]."""
        return self.network(observations)[:, : self.task["actions"]]

    def features(self, observations: Tensor) -> Tensor:
        """The layer that the agent's paper studies. [B, D]."""
        return self.network.features(observations).flatten(1)

    @torch.no_grad()
    def act(self, rng: np.random.Generator, observations: np.ndarray) -> np.ndarray:
        """As in evaluation: PPO samples its policy, the others are greedy with ε = 0.001."""
        values = self(torch.from_numpy(observations).to(_device_of(self))).cpu().numpy()
        if isinstance(self.network, PPONetwork):
            return (values + rng.gumbel(size=values.shape)).argmax(1)
        explores = rng.random(len(values)) < 0.001
        return np.where(explores, rng.integers(values.shape[1], size=len(values)), values.argmax(1))

    def _games(self, count: int, seed: int = 0, **options: int) -> _Games:
        return _Games(self.task["env_id"], self.task["options"] | options, count, [seed, 2, 2])


def load_pixel_agent(run: Path, task: str | None = None, cuda: bool = True) -> PixelAgent:
    """A finished pixel run, noise off. `task` picks among a student's; by default its first."""
    weights, about, algorithm = _read_weights(Path(run).expanduser(), *_NETWORKS)
    tasks = {each["name"]: each for each in about["tasks"]}
    if task is not None and task not in tasks:
        _stop(f"{run} has no task {task!r}, only {', '.join(tasks)}")
    network = _NETWORKS[algorithm](**about["network"])
    network.load_state_dict(weights)
    _place(network, _pick_device(cuda))
    return PixelAgent(network, tasks[task or next(iter(tasks))]).eval().requires_grad_(False)


class PendulumAgent(nn.Module):
    """One member of a population. Observations are [B, 30]."""

    def __init__(self, weights: dict[str, Tensor], seed: int, levels: list[int]) -> None:
        super().__init__()
        self.network, self.seed, self.levels = StackedC51(1), seed, levels
        self.network.load_state_dict(weights)

    def forward(self, observations: Tensor) -> Tensor:
        """Action values. [B, 3]."""
        return self.network(observations[None])[0]

    def features(self, observations: Tensor) -> Tensor:
        """The second hidden layer. [B, 32]."""
        return self.network.features(observations[None])[0].T


def load_pendulum_agents(run: Path) -> list[PendulumAgent]:
    """Every expert or student of a finished pendulum run."""
    scripts = ("c51_pendulum_madelon", "distill_pendulum_madelon")
    weights, about, _ = _read_weights(Path(run).expanduser(), *scripts)
    return [
        PendulumAgent({name: layer[i, None] for name, layer in weights.items()}, **agent)
        for i, agent in enumerate(about["agents"])
    ]


@torch.no_grad()
def features_and_actions(
    agent: PixelAgent | PendulumAgent, states: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The agent's features [N, D] and its own greedy actions [N]."""
    features, actions = [], []
    for batch in torch.from_numpy(states).split(256):
        batch = batch.to(_device_of(agent))
        features.append(agent.features(batch).cpu())
        actions.append(agent(batch).argmax(1).cpu())
    return torch.cat(features).numpy(), torch.cat(actions).numpy()
