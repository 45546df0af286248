"""Whole episodes of a policy, on the environments that the training scripts play."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from numbers import Real
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import torch

from algos import confounders  # Importing it registers its tasks.
from algos.ppo_cssc_gym import LONGEST_EPISODE, FlatEnvs
from algos.rainbow_expert import PixelEnvs
from analysis.files import InputError, script_refusals, warn
from analysis.networks.modules import measuring
from analysis.policy import Agent, require_agent
from analysis.scoring.games import RANGES, find_game, game_id

Act = Callable[[np.ndarray], np.ndarray]  # From a batch of observations to its actions.
MOST_COPIES = 64  # Of a task at once, unless it has its own number of "copies".


class GymEnvs(FlatEnvs):
    """Copies of a Gymnasium task, whose episodes all end."""

    def __init__(self, task: dict[str, Any], count: int, seed: Sequence[int]) -> None:
        super().__init__(task, count, seed, [confounders.__name__, *task.get("modules", ())])
        self.max_length = self.time_limit or LONGEST_EPISODE

    def step(self, actions: np.ndarray, ids: np.ndarray | None = None) -> Any:
        step = super().step(actions, ids)
        if not self.time_limit and any(length == self.max_length for _, length in step.episodes):
            warn(f"{self.task['name']} has no time limit: episodes end at {self.max_length:,}")
        return step


def is_atari(env_id: str) -> bool:
    return env_id.endswith("-v5")


def is_gym(task: dict[str, Any]) -> bool:
    """Only a Gymnasium task has to say whether it is played in EnvPool."""
    return "envpool" in task


def require_plain_game(task: dict[str, Any]) -> None:
    """A run folder may be a stranger's, and EnvPool takes paths and modules as text options."""
    from envpool.registration import registry

    family, *_ = registry.specs.get(task["env_id"], [None])
    if family not in ("envpool.atari", "envpool.procgen"):
        raise InputError(f"{task['env_id']!r} is not a game of Atari or Procgen")
    for name, value in task["options"].items():
        if not isinstance(value, Real):
            raise InputError(f"EnvPool's option {name!r} must be a number, not {value!r}")


def seed_cpu(seed: int) -> None:
    """`torch.manual_seed` also seeds every GPU, and that cannot be undone without starting them."""
    torch.default_generator.manual_seed(int(seed))


@contextmanager
def generators_kept() -> Iterator[None]:
    """Opening a Gymnasium task seeds the global generators, which are the caller's."""
    plain, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]), patch("torch.manual_seed", seed_cpu):
            yield
    finally:
        random.setstate(plain)
        np.random.set_state(numpy)


@contextmanager
def open_games(
    task: dict[str, Any], count: int, seed: Sequence[int], **options: int
) -> Iterator[Any]:
    """New `PixelEnvs` or `GymEnvs`, with some options changed. No task opens anywhere else."""
    task = task | {"options": task["options"] | options}
    with script_refusals():
        if is_gym(task):
            with generators_kept(), closing(GymEnvs(task, count, seed)) as games:
                yield games
        else:
            require_plain_game(task)
            yield PixelEnvs(task, count, seed)  # Closing a pool frees nothing.


def task_attribute(task: dict[str, Any], name: str) -> Any:
    """An attribute of a Gymnasium task or of one of its wrappers, or None."""
    if task["envpool"]:
        return None
    with open_games(task, 1, [0]) as games:
        (env,) = games.pool.envs
        return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None


def gym_task(env_id: str, options: dict[str, Any]) -> dict[str, Any]:
    """A task that the caller names, and so trusts. `options` are keywords of gymnasium.make."""
    task = {"name": env_id, "env_id": env_id, "options": options, "envpool": False}
    return task | {"modules": [env_id.rpartition(":")[0]], "copies": 1}


def names_procgen(env_id: str) -> bool:
    """A task that is registered with Gymnasium keeps its name, even one such as Maze-v0."""
    game, _ = find_game(env_id.strip()) or ("", "")
    return game in RANGES and env_id not in gym.registry


def procgen_task(name: str, levels: Sequence[int] = (), **options: Any) -> dict[str, Any]:
    """A game as people type it, on consecutive `levels`, or with none on all of them."""
    if options:
        raise InputError(f"a Procgen game takes only `levels`, not {', '.join(options)}")
    first, count = int(levels[0]) if len(levels) else 0, len(levels)
    wanted = range(first, first + count)
    is_consecutive = levels == wanted if isinstance(levels, range) else [*levels] == [*wanted]
    if not is_consecutive or first < 0 or wanted.stop > 2**31 - 1:
        raise InputError(
            "`levels` must be consecutive numbers from 0 to 2**31 - 2, such as range(200)"
        )
    if ":" in (env_id := game_id(name.strip())):
        raise InputError(f"name the game alone, and give its level in `levels`: {name!r}")
    return {
        "name": env_id,
        "env_id": env_id,
        "options": {"start_level": first, "num_levels": count},
    }


def observer(policy: Agent, task: dict[str, Any], **options: int) -> Act:
    """What turns a task's observations, flat if it is Gymnasium's, into `policy`'s states."""
    require_agent(policy)
    with open_games(task, 1, [0], **options) as games, measuring(policy):
        observe: Act = np.asarray
        if is_gym(task):
            observe = partial(policy.observe, space=games.pool.observation_space)
        if (count := policy(observe(games.observations)).shape[1]) != games.num_actions:
            raise InputError(
                f"`policy` has {count} actions, and {task['name']} {games.num_actions}"
            )
    return observe


def action_count(task: dict[str, Any]) -> int:
    with open_games(task, 1, [0]) as games:
        return games.num_actions


def is_one_step_level(task: dict[str, Any], level: int, actions: int) -> bool:
    """Whether every action ends a Procgen level at once: some of Jumper's start at the goal."""
    with open_games(task, actions, [0], num_levels=1, start_level=level) as games:
        return bool(games.step(np.arange(actions)).dones.all())


def task_episodes(
    policy: Act, task: dict[str, Any], episodes: int, seed: Sequence[int], **options: int
) -> list[tuple[float, int]]:
    """Returns and lengths. Every copy plays as many: the first to end would be the short ones."""
    most = task.get("copies", MOST_COPIES)
    count = max(size for size in range(1, most + 1) if episodes % size == 0)
    played, left = [], np.full(count, episodes // count)
    with open_games(task, count, seed, **options) as games:
        while len(ids := np.flatnonzero(left)):
            step = games.step(policy(games.observations[ids]), ids)
            left[ids] -= step.dones
            played += step.episodes
    return played


def task_returns(
    policy: Act, task: dict[str, Any], episodes: int, seed: Sequence[int], **options: int
) -> np.ndarray:
    return np.array([score for score, _ in task_episodes(policy, task, episodes, seed, **options)])
