"""How well an agent's features tell its actions apart: to a linear classifier, and as clusters.

python -m analysis.separability RUN
"""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import orth
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.svm import SVC

from algos.methods import clustering
from analysis.agents import PendulumAgent, features_and_actions, untrained_twin
from analysis.embeddings import fit_pls
from analysis.files import InputError, warn
from analysis.output import cli
from analysis.states import subjects

# Rounding can keep the SVM's solver from ever settling. This is LIBSVM's own limit on its steps,
# which scikit-learn leaves out.
MOST_STEPS = 10_000_000
# Its time grows with the square of the features' size. Where their root mean square is above LARGE,
# it gets only PATIENCE steps.
LARGE, PATIENCE = 10, 500_000


class Separability(NamedTuple):
    """Accuracies in percent. A policy stuck on one action scores 100, and so does `majority`."""

    dim3: float
    all_features: float
    majority: float


def accuracy(
    gram: np.ndarray,
    actions: np.ndarray,
    train: np.ndarray,
    test: np.ndarray,
    max_iter: int = MOST_STEPS,
) -> float:
    predicted = actions[train[0]]
    if np.ptp(actions[train]):
        svm = SVC(kernel="precomputed", max_iter=max_iter)
        svm.fit(gram[np.ix_(train, train)], actions[train])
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
    """At the features' own scale, as in the paper, unless that is too large for the solver."""

    def mean_accuracy(points: np.ndarray, max_iter: int) -> float:
        gram = points @ points.T
        scores = [accuracy(gram, actions, *fold, max_iter) for fold in folds(actions)]
        return float(np.mean(scores or np.nan))

    features = features.astype(np.float64)
    is_large = np.linalg.norm(features) > LARGE * np.sqrt(features.size)
    try:
        with warnings.catch_warnings(action="error", category=ConvergenceWarning):
            return mean_accuracy(features, PATIENCE if is_large else MOST_STEPS)
    except ConvergenceWarning:
        scale = max(1, np.sqrt(features.var(0).mean()))
        warn(f"the SVM did not settle, so the features were centred and divided by {scale:.3g}")
        return mean_accuracy((features - features.mean(0)) / scale, MOST_STEPS)


def checked(features: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    features, actions = np.asarray(features), np.asarray(actions)
    if features.ndim != 2 or actions.shape != features.shape[:1] or not len(actions):
        raise InputError(f"need features [N, D] and actions [N]: {features.shape}, {actions.shape}")
    if not np.isfinite(features).all():
        raise InputError("the features hold NaN or infinity")
    return features, actions


def separability(features: np.ndarray, actions: np.ndarray) -> Separability:
    """A linear SVM's accuracy over two rounds of 5 stratified folds. [N, D], [N].

    `dim3` first projects by PLS, fitted inside each fold. The accuracies are NaN if no action
    occurs 5 times.
    """
    features, actions = checked(features, actions)
    majority = 100 * int(np.unique(actions, return_counts=True)[1].max()) / len(actions)
    features, projected = features.astype(np.float64), []
    for train, test in folds(actions):
        points = fit_pls(features[train], actions[train], 3)(features)
        projected.append(accuracy(points @ points.T, actions, train, test))
    dim3 = float(np.mean(projected or np.nan))
    return Separability(dim3, accuracy_on_all_features(features, actions), majority)


def clustering_share(features: np.ndarray, actions: np.ndarray) -> float:
    """The part of the features' variance that lies between the actions' means. [N, D], [N].

    It runs from 0 to 1, and is 0 if there is one action. Scaling the features does not change it.
    """
    features, actions = checked(features, actions)
    distinct, codes = np.unique(actions, return_inverse=True)
    points = features.astype(np.float64) - features[0]  # Constant features become exact zeros.
    points /= np.abs(points).max(initial=0) or 1
    return float(
        clustering.clustering_share(torch.tensor(points), torch.tensor(codes), len(distinct))
    )


def whitened_share(features: np.ndarray, actions: np.ndarray) -> float:
    """A clustering share that no stretching of the features changes, from 0 to 1. [N, D], [N].

    It is Pillai's trace, over one less than the number of actions that occur.
    """
    features, actions = checked(features, actions)
    whitened = orth(features - features.mean(0, dtype=np.float64), rcond=1e-6)
    trace = clustering_share(whitened, actions) * whitened.shape[1]
    return trace / max(1, len(np.unique(actions)) - 1)


def describe(features: np.ndarray, actions: np.ndarray) -> str:
    scores = separability(features, actions)._asdict()
    accuracies = ", ".join(f"{name} {value:.1f}%" for name, value in scores.items())
    share = clustering_share(features, actions)
    return f"{accuracies}, clustering share {share:.3f}, {len(actions)} states"


def main(
    run: Path,
    /,
    states: cli.StatesFile = None,
    task: cli.Task = None,
    count: cli.Count = 4_900,
    cuda: cli.Cuda = True,
    script: cli.Script = None,
    modules: cli.Modules = (),
) -> None:
    """Print the separability and the clustering share: on one task, or for each pendulum agent.

    Beneath them are those of an untrained network's features, for the same states and actions.
    """
    for agent, name, observations in subjects(run, states, task, count, cuda, script, modules):
        features, actions = features_and_actions(agent, observations)
        untrained, _ = features_and_actions(untrained_twin(agent, run, script), observations)
        title = f"seed {agent.seed}, level {name}: " if isinstance(agent, PendulumAgent) else ""
        if not folds(actions):
            warn("no action occurs 5 times, which is too few states for an accuracy")
        elif not np.ptp(actions):
            warn("the agent takes one action in every state, so any features would score 100%")
        print(title + describe(features, actions))
        print(f"{title}untrained network: {describe(untrained, actions)}")
        if not isinstance(agent, PendulumAgent):
            return


if __name__ == "__main__":
    cli.run_command(main)
