"""The one shape in which fields move through sim2obs, whatever they were read from."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

BATCH_VALUES = 2**21  # bounds the memory of everything that streams
SHORTEST_MONTH = 27  # days, with some slack
_MONTH_LENGTHS = {
    360: [30] * 12,
    365: [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31],
    366: [31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31],
}


@dataclass(frozen=True)
class Timeline:
    """When each step of a source is. Both arrays hold NaN where that is unknown."""

    days: np.ndarray  # (steps,) since 1970, in the source's own calendar
    season: np.ndarray  # (steps,) share of the year that has passed, in [0, 1)
    year: np.ndarray | None = None  # (steps,) if it is not to be worked out from the other two

    @classmethod
    def unknown(cls, steps: int) -> "Timeline":
        return cls(np.full(steps, np.nan), np.full(steps, np.nan))

    @classmethod
    def joined(cls, parts: "list[Timeline]") -> "Timeline":
        return cls(np.concatenate([each.days for each in parts]), np.concatenate([each.season for each in parts]))

    @property
    def is_dated(self) -> bool:
        return bool(np.isfinite(self.days).all())

    def take(self, steps: np.ndarray | slice) -> "Timeline":
        return Timeline(self.days[steps], self.season[steps], None if self.year is None else self.year[steps])

    def years(self) -> np.ndarray:
        """The calendar year of each step. A store has no calendar, but only one length of the year fits its steps."""
        if self.year is not None:
            return self.year
        by_length = [self.days / length - self.season for length in (*_MONTH_LENGTHS, 365.2425)]
        passed = next((each for each in by_length if np.abs(each - each.round()).max() < 1e-6), by_length[-1])
        return 1970 + passed.round().astype(int)

    def step_numbers(self, time_step: float) -> np.ndarray:
        """A number for each date that rises by one from step to step, although months differ in length."""
        if time_step > SHORTEST_MONTH:
            return (self.years() * 12 + self.months() - 1) // round(time_step / 30.44)
        return np.floor(self.days / time_step + 1e-3).astype(int)

    def months(self) -> np.ndarray:
        """The month of each step, from 1 to 12. Two steps of one year show how long the calendar's year is."""
        months, days = _months_in(365, self.season), np.diff(self.days)
        for length in _MONTH_LENGTHS:
            fits = (days > 0) & np.isclose(np.diff(self.season) * length, days, rtol=1e-4, atol=0)
            months = np.where(np.r_[fits, False] | np.r_[False, fits], _months_in(length, self.season), months)
        return months


def _months_in(year_length: int, season: np.ndarray) -> np.ndarray:
    return 1 + np.searchsorted(np.cumsum(_MONTH_LENGTHS[year_length])[:-1], season * year_length + 1e-6)


@dataclass(frozen=True)
class Provenance:
    """Where a source's cells are, and which simulation it is, as far as its files say."""

    is_fixed: bool = False  # whether a cell is the same place at every step
    positions: np.ndarray | None = None  # (2, y, x): latitudes and longitudes in degrees
    simulation: str = ""


@dataclass(frozen=True)
class Fields:
    """Consecutive steps of a source."""

    values: np.ndarray  # (steps, variables, y, x), float32, in working units; NaN is missing
    latitude: np.ndarray | None  # (steps, y, x) in degrees; may be a broadcast view
    season: np.ndarray  # (steps,)
    start: int  # where the first step is in the source


class Source(Protocol):
    """A series of maps, read piece by piece."""

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """Steps, variables, y, x."""

    @property
    def timeline(self) -> Timeline: ...

    @property
    def periodic(self) -> bool:
        """Whether x goes round the globe."""

    def read(self, start: int, stop: int) -> Fields: ...


class Windowed(Source, Protocol):
    """A source from which a part of each map can be read."""

    def read(self, start: int, stop: int, rows: slice = ..., columns: slice = ...) -> Fields: ...


@dataclass(frozen=True)
class ArraySource:
    """A source that is already in memory."""

    values: np.ndarray
    timeline: Timeline
    latitude: np.ndarray | None = None  # broadcasts to (steps, y, x)
    periodic: bool = False
    provenance: Provenance = Provenance()

    @property
    def shape(self) -> tuple[int, int, int, int]:
        steps, variables, height, width = self.values.shape
        return steps, variables, height, width

    def read(self, start: int, stop: int) -> Fields:
        latitude = (
            None if self.latitude is None else np.broadcast_to(self.latitude, self.values[:, 0].shape)[start:stop]
        )
        return Fields(self.values[start:stop].astype("f4"), latitude, self.timeline.season[start:stop], start)


def provenance_of(source: Source) -> Provenance:
    """A source's provenance, which is empty unless the source comes from files."""
    return getattr(source, "provenance", Provenance())


def batch_steps(source: Source, small: bool = False) -> int:
    """The steps in a batch. A `small` one fits in a core's cache, for work that goes over it many times."""
    _, variables, height, width = source.shape
    return max(1, BATCH_VALUES // (8 if small else 1) // (variables * height * width))


def batches(source: Source, span: slice = slice(None), small: bool = False) -> Iterator[Fields]:
    """The steps of `source` in order, a bounded number at a time."""
    (first, stop, _), size = span.indices(source.shape[0]), batch_steps(source, small)
    for start in range(first, stop, size):
        yield source.read(start, min(start + size, stop))
