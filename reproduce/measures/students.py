"""Measurements of a whole repetition: a student, and the expert of each of its Procgen levels."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.agents import PixelAgent, features_and_actions, load_pixel_agent
from analysis.play import episode_returns
from analysis.separability import accuracy_on_all_features, separability
from analysis.states import load_states
from reproduce.measures.pixels import count_salient, three_networks


def levels(
    student: Path, experts: Sequence[Path], cuda: bool, states: int
) -> Iterator[tuple[int, dict[str, PixelAgent], np.ndarray]]:
    """Each level, the networks to compare on it, and the states that all of them are shown."""
    for expert in experts:
        agents = three_networks(expert, student, cuda)
        level = agents["expert"].task["options"]["start_level"]
        yield level, agents, load_states(expert, states).observations


def level_saliency(
    student: Path, *experts: Path, cuda: bool, states: int, stride: int
) -> pd.DataFrame:
    return pd.concat(
        count_salient(agent, observations, stride).assign(level=level, network=name)
        for level, agents, observations in levels(student, experts, cuda, states)
        for name, agent in agents.items()
    )


def level_separability(student: Path, *experts: Path, cuda: bool, states: int) -> pd.DataFrame:
    """Each kind of features against the expert's greedy actions, and against the student's."""
    rows = []
    for level, agents, observations in levels(student, experts, cuda, states):
        features, actions = {"pixels": observations.reshape(len(observations), -1) / 255}, {}
        for name, agent in agents.items():
            features[name], actions[name] = features_and_actions(agent, observations)
        for labels in ("expert", "student"):
            for name, own in features.items():
                row = {"level": level, "network": name, "labels": labels, "states": len(own)}
                if name == labels:
                    rows.append(row | separability(own, actions[labels])._asdict())
                else:
                    rows.append(
                        row | {"all_features": accuracy_on_all_features(own, actions[labels])}
                    )
    return pd.DataFrame(rows)


def unseen_returns(
    student: Path, *experts: Path, cuda: bool, among: dict[str, int], episodes: int
) -> pd.DataFrame:
    """Every agent's mean return on the same draws of levels. `among` is EnvPool's options."""
    rows = []
    for run in (student, *experts):
        agent = load_pixel_agent(run, cuda=cuda)
        policy = partial(agent.act, np.random.default_rng(0))
        returns = episode_returns(policy, agent.task["env_id"], among, episodes, seed=[0, 4, 4])
        network = "student" if run == student else "expert"
        rows.append({"network": network, "return": returns.mean(), "episodes": episodes})
    return pd.DataFrame(rows)
