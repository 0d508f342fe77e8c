"""A record on disk, which is written by spans of time or by tiles, and can be read either way.

Tables want all times of a few cells, and files and networks want all cells of a few times. Each piece is one file that
one worker writes: for each of its tiles, (steps, channels, y, x) as float32, and then a checksum.
"""

import os
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pipeline.datasets.source import Fields, Provenance, Source, Timeline, batches
from pipeline.datasets.tiling import Window, sides_of, spans_of
from pipeline.errors import Sim2ObsError
from pipeline.parallel.workers import raise_if_abandoned

CHECKED_AT_ONCE = 2**22  # bytes


@dataclass(frozen=True)
class Pieces:
    """A record in files, one for each tile or span. As a source, it gives whole maps."""

    folder: Path
    shape: tuple[int, int, int, int]
    timeline: Timeline
    periodic: bool
    provenance: Provenance
    tiles: list[Window]
    by_tile: bool  # whether a piece is a tile, and not a span
    keeps: Any = field(default=None, compare=False)  # what removes the folder when it is collected

    @cached_property
    def spans(self) -> list[slice]:
        return [slice(0, self.shape[0])] if self.by_tile else spans_of(self.shape)

    @property
    def count(self) -> int:
        return len(self.tiles if self.by_tile else self.spans)

    def read(self, start: int, stop: int) -> Fields:
        values = np.empty((stop - start, *self.shape[1:]), dtype="f4")
        for number, tile in enumerate(self.tiles):
            values[..., *tile] = self.of_tile(number, start, stop)
        return Fields(values, None, self.timeline.season[start:stop], start)

    def of_tile(self, number: int, start: int = 0, stop: int | None = None) -> np.ndarray:
        """The values (steps, channels, y, x) of one tile, by default at all steps."""
        raise_if_abandoned()
        stop = stop or self.shape[0]
        values = np.empty((stop - start, self.shape[1], *sides_of(self.tiles[number])), dtype="f4")
        first, last = self._starts.searchsorted([start, stop - 1], "right") - 1
        for i in range(first, last + 1):
            step = max(start, self.spans[i].start)
            part = values[step - start : self.spans[i].stop - start]
            with disk_faults_reported(self.folder), self._path(number if self.by_tile else i).open("rb") as file:
                file.seek(self._offset(number, self.spans[i], step))
                if file.readinto(part.data) < part.nbytes:
                    raise OSError("a piece is cut short")
        return values

    def write(self, piece: int, source: Source) -> None:
        """Write one piece. `source` is its tile, or has whole maps of which its span is taken."""
        span, numbers = (self.spans[0], [piece]) if self.by_tile else (self.spans[piece], range(len(self.tiles)))
        with written(self._path(piece)) as file:
            for fields in batches(source, span):
                raise_if_abandoned()
                for number in numbers:
                    values = fields.values if self.by_tile else fields.values[..., *self.tiles[number]]
                    file.seek(self._offset(number, span, fields.start))
                    file.write(np.ascontiguousarray(values, dtype="f4").data)
            file.write(_checksum(file, file.seek(0, os.SEEK_END)))

    def is_there(self, piece: int) -> bool:
        return self._path(piece).exists()

    def is_whole(self, piece: int) -> bool:
        """Whether a piece's checksum holds. The crash of a node may have left holes in it."""
        with self._path(piece).open("rb") as file:
            return _checksum(file, file.seek(0, os.SEEK_END) - 4) == file.read()

    def _path(self, piece: int) -> Path:
        return self.folder / f"{piece}.f4"

    def _offset(self, number: int, span: slice, step: int) -> int:
        before = 0 if self.by_tile else self._cells_before[number] * (span.stop - span.start)
        return int(4 * self.shape[1] * (before + prod(sides_of(self.tiles[number])) * (step - span.start)))

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.array([span.start for span in self.spans])

    @cached_property
    def _cells_before(self) -> np.ndarray:
        return np.cumsum([0, *(prod(sides_of(tile)) for tile in self.tiles)])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"keeps": None}


@contextmanager
def written(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that appears at `path` whole or not at all, even if two workers write it."""
    aside = path.with_suffix(f".{uuid.uuid4().hex[:8]}.partial")
    try:
        with disk_faults_reported(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
            with aside.open("w+b") as file:
                yield file
            aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


@contextmanager
def disk_faults_reported(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Sim2ObsError(
            f"{folder}: cannot keep the pieces of the work here: {error.strerror or error}. Check the folder's"
            " permissions, space and quota."
        ) from error


def _checksum(file: BinaryIO, length: int) -> bytes:
    found = file.seek(0)
    for start in range(0, length, CHECKED_AT_ONCE):
        found = zlib.crc32(file.read(min(CHECKED_AT_ONCE, length - start)), found)
    return found.to_bytes(4)
