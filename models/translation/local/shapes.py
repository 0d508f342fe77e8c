"""Fit a distribution to a sample: its moments, and then its shape, from the quantiles of the standardised values."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.sparse import csr_array
from scipy.special import boxcox, ndtr, ndtri

from pipeline.datasets.source import Timeline
from pipeline.models.translation.local.distribution import KNOTS, Distribution
from pipeline.models.translation.local.moments import fit_moments, sums_of
from pipeline.models.translation.local.quantity import Channel
from pipeline.models.translation.local.seasons import (
    MONTHS,
    TINY,
    Smoothing,
    kernels,
    rows_of,
    seasonal_weights,
    smoothed,
    sorted_by_cell,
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
    quantity: Channel,
    hours: int,
    how: Smoothing,
    points: np.ndarray | None = None,
) -> Distribution:
    """Fit `values` (steps, y, x). `points` (y, x, 3) place the cells on the unit sphere, to keep borrowing near."""
    return with_shape(fit_moments(sums_of(values, times, quantity, hours), quantity, how), values, times, how, points)


def with_shape(
    moments: Distribution, values: np.ndarray, times: Timeline, how: Smoothing, points: np.ndarray | None
) -> Distribution:
    """`moments`, with the shape that `values` have once they are standardised by them."""
    quantity, standard = moments.quantity, moments.at(times).standardised(values)
    # After the months comes one more node, for the whole year.
    weights = np.vstack([seasonal_weights(MONTHS, how.shape_days), np.ones(MONTHS)])
    shape, counts = _sample_quantiles(standard, times, moments.mean.shape[1], weights)
    sizes, lenders = np.tensordot(weights, counts, 1), np.ones(1)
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


def _sample_quantiles(standard: np.ndarray, times: Timeline, hours: int, weights: np.ndarray) -> list[np.ndarray]:
    """Quantiles (nodes, hours, y, x, KNOTS) with `weights` (nodes, MONTHS), and counts (MONTHS, hours, y, x)."""
    months, hour_of = np.divmod(rows_of(times, MONTHS, hours), hours)
    by_hour = [
        kernels().weighted_quantiles(sorted_by_cell(standard[steps], months[steps]), weights, ndtr(KNOTS))
        for steps in ([hour_of == hour for hour in range(hours)] if hours > 1 else [slice(None)])
    ]
    stacked = (np.stack(each, axis=1) for each in zip(*by_hour, strict=True))
    return [each.reshape(*each.shape[:2], *standard.shape[1:], *each.shape[3:]) for each in stacked]


def _borrowed(
    shape: np.ndarray, sizes: np.ndarray, cells: float, points: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of each cell's shape and those of its neighbours that are near and alike, and how many those are."""
    nodes, hours, *grid, knots = shape.shape
    shape, sizes = shape.reshape(nodes * hours, -1, knots), sizes.reshape(nodes * hours, -1, 1).astype("f4")
    usual = (shape * sizes).sum(axis=0)[:, BODY] / (sizes.sum(axis=0) + TINY)
    noise = 2 * SHAPE_NOISE / (sizes.max(axis=(0, 2)) + 1)
    here, there, squared_cells = _neighbours(*grid)
    apart = squared_cells / cells**2 + ((usual[here] - usual[there]) ** 2).mean(axis=-1) / (ALIKE**2 + noise[here])
    if points is not None:
        apart += ((points.reshape(-1, 3)[here] - points.reshape(-1, 3)[there]) ** 2).sum(axis=-1) / NEAR**2
    lending = csr_array((np.exp(-0.5 * apart).astype("f4"), (here, there)))
    totals, weights = (np.array([lending @ row for row in each]) for each in (shape * sizes, sizes))
    lenders = weights.sum(axis=0) / (sizes.sum(axis=0) + TINY)
    return (totals / (weights + TINY)).reshape(nodes, hours, *grid, knots), lenders.reshape(grid)


def _neighbours(height: int, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All pairs of cells within RIM of each other, as flat indices, and their squared distances in cells."""
    y, x, down, right = np.mgrid[:height, :width, -RIM : RIM + 1, -RIM : RIM + 1]
    is_inside = (y + down >= 0) & (y + down < height) & (x + right >= 0) & (x + right < width)
    return (y * width + x)[is_inside], ((y + down) * width + x + right)[is_inside], (down**2 + right**2)[is_inside]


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
    return np.moveaxis((shape[..., TAIL_KNOT:] - shape[..., TAIL_KNOT, None]) @ _l_moment_weights(), -1, 0)


@cache
def _l_moment_weights() -> np.ndarray:
    levels = (np.arange(4000) + 0.5) / 4000
    shares = [np.interp(-ndtri(TAIL[0] * (1 - levels)), KNOTS[TAIL_KNOT:], each) for each in np.eye(len(TAIL))]
    return np.array(shares) @ np.stack([np.ones_like(levels), 2 * levels - 1], axis=1) / len(levels)
