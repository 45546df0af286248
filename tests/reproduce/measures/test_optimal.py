"""The pendulum's optimal actions."""

import numpy as np

from algos.c51_pendulum_madelon import evaluate_pendulum, level_matrix
from reproduce.measures.optimal import optimal_actions


def test_they_score_more_than_the_experts_do():
    returns = evaluate_pendulum(lambda x: optimal_actions(x[0])[None], level_matrix(1)[None])
    assert returns.mean() > -190  # The recorded experts average -233.


def test_they_push_a_leaning_pole_back_up():
    angles = np.array([0.2, -0.2])
    states = np.stack([np.cos(angles), np.sin(angles), [0, 0]], 1)
    assert list(optimal_actions(states)) == [0, 2]
