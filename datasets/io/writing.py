"""Compute lazy outputs into CF NetCDF files, Zarr stores or memory.

xarray lays the files out. Their blocks are then computed in the order of the results that they come from, because a
model is quickest, and needs the least memory, when it goes through one member at a time from start to end.
"""

import logging
import operator
import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from functools import partial
from importlib import import_module
from math import prod
from pathlib import Path
from typing import Any, TypeVar

import dask.array as da
import h5py
import netCDF4
import numpy as np
import xarray as xr

from pipeline.datasets.io.axes import position_kind, referenced
from pipeline.datasets.io.blocks import Blocks
from pipeline.datasets.io.damage import needs_extra
from pipeline.datasets.io.deflating import write_chunks
from pipeline.datasets.io.journal import Journal
from pipeline.datasets.io.times import SECONDS, decode
from pipeline.datasets.io.units import conversion

log = logging.getLogger(__name__)

CONVENTIONS = "CF-1.9"
RESULTS = "results"  # begins the names of the dask arrays that set the order
FILL = 1e20
SMALLEST_CHUNK, LARGEST_CHUNK = 2**14, 2**20  # values
_NOT_FOR_COORDINATES = ("_FillValue", "missing_value", "valid_range", "valid_min", "valid_max", "actual_range")
_HDF5_OWN = ("CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST")

Name = TypeVar("Name")
Progress = Callable[[int], AbstractContextManager[Callable[[], None]]]  # of so many blocks; it is told of each


def for_python(output: xr.Dataset, lazy: bool) -> xr.Dataset:
    """An output as xarray would open it from a file, with the auxiliary coordinates marked as such."""
    pending = {} if lazy else {name: v.data for name, v in output.variables.items() if v.chunks}
    arrays = {name: np.empty(values.shape, values.dtype) for name, values in pending.items()}
    blocks = Blocks(list(pending.values()))
    for name, key, region in _in_order(pending, blocks):
        (arrays[name][region],) = blocks.compute([key])
    fields = output.encoding["fields"]
    own = {k: v.copy(k not in fields, arrays.get(k)) for k, v in output.variables.items()}
    pointed_at = [name for field in fields for name in own[field].attrs.pop("coordinates", "").split()]
    result = xr.Dataset(own, attrs=output.attrs).set_coords([*pointed_at, *output.coords])
    result.encoding = {"fields": fields}
    return result if lazy else result.load()


def write(
    outputs: Mapping[Path, xr.Dataset],
    threads: int = 1,
    progress: Progress = lambda _: nullcontext(lambda: None),
    journal_path: Path | None = None,
) -> None:
    """Write each output to its path. Its encoding names the `fields`; all other variables describe those.

    With a journal, the files that a killed call has left are continued. They are read back at the end, and if the
    kill has damaged one, all are written anew.
    """
    made = {path: _conforming(each, each.encoding["fields"], _is_zarr(path)) for path, each in outputs.items()}
    lazy = {(path, str(name)): v.data for path, each in made.items() for name, v in each.variables.items() if v.chunks}
    blocks, journal = Blocks(list(lazy.values())), Journal(journal_path)
    todo = _in_order(lazy, blocks)

    def fill() -> None:
        lacking = [number for number in range(len(todo)) if number not in journal.blocks]
        with progress(len(lacking)) as one_done:
            for number in lacking:
                (path, name), key, region = todo[number]
                (values,) = blocks.compute([key])
                is_deflated = "zlib" in made[path].variables[name].encoding and name not in made[path].dims
                put = _put_zarr if _is_zarr(path) else partial(_put_deflated, threads) if is_deflated else _put_netcdf
                put(path, name, region, values)
                journal.add(number, values)
                one_done()

    if journal.blocks and all(map(Path.exists, made)):
        log.info("Writing: %d of %d blocks were finished before.", len(journal.blocks), len(todo))
        with suppress(OSError, RuntimeError, KeyError, ValueError):  # as the libraries report damage
            fill()
            if all(journal.holds(i, _stored(*place, region)) for i, (place, _, region) in enumerate(todo)):
                return
        log.warning("The unfinished output was damaged, and is written anew.")
    journal.clear()
    for path, output in made.items():
        if _is_zarr(path):
            _lay_out_zarr(path, output)
        else:
            path.unlink(missing_ok=True)  # it may be a link to a finished output
            _lay_out_netcdf(path, output, outputs[path].encoding.get("time"))
    fill()


