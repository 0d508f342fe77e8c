"""Sources that are computed from others as they are read."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pipeline.datasets.source import BATCH_VALUES, Fields, Provenance, Source, Timeline, Windowed, provenance_of

KEPT_VALUES = 2**17  # so that clips which overlap are converted once

Converter = Callable[[np.ndarray, Timeline], np.ndarray]


class View:
    """A source that applies `values` to each batch of another. Overlapping reads compute a step only once."""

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
        parts = [self.whole.read(int(run[0]), int(run[-1]) + 1) for run in runs]
        return replace(parts[0] if len(parts) == 1 else joined(parts), start=start)


class Converted:
    """A source whose values are converted by place and time, and so on whole maps. A window is cut afterwards."""

    def __init__(self, whole: Source, convert: Converter) -> None:
        self.shape, self.timeline, self.periodic = whole.shape, whole.timeline, whole.periodic
        self._maps = View(whole, lambda fields: convert(fields.values, times_of(fields, whole)))
        self._maps.kept_steps = KEPT_VALUES // int(np.prod(whole.shape[1:]))

    def read(self, start: int, stop: int, rows: slice = slice(None), columns: slice = slice(None)) -> Fields:
        fields = self._maps.read(start, stop)
        return Fields(fields.values[..., rows, columns], None, fields.season, start)


class Cells:
    """Some cells of a source, as a source. `cells` is a map of flat indices, with -1 for a cell that is missing."""

    def __init__(self, whole: Windowed, cells: np.ndarray, provenance: Provenance, periodic: bool) -> None:
        self._whole, self.timeline, self.provenance, self.periodic = whole, whole.timeline, provenance, periodic
        self.shape = *whole.shape[:2], cells.shape[0], cells.shape[1]
        y, x = np.divmod(np.where(cells >= 0, cells, max(cells.max(), 0)), whole.shape[3])
        self._window = slice(y.min(), y.max() + 1), slice(x.min(), x.max() + 1)
        height, width = np.ptp(y) + 1, np.ptp(x) + 1
        self._cells = np.where(cells >= 0, (y - y.min()) * width + x - x.min(), -1)
        self._is_window = np.array_equal(self._cells, np.arange(height * width).reshape(height, width))
        # The window may be far larger than the cells that are taken from it.
        self._steps = max(1, BATCH_VALUES // (whole.shape[1] * height * width))

    def read(self, start: int, stop: int) -> Fields:
        if self._is_window:
            values = self._whole.read(start, stop, *self._window).values
        else:
            parts = (
                self._whole.read(i, min(i + self._steps, stop), *self._window) for i in range(start, stop, self._steps)
            )
            values = np.concatenate([pick_cells(fields.values, self._cells) for fields in parts])
        return Fields(values, None, self.timeline.season[start:stop], start)


def pick_cells(maps: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The `cells` of each map, given as flat indices. The index -1 gives NaN."""
    picked = maps.reshape(*maps.shape[:-2], -1).take(cells, axis=-1)
    return picked if (cells >= 0).all() else np.where(cells >= 0, picked, np.float32("nan"))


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
