"""The cells that a network learns from, in groups that are small enough for one training step."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from pipeline.models.cyclegan.by_place.area import Area, compact_parts

GROUP_CELLS, GROUP_CHANNELS = 400, 800  # at most; the second is cells × variables
TILE = 50  # cells at most. A group is several tiles, so that it has both close pairs and distant ones
MOST_CELLS = 1024
NEAREST_NODES = 4
TURN = np.array([[2, -1, 2], [2, 2, -1], [-1, 2, 2]]) / 3  # a rotation that leaves no axis in place


@dataclass(frozen=True)
class Group:
    rows: np.ndarray  # among the training cells
    pairs: np.ndarray  # `Area.pairs` as places within the group; a cell stands in for a partner outside it


@dataclass(frozen=True)
class TrainingCells:
    """The cells that are learned from: all of a small area, or some tiles of a large one that share weights."""

    cells: np.ndarray
    groups: list[Group]
    nearest: np.ndarray  # (all cells, some): as in `Nodes`
    shares: np.ndarray

    @classmethod
    def of(cls, area: Area, points: np.ndarray, variables: int) -> "TrainingCells":
        size = max(TILE, min(GROUP_CELLS, GROUP_CHANNELS // variables))
        tiles, most = compact_parts(points, TILE), MOST_CELLS * size // GROUP_CELLS
        if area.size <= most:
            cells, nearest, shares = np.arange(area.size), np.arange(area.size)[:, None], np.ones((area.size, 1))
            # A second set of tiles holds the pairs that the first one parts.
            groups = [cells] if area.size <= size else _dealt(tiles, size)
            groups += _dealt(compact_parts(points @ TURN, TILE), size) if len(groups) > 1 else []
        else:
            tiles = [tiles[int(i)] for i in np.linspace(0, len(tiles) - 1, most // max(map(len, tiles)))]
            cells, groups = np.sort(np.concatenate(tiles)), _dealt(tiles, size)
            centres = KDTree([points[tile].mean(axis=0) for tile in tiles])
            distance, nearest = centres.query(points, np.arange(min(NEAREST_NODES, len(tiles))) + 1)
            # The weight of the farthest is zero, so that nothing jumps where another node takes its place.
            shares = 1 / (distance + 1e-9) ** 2 - 0.999 / (distance[:, -1:] + 1e-9) ** 2
        pairs, shares = area.pairs(), (shares / shares.sum(axis=1, keepdims=True)).astype("f4")
        return cls(cells, [Group(cells.searchsorted(each), _within(each, pairs)) for each in groups], nearest, shares)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Interpolate values of the training cells to all cells. Cells are the first axis."""
        node = self.nearest[self.cells, 0]
        sums = np.zeros((self.nearest.max() + 1, *values.shape[1:]), "f4")
        np.add.at(sums, node, values)
        counts = np.bincount(node, minlength=len(sums)).clip(min=1)
        return np.einsum("cn,cn...->c...", self.shares / counts[self.nearest], sums[self.nearest])


def _dealt(tiles: list[np.ndarray], size: int) -> list[np.ndarray]:
    count = -(-len(tiles) // (size // max(map(len, tiles))))
    return [np.sort(np.concatenate(tiles[i::count])) for i in range(count)]


def _within(cells: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    return cells.searchsorted(np.where(np.isin(pairs[:, cells], cells), pairs[:, cells], cells))
