"""Fit distributions to a source in two passes, and carry them to the cells of another grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from scipy.spatial import KDTree

from pipeline.datasets.places import cell_diagonal, points
from pipeline.datasets.source import Source, provenance_of
from pipeline.datasets.tiling import Tile, Window, sides_of
from pipeline.models.translation.local.borrowing import Borrowing
from pipeline.models.translation.local.distribution import Distribution
from pipeline.models.translation.local.moments import Sums, without_shape
from pipeline.models.translation.local.quantity import Quantity
from pipeline.models.translation.local.seasons import MONTHS, Reach
from pipeline.models.translation.local.shapes import Sampled, collect_histograms, fit_shape

NEAREST = 4
SAME_PLACE = 1e-2  # of a cell's diagonal
# Measured: what a tile takes for its batches, and for each cell, variable and hour with the tables of five periods.
TILE_BYTES, TABLE_BYTES = 2**26, 40_000


@dataclass(frozen=True)
class Sample:
    """What two passes have found of one variable."""

    rough: Distribution
    counts: np.ndarray
    edges: np.ndarray

    def distribution(self, reach: Reach) -> Distribution:
        return replace(self.rough, shape=fit_shape(self.counts, self.edges, reach, self.rough.quantity))


def second_pass(
    source: Sampled,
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
    edges = source.edges(rough)
    histograms = collect_histograms(source, rough, edges, shape_nodes)
    return [Sample(*each) for each in zip(rough, histograms, edges, strict=True)]


@dataclass(frozen=True)
class Interpolation:
    """From the known cells of one grid to all cells of another, by inverse squared distance."""

    cells: np.ndarray  # (y, x, NEAREST): flat indices into the first grid
    weights: np.ndarray  # likewise, and all zero where no known cell is near

    @classmethod
    def between(cls, ours: np.ndarray, known: np.ndarray, theirs: np.ndarray) -> "Interpolation":
        """Both grids are given as `points`, and `known` is a mask of the first."""
        reach = min(cell_diagonal(ours), cell_diagonal(theirs) if ours.size == 3 else np.inf, 1e9)
        distance, nearest = KDTree(ours[known]).query(theirs, NEAREST, distance_upper_bound=1.05 * reach)
        if np.array_equal(ours, theirs):  # two stations may share a position
            nearest[known, 0] = np.arange(known.sum())
        is_exact = distance[..., :1] <= SAME_PLACE * reach
        weights = np.where(is_exact, np.arange(NEAREST) == 0, 1 / np.maximum(distance, 1e-12) ** 2)
        weights /= np.maximum(weights.sum(axis=-1, keepdims=True), 1e-30)
        return cls(np.flatnonzero(known).astype("i4").take(nearest, mode="clip"), weights.astype("f4"))

    @property
    def is_reached(self) -> np.ndarray:
        return self.weights[..., 0] > 0

    def window(self, window: Window) -> "Interpolation":
        """To these cells of the second grid alone."""
        return replace(self, cells=self.cells[window], weights=self.weights[window])

    def __call__(self, maps: np.ndarray) -> np.ndarray:
        """The last two axes are the grid's. A cell that is not reached gets zero."""
        flat, moved = maps.reshape(*maps.shape[:-2], -1), np.zeros((*maps.shape[:-2], *self.cells.shape[:2]), "f4")
        for cells, weights in zip(np.moveaxis(self.cells, -1, 0), np.moveaxis(self.weights, -1, 0), strict=True):
            if weights.any():
                moved += flat.take(cells, axis=-1) * weights
        return moved


def bytes_for_tile(tiles: Sequence[Tile], channels: int, hours: int) -> int:
    return TILE_BYTES + TABLE_BYTES * max(prod(sides_of(tile.wide)) for tile in tiles) * channels * hours


def cut_to(window: Window, table: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(table[:, :, *window])


def grids_of(
    positions: np.ndarray | None, shape: tuple[int, ...], source: Source
) -> tuple[np.ndarray, np.ndarray] | None:
    """The `points` of a model's grid and of an input's. None if there is no telling how they lie to each other."""
    theirs = provenance_of(source).positions
    if positions is not None and theirs is not None:
        return points(positions, shape), points(theirs, source.shape[2:])
    return (points(None, shape),) * 2 if tuple(shape) == source.shape[2:] else None
