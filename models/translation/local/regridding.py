"""Carry tables and a network's changes between the cells of a model and those of an input."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from pipeline.datasets.places import cell_diagonal, points
from pipeline.datasets.source import Source, provenance_of
from pipeline.datasets.tiling import Window
from pipeline.datasets.views import pick_cells

NEAREST = 4
SAME_PLACE = 1e-2  # of the reach
AT_A_STATION = 1e-5  # in radii of the Earth: about 60 m


@dataclass(frozen=True)
class Regridder:
    """Interpolates from the known cells of one grid to all cells of another, by inverse squared distance."""

    cells: np.ndarray  # (y, x, NEAREST): flat indices into the first grid
    weights: np.ndarray  # likewise, and all zero where no known cell is near

    @classmethod
    def between(cls, ours: np.ndarray, known: np.ndarray, theirs: np.ndarray) -> "Regridder":
        """The regridder between two grids that are given as `points`. `known` is a mask of the first.

        A cell reaches as far as its neighbours. A single row is taken for stations, each of which stands for its own
        place alone.
        """
        reach = 1.05 * cell_diagonal(ours) if 1 not in known.shape else AT_A_STATION
        distance, nearest = KDTree(ours[known]).query(theirs, NEAREST, distance_upper_bound=reach)
        if np.array_equal(ours, theirs):  # two stations may share a position
            nearest[known, 0] = np.arange(known.sum())
            distance[~known & (reach == AT_A_STATION)] = np.inf
        is_exact = distance[..., :1] <= SAME_PLACE * reach
        weights = np.where(is_exact, np.arange(NEAREST) == 0, 1 / np.maximum(distance, 1e-12) ** 2)
        weights /= np.maximum(weights.sum(axis=-1, keepdims=True), 1e-30)
        return cls(np.flatnonzero(known).astype("i4").take(nearest, mode="clip"), weights.astype("f4"))

    @property
    def is_reached(self) -> np.ndarray:
        return self.weights[..., 0] > 0

    def window(self, window: Window) -> "Regridder":
        """The regridder to a window of the second grid."""
        return replace(self, cells=self.cells[window], weights=self.weights[window])

    def __call__(self, maps: np.ndarray) -> np.ndarray:
        """Regrid the last two axes of `maps`. A cell that is not reached gets zero."""
        flat, moved = maps.reshape(*maps.shape[:-2], -1), np.zeros((*maps.shape[:-2], *self.cells.shape[:2]), "f4")
        for cells, weights in zip(np.moveaxis(self.cells, -1, 0), np.moveaxis(self.weights, -1, 0), strict=True):
            if weights.any():
                moved += flat.take(cells, axis=-1) * weights
        return moved


@dataclass(frozen=True)
class OwnCells:
    """The way to the cells on which a network works, and the way back for what it changes."""

    cells: np.ndarray  # for each of the model's, the nearest of the input's, or -1
    outward: Regridder

    @classmethod
    def of(cls, positions: np.ndarray | None, known: np.ndarray, given: Source) -> "OwnCells":
        grids = grids_of(positions, known.shape, given)
        assert grids
        ours, theirs = grids
        return cls(nearest_cells(theirs, ours), Regridder.between(ours, known, theirs))

    def inward(self, maps: np.ndarray) -> np.ndarray:
        return pick_cells(maps, self.cells)


def nearest_cells(origin: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """For each of the points `goal`, the flat index of the nearest one of `origin`, or -1 if none is near."""
    regridder = Regridder.between(origin, np.ones(origin.shape[:2], bool), goal)
    return np.where(regridder.is_reached, regridder.cells[..., 0], -1)


def grids_of(
    positions: np.ndarray | None, shape: tuple[int, ...], source: Source
) -> tuple[np.ndarray, np.ndarray] | None:
    """The `points` of a model's grid and of an input's. None if there is no telling how they lie to each other."""
    theirs = provenance_of(source).positions
    if positions is not None and theirs is not None:
        return points(positions, shape), points(theirs, source.shape[2:])
    return (points(None, shape),) * 2 if tuple(shape) == source.shape[2:] else None
