import itertools

import numpy as np
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.svm import SVC
from torch import nn

from algos.c51_pendulum_madelon import evaluate_pendulum, level_matrix
from analysis.agents import load_agent, load_pendulum_agents, untrained_twin
from analysis.embeddings import embed
from analysis.features import effective_rank, feature_summary
from analysis.importance import gradient_importance
from analysis.robustness import pendulum_returns
from analysis.separability import accuracy, clustering_share, separability, whitened_share
from analysis.states import draw_distinct, pendulum_states
from analysis.triplets import ranked_share


def test_importance_is_the_mean_size_of_the_summed_gradient():
    network = nn.Sequential(nn.Linear(3, 2, bias=False), nn.ReLU())
    network[0].weight.data = torch.tensor([[1.0, -2, 0], [-1, -2, 0]])
    # Both outputs are active in the first state, and only the first in the second.
    states = np.array([[0, -1, 5], [9, 0, 5]], np.float32)
    assert gradient_importance(network, states, "values").tolist() == [0.5, 3, 0]


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_the_clustering_share_has_its_hand_worked_value_at_any_scale(scale):
    features = scale * np.array([[0.0], [2], [4], [6]])  # Of a variance of 5, the means have 4.
    assert clustering_share(features, np.array([7, 7, 90, 90])) == pytest.approx(0.8)
    assert clustering_share(features, np.zeros(4, int)) == pytest.approx(0, abs=1e-9)
    assert clustering_share(np.full((4, 2), scale / 3), np.array([0, 0, 1, 1])) == 0


def test_stretching_one_feature_changes_the_clustering_share_but_not_the_whitened_one():
    actions = np.arange(300) % 3
    noise = np.random.default_rng(0).normal(size=(300, 4))
    features = np.column_stack([actions == 0, noise, np.zeros(300)])  # One of two contrasts.
    stretched = features * [100, 1, 1, 1, 1, 1]
    assert clustering_share(features, actions) < 0.1 < 0.9 < clustering_share(stretched, actions)
    assert whitened_share(stretched, actions) == pytest.approx(whitened_share(features, actions))
    assert whitened_share(features, actions) == pytest.approx(0.5, abs=0.02)
    assert whitened_share(np.zeros((300, 2)), actions) == 0


@pytest.mark.parametrize("name", ["pendulum", "bigfish", "cartpole"])
def test_an_untrained_twin_has_repeatable_weights_of_its_own(name, experts):
    run = experts[name]
    pendulum = name == "pendulum"
    agent = load_pendulum_agents(run)[0] if pendulum else load_agent(run, None, False, None, ())
    before = next(agent.parameters()).clone()
    twin, again = (next(untrained_twin(agent, run).parameters()) for _ in range(2))
    assert twin.any() and torch.equal(twin, again) and not torch.allclose(twin, before, atol=0.01)
    assert torch.equal(next(agent.parameters()), before)


def test_separability_matches_a_plain_linear_svm():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(150, 6))
    actions = (features[:, :3] + 0.5 * rng.normal(size=(150, 3))).argmax(1)
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=2, random_state=0)
    scores = separability(features, actions)
    assert scores.all_features == pytest.approx(
        100 * cross_val_score(SVC(kernel="linear"), features, actions, cv=folds).mean()
    )
    assert scores.dim3 > 65 and scores.majority == 100 * np.bincount(actions).max() / 150


def test_pls_does_not_see_the_test_fold():
    rng = np.random.default_rng(0)
    assert separability(rng.normal(size=(100, 500)), np.arange(100) % 2).dim3 < 65


def test_collapsed_policies_rare_actions_and_dead_features_are_measured():
    features, rare = np.random.default_rng(0).normal(size=(40, 4)), np.arange(40) // 39
    assert separability(features, np.zeros(40, int)) == (100, 100, 100)
    assert separability(np.ones((40, 4)), rare) == (97.5, 97.5, 97.5)
    assert separability(features, rare).majority == 97.5
    assert np.isnan(separability(features[:4], rare[:4]).dim3)


@pytest.mark.parametrize("method", ["tsne", "pls", "pca"])
def test_embeddings_keep_clusters_apart(method):
    actions = np.arange(60) % 2
    points = embed(
        np.random.default_rng(0).normal(size=(60, 5)) + 30 * actions[:, None], actions, method
    )
    assert SVC(kernel="linear").fit(points, actions).score(points, actions) == 1


