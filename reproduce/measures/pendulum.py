"""The three criteria on every agent of a pendulum run."""

from pathlib import Path

import numpy as np
import pandas as pd

from algos.c51_pendulum_madelon import StackedC51, evaluate_pendulum, level_matrix
from analysis.agents import PendulumAgent, features_and_actions, load_pendulum_agents
from analysis.importance import gradient_importance
from analysis.robustness import pendulum_returns
from analysis.separability import clustering_share, separability, whitened_share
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


def pendulum_clustering(run: Path, cuda: bool, unseen: int) -> pd.DataFrame:
    """Each agent's clustering share and return, averaged over its own levels and unseen ones.

    `bar` is the return to exceed, which is blind play's.
    """
    rows, blind = [], pendulum_blind_play()
    for agent in load_pendulum_agents(run):
        for split, levels in {"train": agent.levels, "test": range(100, 100 + unseen)}.items():
            shown = [features_and_actions(agent, pendulum_states(level)) for level in levels]
            shares = np.mean([[clustering_share(*x), whitened_share(*x)] for x in shown], 0)
            commonest = np.mean([np.bincount(actions).max() / len(actions) for _, actions in shown])
            score = pendulum_returns(agent, levels).mean()
            rows.append([agent.seed, split, *shares, commonest, score, blind])
    columns = ["seed", "split", "share", "whitened", "commonest", "return", "bar"]
    return pd.DataFrame(rows, columns=columns)


def pendulum_blind_play() -> float:
    """The best return of random actions and of each constant one. It is the same on every level."""
    rng, matrices = np.random.default_rng(0), np.stack([level_matrix(0)] * 4)

    def policy(observations: np.ndarray) -> np.ndarray:
        starts = observations.shape[1]
        return np.stack([*(np.full(starts, a) for a in range(3)), rng.integers(3, size=starts)])

    return float(evaluate_pendulum(policy, matrices).mean(1).max())


def pendulum_embedding(run: Path, cuda: bool, every: int) -> pd.DataFrame:
    """The run's first agent, on level 1."""
    return project(load_pendulum_agents(run)[0], pendulum_states(1)[::every])
