"""What a generator sees of a cell: its neighbours, the wider surroundings, the whole map, and the steps around."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor

from pipeline.datasets.succession import adjacent_steps
from pipeline.models.shared.network_inputs import fill_missing
from pipeline.models.translation.noise import blurred

OFFSETS = [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]
BLURS = 1.5, 4.0  # cells
DISTRICTS = 5  # along each side of the map
COARSEST_NOISE = 4.0  # cells
SUMMARIES = 6  # features of a variable that the hidden layer takes too: all but the single neighbours


@dataclass(frozen=True)
class Area:
    """The cells that a model has tables for. They are numbered row by row."""

    known: np.ndarray  # (y, x)
    periodic: bool

    @cached_property
    def cells(self) -> np.ndarray:
        """(2, cells): rows and columns."""
        return np.stack(np.nonzero(self.known))

    @property
    def size(self) -> int:
        return self.cells.shape[1]

    def shifted(self, rows: int, columns: int) -> np.ndarray:
        """For each cell, the number of the one so far away, or its own if there is none."""
        (height, width), own = self.known.shape, np.arange(self.size)
        if height == 1:  # stations, in an order in which neighbours are close: eight of them stand in for a ring
            rows, columns = 0, columns + 3 * rows
        numbers = np.full((height, width), -1)
        numbers[self.known] = own
        y, x = self.cells[0] + rows, (self.cells[1] + columns) % width if self.periodic else self.cells[1] + columns
        other = numbers[y.clip(0, height - 1), x.clip(0, width - 1)]
        return np.where((y >= 0) & (y < height) & (x >= 0) & (x < width) & (other >= 0), other, own)

    @cached_property
    def neighbours(self) -> np.ndarray:
        return np.stack([self.shifted(*offset) for offset in OFFSETS])

    @cached_property
    def districts(self) -> np.ndarray:
        """(cells, districts): weights that give each district's mean."""
        count = DISTRICTS if len(self.known) > 1 else DISTRICTS**2
        rows, columns = (at * count // side for at, side in zip(self.cells, self.known.shape, strict=True))
        district = np.unique(rows * count + columns, return_inverse=True)[1]
        return (np.eye(district.max() + 1)[district] / np.bincount(district)).astype("f4")

    def listed(self, maps: np.ndarray) -> np.ndarray:
        """From (..., y, x) to (..., cells)."""
        return np.ascontiguousarray(maps[..., self.known])

    def layers(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of maps: (steps, variables, 3, cells) with the scores and their blurs, and (steps, variables, districts)."""
        filled = fill_missing(np.where(self.known, scores, np.float32("nan")))
        edges = "nearest", "wrap" if self.periodic else "nearest"
        blurs = [gaussian_filter(filled, cells, mode=edges, truncate=2.5, axes=(2, 3)) for cells in BLURS]
        return self.listed(np.stack([filled, *blurs], axis=2)), filled[..., self.known] @ self.districts

    def noise(self, white: np.ndarray) -> np.ndarray:
        """From (steps, variables, channels, y, x) to a list, in which the channels go from fine to coarse."""
        widths = COARSEST_NOISE * np.linspace(0, 1, white.shape[2]) ** 1.5
        scales = [blurred(white[:, :, [i]], cells, self.periodic) for i, cells in enumerate(widths)]
        return self.listed(np.concatenate(scales, axis=2) if scales else white)


def steps_around(days: np.ndarray, time_step: float) -> np.ndarray:
    """(steps, 5): each step, those next to it, and those next to these. At a gap a step stands in for its neighbour."""
    before, after = adjacent_steps(days, time_step)
    return np.stack([np.arange(len(days)), before, after, before[before], after[after]], axis=1)


@dataclass(frozen=True)
class Inputs:
    """Steps are the last axis, since arithmetic along a short axis is several times slower."""

    neighbours: Tensor  # (variables, OFFSETS, cells, steps): their differences from the cell
    summaries: Tensor  # (variables, SUMMARIES and noise channels, cells, steps); the first is the cell's score
    districts: Tensor  # (variables, districts, steps)
    season: Tensor  # (2, steps): its cosine and sine
    cells: Tensor

    @property
    def scores(self) -> Tensor:
        return self.summaries[:, 0]


class Surroundings:
    """What some cells see at many steps. `layers` and `districts` are those of `Area.layers`."""

    def __init__(self, area: Area, layers: Tensor, districts: Tensor, around: np.ndarray, cells: np.ndarray) -> None:
        device = layers.device
        seen, neighbours = np.unique(area.neighbours[:, cells], return_inverse=True)
        self._cells, self._districts = torch.from_numpy(cells).to(device), districts
        self._neighbours = torch.from_numpy(neighbours.ravel()).to(device)
        self._seen = layers[:, :, 0].index_select(-1, torch.from_numpy(seen).to(device))
        layers, (steps, before, after, earlier, later) = layers[..., self._cells], torch.from_numpy(around.T).to(device)
        scores, close, wide = layers[steps].unbind(2)
        near, far = (layers[before] + layers[after]) / 2, (layers[earlier, :, 0] + layers[later, :, 0]) / 2
        parts = scores, close - scores, wide - close, near[:, :, 0] - scores, near[:, :, 2] - wide, far - scores
        self._summaries, self._steps = torch.stack(parts, dim=2), steps

    def inputs(self, rows: Tensor, season: Tensor, noise: Tensor) -> Inputs:
        """At these rows of `around`. `season` is each one's share of the year."""
        steps, summaries = self._steps[rows], torch.cat([steps_last(self._summaries, rows), noise], dim=1)
        neighbours = steps_last(self._seen, steps).index_select(1, self._neighbours).unflatten(1, (len(OFFSETS), -1))
        harmonics = torch.stack([(2 * torch.pi * season).cos(), (2 * torch.pi * season).sin()])
        districts = steps_last(self._districts, steps)
        return Inputs(neighbours.sub_(summaries[:, :1]), summaries, districts, harmonics, self._cells)


def steps_last(values: Tensor, steps: Tensor) -> Tensor:
    """Those steps of (steps, ...), as (..., steps)."""
    return values.index_select(0, steps).flatten(1).float().T.contiguous().view(*values.shape[1:], len(steps))
