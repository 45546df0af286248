"""The three criteria on every agent of a pendulum run."""

from pathlib import Path

import numpy as np
import pandas as pd

from algos.c51_pendulum_madelon import StackedC51
from analysis.agents import PendulumAgent, features_and_actions, load_pendulum_agents
from analysis.importance import gradient_importance
from analysis.robustness import pendulum_returns
from analysis.separability import separability
from analysis.states import pendulum_states
from reproduce.measures.pixels import beside_baselines, project

VARIABLES = [f"v{index}" for index in range(1, 31)]


def pendulum_importance(run: Path, cuda: bool) -> pd.DataFrame:
    rows = [
        [agent.seed, level, *gradient_importance(agent, pendulum_states(level))]
        for agent in load_pendulum_agents(run)
        for level in agent.levels
    ]
    return pd.DataFrame(rows, columns=["seed", "level", *VARIABLES])


def pendulum_separability(run: Path, cuda: bool) -> pd.DataFrame:
    """An expert on its own level; any other agent on levels 1 and 2, which all of them share."""
    return pd.DataFrame(
        {"seed": agent.seed, "level": level}
        | separability(*features_and_actions(agent, pendulum_states(level)))._asdict()
        for agent in load_pendulum_agents(run)
        for level in agent.levels[:2]
    )


def pendulum_floors(student: Path, experts: Path, cuda: bool) -> pd.DataFrame:
    """On levels 1 and 2, for each seed that `experts` holds."""
    students, tables = {agent.seed: agent for agent in load_pendulum_agents(student)}, []
    for expert in load_pendulum_agents(experts):
        seed, (level,) = expert.seed, expert.levels
        if level <= 2:
            network = StackedC51(1).initialise([np.random.default_rng([7, seed, level])])
            untrained = PendulumAgent(network, seed, [level])
            agents = {"expert": expert, "student": students[seed], "untrained": untrained}
            states = pendulum_states(level)
            tables.append(beside_baselines(agents, states, states).assign(seed=seed, level=level))
    return pd.concat(tables)


def pendulum_robustness(run: Path, cuda: bool, unseen: int) -> pd.DataFrame:
    """Of the experts, only those of level 1."""
    levels = range(100, 100 + unseen)
    return pd.concat(
        pd.DataFrame(
            {"seed": agent.seed, "level": levels, "return": pendulum_returns(agent, levels)}
        )
        for agent in load_pendulum_agents(run)
        if agent.levels[0] == 1
    )


def pendulum_embedding(run: Path, cuda: bool, every: int) -> pd.DataFrame:
    """The run's first agent, on level 1."""
    return project(load_pendulum_agents(run)[0], pendulum_states(1)[::every])
