"""Arrays without named dimensions, in HDF5, .npy and .npz files and bare Zarr stores. Nothing here unpickles."""

import threading
import zipfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import prod
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
import xarray as xr
from numpy.lib import format as npy

from pipeline.datasets.io.axes import POSITION_NAMES
from pipeline.datasets.io.blocks import block_rows, check_declared_size, lazy_rows
from pipeline.datasets.io.damage import damage_reported, pickle_refused
from pipeline.datasets.io.naming import named_after, same_name
from pipeline.errors import DataError

SKIPPED_BYTES = 2**24  # at a time
_DIMS = {2: ("y", "x"), 3: ("time", "y", "x"), 4: ("time", "level", "y", "x")}
_ONE_READER = threading.Lock()  # of an archive, whose streams have a position


def unnamed(path: Path, read: Callable[[slice], Any], like: Any, attrs: Any = None) -> xr.Variable:
    """A lazy variable whose rows come from `read`. `like` has its shape and type, and perhaps its stored chunks."""
    dtype, stored_rows = like.dtype.newbyteorder("="), (getattr(like, "chunks", None) or [1])[0]
    guarded = damage_reported(path)(lambda rows: np.array(read(rows), dtype))
    values = lazy_rows(guarded, like.shape, dtype, block_rows(prod(like.shape[1:]), stored_rows))
    return xr.Variable([f"axis_{axis}" for axis in range(values.ndim)], values, attrs)


def of_hdf5(path: Path, file: h5py.File) -> dict[str, xr.Variable]:
    """Every numeric dataset, by its own name, or with its groups' names where that is not unique."""

    def read(name: str, rows: slice) -> np.ndarray:
        with h5py.File(path, "r") as reopened:
            return reopened[name][rows]

    found: dict[str, h5py.Dataset] = {}
    file.visititems(lambda name, item: found.update({name: item}) if isinstance(item, h5py.Dataset) else None)
    uses, arrays = Counter(name.rpartition("/")[2] for name in found), {}
    for name, stored in found.items():
        if stored.dtype.kind in "fiu" and stored.shape:
            check_declared_size(path, name, stored.shape)
            leaf, attrs = name.rpartition("/")[2], {key: _plain(value) for key, value in stored.attrs.items()}
            arrays[leaf if uses[leaf] == 1 else name.replace("/", "_")] = unnamed(
                path, partial(read, name), stored, attrs
            )
    return arrays


def _plain(attribute: Any) -> Any:
    value = attribute.flat[0] if isinstance(attribute, np.ndarray) and attribute.size == 1 else attribute
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def of_npy(path: Path) -> xr.Variable:
    with path.open("rb") as file:
        like, _ = _header(path, path.name, file, path.stat().st_size)
    if like.dtype.hasobject:
        raise pickle_refused(path)
    # Mapped anew for each read, so that the pages which were read do not stay in memory.
    return unnamed(path, lambda rows: np.load(path, mmap_mode="r", allow_pickle=False)[rows], like)


def of_npz(path: Path) -> dict[str, xr.Variable]:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        if not (members := [member for member in archive.infolist() if member.filename.endswith(".npy")]):
            raise DataError(f"{path}: this is a zip archive without NumPy arrays. Unpack it, and name the files in it.")
        for member in members:
            with archive.open(member) as stream:
                like, fortran = _header(path, member.filename, stream, member.file_size)
                reopened = xr.backends.CachingFileManager(_open_member, path, member.filename)
                read = partial(_inflated, reopened, stream.tell(), like, fortran)
            if not like.dtype.hasobject:
                arrays[member.filename.removesuffix(".npy")] = unnamed(path, read, like)
    if len(arrays) < len(members) and not any(array.ndim > 1 for array in arrays.values()):
        raise pickle_refused(path)
    return arrays


