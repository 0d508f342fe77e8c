"""What only many years show: yearly extremes, return levels of rain, and the variability from year to year."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import gamma

from pipeline.evaluation.bootstrap import block_weights
from pipeline.evaluation.statistics.indices import (
    COMPLETE,
    by_year_and_day,
    daily_values,
    has_enough_days,
    mean_over_years,
)
from pipeline.evaluation.statistics.record import Measure, PlaceRecord, ScoredCells, Statistics, mean_of_steps
from pipeline.metrics.distances import ratio

RETURN_PERIODS = {10: 10, 50: 30}  # in years, with the years of data that each needs
FEWEST_TO_VARY = 8  # years, so that each half of them has a spread about its trend


def extremes(record: PlaceRecord, cells: ScoredCells) -> Measure:
    """The years of `cells.reference` decide which return periods are taken, and whether the variability is."""
    by_year, means = wettest_days(record, cells), {}
    periods = return_periods(cells.reference) if by_year else []
    for name in cells.variables.names:
        if "rx1day" not in by_year or name != cells.variables.rain:
            by_year[f"maximum/{name}"] = yearly(record, cells, name, np.fmax.reduce)
        if not cells.variables.is_rain(name):
            by_year[f"minimum/{name}"] = yearly(record, cells, name, np.fmin.reduce)
        if len(cells.reference.years) >= FEWEST_TO_VARY:
            means[name] = yearly(record, cells, name, mean_of_steps)
    averages = mean_over_years(by_year)

    def measure(resample: int) -> Statistics:
        found = averages(resample)
        drawn = np.arange(len(record.years)).repeat(block_weights(resample, len(record.years)))
        for period in periods:
            found[f"return_{period}"] = return_level(by_year["rx1day"][drawn], period)
        for name, each in means.items():
            found[f"variability/{name}"] = spread_about_trend(record.years[drawn], each[drawn])
        return found

    return measure


def wettest_days(record: PlaceRecord, cells: ScoredCells) -> dict[str, np.ndarray]:
    """The rain of each year's wettest day and wettest five days, as (years, cells). Empty without daily rain."""
    if (rain := daily_values(record, cells).get("pr")) is None:
        return {}
    days = by_year_and_day(record, rain)
    totals = {"rx1day": days, "rx5day": sliding_window_view(days, 5, axis=1).sum(axis=-1)}
    is_complete = has_enough_days(days, cells)
    return {key: np.where(is_complete, np.fmax.reduce(each, axis=1), np.nan) for key, each in totals.items()}


def yearly(
    record: PlaceRecord, cells: ScoredCells, name: str, reduce: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """`reduce` of each year's (steps, cells), and NaN where a year is not nearly complete."""
    values = cells.values(record, name)
    found = np.stack([reduce(values[record.year == year]) for year in record.years])
    return np.where(
        record.by_year(np.isfinite(values)) >= COMPLETE * cells.reference.steps_of_fullest_year, found, np.nan
    )


def spread_about_trend(years: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The standard deviation of (years, cells) about each cell's least-squares line."""
    times = years[:, None] + 0 * values
    x, y = (each - mean_of_steps(each) for each in (times, values))
    slope = np.nan_to_num(ratio(np.nansum(x * y, axis=0), np.nansum(x * x, axis=0)))
    return np.sqrt(ratio(np.nansum((y - slope * x) ** 2, axis=0), np.isfinite(values).sum(axis=0) - 2))


def return_periods(reference: PlaceRecord) -> list[int]:
    return [period for period, years in RETURN_PERIODS.items() if len(reference.years) >= years]


def return_level(maxima: np.ndarray, period: float) -> np.ndarray:
    """The value that returns every `period` years, from a GEV with the L-moments of `maxima` (Hosking et al. 1985)."""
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
