"""Finished runs as plain modules, which is all that the measurements ask of an agent."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from algos.c51_pendulum_madelon import StackedC51
from algos.ppo_cssc import PPONetwork
from algos.rainbow_cssc import RainbowNetwork
from algos.rainbow_expert import ExpertNetwork, Games
from analysis.files import read_weights, stop
from analysis.play import start_games

__all__ = [
    "PendulumAgent",
    "PixelAgent",
    "features_and_actions",
    "load_pendulum_agents",
    "load_pixel_agent",
]

NETWORKS: dict[str, type[ExpertNetwork | RainbowNetwork | PPONetwork]] = {
    "rainbow_expert": ExpertNetwork,
    "distill_amn": ExpertNetwork,
    "rainbow_cssc": RainbowNetwork,
    "ppo_cssc": PPONetwork,
}


def device_of(module: nn.Module) -> torch.device:
    return next(module.parameters(), torch.zeros(())).device


def pick_device(cuda: bool) -> torch.device:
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
        values = self(torch.from_numpy(observations).to(device_of(self))).cpu().numpy()
        if isinstance(self.network, PPONetwork):
            return (values + rng.gumbel(size=values.shape)).argmax(1)
        explores = rng.random(len(values)) < 0.001
        return np.where(explores, rng.integers(values.shape[1], size=len(values)), values.argmax(1))


def games_of(agent: PixelAgent, count: int, seed: int = 0, **options: int) -> Games:
    """Fresh environments of the agent's task, with some of EnvPool's options changed."""
    return start_games(agent.task["env_id"], agent.task["options"] | options, count, [seed, 2, 2])


def channels_last(network: nn.Module, device: torch.device) -> None:
    """Move `network`, into the layout that convolves fastest."""
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def load_pixel_agent(run: Path, task: str | None = None, cuda: bool = True) -> PixelAgent:
    """A finished pixel run, noise off. `task` picks among a student's; by default its first."""
    weights, about, algorithm = read_weights(Path(run).expanduser(), *NETWORKS)
    tasks = {each["name"]: each for each in about["tasks"]}
    if task is not None and task not in tasks:
        stop(f"{run} has no task {task!r}, only {', '.join(tasks)}")
    network = NETWORKS[algorithm](**about["network"])
    network.load_state_dict(weights)
    channels_last(network, pick_device(cuda))
    return PixelAgent(network, tasks[task or next(iter(tasks))]).eval().requires_grad_(False)


class PendulumAgent(nn.Module):
    """One member of a population. Observations are [B, 30]."""

    def __init__(
        self, weights: dict[str, Tensor], seed: int, levels: list[int], **layout: Any
    ) -> None:
        super().__init__()
        self.network, self.seed, self.levels = StackedC51(1, **layout), seed, levels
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
    weights, about, _ = read_weights(Path(run).expanduser(), *scripts)
    agents = about.pop("agents")
    return [
        PendulumAgent({name: layer[i, None] for name, layer in weights.items()}, **agent, **about)
        for i, agent in enumerate(agents)
    ]


@torch.no_grad()
def features_and_actions(
    agent: PixelAgent | PendulumAgent, states: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The agent's features [N, D] and its own greedy actions [N]."""
    features, actions = [], []
    for batch in torch.from_numpy(states).split(256):
        batch = batch.to(device_of(agent))
        features.append(agent.features(batch).cpu())
        actions.append(agent(batch).argmax(1).cpu())
    return torch.cat(features).numpy(), torch.cat(actions).numpy()
