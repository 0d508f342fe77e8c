"""The slow change of a variable's mean, as a local line in the years. Unlike a running mean, it has no end bias."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from pipeline.datasets.source import Timeline
from pipeline.models.translation.local.quantity import Channel
from pipeline.models.translation.local.seasons import (
    DAYS,
    TINY,
    kernels,
    listed,
    rows_of,
    seasonal_weights,
    sums_and_counts,
)

QUARTERS = 4
SEASON_DAYS = 60  # an amount is too noisy for a trend by season, and has one for the whole year
RIDGE = 10  # years³. It halves the slope of five years, which is mostly weather, and leaves that of thirty alone
FACTORS = 0.25, 4.0


@dataclass(frozen=True)
class Trend:
    """The slow change of a mean. It multiplies an amount, and is added to log odds and to any other quantity."""

    quantity: Channel
    first_year: int
    table: np.ndarray  # (years, QUARTERS, y, x); for an amount, the logarithm of the factor

    @classmethod
    def fit(cls, values: np.ndarray, times: Timeline, quantity: Channel, years: range, width: float) -> "Trend":
        """The trend in `years`, about the mean of `values` (steps, y, x). Changes within `width` years are weather."""
        is_amount = quantity.kind == "amount"
        if quantity.kind == "fraction":
            values = np.where((values > quantity.low) & (values < quantity.high), quantity.linked(values), np.nan)
        rows = (times.years() - years.start) * DAYS + rows_of(times, DAYS, 1)
        sums, counts = sums_and_counts(values, rows, len(years), DAYS).reshape(2, len(years), DAYS, -1)
        usual = counts * sums.sum(axis=0) / (counts.sum(axis=0) + TINY)
        # By quarter, each with a share of its neighbours. An amount's seasons weigh by what falls in them.
        shares = seasonal_weights(QUARTERS, np.inf if is_amount else SEASON_DAYS).repeat(DAYS // QUARTERS, axis=1)
        anomalies, weights = shares @ (sums - usual), shares @ (usual if is_amount else counts)
        line = _local_line(anomalies, weights, width / 3)
        line -= (line * weights).sum(axis=0) / (weights.sum(axis=0) + TINY)
        table = np.log((1 + line).clip(*FACTORS)) if is_amount else line
        return cls(quantity, years.start, table.astype("f4").reshape(len(years), QUARTERS, *values.shape[1:]))

    @classmethod
    def none(cls, quantity: Channel, grid: tuple[int, ...]) -> "Trend":
        return cls(quantity, 0, np.zeros((1, QUARTERS, *grid), "f4"))

    def about(self, years: np.ndarray) -> "Trend":
        """The same trend, made zero in each cell in its year of `years` (y, x)."""
        rows = (years - self.first_year).clip(0, len(self.table) - 1)
        return replace(self, table=self.table - np.take_along_axis(self.table, rows[None, None], axis=0))

    def at(self, times: Timeline) -> np.ndarray:
        """The trend at each step, (steps, y, x). Outside its years, it stays as it was in the nearest."""
        count = len(self.table) * QUARTERS
        year = (times.years() - self.first_year).clip(0, len(self.table) - 1)
        place = ((year + times.season) * QUARTERS - 0.5).clip(0, count - 1)
        rows = np.minimum(place.astype(int)[:, None] + [0, 1], count - 1)
        table = listed(self.table.reshape(count, -1))
        return kernels().interpolated(table, rows, (place % 1).astype("f4")).reshape(-1, *self.table.shape[2:])

    def removed(self, values: np.ndarray, times: Timeline) -> np.ndarray:
        return moved(values, self.quantity, replace(self, table=-self.table).at(times)) if self.table.any() else values


def moved(values: np.ndarray, quantity: Channel, trend: np.ndarray) -> np.ndarray:
    """The values with a trend put in. Those on a bound stay there."""
    if quantity.kind == "fraction":
        inside = quantity.low + (quantity.high - quantity.low) * expit(quantity.linked(values) + trend)
        return np.where((values > quantity.low) & (values < quantity.high), inside, values)
    return values * np.exp(trend) if quantity.kind == "amount" else values + trend


def _local_line(sums: np.ndarray, weights: np.ndarray, width: float) -> np.ndarray:
    """For each year, the height of the least-squares line through sums / weights of the years around it."""
    apart = np.arange(len(sums)) - np.arange(len(sums))[:, None]
    # Its faint, wide skirt lets the line cross a long gap.
    near = np.exp(-0.5 * (apart / width) ** 2) + 1e-9 * np.exp(-np.abs(apart) / width)
    total, centre, squares = (np.tensordot(near * apart**power, weights, 1) for power in range(3))
    level, moment = (np.tensordot(near * apart**power, sums, 1) for power in range(2))
    level, centre = level / (total + TINY), centre / (total + TINY)
    ridge = RIDGE * np.minimum(weights.max(axis=0), total)
    slope = (moment - total * centre * level) / (squares - total * centre**2 + ridge + TINY)
    return level - slope * centre
