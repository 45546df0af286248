"""An agent's returns on levels of one's choosing, by default on some that it never saw.

python -m analysis.robustness RUN --count 100
"""

import math
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from algos.c51_pendulum_madelon import evaluate_pendulum, level_matrix
from algos.ppo_cssc_gym import task_options
from analysis.agents import GymAgent, TaskAgent, load_agent, load_pendulum_agents, read_task
from analysis.blind import blind_scores, describe
from analysis.files import InputError, read_weights, stop, warn
from analysis.intervals import mean_interval
from analysis.networks.modules import measuring
from analysis.networks.rebuild import PENDULUM, kind_of
from analysis.output import cli
from analysis.policy import Agent, as_agent
from analysis.runs.play import (
    Act,
    gym_task,
    is_atari,
    is_gym,
    is_one_step_level,
    names_procgen,
    observer,
    procgen_task,
    task_attribute,
    task_returns,
)

EPISODES = 128  # In all, by default. A 95% interval is then ±0.17 standard deviations.


def pendulum_returns(network: nn.Module, levels: Sequence[int]) -> np.ndarray:
    """The greedy policy's mean return over 50 starts. `network`: [B, 30] -> [B, 3]. [levels]."""
    agent = network if isinstance(network, Agent) else as_agent(network, "values")

    def policy(observations: np.ndarray) -> np.ndarray:
        values = agent(observations.reshape(-1, observations.shape[-1]))
        return values.max(1).indices.cpu().numpy().reshape(len(levels), -1)

    matrices = np.stack([level_matrix(level) for level in levels])
    with measuring(agent):
        return evaluate_pendulum(policy, matrices).mean(1)


def procgen_returns(
    policy: Act, env_id: str, levels: Sequence[int], episodes: int = 1
) -> np.ndarray:
    """Raw returns of `policy`: bytes [B, 3, 64, 64] -> actions [B]. [levels, episodes]."""
    task = {"env_id": env_id, "options": {"num_levels": 1}}
    return np.array([task_returns(policy, task, episodes, [n], start_level=n) for n in levels])


def level_returns(
    act: Act, task: dict[str, Any], levels: Sequence[int], episodes: int, stream: int = 1
) -> np.ndarray:
    """On a Gymnasium task that takes the keyword `level`. [levels, episodes]."""
    return np.array([task_returns(act, task, episodes, [stream, n], level=n) for n in levels])


def gym_returns(
    policy: Agent,
    env_id: str,
    levels: Sequence[int] = (),
    episodes: int | None = None,
    **options: Any,
) -> np.ndarray:
    """Returns on `gymnasium.make(env_id, level=level, **options)`. [levels, episodes].

    With no `levels`, the task is given no such keyword, and there is one row. So there is on a
    Procgen game, where each episode draws one of the `levels`.
    """
    if names_procgen(env_id):
        task, levels = procgen_task(env_id, levels, **options), ()
    else:
        task = gym_task(env_id, options)
    if episodes is None:
        episodes = math.ceil(EPISODES / max(1, len(levels)))
    if episodes < 1:
        raise InputError(f"`episodes` must be at least 1, not {episodes}")
    rng = np.random.default_rng(0)
    observe = observer(policy, task, level=levels[0]) if len(levels) else observer(policy, task)

    def act(rows: np.ndarray) -> np.ndarray:
        return policy.act(rng, observe(rows))

    if len(levels):
        return level_returns(act, task, levels, episodes)
    return task_returns(act, task, episodes, [1])[None]


def gym_level(task: dict[str, Any]) -> int | None:
    """None if the task has no levels."""
    if (level := task_options(task).get("level")) is None:
        level = task_attribute(task, "level")
    return level if isinstance(level, int) else None


def training_levels(task: dict[str, Any]) -> range:
    options = task["options"]
    if is_gym(task):
        if (level := gym_level(task)) is None:
            stop(f"{task['name']} has no levels: wrap it in Confounders, which takes a `level`")
        return range(level, level + 1)
    if is_atari(task["env_id"]):
        stop(f"{task['env_id']} is an Atari game, which has no levels to choose")
    if not options["num_levels"]:  # All of Procgen's.
        return range(cli.LAST_LEVEL + 1)
    return range(options["start_level"], options["start_level"] + options["num_levels"])


