"""Which of the pendulum's 30 variables an agent's action values depend on.

python -m analysis.importance RUN
"""

from pathlib import Path

import numpy as np
import torch
import tyro
from torch import nn

from analysis.agents import device_of, load_pendulum_agents
from analysis.states import pendulum_states

__all__ = ["gradient_importance"]

GROUPS = {
    "original": slice(0, 3),
    "level mixtures": slice(3, 13),
    "shared noisy mixtures": slice(13, 23),
    "copies": slice(23, 26),
    "noise": slice(26, 30),
}


def gradient_importance(network: nn.Module, states: np.ndarray) -> np.ndarray:
    """The mean over states of |∂ Σₐ Q(s, a) / ∂sⁱ|. [N, variables] -> [variables]."""
    inputs = torch.tensor(states, device=device_of(network), requires_grad=True)
    (gradients,) = torch.autograd.grad(network(inputs).sum(), inputs)
    return gradients.abs().mean(0).cpu().numpy()


def main(run: Path, /) -> None:
    """Print, as CSV, each group's share of the importance for every agent and level of a run."""
    agents = load_pendulum_agents(run)
    print("seed", "level", *GROUPS, sep=",")
    for agent in agents:
        for level in agent.levels:
            importance = gradient_importance(agent, pendulum_states(level))
            shares = (
                f"{importance[group].sum() / importance.sum():.3f}" for group in GROUPS.values()
            )
            print(agent.seed, level, *shares, sep=",")


if __name__ == "__main__":
    tyro.cli(main)
