"""Distances between histograms. A result is NaN where it is not defined."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr

_ROUNDING = 1e-12  # distances below this are zero


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> np.ndarray:
    """The quotient, which is NaN without a warning where the denominator is not positive."""
    return np.divide(numerator, np.where(np.greater(denominator, 0), denominator, np.nan))


def mean_of_defined(values: ArrayLike) -> float:
    """The mean of the finite values, and NaN if there are none."""
    defined = (values := np.asarray(values))[np.isfinite(values)]
    return float(defined.sum(dtype="f8") / defined.size) if defined.size else np.nan


def improvement(distance: ArrayLike, raw: ArrayLike) -> np.ndarray:
    """The share of the raw input's distance that was removed. NaN if that distance was zero."""
    return 1 - ratio(distance, np.where(np.greater(raw, _ROUNDING), raw, 0))


def jensen_shannon(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The divergence in nats between each two histograms of two stacks."""
    p, q = _shares(first), _shares(second)
    middle = (p + q) / 2
    return np.maximum((rel_entr(p, middle) + rel_entr(q, middle)).sum(axis=1) / 2, 0)


def earth_movers(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The distance between each two square histograms of two stacks, in widths of the histogram."""
    return np.array([_transport(excess, first.shape[-1]) for excess in _shares(first) - _shares(second)])


def _transport(excess: np.ndarray, bins: int) -> float:
    import ot  # slow to import, and of no use with one variable

    # With a metric as the cost, the mass that both sides have stays in place, which leaves a far smaller problem.
    gives, takes = excess > 0, excess < 0
    moved = excess[gives].sum()
    if moved < _ROUNDING:
        return np.nan if np.isnan(excess).any() else 0.0
    cost = _bin_distances(bins)[np.ix_(gives, takes)]
    return moved * float(ot.emd2(excess[gives] / moved, excess[takes] / excess[takes].sum(), cost))


@cache
def _bin_distances(bins: int) -> np.ndarray:
    row, column = np.indices((bins, bins)).reshape(2, -1) / bins
    return np.hypot(row[:, None] - row, column[:, None] - column)


def _shares(counts: np.ndarray) -> np.ndarray:
    flat = counts.reshape(len(counts), np.prod(counts.shape[1:]))
    return ratio(flat, flat.sum(axis=1, keepdims=True))
