"""Time in every calendar and most spellings. What cannot be decoded is unknown, never an error."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from pipeline.datasets.io.axes import Dimensions, referenced
from pipeline.datasets.io.packing import attribute, unpack
from pipeline.datasets.source import Timeline

EPOCH = "days since 1970-01-01"
SECONDS = "seconds since 1970-01-01"
_ALIASES = {"gregorian": "standard", "366_day": "all_leap", "360": "360_day"}
_ALIASES |= dict.fromkeys(("365_day", "no_leap", "365"), "noleap")
_PER_DAY = {"d": 1, "h": 24, "min": 1440, "s": 86400, "w": 1 / 7, "millis": 864e5, "micros": 864e8, "nanos": 864e11}


@dataclass(frozen=True)
class Times:
    """The times of some steps, in a calendar."""

    days: np.ndarray  # since the EPOCH; NaN if unknown
    calendar: str = "standard"
    at_end: bool = False  # whether these are the ends of the intervals that the fields are means over
    yearless: bool = False  # a climatology numbered by month, which has seasons but no dates

    @property
    def known(self) -> bool:
        return bool(np.isfinite(self.days).all())

    def take(self, steps: np.ndarray) -> "Times":
        return replace(self, days=self.days[steps])

    def seconds(self, shape: tuple[int, ...] = (-1,)) -> np.ndarray:
        """Seconds since 1970. They are rounded, so that a moment before midnight is not the day before."""
        return np.round(self.days * 86400).reshape(shape)

    def dates(self) -> np.ndarray:
        with _any_year():
            return cftime.num2date(self.seconds().astype("i8"), SECONDS, self.calendar, has_year_zero=True)

    def day_numbers(self) -> np.ndarray:
        """YYYYMMDD of each step."""
        return np.array([date.year * 10000 + date.month * 100 + date.day for date in self.dates()])

    def timeline(self) -> Timeline:
        if not self.known:
            return Timeline.unknown(len(self.days))
        years = np.array([date.year for date in self.dates()])
        firsts = range(years.min(), years.max() + 2)
        starts = np.array([_days(year, 1, 1, self.calendar) for year in firsts])
        season = (self.days - starts[years - firsts.start]) / np.diff(starts)[years - firsts.start]
        return Timeline(self.days, np.clip(season, 0, 1 - 1e-9))

    def centred(self) -> "Times":
        """Move stamps from the end of their interval to its middle. This needs the steps of all files."""
        if not (self.at_end and self.known):
            return self
        dates = self.dates()
        gaps = np.diff(np.unique(self.days))
        start_months = all((date.day, date.hour, date.minute) == (1, 0, 0) for date in dates)
        if start_months and (not gaps.size or gaps.min() < 32):
            lengths = self.days - [_days(date.year, date.month - 1, 1, self.calendar) for date in dates]
        else:
            lengths = gaps.min() if gaps.size else float(self.days[0] % 1 == 0)
        return replace(self, days=self.days - lengths / 2, at_end=False)

    def first_and_last(self) -> np.ndarray:
        return self.take(np.array([self.days.argmin(), self.days.argmax()])).dates()

    def span(self) -> str:
        first, last = map(day_text, self.first_and_last())
        return first if first == last else f"{first} to {last}"


def day_text(date: cftime.datetime) -> str:
    return f"{date.year:04}-{date.month:02}-{date.day:02}"


def time_name(dataset: xr.Dataset, name: str, layout: Dimensions) -> str | None:
    """The variable that says when each step of `name` is. It may be a scalar."""
    dims = (layout.time,) if layout.time else ()
    fitting = [
        str(other)
        for other, variable in dataset.variables.items()
        if variable.dims == dims
        and (other in dims or re.search("time", f"{other} {variable.attrs.get('standard_name')}", re.I))
    ]

    def rank(other: str) -> tuple[bool, ...]:
        variable = dataset.variables[other]
        is_time = variable.attrs.get("standard_name") == "time" or other.lower() == "time"
        is_linked = other in (*dims, *referenced(dataset.variables[name]))
        return bool(np.isnan(decode(variable).days).any()), not is_time, not is_linked

    return min(fitting, key=rank, default=None)


def read_times(dataset: xr.Dataset, name: str, layout: Dimensions) -> Times:
    """One time for each index of the time dimension, or a single one if there is no such dimension."""
    count = layout.sizes[layout.time] if layout.time else 1
    if (found := time_name(dataset, name, layout)) is None:
        start = re.match(r"(\d{4})-?(\d\d)-?(\d\d)(?:T(\d\d):?(\d\d))?", str(dataset.attrs.get("time_coverage_start")))
        if start and count == 1:
            return decode(xr.Variable((), 0, {"units": "days since {}-{}-{} {}:{}".format(*start.groups("00"))}))
        return Times(np.full(count, np.nan))
    variable = dataset.variables[found]
    times = decode(variable)
    bounds = dataset.variables.get(attribute(variable, "bounds"))
    if bounds is not None and bounds.shape == (*variable.shape, 2) and times.known:
        start, end = decode(bounds, like=variable).days.reshape(-1, 2).T
        # Some models stamp a mean with the end of its interval. Bounds that overlap are those of a climatology.
        follow_each_other = (start < end).all() and (start[1:] > end[:-1] - 1e-5).all()
        if follow_each_other and np.allclose(end, times.days, rtol=0, atol=1e-5):
            return replace(times, days=(start + end) / 2, at_end=False)
    is_snapshot = "time: point" in str(dataset.variables[name].attrs.get("cell_methods"))
    return replace(times, at_end=times.at_end and not is_snapshot)


def decode(variable: xr.Variable, like: xr.Variable | None = None) -> Times:
    """The times that a variable holds. `like` gives the units and the calendar, as a time does for its bounds."""
    if getattr(variable.dtype, "tz", None):
        stamps = pd.DatetimeIndex(variable.data)
        is_daily = not (np.diff(np.unique(stamps.tz_localize(None))) < np.timedelta64(20, "h")).any()
        variable = xr.Variable(variable.dims, stamps.tz_localize(None) if is_daily else stamps.tz_convert(None))
    values = np.ravel(variable.values)
    if values.dtype.kind == "M":
        return Times((values - np.datetime64("1970-01-01")) / np.timedelta64(1, "D"), "proleptic_gregorian")
    if values.size and isinstance(values[0], cftime.datetime):
        with _any_year():
            return Times(np.asarray(cftime.date2num(values, EPOCH), "f8"), values[0].calendar)
    described = variable if like is None else like
    calendar = str(attribute(described, "calendar") or "standard").lower().strip()
    if values.dtype.kind in "fiu":
        units = str(attribute(described, "units", "")).strip()
        with suppress(ValueError, OverflowError, TypeError):
            times = _decode_numbers(unpack(values, variable).astype("f8"), units, _ALIASES.get(calendar, calendar))
            if times.known and np.abs(times.days).max() < 5e7:
                return times
    return Times(np.full(values.size, np.nan))


def _decode_numbers(values: np.ndarray, units: str, calendar: str) -> Times:
    if units.startswith("day as %Y%m%d"):
        days = [_days(day // 10000, day // 100 % 100, day % 100, calendar) for day in map(int, values)]
        return Times(days + np.round(values % 1 * 86400) / 86400, calendar, at_end=True)
    if units.startswith("month as %Y%m"):
        return Times(_months(values // 100 * 12 + values % 100 - 1, 1, calendar), calendar)
    if re.fullmatch(r"months?( of (the )?year)?", units, re.I) and set(values) <= set(range(1, 13)):
        return Times(_months(1970 * 12 + values - 0.5, 1, "noleap"), "noleap", yearless=True)
    if not (match := re.fullmatch(r"(\w+)\s+since\s+(-?\d{1,4})(?:-(\d+)(?:-(\d+))?)?(?:[T\s]+(.*?))?Z?", units, re.I)):
        raise ValueError(units)
    unit, year, month, day = match[1].lower(), int(match[2]), int(match[3] or 1) or 1, int(match[4] or 1) or 1
    if year < 1 and calendar == "standard":  # which has no year 0
        calendar = "proleptic_gregorian"
    if "month" in unit or "year" in unit:
        months = year * 12 + month - 1 + values * (12 if "year" in unit else 1)
        return Times(_months(months, day, calendar), calendar)
    length = next((1 / count for start, count in _PER_DAY.items() if unit.startswith(start)), np.nan)
    clock, zone = _clock(match[5] or "")
    # A day is the local one, whatever its time zone. Shorter steps are in UTC, as a model's are.
    gaps = np.diff(np.unique(values * length))
    is_daily = np.allclose(gaps, gaps.round().clip(min=1), rtol=0, atol=1e-4) if gaps.size else length >= 1
    return Times(_days(year, month, day, calendar) + clock - zone * (not is_daily) + values * length, calendar)


def _clock(text: str) -> tuple[float, float]:
    """The time of day in an origin, and its time zone, in days. cftime misreads `6` and `00:00 -6`."""
    match = re.match(r"(?:(\d+)(?::(\d+)(?::([\d.]+))?)?)?\s*(?:([+-])(\d\d?):?(\d\d)?)?", text)
    hours, minutes, seconds, sign, zone_hours, zone_minutes = match.groups("0") if match else "000000"
    zone = (int(zone_hours) + int(zone_minutes) / 60) * (-1 if sign == "-" else 1)
    return (int(hours) + int(minutes) / 60 + float(seconds) / 3600) / 24, zone / 24


def _months(months: np.ndarray, day: int, calendar: str) -> np.ndarray:
    """Days since 1970 for calendar months since the year 0, which is what the authors of `months since` mean."""
    whole = np.floor(months + 1e-6)
    start, end = (np.array([_days(0, int(month) + later, 1, calendar) for month in whole]) for later in (1, 2))
    return start + (months - whole) * (end - start) + np.minimum(day, end - start) - 1


def _days(year: int, month: int, day: int, calendar: str) -> float:
    """Days since 1970 of a date, whose month may lie outside 1 to 12."""
    year, month = year + (month - 1) // 12, (month - 1) % 12 + 1
    with _any_year():
        date, epoch = (
            cftime.datetime(*ymd, calendar=calendar, has_year_zero=True) for ymd in ((year, month, day), (1970, 1, 1))
        )
        return float((date - epoch).days)


@contextmanager
def _any_year() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cftime.CFWarning)
        yield