def _in_order(arrays: Mapping[Name, da.Array], blocks: Blocks) -> list[tuple[Name, Any, Any]]:
    """The array, the dask key and the region of each block, in the order of the results that they come from."""
    todo = []
    for name, values in arrays.items():
        for index, region in zip(np.ndindex(values.numblocks), da.core.slices_from_chunks(values.chunks), strict=True):
            key = values.name, *index
            needs = [k[:2] for k in blocks.tasks([key]) if str(k[0]).startswith(RESULTS)]
            todo.append((min(needs, default=()), name, key, region))
    return [each[1:] for each in sorted(todo, key=operator.itemgetter(0))]


def _is_zarr(path: Path) -> bool:
    return path.suffix.lower() == ".zarr"


def _stored(path: Path, name: str, region: Any) -> np.ndarray:
    if _is_zarr(path):
        return np.asarray(import_module("zarr").open_array(path / name, mode="r")[region])
    with h5py.File(path, "r", locking=False) as file:
        return file[name][region]


def _lay_out_netcdf(path: Path, output: xr.Dataset, time: str | None) -> None:
    # NCO joins files along an unlimited dimension.
    is_first = all(v.dims[0] == time for v in output.data_vars.values() if time in v.dims) and time in output.dims
    # Text becomes characters, as in the classic data model. The library's classic mode crashes on a full disk.
    owners: list[Any] = [output, *output.variables.values()]
    for owner in owners:
        owner.attrs = {key: _characters(value) for key, value in owner.attrs.items()}
    for variable in (each for each in output.variables.values() if each.dtype.kind in "OU"):
        variable.encoding["dtype"] = "S1"
    with _full_disk_reported(), closing(xr.backends.NetCDF4DataStore.open(str(path), mode="w")) as store:
        output.dump_to_store(store, unlimited_dims=[time] if is_first else [])  # it leaves what is lazy empty


def _characters(attribute: Any) -> Any:
    return attribute.encode(errors="replace") if isinstance(attribute, str) and not attribute.isascii() else attribute


def _put_netcdf(path: Path, name: str, region: Any, values: np.ndarray) -> None:
    with _full_disk_reported(), xr.backends.netCDF4_.NETCDF4_PYTHON_LOCK, netCDF4.Dataset(path, "a") as file:
        file[name].set_auto_maskandscale(False)
        fill = getattr(file[name], "_FillValue", np.nan) if values.dtype.kind == "f" else None
        file[name][region] = values if fill is None else np.where(np.isnan(values), fill, values)


def _put_deflated(threads: int, path: Path, name: str, region: Any, values: np.ndarray) -> None:
    with _full_disk_reported(), h5py.File(path, "r+", locking=False, rdcc_nbytes=0) as file:
        write_chunks(file[name], region, values, threads)


def _lay_out_zarr(path: Path, output: xr.Dataset) -> None:
    needs_extra(path, "writing Zarr", "zarr", "pip install 'zarr>=3.0.8'")
    output.to_zarr(path, mode="w", zarr_format=2, consolidated=True, compute=False, safe_chunks=False)


def _put_zarr(path: Path, name: str, region: Any, values: np.ndarray) -> None:
    import_module("zarr").open_array(path / name, mode="r+")[region] = values


@contextmanager
def _full_disk_reported() -> Iterator[None]:
    """Raise an OSError for a full disk, which the NetCDF library reports as a RuntimeError."""
    try:
        yield
    except RuntimeError as error:
        raise OSError(str(error)) from error


def _conforming(output: xr.Dataset, fields: Sequence[str], is_zarr: bool) -> xr.Dataset:
    """The output with the types, attributes and encodings that CF and the file format require."""
    variables, time = _with_cf_time(output), output.encoding.get("time")
    # NetCDF 4 fails on a variable that shares its name with its second dimension, as time_bnds may.
    clashes = {name: f"{name}_dim" for name, variable in variables.items() if name in variable.dims[1:]}
    made = {}
    for name, variable in variables.items():
        is_field = name in fields and variable.dtype.kind == "f"
        values: Any = variable.data
        values = np.int32(0) if "grid_mapping_name" in variable.attrs and variable.dtype.kind == "S" else values
        values = values.astype("f4") if values.dtype == "f2" else values
        values = np.char.decode(values, errors="replace") if values.dtype.kind == "S" else values
        values = values if is_zarr else _classic(values)
        attrs = storable(variable.attrs) if name in fields else _mended_attributes(name, variables)
        encoding: dict[str, Any] = {} if "_FillValue" in attrs else {"_FillValue": None}
        encoding |= {"_FillValue": np.nan if is_zarr else values.dtype.type(FILL)} if is_field else {}
        if variable.ndim > 1 and values.dtype.kind in "fiu":
            chunks = _chunks(variable, time, LARGEST_CHUNK if is_zarr else SMALLEST_CHUNK)
            encoding |= (
                {"chunks": chunks} if is_zarr else {"zlib": True, "shuffle": True, "complevel": 1, "chunksizes": chunks}
            )
        made[name] = xr.Variable([clashes.get(str(dim), dim) for dim in variable.dims], values, attrs, encoding)
    return xr.Dataset(made, attrs=storable({"title": "Fields from sim2obs", **output.attrs, **_issued(output.attrs)}))


