"""A record on disk, which is written by spans of time or by tiles, and can be read either way.

Tables want all times of a few cells, and files and networks want all cells of a few times. Each piece is one file that
one worker writes: for each of its tiles, (steps, channels, y, x) as float32, and then a checksum.
"""

import os
import tempfile
import uuid
import weakref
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
from pipeline.datasets.tiling import Tile, Window, sides_of, spans_of
from pipeline.errors import Sim2ObsError
from pipeline.parallel.workers import raise_if_abandoned

CHECKED_AT_ONCE = 2**22  # bytes


@dataclass(frozen=True)
class Pieces:
    """As a source, it gives whole maps."""

    folder: Path
    shape: tuple[int, int, int, int]
    timeline: Timeline
    periodic: bool
    provenance: Provenance
    tiles: list[Tile]
    by_tile: bool  # whether a piece is a tile, and not a span
    has_rims: bool = False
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
            values[..., *tile.own] = self.of_tile(number, start, stop, wide=False)
        return Fields(values, None, self.timeline.season[start:stop], start)

    def tile(self, number: int, wide: bool = False) -> Source:
        return _OneTile(self, number, wide)

    def of_tile(self, number: int, start: int, stop: int, wide: bool) -> np.ndarray:
        raise_if_abandoned()
        values = np.empty((stop - start, self.shape[1], *sides_of(self._stored(number))), dtype="f4")
        first, last = self._starts.searchsorted([start, stop - 1], "right") - 1
        for i in range(first, last + 1):
            step = max(start, self.spans[i].start)
            part = values[step - start : self.spans[i].stop - start]
            with disk_faults_reported(self.folder), self._path(number if self.by_tile else i).open("rb") as file:
                file.seek(self._offset(number, self.spans[i], step))
                if file.readinto(part.data) < part.nbytes:
                    raise OSError("a piece is cut short")
        return values if wide or not self.has_rims else values[..., *self.tiles[number].within_wide]

    def write(self, piece: int, source: Source) -> None:
        """`source` is the piece's tile, or has whole maps of which the piece's span is taken."""
        span, numbers = (self.spans[0], [piece]) if self.by_tile else (self.spans[piece], range(len(self.tiles)))
        with written(self._path(piece)) as file:
            for fields in batches(source, span, small=self.by_tile):
                raise_if_abandoned()
                for number in numbers:
                    values = fields.values if self.by_tile else fields.values[..., *self._stored(number)]
                    file.seek(self._offset(number, span, fields.start))
                    file.write(np.ascontiguousarray(values, dtype="f4").data)
            file.write(_checksum(file, file.seek(0, os.SEEK_END)))

    def is_there(self, piece: int) -> bool:
        return self._path(piece).exists()

    def is_whole(self, piece: int) -> bool:
        """Pieces are not forced to the disk, so the crash of a node may have left holes in one."""
        with self._path(piece).open("rb") as file:
            return _checksum(file, file.seek(0, os.SEEK_END) - 4) == file.read()

    def _path(self, piece: int) -> Path:
        return self.folder / f"{piece}.f4"

    def _stored(self, number: int) -> Window:
        return self.tiles[number].wide if self.has_rims else self.tiles[number].own

    def _offset(self, number: int, span: slice, step: int) -> int:
        before = 0 if self.by_tile else self._cells_before[number] * (span.stop - span.start)
        return int(4 * self.shape[1] * (before + prod(sides_of(self._stored(number))) * (step - span.start)))

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.array([span.start for span in self.spans])

    @cached_property
    def _cells_before(self) -> np.ndarray:
        return np.cumsum([0, *(prod(sides_of(self._stored(number))) for number in range(len(self.tiles)))])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"keeps": None}


class _OneTile:
    periodic = False

    def __init__(self, pieces: Pieces, number: int, wide: bool) -> None:
        self._pieces, self._number, self._wide, tile = pieces, number, wide, pieces.tiles[number]
        self.shape = *pieces.shape[:2], *sides_of(tile.wide if wide else tile.own)
        self.timeline = pieces.timeline

    def read(self, start: int, stop: int) -> Fields:
        values = self._pieces.of_tile(self._number, start, stop, self._wide)
        return Fields(values, None, self.timeline.season[start:stop], start)


class Spill:
    """Rows of one shape, which wait in a file without a name between two passes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        with disk_faults_reported(folder):
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write(self, row: int, values: np.ndarray) -> None:
        with disk_faults_reported(self._folder):
            self._file.seek(int(row) * values[0].nbytes)
            self._file.write(values.data)
            self._file.flush()

    def read(self, row: int, shape: tuple[int, ...]) -> np.ndarray:
        values = np.empty(shape, dtype="f4")
        self._file.seek(int(row) * values[0].nbytes)
        self._file.readinto(values.data)
        return values


@contextmanager
def written(path: Path) -> Iterator[BinaryIO]:
    """The file appears whole or not at all, even if two workers write it."""
    aside = path.with_suffix(f".{uuid.uuid4().hex[:8]}.partial")
    try:
        with disk_faults_reported(path.parent):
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
