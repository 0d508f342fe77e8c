"""The records that are compared, all on the same cells. They are held in memory, so a large grid is thinned."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from cf_units import Unit

from pipeline.config.quantities import RAIN_NAMES, RAIN_UNITS
from pipeline.datasets.places import NoPlaces
from pipeline.datasets.succession import regular_step

MOST_VALUES = 2**25  # of one record
FUTURE_YEARS = 30  # at the end of a scenario, whose change is measured
FEWEST_FUTURE_YEARS = 10  # after the observations, for a simulation to be its own scenario
SEASONS = ("DJF", "MAM", "JJA", "SON")
TASMIN, TAS, TASMAX = ("tasmin", "tmin", "tn", "mn2t"), ("tas", "tmean", "tg", "t2m"), ("tasmax", "tmax", "tx", "mx2t")


@dataclass(frozen=True)
class Record:
    maps: np.ndarray  # (steps, variables, y, x), in the order of time; NaN is missing
    days: np.ndarray  # since 1970
    month: np.ndarray  # 1 to 12
    year: np.ndarray  # a winter of a record of winters has one
    calendar: str = "standard"

    def take(self, steps: np.ndarray) -> "Record":
        return Record(self.maps[steps], self.days[steps], self.month[steps], self.year[steps], self.calendar)

    @classmethod
    def joined(cls, parts: Sequence["Record"]) -> "Record":
        if len(parts) == 1:
            return parts[0]
        arrays = (np.concatenate([getattr(each, name) for each in parts]) for name in ("maps", "days", "month", "year"))
        maps, days, month, year = arrays
        return cls(maps, days, month, year, parts[0].calendar).take(np.argsort(days, kind="stable"))

    def of_years(self, years: np.ndarray) -> "Record":
        return self if (kept := np.isin(self.year, years)).all() else self.take(kept)

    @cached_property
    def years(self) -> np.ndarray:
        return np.unique(self.year)

    @cached_property
    def season(self) -> np.ndarray:
        """An index of SEASONS."""
        return self.month % 12 // 3

    @cached_property
    def time_step(self) -> float:
        return regular_step(self.days)

    @cached_property
    def hour(self) -> np.ndarray:
        """0 if the steps are days or longer."""
        return (self.days % 1 * 24 + 0.01).astype(int) % 24 * (self.time_step < 0.75)

    def follows(self, lag: int = 1) -> np.ndarray:
        """For each step but the last `lag`, whether no gap lies between it and the one `lag` steps later."""
        gaps = np.diff(self.days)
        breaks = np.r_[0, np.cumsum((gaps <= 0) | (gaps >= 1.5 * self.time_step))]
        return breaks[lag:] == breaks[:-lag]

    def by_year(self, values: np.ndarray) -> np.ndarray:
        """Sums over the first axis, which holds the first so many steps. NaN counts as nothing."""
        year = self.year[: len(values)]
        return np.stack([np.nansum(values[year == each], axis=0, dtype="f8") for each in self.years])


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
        """Total precipitation, rather than its convective or frozen part."""
        return next((name for name in self.names if self.is_rain(name) and name not in ("prc", "prsn")), None)

    def temperature(self, *known_as: str) -> str | None:
        by_lower = {name.lower(): name for name, units in self.units.items() if _is_temperature(units)}
        return next((by_lower[name] for name in known_as if name in by_lower), None)


@dataclass(frozen=True)
class Fold:
    """Years that are scored together."""

    series: Mapping[str, Record]  # identity, quantile and the models on the same steps, and the reference
    other_years: Record | None  # of the reference's side. Without them, halves of the reference give the floor.

    @property
    def reference(self) -> Record:
        return self.series["reference"]

    @cached_property
    def floor(self) -> list[Record]:
        """As many other years as are scored, or else the odd and the even ones of the reference."""
        count, other = len(self.reference.years), self.other_years
        if other and 2 * len(other.years) >= count:
            return [other.of_years(spread_over(other.years, count))]
        if count < 2:
            raise NoPlaces("one year of observations cannot show how much years differ by chance")
        return halves(self.reference)


@dataclass(frozen=True)
class Records:
    """The series have the keys of evaluation.json: identity is the input, and reference what it should be like."""

    variables: Variables
    positions: np.ndarray | None  # (2, y, x): latitudes and longitudes
    stride: int  # in cells of the grid that was given
    folds: Sequence[Fold]  # two in cross-validation, and otherwise one
    whole: Mapping[str, Record] = field(default_factory=dict)  # each series in all its years, by the final models
    training: Mapping[str, np.ndarray] = field(default_factory=dict)  # the years of identity and reference
    future: Mapping[str, Record] = field(default_factory=dict)  # the translations of a scenario
    stations: np.ndarray | None = None  # (y, x): their names

    @cached_property
    def scored(self) -> dict[str, Record]:
        """Each series in the years of all folds."""
        return {key: Record.joined([fold.series[key] for fold in self.folds]) for key in self.folds[0].series}

    @property
    def reference(self) -> Record:
        return self.scored["reference"]

    @property
    def translations(self) -> dict[str, Record]:
        return {key: each for key, each in self.scored.items() if key != "reference"}

    def of_whole(self, own: np.ndarray, observed: np.ndarray) -> dict[str, Record]:
        """All series in these years of the two sides: in the shared ones, if there are two."""
        if len(shared := np.intersect1d(own, observed)) >= 2:
            own = observed = shared
        return {key: each.of_years(observed if key == "reference" else own) for key, each in self.whole.items()}

    @cached_property
    def scenario(self) -> dict[str, tuple[Record, Record]]:
        """Of each translation, the training years and the last years of the scenario. Empty if there is none."""
        future = self.future
        if not future and self.whole:
            unobserved = self.whole["identity"].years > self.whole["reference"].years[-1]
            overlaps = not unobserved.all()
            future = self.whole if overlaps and unobserved.sum() >= FEWEST_FUTURE_YEARS else {}
        if not future:
            return {}
        own = self.training.get("identity", self.translations["identity"].years)
        shared = np.intersect1d(own, self.training.get("reference", own))
        before, years = shared if len(shared) >= 2 else own, future["identity"].years
        later = years[years > before[-1]]
        # A scenario that begins in the past was adjusted in one piece, and its user will compare within it.
        past = future if len(later) and np.isin(before, years).all() else self.whole
        after = (later if len(later) else years)[-FUTURE_YEARS:]
        return {key: (past[key].of_years(before), future[key].of_years(after)) for key in self.translations}

    def in_shared_months(self) -> "Records":
        months = np.intersect1d(self.reference.month, self.translations["identity"].month)
        if not len(months):
            raise NoPlaces("the scored steps of the two sides share no month")

        def cut(record: Record) -> Record:
            return record if (kept := np.isin(record.month, months)).all() else record.take(kept)

        def each_cut(series: Mapping[str, Record]) -> dict[str, Record]:
            return {key: cut(record) for key, record in series.items()}

        folds = [Fold(each_cut(fold.series), fold.other_years and cut(fold.other_years)) for fold in self.folds]
        return replace(self, folds=folds, whole=each_cut(self.whole), future=each_cut(self.future))


def halves(record: Record) -> list[Record]:
    return [record.of_years(record.years[first::2]) for first in (0, 1)]


def stride_for(steps: int, variables: int, height: int, width: int) -> int:
    """The smallest at which a record has no more than MOST_VALUES, or else a single cell."""
    fits = (
        stride
        for stride in range(1, max(height, width))
        if steps * variables * math.ceil(height / stride) * math.ceil(width / stride) <= MOST_VALUES
    )
    return next(fits, max(height, width))


def span_text(years: np.ndarray) -> str:
    count = len(np.unique(years))
    return str(years[0]) if count == 1 else f"{count} years from {years.min()} to {years.max()}"


def years_text(years: np.ndarray) -> str:
    """As in "1991–1993, 1999"."""
    runs = np.split(years, np.flatnonzero(np.diff(years) > 1) + 1)
    return ", ".join(f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def spread_over(items: np.ndarray, count: int) -> np.ndarray:
    """No more than `count` of them, evenly spread."""
    return items if count >= len(items) else items[((np.arange(count) + 0.5) * len(items) / count).astype(int)]


def _is_temperature(units: str) -> bool:
    try:
        return bool(Unit(units).is_convertible("K"))
    except ValueError:
        return False
