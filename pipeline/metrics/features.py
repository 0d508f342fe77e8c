"""Distances between two sets of features, each (samples, dimensions). They are NaN where samples are too few."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import log_softmax

_ROWS = 1024  # of a kernel matrix at a time


def frechet_distance(first: np.ndarray, second: np.ndarray) -> float:
    """‖μ₁ − μ₂‖² + tr(Σ₁ + Σ₂ − 2 (Σ₁^½ Σ₂ Σ₁^½)^½). Rounding can make eigenvalues negative, so they are clipped."""
    if min(len(first), len(second)) < 2:
        return np.nan
    ours, theirs = (np.atleast_2d(np.cov(each, rowvar=False)) for each in (first, second))
    values, vectors = np.linalg.eigh(ours)
    root = vectors * np.sqrt(values.clip(min=0)) @ vectors.T
    shared = np.sqrt(np.linalg.eigvalsh(root @ theirs @ root).clip(min=0)).sum()
    spread = np.trace(ours) + np.trace(theirs) - 2 * shared
    return float(np.square(first.mean(axis=0, dtype="f8") - second.mean(axis=0, dtype="f8")).sum() + max(spread, 0))


def kernel_distance(first: np.ndarray, second: np.ndarray) -> float:
    """KID: the unbiased squared maximum mean discrepancy under the kernel (a·b / d + 1)³."""
    if min(len(first), len(second)) < 2:
        return np.nan
    first, second, dimensions = first.astype("f8"), second.astype("f8"), first.shape[1]

    def total(a: np.ndarray, b: np.ndarray) -> float:
        return sum(((part @ b.T / dimensions + 1) ** 3).sum() for part in _parts(a))

    def within(a: np.ndarray) -> float:
        diagonal = ((np.square(a).sum(axis=1) / dimensions + 1) ** 3).sum()
        return (total(a, a) - diagonal) / (len(a) * (len(a) - 1))

    return float(within(first) + within(second) - 2 * total(first, second) / (len(first) * len(second)))


def precision_and_recall(made: np.ndarray, real: np.ndarray, neighbour: int = 3) -> tuple[float, float]:
    """The share of each set that is as near to a member of the other as that one's third neighbour is.

    After Kynkäänniemi et al. (2019). Precision falls with unrealistic samples, and recall with too little variety.
    """
    if min(len(made), len(real)) <= neighbour:
        return np.nan, np.nan

    def covered(points: np.ndarray, centres: np.ndarray) -> float:
        reach = np.concatenate(
            [np.partition(cdist(part, centres), neighbour)[:, neighbour] for part in _parts(centres)]
        )
        return float(np.concatenate([(cdist(part, centres) <= reach).any(axis=1) for part in _parts(points)]).mean())

    return covered(made, real), covered(real, made)


def _parts(features: np.ndarray) -> list[np.ndarray]:
    return [features[row : row + _ROWS] for row in range(0, len(features), _ROWS)]


def inception_score(logits: np.ndarray, splits: int = 1) -> tuple[float, float]:
    """exp(mean KL(p(y|x) ‖ p(y))): its mean and its standard deviation over `splits` interleaved parts."""
    scores = []
    for part in (logits[first::splits] for first in range(min(splits, len(logits)))):
        log_p = log_softmax(part.astype("f8"), axis=1)
        p = np.exp(log_p)
        scores.append(np.exp((p * (log_p - np.log(p.mean(axis=0).clip(min=1e-300)))).sum(axis=1).mean()))
    return float(np.mean(scores)), float(np.std(scores))
