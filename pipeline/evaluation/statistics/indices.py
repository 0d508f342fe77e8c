"""The yearly indices of impact studies: heat, frost, dry spells and degree days."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from cf_units import Unit

from pipeline.evaluation.bootstrap import resampled_sum
from pipeline.evaluation.statistics.record import TAS, TASMAX, TASMIN, WET, Measure, PlaceRecord, ScoredCells
from pipeline.metrics.distances import ratio

COMPLETE = 0.9  # of the steps that the reference's fullest year has
_YEAR = 366  # days that are set aside for each

OfDays = Callable[[np.ndarray], np.ndarray]  # from (years, days, cells) in °C or mm to (years, cells)


@dataclass(frozen=True)
class YearlyIndex:
    title: str
    units: str
    variable: str  # pr, tas, tasmin or tasmax
    of_days: OfDays
    unless: str = ""  # a variable whose own index says more


def _longest_run(within: np.ndarray) -> np.ndarray:
    count = np.cumsum(within, axis=1)
    return (count - np.maximum.accumulate(np.where(within, 0, count), axis=1)).max(axis=1)


def _days_above(limit: float) -> OfDays:
    return lambda days: (days > limit).sum(axis=1)


def _days_below(limit: float) -> OfDays:
    return lambda days: (days < limit).sum(axis=1)


def _degree_days(base: float, sign: int = 1) -> OfDays:
    return lambda days: np.nansum((sign * (days - base)).clip(min=0), axis=1)


INDICES = {
    "summer_days": YearlyIndex("days above 25 °C", "days", "tasmax", _days_above(25)),
    "hot_days": YearlyIndex("days above 30 °C", "days", "tasmax", _days_above(30)),
    "hot_spell": YearlyIndex("the longest spell above 30 °C", "days", "tasmax", lambda days: _longest_run(days > 30)),
    "tropical_nights": YearlyIndex("tropical nights", "days", "tasmin", _days_above(20)),
    "warm_days": YearlyIndex("days with a mean above 25 °C", "days", "tas", _days_above(25), unless="tasmax"),
    "frost_days": YearlyIndex("frost days", "days", "tasmin", _days_below(0)),
    "ice_days": YearlyIndex("ice days", "days", "tasmax", _days_below(0)),
    "freezing_days": YearlyIndex("days with a mean below 0 °C", "days", "tas", _days_below(0), unless="tasmin"),
    "cdd": YearlyIndex("consecutive dry days", "days", "pr", lambda days: _longest_run(days < WET)),
    "heating": YearlyIndex("heating degree days", "K days", "tas", _degree_days(17, sign=-1)),
    "cooling": YearlyIndex("cooling degree days", "K days", "tas", _degree_days(18)),
    "growing": YearlyIndex("growing degree days", "K days", "tas", _degree_days(4)),
}
_LACKING = {
    "pr": "RX1day, RX5day, consecutive dry days and return levels need precipitation.",
    "tas": "Degree days need tas, or tasmin and tasmax.",
    "tasmin": "Frost days and tropical nights need tasmin, or tas in steps of six hours or less.",
    "tasmax": "Hot days and ice days need tasmax, or tas in steps of six hours or less.",
}


def yearly_indices(record: PlaceRecord, cells: ScoredCells) -> dict[str, np.ndarray]:
    """Each index that the variables allow, as (years, cells)."""
    daily = daily_values(record, cells)
    days = {name: by_year_and_day(record, values) for name, values in daily.items()}
    return {
        key: np.where(has_enough_days(days[index.variable], cells), index.of_days(days[index.variable]), np.nan)
        for key, index in INDICES.items()
        if index.variable in daily and index.unless not in daily
    }


def mean_over_years(yearly: Mapping[str, np.ndarray]) -> Measure:
    """The mean of each (years, cells) over the years that have a value."""
    sums = {key: np.stack([np.nan_to_num(each), np.isfinite(each)], axis=1) for key, each in yearly.items()}
    return lambda resample: {key: ratio(*resampled_sum(each, resample)) for key, each in sums.items()}


def left_out(cells: ScoredCells) -> list[str]:
    """Sentences on the indices that these data do not allow."""
    if cells.reference.time_step > 1.5:
        return ["The indices of impact studies need daily or shorter steps."]
    available = daily_values(cells.reference, cells)
    return [sentence for name, sentence in _LACKING.items() if name not in available]


def by_day(record: PlaceRecord, values: np.ndarray, how: str = "mean") -> pd.DataFrame:
    """The values by day and cell. A day of shorter steps needs all of them."""
    days = pd.DataFrame(values, dtype="f8").groupby(np.floor(record.days))
    return days.agg(how).where(days.count() >= round(1 / record.time_step))


def daily_values(record: PlaceRecord, cells: ScoredCells) -> dict[str, pd.DataFrame]:
    """Those of pr, tas, tasmin and tasmax that the variables give, by day and cell, in mm and °C."""
    variables = cells.variables
    if cells.reference.time_step > 1.5:
        return {}

    def of(name: str | None, how: str = "mean") -> pd.DataFrame | None:
        if name is None:
            return None
        values, units = cells.values(record, name).astype("f8"), variables.units[name]
        return by_day(record, values if variables.is_rain(name) else Unit(units).convert(values, "degC"), how)

    tasmin, tas, tasmax = (variables.temperature(*names) for names in (TASMIN, TAS, TASMAX))
    rain, through_the_day = variables.rain, tas if round(1 / cells.reference.time_step) >= 4 else None
    found = {
        "pr": of(rain, "sum" if rain and variables.units[rain] == "mm" else "mean"),
        "tasmin": of(tasmin or through_the_day, "min"),
        "tasmax": of(tasmax or through_the_day, "max"),
        "tas": of(tas),
    }
    if not tas and found["tasmax"] is not None and found["tasmin"] is not None:
        found["tas"] = (found["tasmin"] + found["tasmax"]) / 2
    return {name: days for name, days in found.items() if days is not None}


def by_year_and_day(record: PlaceRecord, daily: pd.DataFrame) -> np.ndarray:
    """Daily values as (years, days, cells). A year starts at its first day, so that a winter stays whole."""
    return np.stack([daily.loc[days[0] : days[-1]].reindex(days[0] + np.arange(_YEAR)) for days in _days(record)])


def has_enough_days(days: np.ndarray, cells: ScoredCells) -> np.ndarray:
    """Whether each year and cell of (years, days, cells) is nearly complete."""
    return np.isfinite(days).sum(axis=1) >= COMPLETE * max(map(len, _days(cells.reference)))


def _days(record: PlaceRecord) -> list[np.ndarray]:
    return [np.unique(np.floor(record.days[record.year == year])) for year in record.years]
