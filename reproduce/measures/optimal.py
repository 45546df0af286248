"""The pendulum's optimal actions, as labels that no network chose."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.ndimage import map_coordinates

from algos.c51_pendulum_madelon import Args, swing
from analysis.agents import features_and_actions, load_pendulum_agents
from analysis.separability import accuracy_on_all_features
from analysis.states import pendulum_states

ANGLES, SPEEDS = 201, 201  # Points of the grid on which values are kept.
SWEEPS = 600  # Of value iteration. By then the discount has left a quarter of a percent.
NEAR_TIE = 0.01  # Between the values of the two best actions.


def backed_up(values: np.ndarray, angle: np.ndarray, speed: np.ndarray) -> np.ndarray:
    """Each action's value, with the experts' discount and clipped rewards. [3, *angle.shape]."""
    each = []
    for action in range(3):
        next_angle, next_speed, reward = swing(angle, speed, np.full(angle.shape, action))
        row = (next_angle + np.pi) % (2 * np.pi) / (2 * np.pi) * (ANGLES - 1)
        column = (next_speed + 8) / 16 * (SPEEDS - 1)
        later = map_coordinates(values, [row, column], order=1, mode="nearest")
        each.append(reward.clip(-1, 1) + Args.gamma * later)
    return np.stack(each)


@cache
def optimal_values() -> np.ndarray:
    """By value iteration. [ANGLES, SPEEDS]."""
    grid = np.linspace(-np.pi, np.pi, ANGLES), np.linspace(-8, 8, SPEEDS)
    angle, speed = np.meshgrid(*grid, indexing="ij")
    values = np.zeros((ANGLES, SPEEDS))
    for _ in range(SWEEPS):
        values = backed_up(values, angle, speed).max(0)
    return values


def optimal_actions(states: np.ndarray) -> np.ndarray:
    """From a state's three original variables. [N, 30] -> [N]."""
    cos, sin, speed = states[:, :3].astype(np.float64).T
    return backed_up(optimal_values(), np.arctan2(sin, cos), 8 * speed).argmax(0)


def pendulum_ties(run: Path, cuda: bool) -> pd.DataFrame:
    """In percent, on levels 1 and 2: near-ties, and the separability of the optimal actions."""
    rows = []
    for agent in load_pendulum_agents(run):
        for level in (level for level in agent.levels if level <= 2):
            states = pendulum_states(level)
            with torch.no_grad():
                best, second = agent(states).topk(2).values.T.numpy()
            features, own = features_and_actions(agent, states)
            optimal = optimal_actions(states)
            shares = np.mean(best - second < NEAR_TIE), np.mean(own == optimal)
            accuracy = accuracy_on_all_features(features, optimal)
            rows.append([agent.seed, level, *(100 * share for share in shares), accuracy])
    return pd.DataFrame(rows, columns=["seed", "level", "near_ties", "optimal", "all_features"])