def test_the_ranked_share_matches_counting_every_triplet():
    features = np.random.default_rng(0).integers(3, size=(9, 2))
    codes = np.array([0, 0, 0, 1, 1, 2, -1, -1, 1])
    shares = [
        np.mean(
            [
                (1 + np.sign(features[p] @ (features[q] - features[r]))) / 2
                for q, r in itertools.product(range(9), repeat=2)
                if q != p and codes[q] == codes[p] != codes[r] >= 0
            ]
        )
        for p in (0, 1, 2, 3, 4, 8)
    ]
    assert ranked_share(features, codes) == pytest.approx(np.mean(shares))


def test_states_are_distinct_and_have_their_own_noise():
    assert sorted(np.array([5, 5, 7, 5, 8])[draw_distinct(np.array([5, 5, 7, 5, 8]), 9)]) == [
        5,
        7,
        8,
    ]
    states = pendulum_states(1)
    assert states.shape == (21 * 51, 30) and states[:, 26:].std(0) == pytest.approx(1, abs=0.1)


def test_robustness_is_the_scripts_own_score_on_each_level(experts):
    agent = load_pendulum_agents(experts["pendulum"])[1]
    alone = [
        evaluate_pendulum(agent.network.greedy_policy(), level_matrix(level)[None]).mean()
        for level in (2, 100)
    ]
    assert (agent.seed, agent.levels) == (1, [2])
    assert (
        pendulum_returns(agent, [2, 100]) == pytest.approx(alone, rel=0.01) and alone[0] != alone[1]
    )


@pytest.mark.parametrize("copies", [[1, 1, 1], [1, -3, 0.7]])
def test_copies_of_one_unit_separate_as_the_unit_alone(copies):
    unit = np.random.default_rng(0).normal(size=(200, 1))
    actions = (unit[:, 0] > 0).astype(int)
    alone = separability(unit, actions)
    assert alone.dim3 > 98
    assert separability(unit * copies, actions) == pytest.approx(alone, abs=1)
    points = embed(unit * copies, actions, "pls")
    assert abs(np.corrcoef(points[:, 0], unit[:, 0])[0, 1]) == pytest.approx(1)


def test_features_too_large_for_the_solver_are_scaled(capsys):
    rng = np.random.default_rng(0)
    features, actions = rng.normal(size=(60, 4)), rng.integers(3, size=60)
    features = (features - features.mean(0)) / features.std(0)
    plain = separability(features, actions)
    assert not capsys.readouterr().err
    assert separability(1_000 * features, actions) == pytest.approx(plain)
    assert "centred and divided by 1e+03" in capsys.readouterr().err


def test_the_effective_rank_counts_directions_of_equal_spread_wherever_they_lie():
    corners = np.array(list(itertools.product([0.0, 1], repeat=3)))
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(9, 3)))[0]
    assert effective_rank(5 + 100 * corners @ rotation.T) == pytest.approx(3)
    assert effective_rank(corners * [2, 1, 1]) == pytest.approx(2**1.5)
    assert effective_rank(np.full((4, 3), 0.1, np.float32)) == 0


def test_a_summary_of_features_has_its_hand_worked_values():
    features = np.array([[3.0, 4, 0, 0], [0, 1, 0, 0]]).repeat(2, axis=0)
    summary = feature_summary(features, np.array([0, 0, 1, 1]))
    assert list(summary.values()) == pytest.approx([1, 3, 1, 0.5])


def test_a_solver_that_never_settles_is_stopped():
    rng = np.random.default_rng(0)
    points, actions = 1e6 * rng.normal(size=(30, 3)), np.arange(30) % 2
    with pytest.warns(ConvergenceWarning):
        accuracy(points @ points.T, actions, np.arange(20), np.arange(20, 30))


def test_separability_names_what_is_wrong_with_its_arrays():
    with pytest.raises(ValueError, match="NaN or infinity"):
        separability(np.full((10, 2), np.nan), np.arange(10) % 2)
    with pytest.raises(ValueError, match=r"features \[N, D\] and actions \[N\]"):
        separability(np.ones((10, 2)), np.ones((10, 1)))