def _issued(attrs: Mapping[Any, Any]) -> dict[str, str]:
    """The attributes that identify a new file. The first line of its history is ours, and gets the time."""
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    history = f"{now} {attrs.get('history', 'sim2obs')}"
    return {"Conventions": CONVENTIONS, "creation_date": now, "tracking_id": str(uuid.uuid4()), "history": history}


def _classic(values: Any) -> Any:
    """The array in a type of the classic data model, which has no unsigned integers and none of 64 bits."""
    if values.dtype.kind != "u" and values.dtype != "i8":
        return values
    fits = values.itemsize < 4 or (not isinstance(values, da.Array) and np.array_equal(values, values.astype("i4")))
    return values.astype("i4" if fits else "f8")


def _chunks(variable: xr.Variable, time: str | None, fewest: int) -> tuple[int, ...]:
    """A variable's chunk sizes: one map, or a band of a large map, or several small maps in a row."""
    space = [dim for dim in variable.dims if dim != time and not str(dim).endswith("member")][-2:]
    chunks = {dim: size if dim in space else 1 for dim, size in variable.sizes.items()}
    widest, values = max(chunks, key=chunks.__getitem__), prod(chunks.values())
    chunks[widest] = -(-chunks[widest] // -(-values // LARGEST_CHUNK))
    return tuple(min(max(fewest // values, 1), variable.sizes[d]) if d == time else n for d, n in chunks.items())


def _with_cf_time(output: xr.Dataset) -> dict[str, xr.Variable]:
    """The variables, with NumPy's dates and ICON's dates as CF times. ICON's move to the middle of their interval."""
    variables = {str(name): variable for name, variable in output.variables.items()}
    for name, variable in list(variables.items()):
        is_icon = " as %Y" in str(variable.attrs.get("units")) and output.encoding["times"].known
        if is_icon or variable.dtype.kind == "M":
            times = output.encoding["times"] if is_icon else decode(variable)
            about = {"standard_name": "time", "units": SECONDS, "calendar": times.calendar}
            variables[name] = xr.Variable(variable.dims, times.seconds(variable.shape), about)
            variables.pop(variable.attrs.get("bounds", ""), None)
    return variables


def _mended_attributes(name: str, variables: Mapping[str, xr.Variable]) -> dict[str, Any]:
    """A coordinate's attributes, with what CF requires added, and without what it forbids."""
    variable, pointers = variables[name], ("bounds", "climatology")
    lacking = [key for key in pointers if variable.attrs.get(key) not in variables]
    dropped = *lacking, "coordinates", "formula_terms", *(_NOT_FOR_COORDINATES if variable.ndim < 2 else ())
    attrs = {key: value for key, value in storable(variable.attrs).items() if key not in dropped}
    if any(name in referenced(other, pointers) for other in variables.values()):  # they inherit from their coordinate
        return {key: value for key, value in attrs.items() if key in ("scale_factor", "add_offset")}
    if (kind := position_kind(name, variable)) and not re.search("^rad|west$", str(attrs.get("units")).lower()):
        attrs |= {"standard_name": kind, "units": "degrees_north" if kind == "latitude" else "degrees_east"}
    elif conversion(str(attrs.get("units")), "m", as_water=False) and name in ("x", "y"):
        attrs = {"standard_name": f"projection_{name}_coordinate"} | attrs
    elif name == "time" and re.search(r"\ssince\s", str(attrs.get("units"))):
        attrs = {"standard_name": "time", "calendar": "standard"} | attrs
    return attrs if attrs.keys() & {"long_name", "standard_name", "grid_mapping_name"} else attrs | {"long_name": name}


def storable(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """The attributes in a form that NetCDF and CF allow. HDF5 and Zarr allow more."""
    kept = {}
    for key, value in attrs.items():
        if key in ("_FillValue", "_Unsigned") or (key[:1].isalnum() and key not in _HDF5_OWN):
            is_numeric = not isinstance(value, list) and np.asarray(value).dtype.kind in "fiu" and np.ndim(value) < 2
            is_list_of_numbers = isinstance(value, list) and all(isinstance(item, int | float) for item in value)
            stored = _classic(np.asarray(value))[()] if is_numeric or is_list_of_numbers else str(value)
            kept[re.sub(r"\W", "_", key)] = stored
    return kept
