"""Sources that are computed from others as they are read."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pipeline.datasets.source import Fields, Provenance, Source, Timeline, batches, provenance_of

HELD_VALUES = 2**25  # a source up to this size may stay in memory between passes


class View:
    """`values` of each batch of `source`. It remembers the last batch, so overlapping reads compute a step once."""

    def __init__(
        self, source: Source, values: Callable[[Fields], np.ndarray] | None = None, channels: int | None = None
    ) -> None:
        self._source, self._values = source, values
        self.timeline, self.periodic, self.provenance = source.timeline, source.periodic, provenance_of(source)
        steps, variables, height, width = source.shape
        self.shape = steps, channels or variables, height, width
        self._last: Fields | None = None
        self.kept_steps = 0  # before the last batch, for a reader that looks back

    def read(self, start: int, stop: int) -> Fields:
        last = self._last
        if last is None or not last.start <= start <= (end := last.start + len(last.values)):
            self._last = last = self._compute(start, stop)
        elif stop > end:
            first, rest = max(last.start, start - self.kept_steps), self._compute(end, stop)
            self._last = last = joined([_cut(last, first, end), rest]) if first < end else rest
        return _cut(last, start, stop)

    def hold(self) -> "View":
        """For a source that is read several times."""
        if np.prod(self.shape) <= HELD_VALUES:
            self._last = joined(list(batches(self)))
        return self

    def _compute(self, start: int, stop: int) -> Fields:
        fields = self._source.read(start, stop)
        return replace(fields, values=self._values(fields)) if self._values else fields


@dataclass(frozen=True)
class Selection:
    """Some steps of a source, as a source."""

    whole: Source
    steps: np.ndarray

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.steps), *self.whole.shape[1:]

    @property
    def timeline(self) -> Timeline:
        return self.whole.timeline.take(self.steps)

    @property
    def periodic(self) -> bool:
        return self.whole.periodic

    @property
    def provenance(self) -> Provenance:
        return provenance_of(self.whole)

    def read(self, start: int, stop: int) -> Fields:
        wanted = self.steps[start:stop]
        runs = np.split(wanted, np.flatnonzero(np.diff(wanted) != 1) + 1)
        return replace(joined([self.whole.read(int(run[0]), int(run[-1]) + 1) for run in runs]), start=start)


@dataclass(frozen=True)
class Cells:
    """Some cells of a source, as a source. `cells` is a map of flat indices, with -1 for a cell that is missing."""

    whole: Source
    cells: np.ndarray
    provenance: Provenance = Provenance()  # noqa: RUF009
    periodic: bool = False

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return *self.whole.shape[:2], self.cells.shape[0], self.cells.shape[1]

    @property
    def timeline(self) -> Timeline:
        return self.whole.timeline

    def read(self, start: int, stop: int) -> Fields:
        # The whole may be far larger than this part of it.
        parts = [
            pick_cells(fields.values, self.cells) for fields in batches(Selection(self.whole, np.arange(start, stop)))
        ]
        return Fields(np.concatenate(parts), None, self.timeline.season[start:stop], start)


def pick_cells(maps: np.ndarray, cells: np.ndarray) -> np.ndarray:
    return np.where(cells >= 0, maps.reshape(*maps.shape[:-2], -1)[..., cells], np.float32("nan"))


def times_of(fields: Fields, source: Source) -> Timeline:
    return source.timeline.take(slice(fields.start, fields.start + len(fields.values)))


def alongside(fields: Fields, source: Source) -> Fields:
    """The same steps of another source."""
    return source.read(fields.start, fields.start + len(fields.values))


def joined(parts: list[Fields]) -> Fields:
    latitudes = [part.latitude for part in parts if part.latitude is not None]
    return Fields(
        np.concatenate([part.values for part in parts]),
        np.concatenate(latitudes) if latitudes else None,
        np.concatenate([part.season for part in parts]),
        parts[0].start,
    )


def _cut(fields: Fields, start: int, stop: int) -> Fields:
    steps = slice(start - fields.start, stop - fields.start)
    latitude = None if fields.latitude is None else fields.latitude[steps]
    return Fields(fields.values[steps], latitude, fields.season[steps], start)
