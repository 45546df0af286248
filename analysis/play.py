"""Whole episodes of a policy, on the environments that the training scripts play."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from algos.rainbow_expert import Games

__all__: list[str] = []


def is_atari(env_id: str) -> bool:
    return env_id.endswith("-v5")


def start_games(env_id: str, options: dict[str, Any], count: int, seed: Sequence[int]) -> Games:
    return Games({"env_id": env_id, "options": options}, count, seed)


def episode_returns(
    policy: Callable[[np.ndarray], np.ndarray],
    env_id: str,
    options: dict[str, Any],
    episodes: int,
    seed: Sequence[int],
) -> np.ndarray:
    """Raw returns. Every environment plays as many: the first to end would be the short ones."""
    count = max(size for size in range(1, 65) if episodes % size == 0)
    games, left = start_games(env_id, options, count, seed), np.full(count, episodes // count)
    returns = []
    while len(ids := np.flatnonzero(left)):
        step = games.step(policy(games.observations[ids]), ids)
        left[step.ended] -= 1
        returns += [score for score, _ in step.episodes]
    return np.array(returns)
