"""Whole episodes of a policy, on the environments that the training scripts play."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from algos import confounders  # noqa: F401  (Importing it registers its tasks.)
from algos.ppo_cssc_gym import FlatEnvs
from algos.rainbow_expert import Games
from analysis.files import stop

__all__: list[str] = []

Act = Callable[[np.ndarray], np.ndarray]  # From a batch of observations to its actions.
LONGEST_EPISODE = 50_000  # Steps, on a Gymnasium task.


class GymGames(FlatEnvs):
    """Copies of a Gymnasium task. As with `Games`, a step's `ended` lists the copies that did."""

    def step(self, actions: np.ndarray, ids: np.ndarray | None = None) -> Any:
        ids = np.arange(len(self.observations)) if ids is None else ids
        step = super().step(actions, ids)
        if self.lengths.max() > LONGEST_EPISODE:
            stop(f"an episode passed {LONGEST_EPISODE:,} steps: give the task max_episode_steps")
        return step._replace(ended=ids[step.ended])


def is_atari(env_id: str) -> bool:
    return env_id.endswith("-v5")


def is_gym(task: dict[str, Any]) -> bool:
    """Only a Gymnasium task has to say whether it is played in EnvPool."""
    return "envpool" in task


def gym_task(env_id: str, options: dict[str, Any]) -> dict[str, Any]:
    """As a run describes its task. `options` are keywords of gymnasium.make."""
    return {"name": env_id, "env_id": env_id, "options": options, "envpool": False}


def task_attribute(task: dict[str, Any], name: str) -> Any:
    """An attribute of a Gymnasium task or of one of its wrappers, or None."""
    if task["envpool"]:
        return None
    with closing(gym.make(task["env_id"], **task["options"])) as env:
        return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None


def start_games(
    task: dict[str, Any], count: int, seed: Sequence[int], **options: int
) -> Games | GymGames:
    """Fresh environments of a task, with some of its options changed."""
    task = task | {"options": task["options"] | options}
    return GymGames(task, count, seed) if is_gym(task) else Games(task, count, seed)


def task_returns(
    policy: Act,
    task: dict[str, Any],
    episodes: int,
    seed: Sequence[int],
    **options: int,
) -> np.ndarray:
    """Raw returns. Every environment plays as many: the first to end would be the short ones."""
    count = max(size for size in range(1, 65) if episodes % size == 0)
    games, left = start_games(task, count, seed, **options), np.full(count, episodes // count)
    returns = []
    while len(ids := np.flatnonzero(left)):
        step = games.step(policy(games.observations[ids]), ids)
        left[step.ended] -= 1
        returns += [score for score, _ in step.episodes]
    return np.array(returns)


def episode_returns(
    policy: Act,
    env_id: str,
    options: dict[str, Any],
    episodes: int,
    seed: Sequence[int],
) -> np.ndarray:
    """The same, on a game of Atari or Procgen with EnvPool's `options`."""
    return task_returns(policy, {"env_id": env_id, "options": options}, episodes, seed)
