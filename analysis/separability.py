"""How well a linear classifier tells an agent's actions from its features.

python -m analysis.separability RUN
"""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tyro
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.svm import SVC

from analysis.agents import features_and_actions
from analysis.embeddings import fit_pls
from analysis.states import agent_and_states

__all__ = ["Separability", "separability"]


class Separability(NamedTuple):
    """Accuracies in percent. A policy stuck on one action scores 100, and so does `majority`."""

    dim3: float
    all_features: float
    majority: float


def accuracy(gram: np.ndarray, actions: np.ndarray, train: np.ndarray, test: np.ndarray) -> float:
    predicted = actions[train[0]]
    if np.ptp(actions[train]):
        svm = SVC(kernel="precomputed").fit(gram[np.ix_(train, train)], actions[train])
        predicted = svm.predict(gram[np.ix_(test, train)])
    return float(100 * np.mean(predicted == actions[test]))


def folds(actions: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Two rounds of 5 stratified folds; none if no action occurs 5 times."""
    if np.unique(actions, return_counts=True)[1].max() < 5:
        return []
    # It warns of a rare action, which is simply absent from some folds.
    with warnings.catch_warnings(action="ignore"):
        return list(RepeatedStratifiedKFold(n_repeats=2, random_state=0).split(actions, actions))


def accuracy_on_all_features(features: np.ndarray, actions: np.ndarray) -> float:
    features = features.astype(np.float64)
    gram = features @ features.T
    return float(np.mean([accuracy(gram, actions, *fold) for fold in folds(actions)] or np.nan))


def separability(features: np.ndarray, actions: np.ndarray) -> Separability:
    """A linear SVM's accuracy over two rounds of 5 stratified folds. [N, D], [N].

    `dim3` first projects by PLS, fitted inside each fold. The accuracies are NaN if no action
    occurs 5 times.
    """
    majority = 100 * int(np.unique(actions, return_counts=True)[1].max()) / len(actions)
    features, projected = features.astype(np.float64), []
    for train, test in folds(actions):
        points = fit_pls(features[train], actions[train], 3)(features)
        projected.append(accuracy(points @ points.T, actions, train, test))
    dim3 = float(np.mean(projected or np.nan))
    return Separability(dim3, accuracy_on_all_features(features, actions), majority)


def main(
    run: Path,
    /,
    states: Path | None = None,
    task: str | None = None,
    count: int = 4_900,
    cuda: bool = True,
) -> None:
    """Print the separability of a finished pixel run's features."""
    features, actions = features_and_actions(*agent_and_states(run, states, task, count, cuda))
    scores = separability(features, actions)._asdict()
    print(*(f"{name} {value:.1f}%," for name, value in scores.items()), f"{len(actions)} states")


if __name__ == "__main__":
    tyro.cli(main)
