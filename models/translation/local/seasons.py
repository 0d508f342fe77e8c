"""Tables over the year and the day, of shape (nodes, hours, ...). Node i is in the middle of the year's i-th part."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter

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
        return gaussian_filter(smooth, self.cells, mode="constant", axes=(2, 3)) if self.cells else smooth


def rows_of(times: Timeline, nodes: int, hours: int) -> np.ndarray:
    """For each step, its part of the year and of the day, as an index into a table's first two axes together."""
    return (times.season * nodes).astype(int) * hours + _hours(times, hours)


def between(times: Timeline, nodes: int, hours: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows of the nodes before and after each step, and the weight of the second, shaped for maps."""
    place = times.season * nodes - 0.5
    first, hour = np.floor(place).astype(int), _hours(times, hours)
    weight = (place - first).astype("f4")[:, None, None]
    return first % nodes * hours + hour, (first + 1) % nodes * hours + hour, weight


def read_table(table: np.ndarray, times: Timeline) -> np.ndarray:
    """(steps, y, x): a table of maps, interpolated through the year."""
    first, second, weight = between(times, *table.shape[:2])
    maps = table.reshape(-1, *table.shape[2:])
    return (early := maps[first]) + weight * (maps[second] - early)


def add_rows(table: np.ndarray, rows: np.ndarray, maps: np.ndarray) -> None:
    order = np.argsort(rows, kind="stable")
    used, starts = np.unique(rows[order], return_index=True)
    table.reshape(-1, *table.shape[2:])[used] += np.add.reduceat(maps[order], starts, dtype=table.dtype)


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
    # The minute keeps a step that is stamped on the hour from falling into the part before it.
    return ((times.days + 1 / 1440) % 1 * hours).astype(int)
