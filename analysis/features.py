"""The size and the spread of an agent's features, which a loss on them may change by accident."""

import numpy as np
from scipy.linalg import svdvals
from scipy.stats import entropy

from analysis.separability import clustering_share


def effective_rank(features: np.ndarray) -> float:
    """How many directions they use (Roy and Vetterli, 2007), once centred. [N, D]."""
    spreads = svdvals(features.astype(np.float64) - features.mean(0, dtype=np.float64))
    return float(np.exp(entropy(spreads))) if np.ptp(features, axis=0).any() else 0.0


def feature_summary(features: np.ndarray, actions: np.ndarray) -> dict[str, float]:
    """A unit is dead if it has one value in every state. [N, D], [N]."""
    return {
        "clustering share": clustering_share(features, actions) if np.ptp(actions) else 0.0,
        "norm": float(np.linalg.norm(features, axis=1).mean()),
        "effective rank": effective_rank(features),
        "share of dead units": float(np.mean(np.ptp(features, axis=0) == 0)),
    }
