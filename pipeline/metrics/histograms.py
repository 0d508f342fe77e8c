"""Histograms of fields that are (steps, variables, y, x). Those of two batches add up."""

from itertools import combinations
from math import lcm
from typing import Any

import numpy as np

MARGINAL_BINS = 100
JOINT_BINS = 32
EMD_BINS = 14
_FINE_BINS = 8192
_COMMON_BINS = lcm(MARGINAL_BINS, JOINT_BINS, EMD_BINS)
# For each of those, and for missing: its bin among those that the edges of both pair histograms make together.
_PAIR_BIN = np.unique(
    sum(np.arange(_COMMON_BINS + 1) // (_COMMON_BINS // bins) for bins in (JOINT_BINS, EMD_BINS)), return_inverse=True
)[1].astype(np.int16)


def marginal_counts(unit: np.ndarray) -> np.ndarray:
    """The histograms of fields in [0, 1], as (variables, bins)."""
    return np.stack([np.bincount(row, minlength=MARGINAL_BINS + 1)[:-1] for row in _bin(unit, MARGINAL_BINS)])


def all_counts(unit: np.ndarray, device: Any = None) -> dict[str, np.ndarray]:
    """The marginal histograms, and the pairs' at both resolutions, from one binning of fields in [0, 1].

    Pairs are in `combinations` order, over the cells that have both. They are counted on a torch `device` if given.
    """
    fine = _bin(unit, _COMMON_BINS)
    by_bin = np.stack([np.bincount(row, minlength=_COMMON_BINS + 1)[:-1] for row in fine])
    coarse = _PAIR_BIN.take(fine)
    side = _PAIR_BIN[-1] + 1
    if device is None:
        pairs = [np.bincount(x * side + y, minlength=side**2) for x, y in combinations(coarse, 2)]
    else:
        import torch

        rows = torch.from_numpy(coarse).to(device)
        pairs = [torch.bincount(x * side + y, minlength=side**2).cpu().numpy() for x, y in combinations(rows, 2)]
    counts = np.reshape(pairs, (-1, side, side))[:, :-1, :-1]

    def merged(bins: int) -> np.ndarray:
        starts = _PAIR_BIN[: _COMMON_BINS : _COMMON_BINS // bins]
        return np.add.reduceat(np.add.reduceat(counts, starts, axis=1), starts, axis=2)

    marginal = by_bin.reshape(len(fine), MARGINAL_BINS, -1).sum(axis=2)
    return {"marginal": marginal, "joint": merged(JOINT_BINS), "emd": merged(EMD_BINS)}


def fine_histogram(position: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(variables, 2, bins): the count and the sum of the values in bins that are fine enough to give quantiles."""
    centred = 2 * position - 1
    # The bins cover the whole line, because adjusted values may overshoot the scale.
    index = _bin((centred / np.hypot(1, centred) + 1) / 2, _FINE_BINS)
    return np.array(
        [
            [np.bincount(row, weights, minlength=_FINE_BINS + 1)[:-1] for weights in (None, values[:, i].ravel())]
            for i, row in enumerate(index)
        ]
    )


def quantiles(fine: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The quantiles of a fine histogram as (variables, levels), with each value standing at the mean of its bin."""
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
