"""An agent's returns on levels of one's choosing, such as those that it never saw.

python -m analysis.robustness RUN --first-level 100 --count 100
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
import tyro
from torch import nn

from algos.c51_pendulum_madelon import evaluate_pendulum, level_matrix
from analysis.agents import device_of, load_pendulum_agents, load_pixel_agent
from analysis.files import read_config, stop
from analysis.play import episode_returns, is_atari

__all__ = ["pendulum_returns", "procgen_returns"]


@torch.no_grad()
def pendulum_returns(network: nn.Module, levels: Sequence[int]) -> np.ndarray:
    """The greedy policy's mean return over 50 starts. `network`: [B, 30] -> [B, 3]. [levels]."""

    def policy(observations: np.ndarray) -> np.ndarray:
        values = network(torch.from_numpy(observations).flatten(0, 1).to(device_of(network)))
        return values.max(1).indices.cpu().numpy().reshape(len(levels), -1)

    return evaluate_pendulum(policy, np.stack([level_matrix(level) for level in levels])).mean(1)


def procgen_returns(
    policy: Callable[[np.ndarray], np.ndarray],
    env_id: str,
    levels: Sequence[int],
    episodes: int = 1,
) -> np.ndarray:
    """Raw returns of `policy`: bytes [B, 3, 64, 64] -> actions [B]. [levels, episodes]."""
    played = []
    for level in levels:
        options = {"num_levels": 1, "start_level": level}
        played.append(episode_returns(policy, env_id, options, episodes, seed=[level]))
    return np.array(played)


def main(run: Path, /, first_level: int = 100, count: int = 100, cuda: bool = True) -> None:
    """Print the mean return of a finished pendulum or Procgen run on a range of levels."""
    if first_level < 0 or count < 1:
        stop("--first-level must be 0 or more, and --count above 0")
    levels = range(first_level, first_level + count)
    if "pendulum" in read_config(run.expanduser())["algorithm"]:
        for each in load_pendulum_agents(run):
            score = pendulum_returns(each, levels).mean()
            print(f"seed {each.seed}, levels {each.levels}: {score:.1f}")
        return
    agent = load_pixel_agent(run, cuda=cuda)
    if is_atari(env_id := agent.task["env_id"]):
        stop(f"{env_id} is an Atari game, which has no levels to choose")
    policy = partial(agent.act, np.random.default_rng(0))
    print(f"{procgen_returns(policy, env_id, levels).mean():.2f}")


if __name__ == "__main__":
    tyro.cli(main)
