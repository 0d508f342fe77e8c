"""Tables over the year and the day, of shape (nodes, hours, ...). Node i is in the middle of the year's i-th part."""

import math
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from pipeline.datasets.source import Timeline

DAYS, MONTHS = 36, 12  # nodes of the tables that follow the annual cycle closely, and of the others
FAINT = 1e-6  # the weight of distant days, from which a season without data takes the mean of all
TINY = 1e-30
NO_SMOOTHING = 1.0  # days; far less than lie between two nodes
ROUNDS = 4, 8
LOST_AMPLITUDE = 0.005  # of the annual harmonic


@dataclass(frozen=True)
class Smoothing:
    """How a distribution is smoothed through the year. Days and cells are the widths of Gaussian weights."""

    narrow_days: float
    wide_days: float
    shape_days: float
    detail: np.ndarray | float = 1.0  # by cell: from 0, for the widely smoothed annual cycle, to 1, for the narrow one
    cells: float = 0.0
    pareto_tail: bool = False
    tail_values: float = 4.0  # a knot is read from the sample if so many values lie beyond it, and else extrapolated

    def cycle(self, sums: np.ndarray, counts: np.ndarray, is_positive: bool) -> np.ndarray:
        """The mean at each node."""
        narrow, wide = (annual_cycle(sums, counts, days, is_positive) for days in (self.narrow_days, self.wide_days))
        return wide + self.detail * (narrow - wide)


def seasonal_weights(nodes: int, days: float) -> np.ndarray:
    """(nodes, nodes): how much each node counts at each other one. Its own weight is 1."""
    place = np.arange(nodes) * 365.25 / nodes
    apart = np.abs((place[:, None] - place + 365.25 / 2) % 365.25 - 365.25 / 2)
    return np.maximum(np.exp(-0.5 * (apart / days) ** 2), FAINT)


def smoothed(sums: np.ndarray, days: float) -> np.ndarray:
    """Weighted sums over the nodes around each node."""
    return np.tensordot(seasonal_weights(len(sums), days), sums, 1)


def annual_cycle(sums: np.ndarray, counts: np.ndarray, days: float, is_positive: bool) -> np.ndarray:
    """The smooth mean at each node. Every cell and hour keeps its mean over the year exactly.

    Each round smooths what the last has left, which restores the amplitude that smoothing takes away.
    """
    lost_in_a_round = -math.expm1(-0.5 * (2 * math.pi * min(days, 150) / 365.25) ** 2)
    rounds = int(np.clip(math.ceil(math.log(LOST_AMPLITUDE, lost_in_a_round)), *ROUNDS))
    overall = sums.sum(axis=(0, 1)) / (counts.sum(axis=(0, 1)) + TINY)
    by_hour = np.where(counts.any(axis=0), sums.sum(axis=0) / (counts.sum(axis=0) + TINY), overall)
    mean = np.broadcast_to(by_hour, sums.shape)
    if is_positive:
        found = smoothed(sums, days)
        for _ in range(rounds):
            mean = mean * (found + TINY) / (smoothed(counts * mean, days) + TINY)
        return mean * (sums.sum(axis=0) + TINY) / ((counts * mean).sum(axis=0) + TINY)
    weight = smoothed(counts, days) + TINY
    for _ in range(rounds):
        mean = mean + smoothed(sums - counts * mean, days) / weight
    return mean + (sums - counts * mean).sum(axis=0) / (counts.sum(axis=0) + TINY)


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


def summed(maps: np.ndarray, rows: np.ndarray, *shape: int) -> np.ndarray:
    """(*shape, y, x): the sums of the maps that fall in each row of a table. NaN is left out."""
    return sums_and_counts(maps, rows, *shape)[0]


def sums_and_counts(maps: np.ndarray, rows: np.ndarray, *shape: int) -> np.ndarray:
    found = np.zeros((2, *shape, *maps.shape[1:]))
    kernels().add_rows(*found.reshape(2, math.prod(shape), -1), rows, listed(maps))
    return found


def sorted_by_cell(maps: np.ndarray, months: np.ndarray) -> np.ndarray:
    """(cells, steps): each cell's values in order, with infinity for NaN. Their last four bits hold their `months`."""
    keys = kernels().sorting_keys(listed(maps), months.astype("i4"))
    keys.sort()
    return keys


@cache
def kernels() -> Any:
    return import_module("pipeline.models.translation.local.kernels")


def listed(maps: np.ndarray) -> np.ndarray:
    """(steps, cells), in the one form that the kernels are compiled for."""
    values = np.ascontiguousarray(maps, dtype="f4").reshape(len(maps), -1)
    return values if values.flags.writeable else values.copy()


def _hours(times: Timeline, hours: int) -> np.ndarray:
    if hours == 1:
        return np.zeros(times.days.shape, dtype=int)
    # The minute keeps a step that is stamped on the hour from falling into the part before it.
    return ((times.days + 1 / 1440) % 1 * hours).astype(int)
