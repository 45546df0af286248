"""Features projected onto a few dimensions, by t-SNE, partial least squares or PCA.

python -m analysis.embeddings RUN --method pls > points.csv
"""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from analysis.agents import features_and_actions
from analysis.output import cli
from analysis.states import subjects


def independent_directions(features: np.ndarray, most: int) -> int:
    """The rank of varying `features`, up to `most`. A few random mixtures show it cheaply."""
    weights = np.random.default_rng(0).normal(size=(features.shape[1], most))
    mixtures = features @ (weights / np.ptp(features, axis=0)[:, None])
    return int(np.linalg.matrix_rank(mixtures - mixtures.mean(0), rtol=1e-10))


def fit_pls(
    features: np.ndarray, actions: np.ndarray, dimensions: int
) -> Callable[[np.ndarray], np.ndarray]:
    """A projection onto the directions that best predict one-hot actions; 0 for any missing."""
    varying = np.ptp(features, axis=0) > 0
    features, found = features[:, varying], 0
    if np.ptp(actions) and varying.any():
        found = independent_directions(features, dimensions)
    if not found:
        return lambda new: np.zeros((len(new), dimensions))
    with warnings.catch_warnings(action="ignore"):  # It warns when fewer directions explain all.
        one_hot = actions[:, None] == np.unique(actions)
        pls = PLSRegression(found).fit(features, one_hot.astype(float))
    return lambda new: np.pad(pls.transform(new[:, varying]), [(0, 0), (0, dimensions - found)])


def embed(
    features: np.ndarray, actions: np.ndarray, method: Literal["tsne", "pls", "pca"]
) -> np.ndarray:
    """[N, D], [N] -> [N, 2]. Only PLS looks at the actions."""
    if len(features) < 3 or not np.ptp(features, axis=0).any():
        return np.zeros((len(features), 2))
    if method == "pls":
        return fit_pls(features, actions, 2)(features)
    if features.shape[1] == 1:  # Both of the others begin by finding two directions.
        features = np.pad(features, [(0, 0), (0, 1)])
    if method == "pca":
        return PCA(2, random_state=0).fit_transform(features)
    return TSNE(perplexity=min(30, len(features) / 3), random_state=0).fit_transform(features)


def main(
    run: Path,
    /,
    method: Literal["tsne", "pls", "pca"] = "pls",
    states: cli.StatesFile = None,
    task: cli.Task = None,
    count: cli.Count = 4_900,
    cuda: cli.Cuda = True,
    script: cli.Script = None,
    modules: cli.Modules = (),
) -> None:
    """Print, as CSV, the features of a run's first agent in two dimensions, with its actions."""
    agent, _, observations = next(subjects(run, states, task, count, cuda, script, modules))
    features, actions = features_and_actions(agent, observations)
    print("x,y,action")
    for (x, y), action in zip(embed(features, actions, method), actions, strict=True):
        print(f"{x:.5g},{y:.5g},{action}")


if __name__ == "__main__":
    cli.run_command(main)