def choose_levels(seen: Sequence[range], first_level: int | None, count: int) -> range:
    """From `first_level`, or else the first `count` in a row from 100 up that are not `seen`."""
    first = first_level
    if first is None:
        first = 100
        for taken in sorted(seen, key=lambda taken: taken.start):
            if taken.start < first + count and first < taken.stop:
                first = taken.stop
        if first + count - 1 > cli.LAST_LEVEL:  # It trained on them all.
            first = 100
    if (levels := range(first, first + count))[-1] > cli.LAST_LEVEL:
        stop(f"--first-level and --count must end by level {cli.LAST_LEVEL:,}, not {levels[-1]}")
    known = sum(any(level in taken for taken in seen) for level in levels)
    print(f"levels {first} to {levels[-1]}: {known} of {count} seen in training", file=sys.stderr)
    return levels


def print_beside_blind_play(agent: GymAgent, levels: range, episodes: int) -> None:
    def means(act: Act, count: int, stream: int) -> np.ndarray:
        return level_returns(act, agent.task, levels[:count], episodes, stream).mean(1)

    score = mean_interval(means(partial(agent.act, np.random.default_rng(0)), len(levels), 1))
    print(describe("agent", score, "levels"), flush=True)
    random, constant, action = blind_scores(means, agent.task["actions"], len(levels))
    print(describe("random", random, "levels"))
    print(describe(f"action {action}", constant, "levels"))
    if not score.low > max(random.high, constant.high):
        print("On these levels the agent is not clearly better than blind play.")


def mean_on_procgen(agent: TaskAgent, levels: range, episodes: int) -> float:
    """Without the levels that end on their first step, on which every policy scores the same."""
    task = agent.task
    kept = [level for level in levels if not is_one_step_level(task, level, task["actions"])]
    if not kept:
        stop("every action ends these levels on their first step: choose others")
    if left_out := len(levels) - len(kept):
        warn(f"{left_out} of {len(levels)} levels end on their first step, and are left out")
    policy = partial(agent.act, np.random.default_rng(0))
    return float(procgen_returns(policy, task["env_id"], kept, episodes).mean())


def main(
    run: Path,
    /,
    first_level: int | None = None,
    count: int = 100,
    cuda: cli.Cuda = True,
    episodes: int = 1,
    task: cli.Task = None,
    script: cli.Script = None,
    modules: cli.Modules = (),
) -> None:
    """Print the mean return of a finished pendulum, Procgen or Gymnasium run on a range of levels.

    Args:
        run: the run folder
        first_level: by default 100, or the next from which none was seen in training
        count: how many levels, up to 10,000
        episodes: episodes on each level; the pendulum always plays its 50 starts
    """
    cli.check_limits(first_level=first_level, count=count, episodes=episodes)
    if count * episodes > (most := cli.LIMITS["episodes"][1]):
        stop(f"--count × --episodes must be at most {most:,}, not {count * episodes:,}")
    about = read_weights(run).about
    if kind_of(about) is PENDULUM:
        if task is not None or episodes != 1:
            stop("--task and --episodes do not apply to a pendulum run")
        members = load_pendulum_agents(run, script)
        seen = [range(level, level + 1) for each in members for level in each.levels]
        levels = choose_levels(seen, first_level, count)
        for each in members:
            score = pendulum_returns(each, levels).mean()
            print(f"seed {each.seed}, levels {each.levels}: {score:.1f}")
        return
    agent = load_agent(run, task, cuda, script, modules)
    env_id = agent.task["env_id"]
    alike = [each["name"] for each in about["tasks"] if each["env_id"] == env_id]
    seen = [training_levels(read_task(run, name, modules)) for name in alike]
    levels = choose_levels(seen, first_level, count)
    if isinstance(agent, GymAgent):
        print_beside_blind_play(agent, levels, episodes)
    else:
        print(f"{mean_on_procgen(agent, levels, episodes):.2f}")


if __name__ == "__main__":
    cli.run_command(main)
