"""The shape of a distribution, from histograms of standardised values. Borrowing is then a sum of histograms."""

from collections.abc import Sequence
from math import prod

import numpy as np
from scipy.special import boxcox, ndtr, ndtri

from pipeline.datasets.source import Fields, Source, batches
from pipeline.datasets.views import View, times_of
from pipeline.models.translation.local.distribution import KNOTS, Distribution
from pipeline.models.translation.local.quantity import Quantity
from pipeline.models.translation.local.seasons import TINY, Reach, kernels, listed, rows_of

EDGE_SCORES = np.linspace(-3.9, 3.9, 53)
OUTER_EDGES = np.array([0.25, 0.5, 1.0])  # beyond those, in units of the distance from the median
SAMPLE_VALUES, FEWEST_SAMPLE_STEPS = 400_000, 48
PRIOR_VALUES = 1.0  # of the region's histogram in each cell's, so that none is empty
BEYOND_VALUES = 4  # a knot is read from the histogram if so many values lie beyond it, and else extrapolated
SLOPE_KNOTS = 3
TAIL_KNOT = int(np.searchsorted(KNOTS, 1.15))  # the highest ninth of the amounts
TAIL_REACH = Reach(days=60, cells=2)
TAIL_INDEX = -0.3, 0.35


class Sampled(View):
    """Keeps some steps of a source while a pass goes over it. They are what the bins are chosen from."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        steps, channels, *grid = source.shape
        count = min(steps, max(FEWEST_SAMPLE_STEPS, SAMPLE_VALUES // prod(grid)))
        # Drawn at random, because an even spacing could meet one hour of the day alone.
        self._steps = np.sort(np.random.default_rng(0).choice(steps, count, replace=False))
        self._kept = np.full((count, channels, *grid), np.nan, dtype="f4")

    def edges(self, distributions: Sequence[Distribution]) -> list[np.ndarray]:
        """For each variable, bins that are about evenly wide in normal score."""
        times = self.timeline.take(self._steps)
        found = (each.at(times).standardised(self._kept[:, c]) for c, each in enumerate(distributions))
        return [_edges(standard[np.isfinite(standard)]) for standard in found]

    def read(self, start: int, stop: int) -> Fields:
        fields, here = super().read(start, stop), slice(*self._steps.searchsorted([start, stop]))
        self._kept[here] = fields.values[self._steps[here] - start]
        return fields


def collect_histograms(
    source: Source, distributions: Sequence[Distribution], edges: Sequence[np.ndarray], nodes: int
) -> list[np.ndarray]:
    """Each is (nodes, hours, y, x, bins)."""
    hours, grid = distributions[0].mean.shape[1], source.shape[2:]
    histograms = [np.zeros((nodes, hours, *grid, len(each) - 1), dtype="f4") for each in edges]
    for fields in batches(source, small=True):
        times = times_of(fields, source)
        for c, (distribution, counts) in enumerate(zip(distributions, histograms, strict=True)):
            standard = listed(distribution.at(times).standardised(fields.values[:, c]))
            by_cell = counts.reshape(nodes * hours, standard.shape[1], -1)
            kernels().count_in_bins(by_cell, rows_of(times, nodes, hours), standard, edges[c][1:-1])
    return histograms


def cumulative(counts: np.ndarray, reach: Reach) -> np.ndarray:
    """The distribution function at the edges."""
    regional = counts.sum(axis=(0, 1, 2, 3)) + np.float32(1e-9)
    totals = np.cumsum(reach(counts) + PRIOR_VALUES * regional / regional.sum(), axis=-1)
    return np.concatenate([np.zeros_like(totals[..., :1]), totals / totals[..., -1:]], axis=-1)


def fit_shape(counts: np.ndarray, edges: np.ndarray, reach: Reach, quantity: Quantity) -> np.ndarray:
    shape = _quantiles(cumulative(counts, reach), edges, ndtr(KNOTS))
    # Neighbours share their storms, so only the days count as a sample.
    values = Reach(reach.days)(counts.sum(axis=-1))
    trusted = ndtri(1 - BEYOND_VALUES / np.maximum(values, 8 * BEYOND_VALUES))
    last = np.searchsorted(KNOTS, trusted).clip(max=len(KNOTS) - 1)[..., None]
    if quantity.kind != "amount":
        shape = -_extended(-shape[..., ::-1], last)[..., ::-1]
    if quantity.kind == "amount" and quantity.pareto_tail and not quantity.is_sunlight:
        wide = Reach(max(reach.days, TAIL_REACH.days), max(reach.cells, TAIL_REACH.cells))
        shape[..., TAIL_KNOT:] = shape[..., TAIL_KNOT, None] + _pareto_excess(counts, edges, wide)
    else:
        shape = _extended(shape, last)
    return np.ascontiguousarray(shape, dtype="f4")


def _edges(sample: np.ndarray) -> np.ndarray:
    inner = (
        np.interp(ndtr(EDGE_SCORES) * (sample.size - 1), np.arange(sample.size), np.sort(sample))
        if sample.size
        else np.zeros(1)
    )
    outer = inner[-1] + OUTER_EDGES * max(inner[-1] - np.median(inner), 1e-3)
    return np.unique(np.r_[inner, outer].astype("f4"))


def _quantiles(levels: np.ndarray, edges: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    found = kernels().quantiles(listed(levels.reshape(-1, len(edges))), edges, wanted.astype("f4"))
    return found.reshape(*levels.shape[:-1], -1)


def _extended(shape: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Straight on from the knot `last`, as a normal distribution would go."""
    end, before = (np.take_along_axis(shape, last - back, axis=-1) for back in (0, SLOPE_KNOTS))
    beyond = (np.arange(len(KNOTS)) - last).astype("f4")
    return np.where(beyond > 0, end + beyond * (end - before) / SLOPE_KNOTS, shape)


def _pareto_excess(counts: np.ndarray, edges: np.ndarray, reach: Reach) -> np.ndarray:
    """The generalised Pareto quantiles above TAIL_KNOT, by L-moments, with one index for the region."""
    levels, tail = cumulative(counts, reach), ndtr(-KNOTS[TAIL_KNOT:])
    threshold = _quantiles(levels, edges, 1 - tail[:1])
    surviving, widths = np.minimum((1 - levels) / np.float32(tail[0]), 1), np.diff(np.maximum(edges, threshold))
    # Within a bin the survival function falls about exponentially, so its geometric mean is near its mean.
    start, end = surviving[..., :-1], surviving[..., 1:]
    middle = np.sqrt(start * np.maximum(end, 0))
    first, of_squares = (((start**k + 4 * middle**k + end**k) / 6 * widths).sum(axis=-1) for k in (1, 2))
    weights = counts.sum(axis=-1)
    index = 2 - (weights * first).sum() / ((weights * (first - of_squares)).sum() + TINY)
    index = float(np.clip(index, *TAIL_INDEX))
    return (first * (1 - index))[..., None] * boxcox(tail[0] / tail, index)
