"""Features projected onto a few dimensions, by t-SNE, partial least squares or PCA.

python -m analysis.embeddings RUN --method pls > points.csv
"""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np
import tyro
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from analysis.agents import features_and_actions
from analysis.states import agent_and_states

__all__ = ["embed"]


def fit_pls(
    features: np.ndarray, actions: np.ndarray, dimensions: int
) -> Callable[[np.ndarray], np.ndarray]:
    """A projection onto the directions that best predict one-hot actions; 0 for any missing."""
    varying = np.ptp(features, axis=0) > 0
    found = min(dimensions, varying.sum(), len(features) - 1) if np.ptp(actions) else 0
    if not found:
        return lambda new: np.zeros((len(new), dimensions))
    with warnings.catch_warnings(action="ignore"):  # It warns when fewer directions explain all.
        one_hot = actions[:, None] == np.unique(actions)
        pls = PLSRegression(found).fit(features[:, varying], one_hot.astype(float))
    return lambda new: np.pad(pls.transform(new[:, varying]), [(0, 0), (0, dimensions - found)])


def embed(
    features: np.ndarray, actions: np.ndarray, method: Literal["tsne", "pls", "pca"]
) -> np.ndarray:
    """[N, D], [N] -> [N, 2]. Only PLS looks at the actions."""
    if len(features) < 3 or not np.ptp(features, axis=0).any():
        return np.zeros((len(features), 2))
    if method == "pls":
        return fit_pls(features, actions, 2)(features)
    if method == "pca":
        return PCA(2, random_state=0).fit_transform(features)
    return TSNE(perplexity=min(30, len(features) / 3), random_state=0).fit_transform(features)


def main(
    run: Path,
    /,
    method: Literal["tsne", "pls", "pca"] = "pls",
    states: Path | None = None,
    task: str | None = None,
    count: int = 4_900,
    cuda: bool = True,
) -> None:
    """Print, as CSV, a finished pixel run's features in two dimensions, with its actions."""
    features, actions = features_and_actions(*agent_and_states(run, states, task, count, cuda))
    print("x,y,action")
    for (x, y), action in zip(embed(features, actions, method), actions, strict=True):
        print(f"{x:.5g},{y:.5g},{action}")


if __name__ == "__main__":
    tyro.cli(main)
