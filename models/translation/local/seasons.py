"""Tables over the year and the day, of shape (nodes, hours, ...). Node i is in the middle of the year's i-th part."""

from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import import_module
from math import prod
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d

from pipeline.datasets.source import Timeline

DAYS, MONTHS = 36, 12  # nodes of the tables that follow the annual cycle closely, and of the others
FAINT = 1e-6  # the weight of distant days, from which a season without data takes the mean of all
TINY = 1e-30
ROUNDS = 4


@dataclass(frozen=True)
class Reach:
    """How far a table borrows: the widths of Gaussian weights."""

    days: float
    cells: float = 0.0

    def __call__(self, sums: np.ndarray) -> np.ndarray:
        """Weighted sums of (nodes, hours, y, x, ...), in which a node's own weight is about 1."""
        place = np.arange(len(sums)) * 365.25 / len(sums)
        apart = np.abs((place[:, None] - place + 365.25 / 2) % 365.25 - 365.25 / 2)
        weights = np.maximum(np.exp(-0.5 * (apart / self.days) ** 2), FAINT).astype(sums.dtype)
        smooth = np.tensordot(weights, sums, 1)
        for axis in (2, 3) if self.cells else ():
            # On a tile, a product of matrices is many times quicker than a filter.
            before, length = prod(smooth.shape[:axis]), smooth.shape[axis]
            spread = _gaussian(length, self.cells).astype(sums.dtype)
            is_last = axis == smooth.ndim - 1
            smooth = smooth.reshape(before, length) @ spread if is_last else spread @ smooth.reshape(before, length, -1)
            smooth = smooth.reshape(sums.shape)
        return smooth


@lru_cache(16)
def _gaussian(length: int, cells: float) -> np.ndarray:
    return gaussian_filter1d(np.eye(length), cells, mode="constant")


def rows_of(times: Timeline, nodes: int, hours: int) -> np.ndarray:
    """For each step, its part of the year and of the day, as an index into a table's first two axes together."""
    return (times.season * nodes).astype(int) * hours + _hours(times, hours)


def between(times: Timeline, nodes: int, hours: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the nodes before and after each step, and the weight of the second."""
    season = np.require(times.season, "f8", ["C", "W"])
    return kernels().rows_between(season, _hours(times, hours), nodes, hours)


def read_table(table: np.ndarray, times: Timeline) -> np.ndarray:
    """(steps, y, x): a table of maps, interpolated through the year."""
    nodes, hours, *grid = table.shape
    rows = np.require(table, requirements=["C", "W"]).reshape(nodes * hours, -1)
    return kernels().interpolated(rows, *between(times, nodes, hours)).reshape(-1, *grid)


@cache
def kernels() -> Any:
    return import_module("pipeline.models.translation.local.kernels")


def listed(maps: np.ndarray) -> np.ndarray:
    """(steps, cells), in the one form that the kernels are compiled for."""
    values = np.ascontiguousarray(maps, dtype="f4").reshape(len(maps), -1)
    return values if values.flags.writeable else values.copy()


def annual_cycle(sums: np.ndarray, counts: np.ndarray, reach: Reach, is_positive: bool) -> np.ndarray:
    """The mean at each node. Only the cycle's course is borrowed: every cell keeps its own mean over the year.

    Each round smooths what the last has left, which restores the amplitude that smoothing takes away.
    """
    overall = sums.sum(axis=(0, 1)) / (counts.sum(axis=(0, 1)) + TINY)
    by_hour = np.where(counts.any(axis=0), sums.sum(axis=0) / (counts.sum(axis=0) + TINY), overall)
    mean = np.broadcast_to(by_hour, sums.shape)
    if is_positive:
        found = reach(sums)
        for _ in range(ROUNDS):
            mean = mean * (found + TINY) / (reach(counts * mean) + TINY)
        return mean * (sums.sum(axis=0) + TINY) / ((counts * mean).sum(axis=0) + TINY)
    weight = reach(counts) + TINY
    for _ in range(ROUNDS):
        mean = mean + reach(sums - counts * mean) / weight
    return mean + (sums - counts * mean).sum(axis=0) / (counts.sum(axis=0) + TINY)


def _hours(times: Timeline, hours: int) -> np.ndarray:
    if hours == 1:
        return np.zeros(times.days.shape, dtype=int)
    # The minute keeps a step that is stamped on the hour from falling into the part before it.
    return ((times.days + 1 / 1440) % 1 * hours).astype(int)
