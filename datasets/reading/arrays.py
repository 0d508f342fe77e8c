"""Arrays without named dimensions, in HDF5, .npy and .npz files. Nothing here unpickles."""

import zipfile
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
import xarray as xr
from numpy.lib import format as npy

from pipeline.datasets.reading.lazy import Key, check_declared_size, lazy_variable
from pipeline.errors import DataError

SKIPPED_BYTES = 2**24  # at a time


@dataclass(frozen=True)
class Array:
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Key], np.ndarray]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    chunks: tuple[int, ...] | None = None

    def variable(self, dims: tuple[str, ...], **attrs: str) -> xr.Variable:
        sizes = dict(zip(dims, self.shape, strict=True))
        return lazy_variable(sizes, self.dtype, self.read, {**self.attrs, **attrs}, self.chunks)

    def channel(self, index: int) -> "Array":
        """One channel of an array of steps, channels, y and x."""
        shape, chunks = (sizes and (sizes[0], *sizes[2:]) for sizes in (self.shape, self.chunks))
        return Array(shape or (), self.dtype, lambda key: self.read((key[0], index, *key[1:])), self.attrs, chunks)

    def frames(self) -> "Array":
        """An array of clips, frames and more axes, with its clips one after the other."""
        clips, length, *others = self.shape

        def read(key: Key) -> np.ndarray:
            wanted = np.arange(clips * length)[key[0]]
            first, last = int(wanted.min()) // length, int(wanted.max()) // length
            whole = self.read((slice(first, last + 1), slice(None), *key[1:]))
            return whole.reshape(-1, *whole.shape[2:])[wanted - first * length]

        return Array((clips * length, *others), self.dtype, read, self.attrs)


def hdf5_arrays(path: Path, file: h5py.File) -> dict[str, Array]:
    """Every numeric dataset, by its own name, or with its groups' names where that is not unique."""
    found: dict[str, h5py.Dataset] = {}
    file.visititems(lambda name, item: found.update({name: item}) if isinstance(item, h5py.Dataset) else None)
    uses = Counter(name.rpartition("/")[2] for name in found)
    arrays = {}
    for name, stored in found.items():
        if stored.dtype.kind in "fiu" and stored.shape:
            check_declared_size(path, name, stored.shape)
            leaf = name.rpartition("/")[2]
            attrs = {key: _plain_attribute(value) for key, value in stored.attrs.items()}
            array = Array(stored.shape, stored.dtype, stored.__getitem__, attrs, stored.chunks)
            arrays[leaf if uses[leaf] == 1 else name.replace("/", "_")] = array
    return arrays


def _plain_attribute(value: Any) -> Any:
    value = value.flat[0] if isinstance(value, np.ndarray) and value.size == 1 else value
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def npy_array(path: Path) -> Array:
    with path.open("rb") as file:
        shape, _, dtype = _header(path, path.name, file, path.stat().st_size)
    if dtype.hasobject:
        raise pickle_refused(path)
    # Mapped anew for each read, so that the pages which were read do not stay in memory.
    return Array(shape, dtype, lambda key: np.array(np.load(path, mmap_mode="r", allow_pickle=False)[key]))


def npz_arrays(path: Path, handles: ExitStack) -> dict[str, Array]:
    archive = handles.enter_context(zipfile.ZipFile(path))
    members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    if not members:
        raise DataError(f"{path}: this is a zip archive without NumPy arrays. Unpack it, and name the files in it.")
    arrays = {}
    for member in members:
        stream = handles.enter_context(archive.open(member))
        shape, fortran, dtype = _header(path, member.filename, stream, member.file_size)
        if not dtype.hasobject:
            arrays[member.filename.removesuffix(".npy")] = Array(shape, dtype, _Stream(stream, shape, dtype, fortran))
    if len(arrays) < len(members) and not any(len(array.shape) > 1 for array in arrays.values()):
        raise pickle_refused(path)
    return arrays


def pickle_refused(path: Path) -> DataError:
    return DataError(
        f"{path}: it holds pickled Python objects, which are never loaded because that can run code."
        " Save plain numeric arrays."
    )


def _header(path: Path, name: str, stream: IO[bytes], size: int) -> tuple[tuple[int, ...], bool, np.dtype]:
    read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read(stream)
    check_declared_size(path, name, shape)
    if not dtype.hasobject and size < (needed := stream.tell() + prod(shape) * dtype.itemsize):
        raise DataError(f"{path}: truncated: {name} has {size:,} of its {needed:,} bytes. Copy or download it again.")
    return shape, fortran, dtype


class _Stream:
    """Reads an array in a zip archive by ranges of its first axis. Going back means inflating it from the start."""

    def __init__(self, stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype, fortran: bool) -> None:
        self.stream, self.start = stream, stream.tell()
        self.shape, self.dtype, self.fortran = shape, dtype, fortran
        self.rows, self.block = range(0), np.empty(0)

    def __call__(self, key: Key) -> np.ndarray:
        if self.fortran or not self.shape:
            if not self.block.size:  # a step is scattered over the whole array, so all of it is needed
                self.block = self._values(0, prod(self.shape)).reshape(self.shape, order="F")
            return self.block[key]
        wanted = range(self.shape[0])[key[0]]
        rows = range(wanted, wanted + 1) if isinstance(wanted, int) else range(wanted.start, wanted.stop)
        if rows != self.rows:  # the channels of an array ask for the same rows in turn
            row = prod(self.shape[1:])
            self.rows, self.block = rows, self._values(rows.start * row, len(rows) * row).reshape(-1, *self.shape[1:])
        return self.block[(0 if isinstance(wanted, int) else slice(None, None, wanted.step), *key[1:])]

    def _values(self, first: int, count: int) -> np.ndarray:
        # Forwards by reading: early releases of Python 3.12 and 3.13 seek from wherever another member was last read.
        position = self.start + first * self.dtype.itemsize
        self.stream.seek(min(position, self.stream.tell()))
        while self.stream.read(min(position - self.stream.tell(), SKIPPED_BYTES)):
            pass
        return np.frombuffer(self.stream.read(count * self.dtype.itemsize), self.dtype, count)
