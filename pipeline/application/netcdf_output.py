"""Write adapted fields into CF NetCDF files, piece by piece."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr

from pipeline.application.coordinates import SECONDS
from pipeline.application.intake import Result
from pipeline.application.metadata import CONVENTIONS, mended_attributes, storable
from pipeline.application.skeletons import Skeleton, Slot
from pipeline.datasets.reading.formats import damage_reported
from pipeline.datasets.reading.times import decode
from pipeline.datasets.source import BATCH_VALUES

FILL = np.float32(1e20)
COMPRESSION: dict[str, Any] = {"compression": "zlib", "complevel": 1, "shuffle": True}
CHUNK_VALUES = 2**20
_WIDER_TYPES = {"b1": "i1", "f2": "f4"}  # for those that NetCDF lacks


def create(path: Path, skeleton: Skeleton, attrs: Mapping[str, Any]) -> None:
    """A file with all of `skeleton`'s coordinates, and its variables still empty."""
    coordinates = _with_cf_time(skeleton)
    # NetCDF 4 fails on a variable that shares its name with its second dimension, as time_bnds may.
    clashes = {name: f"{name}_dim" for name, variable in coordinates.items() if name in variable.dims[1:]}
    for variable in coordinates.values():
        variable.dims = tuple(clashes.get(str(dim), dim) for dim in variable.dims)
    slots = skeleton.slots.values()
    sizes = {dim: size for slot in slots for dim, size in slot.sizes.items()}
    sizes |= {str(dim): size for variable in coordinates.values() for dim, size in variable.sizes.items()}
    # NCO joins files along an unlimited dimension.
    unlimited = skeleton.rows.dim if all(next(iter(slot.sizes)) == skeleton.rows.dim for slot in slots) else None
    with writing(), netCDF4.Dataset(path, "w") as file:
        file.setncatts(storable({"title": "Fields from sim2obs", **attrs, "Conventions": CONVENTIONS}))
        for dim, size in sizes.items():
            file.createDimension(dim, None if dim == unlimited else size)
        for name, variable in coordinates.items():
            _copy(file, name, variable, mended_attributes(name, coordinates), skeleton.rows.pieces[0].file)
        for name, slot in skeleton.slots.items():
            chunks = _chunks(slot.sizes, slot.space)
            stored = file.createVariable(
                name, slot.dtype, tuple(slot.sizes), fill_value=FILL, chunksizes=chunks, **COMPRESSION
            )
            stored.setncatts(storable(slot.attrs))


def fill(outputs: Mapping[Path, Mapping[str, Slot]], results: Iterable[Result]) -> None:
    """Only the files that the latest steps went to are open."""
    paths = list(outputs)
    firsts, lasts = np.array([next(iter(slots.values())).steps[[0, -1]] for slots in outputs.values()]).T
    files: dict[Path, netCDF4.Dataset] = {}
    try:
        for result in results:
            needed = [paths[i] for i in np.flatnonzero((firsts <= result.steps[-1]) & (lasts >= result.steps[0]))]
            maps = {name: np.where(np.isnan(values), FILL, values) for name, values in result.maps.items()}
            with writing():
                for path in needed:
                    if path not in files:
                        files[path] = _reopen(path)
                    for name, slot in outputs[path].items():
                        slot.put(files[path].variables[name], result.member, result.steps, maps[name])
                    if slot.steps[-1] <= result.steps[-1]:
                        files.pop(path).close()
    finally:
        with writing():
            for file in files.values():
                file.close()


@contextmanager
def writing() -> Iterator[None]:
    """The NetCDF library reports a full disk as a RuntimeError."""
    try:
        yield
    except RuntimeError as error:
        raise OSError(str(error)) from error


def _reopen(path: Path) -> netCDF4.Dataset:
    file = netCDF4.Dataset(path, "a")
    file.set_auto_maskandscale(False)
    for variable in file.variables.values():
        if variable.ndim > 1:
            variable.set_var_chunk_cache(4 * CHUNK_VALUES)  # chunks are written whole, and once
    return file


def _chunks(sizes: Mapping[Any, int], space: Iterable[Any]) -> list[int]:
    """One map, or a band of it if it is large."""
    chunks = {dim: size if dim in space else 1 for dim, size in sizes.items()}
    widest = max(chunks, key=chunks.__getitem__)
    chunks[widest] = -(-chunks[widest] // -(-prod(chunks.values()) // CHUNK_VALUES))
    return list(chunks.values())


def _copy(file: netCDF4.Dataset, name: str, variable: xr.Variable, attrs: dict[str, Any], origin: str) -> None:
    is_text = variable.dtype.kind in "OUT"
    code = variable.dtype.str[1:]
    dtype: Any = str if is_text else _WIDER_TYPES.get(code, code)
    packed: dict[str, Any] = {}
    if variable.ndim > 1 and not is_text:
        packed = COMPRESSION | {"chunksizes": _chunks(variable.sizes, variable.dims[-2:])}
    stored = file.createVariable(
        name, dtype, tuple(map(str, variable.dims)), fill_value=attrs.pop("_FillValue", None), **packed
    )
    stored.setncatts(attrs)
    stored.set_auto_maskandscale(False)
    if packed:
        stored.set_var_chunk_cache(4 * CHUNK_VALUES)
    size = max(1, BATCH_VALUES // prod(variable.shape[1:]))
    slabs = [slice(i, min(i + size, len(variable))) for i in range(0, len(variable), size)] if variable.ndim else [...]
    for slab in slabs:
        with damage_reported(origin):
            values = variable[slab].values
        stored[slab] = values.astype(object) if is_text else values


def _with_cf_time(skeleton: Skeleton) -> dict[str, xr.Variable]:
    """NumPy's dates and ICON's dates as digits mean nothing to CF tools. ICON's move to mid-interval."""
    coordinates = {str(name): variable.to_base_variable() for name, variable in skeleton.coordinates.variables.items()}
    for name, variable in list(coordinates.items()):
        if variable.dtype.kind == "M":
            about = {"standard_name": "time", "units": SECONDS, "calendar": "proleptic_gregorian"}
            coordinates[name] = xr.Variable(
                variable.dims, np.round(decode(variable).days * 86400).reshape(variable.shape), about
            )
        elif " as %Y" in str(variable.attrs.get("units")) and skeleton.rows.times.known:
            seconds = np.round(skeleton.rows.times.days * 86400).reshape(variable.shape)
            about = {"standard_name": "time", "units": SECONDS, "calendar": skeleton.rows.times.calendar}
            coordinates[name] = xr.Variable(variable.dims, seconds, about)
            coordinates.pop(variable.attrs.get("bounds", ""), None)
    return coordinates
