"""A stage in the middle works on the model's own cells. On another grid, what it changes is interpolated."""

from dataclasses import dataclass

import numpy as np

from pipeline.datasets.source import Source
from pipeline.datasets.views import pick_cells
from pipeline.models.translation.local.tables import Interpolation, grids_of


@dataclass(frozen=True)
class OwnCells:
    cells: np.ndarray  # for each of the model's, the nearest of the input's, or -1
    outward: Interpolation

    @classmethod
    def of(cls, positions: np.ndarray | None, known: np.ndarray, given: Source) -> "OwnCells":
        grids = grids_of(positions, known.shape, given)
        assert grids
        ours, theirs = grids
        return cls(
            nearest_cells(theirs, np.ones(theirs.shape[:2], bool), ours), Interpolation.between(ours, known, theirs)
        )

    def inward(self, maps: np.ndarray) -> np.ndarray:
        return pick_cells(maps, self.cells)


def nearest_cells(origin: np.ndarray, known: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """For each of the points `goal`, the flat index of the nearest known one of `origin`, or -1 if none is near."""
    way = Interpolation.between(origin, known, goal)
    return np.where(way.is_reached, way.cells[..., 0], -1)
