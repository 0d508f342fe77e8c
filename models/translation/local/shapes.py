"""Fit a distribution to a sample: its moments, and then its shape, from the quantiles of the standardised values."""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy.special import boxcox, ndtr, ndtri

from pipeline.datasets.source import Timeline
from pipeline.models.translation.local.distribution import KNOTS, Distribution
from pipeline.models.translation.local.moments import fit_moments
from pipeline.models.translation.local.quantity import Quantity
from pipeline.models.translation.local.seasons import (
    MONTHS,
    TINY,
    Smoothing,
    kernels,
    listed,
    rows_of,
    seasonal_weights,
    smoothed,
    summed,
)

SLOPE_KNOTS = 3
TAIL_KNOT = int(np.searchsorted(KNOTS, 1.15))  # the highest ninth of the amounts
TAIL = ndtr(-KNOTS[TAIL_KNOT:])  # the probabilities of exceeding its knots
BODY = np.abs(KNOTS) < 2.2
SHAPE_NOISE = 3.4  # the variance of a standardised quantile there, times the size of a sample that is half independent
TAIL_DAYS, TAIL_INDEX = 60, (-0.3, 0.4)
USUAL_INDEX, PRIOR_VALUES = 0.1, 30  # a first guess, and how many values in a tail weigh as much as it does
RIM = 3  # cells; none borrows from further away
NEAR = 100 / 6371  # in radii of the Earth: the width of the weights by distance
ALIKE = 0.1  # the width of the weights by the RMS difference of two standardised shapes


def fit_distribution(
    values: np.ndarray,
    times: Timeline,
    quantity: Quantity,
    hours: int,
    how: Smoothing,
    points: np.ndarray | None = None,
) -> Distribution:
    """`values` are (steps, y, x). `points` (y, x, 3) place the cells on the unit sphere, to keep borrowing near."""
    moments = fit_moments(values, times, quantity, hours, how)
    standard = moments.at(times).standardised(values)
    counts = summed(np.isfinite(standard), rows_of(times, MONTHS, hours), MONTHS, hours)
    # After the months comes one more node, for the whole year.
    weights = np.vstack([seasonal_weights(MONTHS, how.shape_days), np.ones(MONTHS)])
    shape, sizes, lenders = (
        _sample_quantiles(standard, times, hours, weights),
        np.tensordot(weights, counts, 1),
        np.ones(1),
    )
    if how.cells:
        shape, lenders = _borrowed(shape, sizes, how.cells, points)
    shape, sizes, of_the_year = shape[:-1], sizes[:-1], shape[-1]
    trusted = ndtri(1 - how.tail_values / np.maximum(sizes, 8 * how.tail_values))
    last = np.searchsorted(KNOTS, trusted).clip(max=len(KNOTS) - 1)[..., None]
    if quantity.kind != "amount":
        shape = -_extended(-shape[..., ::-1], last)[..., ::-1]
    if quantity.kind == "amount" and how.pareto_tail and not quantity.is_sunlight:
        # Neighbours share their storms, so they do not count in full.
        index = _pareto_index(of_the_year, counts.sum(axis=0) * np.sqrt(lenders))[..., None]
        mean = smoothed(counts * _l_moments(shape)[0], TAIL_DAYS) / (smoothed(counts, TAIL_DAYS) + TINY)
        excess = mean[..., None] * (1 - index) * boxcox(TAIL[0] / TAIL, index)
        shape[..., TAIL_KNOT:] = shape[..., TAIL_KNOT, None] + excess
    else:
        shape = _extended(shape, last)
    return replace(moments, shape=np.ascontiguousarray(shape, dtype="f4"))


def _sample_quantiles(standard: np.ndarray, times: Timeline, hours: int, weights: np.ndarray) -> np.ndarray:
    """(nodes, hours, y, x, KNOTS), with `weights` (nodes, MONTHS). They are zero where there is no value."""
    nodes, hour_of = np.divmod(rows_of(times, MONTHS, hours), hours)
    by_hour = []
    for hour in range(hours):
        steps = np.flatnonzero(hour_of == hour)
        samples = np.ascontiguousarray(listed(standard)[steps].T)
        # NumPy sorts several times faster without NaN.
        order = np.argsort(np.nan_to_num(samples, nan=np.inf))
        by_hour.append(kernels().weighted_quantiles(samples, order, nodes[steps], weights, ndtr(KNOTS)))
    return np.nan_to_num(np.stack(by_hour).transpose(2, 0, 1, 3).reshape(len(weights), hours, *standard.shape[1:], -1))


def _borrowed(
    shape: np.ndarray, sizes: np.ndarray, cells: float, points: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of each cell's shape and those of its neighbours that are near and alike, and how many those are."""
    height, width = shape.shape[2:4]
    usual = (shape * sizes[..., None]).sum(axis=(0, 1))[..., BODY] / (sizes.sum(axis=(0, 1))[..., None] + TINY)
    noise = 2 * SHAPE_NOISE / (sizes.max(axis=(0, 1)) + 1)
    totals, weights = np.zeros(shape.shape), np.full(sizes.shape, TINY)
    for down, right in product(
        range(-min(RIM, height - 1), min(RIM + 1, height)), range(-min(RIM, width - 1), min(RIM + 1, width))
    ):
        here, there = (
            (slice(max(y, 0), height + min(y, 0)), slice(max(x, 0), width + min(x, 0)))
            for y, x in ((-down, -right), (down, right))
        )
        apart = (down**2 + right**2) / cells**2 + ((usual[here] - usual[there]) ** 2).mean(axis=-1) / (
            ALIKE**2 + noise[here]
        )
        if points is not None:
            apart += ((points[here] - points[there]) ** 2).sum(axis=-1) / NEAR**2
        weight = np.exp(-0.5 * apart) * sizes[:, :, *there]
        totals[:, :, *here] += weight[..., None] * shape[:, :, *there]
        weights[:, :, *here] += weight
    return totals / weights[..., None], weights.sum(axis=(0, 1)) / (sizes.sum(axis=(0, 1)) + TINY)


def _extended(shape: np.ndarray, last: np.ndarray) -> np.ndarray:
    """The shape, going straight on from the knot `last`, as a normal distribution would."""
    end, before = (np.take_along_axis(shape, last - back, axis=-1) for back in (0, SLOPE_KNOTS))
    beyond = (np.arange(len(KNOTS)) - last).astype("f4")
    return np.where(beyond > 0, end + beyond * (end - before) / SLOPE_KNOTS, shape)


def _pareto_index(shape: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(y, x): the index of a generalised Pareto tail. `shape` and its sample's `counts` have the hours first."""
    first, second = ((counts * each).sum(axis=0) for each in _l_moments(shape))
    index, size = 2 - first / (second + TINY), TAIL[0] * counts.sum(axis=0)
    return ((index * size + USUAL_INDEX * PRIOR_VALUES) / (size + PRIOR_VALUES)).clip(*TAIL_INDEX)


def _l_moments(shape: np.ndarray) -> np.ndarray:
    """The first two L-moments of the excess over TAIL_KNOT. They are linear in the knots."""
    levels = (np.arange(4000) + 0.5) / 4000
    shares = np.array(
        [np.interp(-ndtri(TAIL[0] * (1 - levels)), KNOTS[TAIL_KNOT:], each) for each in np.eye(len(TAIL))]
    )
    excess = shape[..., TAIL_KNOT:] - shape[..., TAIL_KNOT, None]
    return np.array([excess @ (shares * factor).mean(axis=1) for factor in (1, 2 * levels - 1)])
