"""The yearly indices of impact studies, from xclim, and return levels of daily rain."""

import logging
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from cf_units import Unit
from scipy.special import gamma

from pipeline.evaluation.by_place.records import TAS, TASMAX, TASMIN, Record
from pipeline.evaluation.by_place.statistics import Layout, Measured
from pipeline.metrics.distances import ratio

COMPLETE = 0.9  # of the days that the reference's fullest year has
RETURN_PERIODS = {10: 10, 50: 30}  # in years, with the years of data that each needs
_YEAR = 366  # days that are set aside for each


@dataclass(frozen=True)
class Index:
    title: str
    units: str
    variable: str  # pr, tas or tasmin
    function: str  # of xclim.indices
    arguments: Mapping[str, Any] = field(default_factory=dict)


INDICES = {
    "frost_days": Index("frost days", "days", "tasmin", "frost_days"),
    "rx1day": Index("RX1day", "mm", "pr", "max_1day_precipitation_amount"),
    "rx5day": Index("RX5day", "mm", "pr", "max_n_day_precipitation_amount", {"window": 5}),
    "cdd": Index("consecutive dry days", "days", "pr", "maximum_consecutive_dry_days"),
    "heating": Index("heating degree days", "K days", "tas", "heating_degree_days"),
    "cooling": Index("cooling degree days", "K days", "tas", "cooling_degree_days"),
    "growing": Index("growing degree days", "K days", "tas", "growing_degree_days"),
}
_LACKING = {
    "pr": "RX1day, RX5day, consecutive dry days and return levels need precipitation.",
    "tas": "Degree days need tas, or tasmin and tasmax.",
    "tasmin": "Frost days need tasmin, or tas in steps of six hours or less.",
}


class Indices:
    """Like `Statistics`. A cell's year counts only if it is nearly complete."""

    def __init__(self, record: Record, layout: Layout) -> None:
        daily = {name: _by_year_and_day(record, values) for name, values in _daily(record, layout).items()}
        fullest = max(len(np.unique(np.floor(each))) for each in _days_by_year(layout.reference))
        whole = {name: np.isfinite(days).sum(axis=1) >= COMPLETE * fullest for name, days in daily.items()}
        self._yearly = {
            key: np.where(whole[index.variable], _by_xclim(index, daily[index.variable]), np.nan)
            for key, index in INDICES.items()
            if index.variable in daily and find_spec("xclim")
        }
        self._periods = _return_periods(layout) if "pr" in daily else []
        self._maxima = np.where(whole["pr"], np.fmax.reduce(daily["pr"], axis=1), np.nan) if self._periods else None

    def __call__(self, weights: np.ndarray) -> Measured:
        found = {
            key: ratio(weights @ np.nan_to_num(values), weights @ np.isfinite(values))
            for key, values in self._yearly.items()
        }
        if self._maxima is not None:
            maxima = self._maxima.repeat(weights, axis=0)
            found |= {f"return_{period}": return_level(maxima, period) for period in self._periods}
        return found


def left_out(layout: Layout) -> list[str]:
    """A sentence for each reason."""
    if layout.reference.time_step > 1.5:
        return ["The indices of impact studies need daily or shorter steps."]
    available = _daily(layout.reference, layout)
    sentences = [sentence for name, sentence in _LACKING.items() if name not in available]
    if available and not find_spec("xclim"):
        sentences.append("The yearly indices need xclim: pip install 'xclim>=0.58'.")
    if "pr" in available and not _return_periods(layout):
        sentences.append(f"Return levels of rain need {min(RETURN_PERIODS.values())} scored years.")
    return sentences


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


def _return_periods(layout: Layout) -> list[int]:
    return [period for period, years in RETURN_PERIODS.items() if len(layout.reference.years) >= years]


def _days_by_year(record: Record) -> list[np.ndarray]:
    return [record.days[record.year == year] for year in record.years]


def _daily(record: Record, layout: Layout) -> dict[str, pd.DataFrame]:
    """By day and cell, in °C and mm. A day of shorter steps needs all of them."""
    variables, per_day = layout.variables, max(1, round(1 / layout.reference.time_step))
    if layout.reference.time_step > 1.5:
        return {}

    def of(name: str | None, how: str = "mean") -> pd.DataFrame | None:
        if name is None:
            return None
        values, units = layout.values(record, name).astype("f8"), variables.units[name]
        steps = pd.DataFrame(values if variables.is_rain(name) else Unit(units).convert(values, "degC"))
        by_day = steps.groupby(np.floor(record.days))
        return by_day.agg(how).where(by_day.count() >= per_day)

    tasmin, tas, tasmax = (variables.temperature(*names) for names in (TASMIN, TAS, TASMAX))
    rain = variables.rain
    found = {
        "pr": of(rain, "sum" if rain and variables.units[rain] == "mm" else "mean"),
        "tasmin": of(tasmin or (tas if per_day >= 4 else None), "min"),
        "tas": of(tas),
    }
    if not tas and (highs := of(tasmax, "max")) is not None and found["tasmin"] is not None:
        found["tas"] = (found["tasmin"] + highs) / 2
    return {name: days for name, days in found.items() if days is not None}


def _by_year_and_day(record: Record, daily: pd.DataFrame) -> np.ndarray:
    """(years, days, cells). Each year starts at its first day, so that New Year does not cut a winter."""
    firsts = [np.floor(days[0]) for days in _days_by_year(record)]
    ends = [np.floor(days[-1]) for days in _days_by_year(record)]
    return np.stack(
        [daily.loc[first:end].reindex(first + np.arange(_YEAR)) for first, end in zip(firsts, ends, strict=True)]
    )


def _xclim() -> ModuleType:
    # Its import logs to the root logger, which would give that a handler and print all our messages twice.
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        return import_module("xclim")
    finally:
        logging.root.removeHandler(placeholder)


def _by_xclim(index: Index, daily: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # it warns of its own future, and of years without a value
        time = xr.date_range("2001", periods=len(daily) * _YEAR, calendar="all_leap", use_cftime=True)
        units = "mm/d" if index.variable == "pr" else "degC"
        series = xr.DataArray(np.concatenate(daily), {"time": time}, ("time", "cell"), attrs={"units": units})
        xclim = _xclim()
        with xclim.set_options(run_length_ufunc=False):  # its routine for single cells is slow to compile
            yearly = getattr(xclim.indices, index.function)(series, **index.arguments)
        return yearly.transpose("time", "cell").to_numpy()
