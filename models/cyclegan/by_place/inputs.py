"""What a generator sees of a cell: its neighbours, the wider surroundings, the whole map, and the steps around."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pipeline.datasets.succession import adjacent_steps

SUMMARIES = 6


@dataclass(frozen=True)
class Layers:
    """The result of `Area.layers` in some cells. Steps are the last axis, along which arithmetic is quickest."""

    cells: np.ndarray  # their numbers in the area
    scores: Tensor  # (cells and then their other neighbours, variables, steps)
    neighbours: Tensor  # (cells, OFFSETS): rows of `scores`
    close: Tensor  # (cells, variables, steps), like the next: the blurred scores
    wide: Tensor
    districts: Tensor  # (districts, variables, steps)

    def inputs(self, rows: np.ndarray, around: np.ndarray, season: np.ndarray) -> "Inputs":
        """A generator's inputs in these `rows` of the cells, at the steps of `around` and their `season`."""
        device = self.scores.device
        own, times = torch.from_numpy(rows).to(device), torch.from_numpy(around.T).to(device)
        needed, places = times.unique(return_inverse=True)
        seen, neighbours = self.neighbours[own].unique(return_inverse=True)
        scores, close, wide = (_rows_at(each, own, needed).float() for each in (self.scores, self.close, self.wide))
        now, before, after, earlier, later = (_at(scores, each) for each in places)
        (wide, wide_before, wide_after), close = (_at(wide, each) for each in places[:3]), _at(close, places[0])
        summaries = [now, close - now, wide - close]
        summaries += [(before + after) / 2 - now, (wide_before + wide_after) / 2 - wide, (earlier + later) / 2 - now]
        angle = 2 * torch.pi * torch.from_numpy(season).float().to(device)
        return Inputs(
            torch.from_numpy(self.cells[rows]).to(device),
            torch.stack(summaries, dim=2),
            _rows_at(self.scores, seen, times[0]).float(),
            neighbours,
            _at(self.districts, times[0]).float(),
            torch.stack([torch.ones_like(angle), angle.cos(), angle.sin()]),
        )


@dataclass(frozen=True)
class Inputs:
    """What a generator is given of some cells at some steps, besides noise."""

    cells: Tensor
    summaries: Tensor  # (cells, variables, SUMMARIES, steps); the first is the cell's score
    seen: Tensor  # (all neighbours, variables, steps): their scores
    neighbours: Tensor  # (cells, OFFSETS): rows of `seen`
    districts: Tensor  # (districts, variables, steps)
    harmonics: Tensor  # (3, steps): 1, and the cosine and sine of the season

    @property
    def scores(self) -> Tensor:
        return self.summaries[:, :, 0]


def with_neighbours(cells: np.ndarray, neighbours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`cells` and then their other neighbours, and where in that list each one's neighbours are."""
    seen = np.concatenate([cells, np.setdiff1d(neighbours[:, cells], cells)])
    order = np.argsort(seen)
    return seen, order[seen.searchsorted(neighbours[:, cells].T, sorter=order)]


def steps_around(days: np.ndarray, time_step: float) -> np.ndarray:
    """(steps, 5): each step, those next to it, and those next to these. At a gap a step stands in for its neighbour."""
    before, after = adjacent_steps(days, time_step)
    return np.stack([np.arange(len(days)), before, after, before[before], after[after]], axis=1)


def steps_last(parts: Sequence[np.ndarray], device: torch.device) -> Tensor:
    """Join `parts` of (steps, ..., cells) into one tensor of (cells, ..., steps)."""
    joined = torch.from_numpy(np.concatenate(parts) if len(parts) > 1 else parts[0])
    return joined.transpose(0, -1).contiguous().to(device)


def _at(values: Tensor, steps: Tensor) -> Tensor:
    return values.gather(-1, steps.expand(*values.shape[:-1], -1))


def picked(series: Tensor, rows: np.ndarray, steps: np.ndarray) -> Tensor:
    """Those rows and steps of (variables, cells, steps)."""
    own, times = (torch.from_numpy(each).to(series.device) for each in (rows, steps))
    return _rows_at(series.transpose(0, 1), own, times).transpose(0, 1).contiguous()


def _rows_at(values: Tensor, rows: Tensor, steps: Tensor) -> Tensor:
    """`values[rows][..., steps]`, taken in the order that copies less."""
    if len(rows) * values.shape[-1] < len(values) * len(steps):
        return _at(values.index_select(0, rows), steps)
    return _at(values, steps).index_select(0, rows)
