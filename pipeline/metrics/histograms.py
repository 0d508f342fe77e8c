"""Histograms of fields that are (steps, variables, y, x). Those of two batches add up."""

from itertools import combinations

import numpy as np

MARGINAL_BINS = 100
JOINT_BINS = 32
EMD_BINS = 14
_FINE_BINS = 8192


def marginal_counts(unit: np.ndarray) -> np.ndarray:
    """(variables, bins), of fields in [0, 1]."""
    return np.stack([np.bincount(row, minlength=MARGINAL_BINS + 1)[:-1] for row in _bin(unit, MARGINAL_BINS)])


def pair_counts(unit: np.ndarray, bins: int) -> np.ndarray:
    """(pairs, bins, bins), over the cells where both variables are present. Pairs are in `combinations` order."""
    side = bins + 1
    counts = [np.bincount(x * side + y, minlength=side**2) for x, y in combinations(_bin(unit, bins), 2)]
    return np.reshape(counts, (-1, side, side))[:, :-1, :-1]


def fine_histogram(position: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(variables, 2, bins): the count and the sum of the values in bins that are fine enough to give quantiles."""
    centred = 2 * position - 1
    # The bins cover the whole line, because a translation may overshoot the scale.
    index = _bin((centred / np.hypot(1, centred) + 1) / 2, _FINE_BINS)
    return np.array(
        [
            [np.bincount(row, weights, minlength=_FINE_BINS + 1)[:-1] for weights in (None, values[:, i].ravel())]
            for i, row in enumerate(index)
        ]
    )


def quantiles(fine: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """(variables, levels), as numpy defines them, with each value standing at the mean of its bin."""
    result = np.full((len(fine), len(levels)), np.nan)
    for i, (counts, sums) in enumerate(fine):
        cumulative = np.cumsum(counts)
        if cumulative[-1]:
            rank = levels * (cumulative[-1] - 1)
            bins = np.searchsorted(cumulative, [np.floor(rank), np.ceil(rank)], side="right")
            below, above = sums[bins] / counts[bins]
            result[i] = below + (above - below) * (rank % 1)
    return result


def _bin(unit: np.ndarray, bins: int) -> np.ndarray:
    """(variables, values): each value's bin. Missing values get one of their own, after the last."""
    index = np.fmin(np.minimum(unit * bins, bins - 1), bins)  # minimum keeps NaN, and fmin replaces it
    return index.swapaxes(0, 1).astype(np.int16, order="C").reshape(unit.shape[1], -1)
