"""What a finished run can be made to play: its own levels or unseen ones, in a mode, by a rule."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from algos.rainbow_cssc import all_levels
from analysis.agents import TaskAgent, load_agent, load_pendulum_agents, read_task
from analysis.files import InputError, read_config, read_weights
from analysis.networks.modules import measuring
from analysis.networks.rebuild import PENDULUM, kind_of
from analysis.robustness import (
    choose_levels,
    gym_level,
    level_returns,
    pendulum_returns,
    training_levels,
)
from analysis.runs.play import Act, is_atari, is_gym, task_returns

Split = Literal["train", "test"]
Mode = Literal["easy", "hard"]
Actions = Literal["greedy", "sampled"]


@dataclass(frozen=True)
class Conditions:
    """None leaves a choice to the run: every split that it has, its mode, and its way to act."""

    split: Split | None = None
    mode: Mode | None = None
    actions: Actions | None = None
    episodes: int = 100
    seed: int = 0


class Trial(NamedTuple):
    """One agent on one task and split. Nothing is played until `returns` is called."""

    task: str
    split: str
    seed: int  # The agent's.
    returns: Callable[[], np.ndarray]
    units: str = "episodes"  # What each of the returns is of.
    game: dict[str, Any] | None = None  # The Procgen or Atari task, for blind play.
    remark: str = ""  # What sets it apart from an agent that was trained there.


def acting(agent: TaskAgent, actions: Actions | None, seed: Sequence[int]) -> Act:
    def greedy(states: np.ndarray) -> np.ndarray:
        with measuring(agent):
            return agent(states).argmax(1).cpu().numpy()

    return greedy if actions == "greedy" else partial(agent.act, np.random.default_rng(seed))


def pendulum_trials(run: Path, asked: Conditions, script: Path | None) -> Iterator[Trial]:
    if asked.mode or asked.actions == "sampled":
        raise InputError(f"{run} is of the pendulum, which has one mode and is played greedily")
    agents = load_pendulum_agents(run, script)
    seen = [range(level, level + 1) for agent in agents for level in agent.levels]
    unseen = choose_levels(seen, None, asked.episodes)
    for agent in agents:
        name = f"pendulum:{'+'.join(map(str, agent.levels))}"
        for split, levels in {"train": agent.levels, "test": unseen}.items():
            if asked.split in (None, split):
                returns = partial(pendulum_returns, agent, levels)
                yield Trial(name, split, agent.seed, returns, "levels")


def game_trials(agent: TaskAgent, seed: int, asked: Conditions) -> Iterator[Trial]:
    """On Procgen, unseen levels are drawn from all of them, as in a run's own evaluation."""
    task, remark = {key: agent.task[key] for key in ("name", "env_id", "options")}, ""
    splits = {"train": task}
    if not is_atari(task["env_id"]):
        splits["test"] = all_levels(task)
        if asked.mode and asked.mode.title() not in task["env_id"]:
            remark = f"trained on {'hard' if asked.mode == 'easy' else 'easy'}"
            in_mode = partial(re.sub, "Easy|Hard", asked.mode.title())
            names = {key: in_mode(task[key]) for key in ("name", "env_id")}
            splits = {"test": splits["test"] | names}
    for split, game in splits.items():
        if asked.split in (None, split):
            stream = [asked.seed, seed, *split.encode()]
            policy = acting(agent, asked.actions, stream)
            returns = partial(task_returns, policy, game, asked.episodes, stream)
            yield Trial(game["name"], split, seed, returns, game=game, remark=remark)


def gym_trials(
    agent: TaskAgent, seed: int, asked: Conditions, tasks: Sequence[dict[str, Any]]
) -> Iterator[Trial]:
    """A task that takes the keyword `level` plays an episode on each unseen one."""
    task, stream = agent.task, [asked.seed, seed]
    if asked.split != "test":
        policy = acting(agent, asked.actions, stream)
        returns = partial(task_returns, policy, task, asked.episodes, stream)
        yield Trial(task["name"], "train", seed, returns)
    if asked.split != "train" and gym_level(task) is not None:
        seen = [training_levels(each) for each in tasks if each["env_id"] == task["env_id"]]
        levels = choose_levels(seen, None, asked.episodes)
        policy = acting(agent, asked.actions, stream)
        returns = partial(level_returns, policy, task, levels, 1, asked.seed)
        yield Trial(task["name"], "test", seed, returns, "levels")


def trials_of(
    run: Path,
    asked: Conditions,
    cuda: bool = True,
    script: Path | None = None,
    modules: Sequence[str] = (),
) -> list[Trial]:
    """Of each agent and task in a run. Refuses conditions that one of them cannot play."""
    if kind_of(about := read_weights(run).about) is PENDULUM:
        return list(pendulum_trials(run, asked, script))
    tasks = [read_task(run, task["name"], modules) for task in about["tasks"]]
    seed, trials = read_config(Path(run).expanduser())["args"]["seed"], []
    for task in tasks:
        agent, name = load_agent(run, task["name"], cuda, script, modules), task["name"]
        if asked.mode and (is_gym(task) or is_atari(task["env_id"])):
            raise InputError(f"`mode` is for Procgen, and {run} played {name}")
        if asked.actions == "sampled" and agent.outputs == "values":
            raise InputError(f"{run} has action values, and so no policy to sample from")
        if is_gym(task):
            own = list(gym_trials(agent, seed, asked, tasks))
        else:
            own = list(game_trials(agent, seed, asked))
        if not own and asked.split == "train":
            raise InputError(f"{run} trained on {name}, and so on no level of {asked.mode} mode")
        if not own:
            raise InputError(f"{run} played {name}, which has no unseen levels")
        trials += own
    return trials
