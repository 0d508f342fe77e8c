"""Read and write the maps of a store directly in its file, since HDF5 admits only one thread at a time.

This needs chunks that follow each other without gaps. HDF5 lays them out so if it allocates all at once.
"""

import mmap
import os
from functools import cached_property
from itertools import pairwise, product
from math import prod
from pathlib import Path

import h5py
import numpy as np

from pipeline.datasets.checksums import damaged

CHUNK_SIDE = 64  # training reads patches, so a chunk is a small piece of one step
LAYOUT = h5py.h5f.LIBVER_V110  # the first format that can leave out the index between the chunks
MAPPED_BYTES = 2**25  # at once; what is mapped counts as the process's memory


def create_file(path: Path) -> h5py.File:
    """A new HDF5 file without write buffers, because HDF5 crashes if a full disk keeps it from flushing one."""
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_libver_bounds(LAYOUT, LAYOUT)
    access.set_file_locking(False, False)
    access.set_sieve_buf_size(0)
    access.set_cache(0, 1, 0, 1.0)
    return h5py.File(h5py.h5f.create(os.fsencode(path), h5py.h5f.ACC_TRUNC, fapl=access))


def create_maps(group: h5py.Group, name: str, shape: tuple[int, ...]) -> h5py.Dataset:
    """Allocate an unfilled dataset of float32 maps, and record where in the file its chunks begin."""
    # Chunks of equal size, because HDF5 stores a part-filled one whole.
    sides = [-(-side // -(-side // CHUNK_SIDE)) for side in shape[-2:]]
    at_once = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    at_once.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    maps = group.create_dataset(name, shape, "<f4", chunks=(1, *shape[1:-2], *sides), dcpl=at_once, fill_time="never")
    maps.attrs["offset"] = maps.id.get_chunk_info(0).byte_offset
    if len(shape) == 4:
        counts = (-(-size // side) for size, side in zip(shape[-2:], sides, strict=True))
        group.create_dataset(f"{name}_checksums", (shape[0], *counts), "<u8")
    return maps


def is_in_one_piece(maps: h5py.Dataset) -> bool:
    """Whether the chunks follow each other without gaps. They do not in format 1, or after a tool has repacked them."""
    settings = maps.id.get_create_plist()
    is_plain = maps.chunks and settings.get_alloc_time() == h5py.h5d.ALLOC_TIME_EARLY and not settings.get_nfilters()
    return bool(is_plain and maps.attrs.get("offset") == maps.id.get_chunk_info(0).byte_offset)


class Chunks:
    """Direct access to the chunks of a dataset of (steps, variables, y, x), whose file must stay open."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset, self._grid, self._sides = dataset, dataset.shape[2:], dataset.chunks[2:]
        self._of_step = *(-(-n // side) for n, side in zip(self._grid, self._sides, strict=True)), *dataset.chunks[1:]
        self._step_bytes, self._file = 4 * prod(self._of_step), dataset.file.id.get_vfd_handle()
        self._offset = int(dataset.attrs["offset"])
        self._checksums = dataset.file.get(f"{dataset.name}_checksums")  # earlier releases wrote none

    def write(self, start: int, values: np.ndarray) -> None:
        stored = np.zeros((len(values), *self._of_step), dtype="<f4")
        for there, here in self._parts(slice(None), slice(None)):
            stored[there] = values[here]
        left, offset = stored.data.cast("B"), self._offset + start * self._step_bytes
        while left:
            count = os.pwrite(self._file, left, offset)
            left, offset = left[count:], offset + count
        self._checksums[start : start + len(values)] = _checksums(stored)

    def read(self, steps: np.ndarray, rows: slice, columns: slice) -> np.ndarray:
        """A window of the maps at `steps`, which must be in rising order."""
        if not self._dataset.id.valid:
            raise ValueError("The store is closed.")
        sides = (len(range(size)[part]) for size, part in zip(self._grid, (rows, columns), strict=True))
        values, parts = np.empty((len(steps), self._of_step[2], *sides), dtype="f4"), self._parts(rows, columns)
        starts = np.diff(steps, prepend=-2) > 1
        starts[:: max(MAPPED_BYTES // self._step_bytes, 1)] = True
        for first, stop in pairwise(np.flatnonzero(np.r_[starts, True]).tolist()):
            stored = self._mapped(int(steps[first]), stop - first)
            for there, here in parts:
                self._verify(stored[there[:3]], (slice(steps[first], steps[first] + len(stored)), *there[1:3]))
                values[first:stop][here] = stored[there]
        return values

    @cached_property
    def _expected(self) -> tuple[np.ndarray, np.ndarray]:
        """Each chunk's checksum, and whether it has been found to hold."""
        return self._checksums[:], np.zeros(self._checksums.shape, bool)

    def _verify(self, chunks: np.ndarray, place: tuple) -> None:
        if self._checksums is not None and not self._expected[1][place].all():
            if not np.array_equal(_checksums(chunks), self._expected[0][place]):
                raise damaged(self._dataset.file.filename, "some of its maps are not as they were written")
            self._expected[1][place] = True

    def _mapped(self, step: int, count: int) -> np.ndarray:
        skipped = (offset := self._offset + step * self._step_bytes) % mmap.ALLOCATIONGRANULARITY
        mapped = mmap.mmap(self._file, skipped + count * self._step_bytes, prot=mmap.PROT_READ, offset=offset - skipped)
        return np.frombuffer(mapped, "<f4", offset=skipped).reshape(count, *self._of_step)

    def _parts(self, rows: slice, columns: slice) -> list[tuple[tuple, tuple]]:
        """For each chunk that the window touches, where its cells are in the file's steps and in the window's."""
        axes = map(_cut, (rows, columns), self._grid, self._sides)
        return [(np.s_[:, i, j, :, y, x], np.s_[:, :, to_y, to_x]) for (i, y, to_y), (j, x, to_x) in product(*axes)]


def _checksums(chunks: np.ndarray) -> np.ndarray:
    """The sum of each chunk's words. HDF5's own checksums would stand between the chunks."""
    return chunks.view("<u4").sum(axis=(-3, -2, -1), dtype="u8")


def _cut(part: slice, size: int, side: int) -> list[tuple[int, slice, slice]]:
    first, stop, _ = part.indices(size)
    spans = ((i, max(first, i * side), min(stop, (i + 1) * side)) for i in range(first // side, -(-stop // side)))
    return [(i, slice(low - i * side, high - i * side), slice(low - first, high - first)) for i, low, high in spans]
