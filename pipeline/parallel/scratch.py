"""A folder of records in pieces. Asked for a record, it has the workers make those pieces that it lacks."""

import logging
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from math import prod
from pathlib import Path
from typing import TypeVar

from pipeline.datasets.source import Fields, Source, batch_steps, batches, provenance_of
from pipeline.datasets.tiling import Window, sides_of, spans_of
from pipeline.parallel.pieces import Pieces, disk_faults_reported
from pipeline.parallel.workers import current_workers, raise_if_abandoned

log = logging.getLogger(__name__)

T = TypeVar("T")

PLAIN_COPIES, NETWORK_COPIES = 8, 40  # of a batch, while it is read and written, and in a network
# Of all channels of a tile, and of the one that is being worked on.
ADJUSTING_COPIES, FITTING_COPIES = (5, 10), (3, 8)
TABLE_BYTES, TABLE_COPIES = 8000, 10  # of one cell, hour and channel, likewise


class Scratch:
    """A folder for the records that one piece of work passes from round to round."""

    def __init__(self, kept: str | None = None, is_local: bool = False) -> None:
        """A folder named `kept` is there for a later call to go on. Without a name, it ends with this object."""
        self.workers = current_workers().local if is_local else current_workers()
        parent = self.workers.folder or Path(tempfile.gettempdir())
        self.folder = parent / (kept or f"sim2obs-{uuid.uuid4().hex}")
        if not kept:
            with disk_faults_reported(parent):
                self.folder.mkdir(parents=True, mode=0o700)
            weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        self._finished: set[Path] = set()

    def planned(self, name: str, like: Source, tiles: list[Window], by_tile: bool = False, channels: int = 0) -> Pieces:
        """A record that has yet to be made, with the steps and cells of `like`."""
        shape, about = (like.shape[0], channels or like.shape[1], *like.shape[2:]), (like.periodic, provenance_of(like))
        return Pieces(self.folder / name, shape, like.timeline, *about, tiles, by_tile, keeps=self)

    def make(self, title: str, pieces: Pieces, source_of: Callable[[int], Source], bytes_each: int) -> Pieces:
        """Have the workers write the pieces that are lacking. They call `source_of` with the number of each."""
        if lacking := self._lacking(title, pieces):
            self.workers.map(title, _write, (pieces, source_of), lacking, bytes_each)
            self._finished.add(pieces.folder)
        return pieces

    def is_finished(self, title: str, pieces: Pieces) -> bool:
        return all(map(pieces.is_there, range(pieces.count))) and not self._lacking(title, pieces)

    def drop(self, pattern: str, kept: str = "") -> None:
        """Delete the records whose names match `pattern`, except `kept`."""
        for folder in set(self.folder.glob(pattern)) - {self.folder / kept}:
            self._finished.discard(folder)
            shutil.rmtree(folder, ignore_errors=True)

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _lacking(self, title: str, pieces: Pieces) -> list[int]:
        if pieces.folder in self._finished:
            return []
        there = list(filter(pieces.is_there, range(pieces.count)))
        is_whole = self.workers.map("Checking pieces", Pieces.is_whole, pieces, there, 0)
        if whole := {piece for piece, is_so in zip(there, is_whole, strict=True) if is_so}:
            log.info("%s: %d of %d pieces were finished before.", title, len(whole), pieces.count)
        if len(whole) == pieces.count:
            self._finished.add(pieces.folder)
        return [piece for piece in range(pieces.count) if piece not in whole]


def bytes_for_maps(source: Source, copies: int = PLAIN_COPIES) -> int:
    """The memory of work that holds so many copies of a batch of whole maps."""
    return 4 * copies * min(batch_steps(source), source.shape[0]) * prod(source.shape[1:])


def bytes_for_tile(shape: tuple[int, ...], tiles: Sequence[Window], hours: int, copies: tuple[int, int]) -> int:
    """The memory of work on all steps and channels of the largest tile, with its tables."""
    steps, channels = shape[:2]
    by_cell = 4 * steps * (copies[0] * channels + copies[1]) + TABLE_BYTES * hours * (channels + TABLE_COPIES)
    return by_cell * max(prod(sides_of(tile)) for tile in tiles)


def for_each_batch(title: str, source: Source, work: Callable[[Fields], T]) -> list[T]:
    """`work` of each batch of `source`, in order. The workers share its spans."""
    spans = spans_of(source.shape)
    by_span = current_workers().map(title, partial(_of_batches, work), source, spans, bytes_for_maps(source))
    return [result for results in by_span for result in results]


def _of_batches(work: Callable[[Fields], T], source: Source, span: slice) -> list[T]:
    results = []
    for fields in batches(copy(source), span):
        raise_if_abandoned()
        results.append(work(fields))
    return results


def _write(shared: tuple[Pieces, Callable[[int], Source]], piece: int) -> None:
    shared[0].write(piece, shared[1](piece))
