"""The record of one dataset at fixed places, in memory, and the cells of it that are scored."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from cf_units import Unit

from pipeline.config.quantities import RAIN_NAMES, RAIN_UNITS
from pipeline.datasets.succession import regular_step
from pipeline.evaluation.bootstrap import block_weights
from pipeline.metrics.distances import ratio

SEASONS = ("DJF", "MAM", "JJA", "SON")
TASMIN, TAS, TASMAX = ("tasmin", "tmin", "tn", "mn2t"), ("tas", "tmean", "tg", "t2m"), ("tasmax", "tmax", "tx", "mx2t")
WET = 1.0  # mm
FEWEST_VALUES = 5  # of a cell in a season

# By a kind and a variable, as in `mean/tas`. Statistics of single cells have the cells on their last axis.
Statistics = dict[str, np.ndarray]
Measure = Callable[[int], Statistics]  # takes the number of a resample of years


@dataclass(frozen=True, eq=False)
class PlaceRecord:
    maps: np.ndarray  # (steps, variables, y, x), in the order of time; NaN is missing
    days: np.ndarray  # since 1970
    month: np.ndarray  # 1 to 12
    year: np.ndarray  # in a record of winters, that of each winter's January
    calendar: str = "standard"

    @classmethod
    def joined(cls, parts: Sequence["PlaceRecord"]) -> "PlaceRecord":
        if len(parts) == 1:
            return parts[0]
        arrays = zip(*((each.maps, each.days, each.month, each.year) for each in parts), strict=True)
        maps, days, month, year = map(np.concatenate, arrays)
        return cls(maps, days, month, year, parts[0].calendar).take(np.argsort(days, kind="stable"))

    def take(self, steps: np.ndarray) -> "PlaceRecord":
        return PlaceRecord(self.maps[steps], self.days[steps], self.month[steps], self.year[steps], self.calendar)

    def where(self, kept: np.ndarray) -> "PlaceRecord":
        return self if kept.all() else self.take(kept)

    def of_years(self, years: np.ndarray) -> "PlaceRecord":
        return self.where(np.isin(self.year, years))

    @cached_property
    def years(self) -> np.ndarray:
        return np.unique(self.year)

    @cached_property
    def season(self) -> np.ndarray:
        """Each step's index in SEASONS."""
        return self.month % 12 // 3

    @cached_property
    def time_step(self) -> float:
        return regular_step(self.days)

    @cached_property
    def hour(self) -> np.ndarray:
        """Each step's hour of the day, which is 0 if the steps are days or longer."""
        return (self.days % 1 * 24 + 0.01).astype(int) % 24 * (self.time_step < 0.75)

    @cached_property
    def steps_of_fullest_year(self) -> int:
        return np.unique(self.year, return_counts=True)[1].max()

    @cached_property
    def filled_cells(self) -> np.ndarray:
        """(y, x): whether a cell has enough values of every variable."""
        return (np.isfinite(self.maps).sum(axis=0) >= FEWEST_VALUES).all(axis=0)

    def follows(self, lag: int = 1) -> np.ndarray:
        """For each step but the last `lag`, whether no gap lies between it and the one `lag` steps later."""
        gaps = np.diff(self.days)
        breaks = np.r_[0, np.cumsum((gaps <= 0) | (gaps >= 1.5 * self.time_step))]
        return breaks[lag:] == breaks[:-lag]

    def by_year(self, values: np.ndarray) -> np.ndarray:
        """Each year's sum over the first axis, which holds the first so many steps. NaN counts as nothing."""
        year = self.year[: len(values)]
        return np.stack([np.nansum(values[year == each], axis=0, dtype="f8") for each in self.years])

    def resampled_steps(self, resample: int) -> np.ndarray:
        weights = block_weights(resample, len(self.years))
        return np.repeat(np.arange(len(self.year)), weights[self.years.searchsorted(self.year)])


@dataclass(frozen=True)
class Variables:
    units: Mapping[str, str]  # by name, in the order of the maps

    @property
    def names(self) -> list[str]:
        return list(self.units)

    def is_rain(self, name: str) -> bool:
        return name.lower() in (*RAIN_NAMES, "rr") and self.units[name] in RAIN_UNITS

    @property
    def rain(self) -> str | None:
        """The name of total precipitation, rather than of its convective or frozen part."""
        return next((name for name in self.names if self.is_rain(name) and name not in ("prc", "prsn")), None)

    def temperature(self, *known_as: str) -> str | None:
        """The name of the temperature that has the first of these names, in any case."""
        by_lower = {name.lower(): name for name, units in self.units.items() if _is_temperature(units)}
        return next((by_lower[name] for name in known_as if name in by_lower), None)


@dataclass(frozen=True)
class ScoredCells:
    """The variables and cells on which all records of a comparison are measured."""

    variables: Variables
    mask: np.ndarray  # (y, x)
    reference: PlaceRecord  # it sets the seasons, the thresholds and the length of a complete year
    latitudes: np.ndarray | None = None  # (y, x)

    def values(self, record: PlaceRecord, name: str) -> np.ndarray:
        """One variable of a record, as (steps, cells)."""
        return record.maps[:, self.variables.names.index(name)][:, self.mask]

    @cached_property
    def count(self) -> int:
        return int(self.mask.sum())

    @cached_property
    def seasons(self) -> np.ndarray:
        return np.unique(self.reference.season)

    def has_wet_steps(self, name: str) -> bool:
        return self.variables.is_rain(name) and self.reference.time_step < 1.5

    def as_maps(self, values: np.ndarray) -> np.ndarray:
        """From (..., cells) to (..., y, x)."""
        maps = np.full((*values.shape[:-1], *self.mask.shape), np.nan, dtype="f4")
        maps[..., self.mask] = values
        return maps


def mean_of_steps(values: np.ndarray) -> np.ndarray:
    """As numpy's nanmean over the first axis, without its warning."""
    return ratio(np.nansum(values, axis=0, dtype="f8"), np.isfinite(values).sum(axis=0))


def _is_temperature(units: str) -> bool:
    try:
        return bool(Unit(units).is_convertible("K"))
    except ValueError:
        return False
