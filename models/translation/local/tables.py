"""Fit distributions to a source in two passes, and carry them to the cells of another grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from pipeline.datasets.places import cell_diagonal, points
from pipeline.datasets.source import Source, provenance_of
from pipeline.models.translation.local.borrowing import Borrowing
from pipeline.models.translation.local.distribution import Distribution
from pipeline.models.translation.local.moments import Sums, without_shape
from pipeline.models.translation.local.quantity import Quantity
from pipeline.models.translation.local.seasons import MONTHS, Reach
from pipeline.models.translation.local.shapes import choose_edges, collect_histograms, fit_shape

NEAREST = 4
SAME_PLACE = 1e-2  # of a cell's diagonal


@dataclass(frozen=True)
class Sample:
    """What two passes have found of one variable."""

    rough: Distribution
    counts: np.ndarray
    edges: np.ndarray

    def distribution(self, reach: Reach) -> Distribution:
        return replace(self.rough, shape=fit_shape(self.counts, self.edges, reach, self.rough.quantity))


def second_pass(
    source: Source,
    sums: Sequence[Sums],
    quantities: Sequence[Quantity],
    borrowing: Sequence[Borrowing],
    shape_nodes: int = MONTHS,
) -> list[Sample]:
    """`sums` are those of `source`, from the first pass."""
    rough = [
        without_shape(own, quantity, reach.cycle, reach.spread)
        for own, quantity, reach in zip(sums, quantities, borrowing, strict=True)
    ]
    edges = choose_edges(source, rough)
    histograms = collect_histograms(source, rough, edges, shape_nodes)
    return [Sample(*each) for each in zip(rough, histograms, edges, strict=True)]


@dataclass(frozen=True)
class Interpolation:
    """From the known cells of one grid to all cells of another, by inverse squared distance."""

    known: np.ndarray  # a mask of the first grid
    cells: np.ndarray  # (y, x, NEAREST): flat indices into the first grid
    weights: np.ndarray  # likewise, and all zero where no known cell is near

    @classmethod
    def between(cls, ours: np.ndarray, known: np.ndarray, theirs: np.ndarray) -> "Interpolation":
        """Both grids are given as `points`."""
        reach = min(cell_diagonal(ours), cell_diagonal(theirs) if ours.size == 3 else np.inf, 1e9)
        distance, nearest = KDTree(ours[known]).query(theirs, NEAREST, distance_upper_bound=1.05 * reach)
        if np.array_equal(ours, theirs):  # two stations may share a position
            nearest[known, 0] = np.arange(known.sum())
        is_exact = distance[..., :1] <= SAME_PLACE * reach
        weights = np.where(is_exact, np.arange(NEAREST) == 0, 1 / np.maximum(distance, 1e-12) ** 2)
        weights /= np.maximum(weights.sum(axis=-1, keepdims=True), 1e-30)
        return cls(known, np.flatnonzero(known).take(nearest, mode="clip"), weights.astype("f4"))

    @property
    def is_reached(self) -> np.ndarray:
        return self.weights[..., 0] > 0

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """Axes 2 and 3 are the grid's. A cell that is not reached gets the mean of all that are known."""
        flat, trailing = table.reshape(*table.shape[:2], -1, *table.shape[4:]), [1] * (table.ndim - 4)
        moved = np.zeros((*table.shape[:2], *self.cells.shape[:2], *table.shape[4:]), dtype="f4")
        for cells, weights in zip(np.moveaxis(self.cells, -1, 0), np.moveaxis(self.weights, -1, 0), strict=True):
            if weights.any():
                moved += flat[:, :, cells] * weights.reshape(*weights.shape, *trailing)
        moved[:, :, ~self.is_reached] = table[:, :, self.known].mean(axis=2, keepdims=True)
        return moved


def grids_of(
    positions: np.ndarray | None, shape: tuple[int, ...], source: Source
) -> tuple[np.ndarray, np.ndarray] | None:
    """The `points` of a model's grid and of an input's. None if there is no telling how they lie to each other."""
    theirs = provenance_of(source).positions
    if positions is not None and theirs is not None:
        return points(positions, shape), points(theirs, source.shape[2:])
    return (points(None, shape),) * 2 if tuple(shape) == source.shape[2:] else None
