"""What only many years show: yearly extremes, return levels of rain, and the variability from year to year."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import gamma

from pipeline.evaluation.by_place.indices import (
    COMPLETE,
    by_year_and_day,
    daily_values,
    has_enough_days,
    mean_over_years,
)
from pipeline.evaluation.by_place.records import Record
from pipeline.evaluation.by_place.statistics import Layout, Measured
from pipeline.metrics.distances import ratio

RETURN_PERIODS = {10: 10, 50: 30}  # in years, with the years of data that each needs
FEWEST_TO_VARY = 8  # years, so that each half of them has a spread about its trend


class Extremes:
    """Like `Statistics`. The reference of `layout` decides which years are complete, and which periods are taken."""

    def __init__(self, record: Record, layout: Layout) -> None:
        self._years, self._yearly, self._means = record.years, {}, {}
        if (rain := daily_values(record, layout).get("pr")) is not None:
            days = by_year_and_day(record, rain)
            for key, totals in {"rx1day": days, "rx5day": sliding_window_view(days, 5, axis=1).sum(axis=-1)}.items():
                self._yearly[key] = np.where(has_enough_days(days, layout), np.fmax.reduce(totals, axis=1), np.nan)
        for name in layout.variables.names:
            if rain is None or name != layout.variables.rain:
                self._yearly[f"maximum/{name}"] = yearly(record, layout, name, np.fmax.reduce)
            if not layout.variables.is_rain(name):
                self._yearly[f"minimum/{name}"] = yearly(record, layout, name, np.fmin.reduce)
            if len(layout.reference.years) >= FEWEST_TO_VARY:
                self._means[name] = yearly(record, layout, name, mean_of_steps)
        self._periods = [] if rain is None else return_periods(layout.reference)

    @property
    def wettest_days(self) -> np.ndarray:
        return self._yearly["rx1day"]

    def __call__(self, weights: np.ndarray) -> Measured:
        found = mean_over_years(self._yearly, weights)
        for period in self._periods:
            found[f"return_{period}"] = return_level(self.wettest_days.repeat(weights, axis=0), period)
        for name, means in self._means.items():
            found[f"variability/{name}"] = spread_about_trend(self._years.repeat(weights), means.repeat(weights, 0))
        return found


def yearly(record: Record, layout: Layout, name: str, reduce: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """(years, cells), and NaN where a year is not nearly complete. `reduce` takes the (steps, cells) of one."""
    values, fullest = layout.values(record, name), np.unique(layout.reference.year, return_counts=True)[1].max()
    found = np.stack([reduce(values[record.year == year]) for year in record.years])
    return np.where(record.by_year(np.isfinite(values)) >= COMPLETE * fullest, found, np.nan)


def mean_of_steps(values: np.ndarray) -> np.ndarray:
    return ratio(np.nansum(values, axis=0, dtype="f8"), np.isfinite(values).sum(axis=0))


def spread_about_trend(years: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The standard deviation of (years, cells) about each cell's least-squares line."""
    times = years[:, None] + 0 * values
    x, y = (each - mean_of_steps(each) for each in (times, values))
    slope = np.nan_to_num(ratio(np.nansum(x * y, axis=0), np.nansum(x * x, axis=0)))
    return np.sqrt(ratio(np.nansum((y - slope * x) ** 2, axis=0), np.isfinite(values).sum(axis=0) - 2))


def return_periods(reference: Record) -> list[int]:
    return [period for period, years in RETURN_PERIODS.items() if len(reference.years) >= years]


def return_level(maxima: np.ndarray, period: float) -> np.ndarray:
    """Of (years, cells), by a generalised extreme value distribution with the same L-moments (Hosking et al. 1985)."""
    ordered, n = np.nan_to_num(np.sort(maxima, axis=0)), np.isfinite(maxima).sum(axis=0)
    rank = np.arange(len(maxima))[:, None]
    b0 = ratio(ordered.sum(axis=0), n)
    b1 = ratio((rank * ordered).sum(axis=0), n * (n - 1))
    b2 = ratio((rank * (rank - 1) * ordered).sum(axis=0), n * (n - 1) * (n - 2))
    spread = 2 * b1 - b0
    c = ratio(spread, 3 * b2 - b0) - np.log(2) / np.log(3)
    # Few years can give any shape. Beyond ±0.5 the approximation fails, and rain has none such.
    shape = (7.859 * c + 2.9554 * c**2).clip(-0.5, 0.5)
    shape = np.where(np.abs(shape) < 1e-6, 1e-6, shape)
    level = b0 + spread * (1 - (-np.log1p(-1 / period)) ** shape / gamma(1 + shape)) / (1 - 2.0**-shape)
    return np.where((n >= 3) & (np.abs(spread) < 1e-9), b0, level)