def _open_member(path: Path, name: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:  # the file stays open for as long as the member does
        return archive.open(name)


def _header(path: Path, name: str, stream: IO[bytes], size: int) -> tuple[np.ndarray, bool]:
    """A stand-in with the array's shape and type, and whether the array is in Fortran order."""
    read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read(stream)
    check_declared_size(path, name, shape)
    if not dtype.hasobject and size < (needed := stream.tell() + prod(shape) * dtype.itemsize):
        raise DataError(f"{path}: truncated: {name} has {size:,} of its {needed:,} bytes. Copy or download it again.")
    return np.broadcast_to(np.empty((), dtype), shape or (1,)), fortran


def _inflated(reopened: Any, start: int, like: np.ndarray, fortran: bool, rows: slice) -> np.ndarray:
    """Some rows of an array in a zip archive. One in Fortran order has to be read whole."""
    wanted, position = (like, start) if fortran else (like[rows], start + like[: rows.start].nbytes)
    with _ONE_READER, reopened.acquire_context() as stream:
        stream.seek(min(position, stream.tell()))
        while stream.read(min(position - stream.tell(), SKIPPED_BYTES)):
            pass  # not by seeking, which early releases of Python 3.12 and 3.13 get wrong
        values = np.frombuffer(stream.read(wanted.nbytes), like.dtype)
    return values.reshape(like.shape, order="F")[rows] if fortran else values.reshape(wanted.shape)


def with_axes(path: Path, arrays: Mapping[str, xr.Variable], names: Sequence[str]) -> xr.Dataset:
    """Name the axes of bare arrays: (y, x), (time, y, x), (time, variable, y, x), or clips of those.

    `names` are given to the channels of an array that has no name.
    """
    if len(of_clips := [array for array in arrays.values() if array.ndim == 5]) == 1:
        return _clips(path, of_clips[0], arrays.get("label"), names)
    coordinates = {name: array for name, array in arrays.items() if _axis_of(name) and array.ndim in (1, *_DIMS)}
    fields = {name: array for name, array in arrays.items() if name not in coordinates and array.ndim in _DIMS}
    if len(fields) == 1:
        ((name, array),) = fields.items()
        if name in ("", "arr_0") or (array.ndim == 4 and not same_name(name, names)):
            fields = _channels(path, array, names)
    vectors = {_axis_of(name): len(array) for name, array in coordinates.items() if array.ndim == 1}
    lengths = dict(vectors)
    for name, array in (fields | coordinates).items():
        axes = _DIMS.get(array.ndim, (_axis_of(name),))
        if array.shape[-2:] == (vectors.get("x"), vectors.get("y")) and vectors["x"] != vectors["y"]:
            axes = (*axes[:-2], "x", "y")
        array.dims = [
            d if lengths.setdefault(d, n) == n else f"{d}_{n}" for d, n in zip(axes, array.shape, strict=True)
        ]
    return xr.Dataset(fields | coordinates)


def _clips(path: Path, array: xr.Variable, labels: xr.Variable | None, names: Sequence[str]) -> xr.Dataset:
    clips, length, variables, _, width = array.shape
    if width <= 4 < variables:
        raise DataError(
            f"{path}: its clips of shape {array.shape} seem to have their channels last. Save them with the axes"
            " (clip, time, variable, y, x)."
        )
    frames = xr.Variable(_DIMS[4], array.data.reshape(-1, *array.shape[2:]), array.attrs)
    about = {"clip": np.arange(clips)}
    if labels is not None and labels.shape == (clips,):
        about["label"] = labels.values
    return xr.Dataset(_channels(path, frames, names) | {k: ("time", v.repeat(length)) for k, v in about.items()})


def _axis_of(coordinate: str) -> str:
    """The axis, y, x or time, that a coordinate of this name runs along. Empty for any other name."""
    fitting = (axis for axis, name in zip("yx", POSITION_NAMES.values(), strict=True) if name.fullmatch(coordinate))
    return next(fitting, "time" if coordinate.lower() == "time" else "")


def _channels(path: Path, array: xr.Variable, names: Sequence[str]) -> dict[str, xr.Variable]:
    channels = [array[:, index] for index in range(array.shape[1])] if array.ndim == 4 else [array]
    if len(channels) == 1 and names and (name := named_after(path, names)):
        return {name: channels[0]}
    if names and len(names) != len(channels):
        raise DataError(
            f"{path}: its array of shape {array.shape} holds {len(channels)} variable(s), not the {len(names)} of"
            f" {', '.join(names)}. The axes must be (time, variable, y, x), or each file named after its variable."
        )
    default = ["field"] if len(channels) == 1 else [f"field{index}" for index in range(len(channels))]
    return dict(zip(names or default, channels, strict=True))
