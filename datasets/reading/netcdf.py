"""NetCDF 3 and 4, with groups flattened."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from math import prod
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr

from pipeline.datasets.reading.lazy import check_declared_size, dataset_of, lazy_variable
from pipeline.errors import DataError

CHUNK_CACHE_BYTES = 2**22  # for each variable; a series reads whole chunks ahead, and needs no more


def read_netcdf(path: Path, handles: ExitStack) -> xr.Dataset:
    file = handles.enter_context(netCDF4.Dataset(path))
    file.set_auto_maskandscale(False)
    file.set_auto_chartostring(False)
    stored = [variable for variable in _all_variables(file) if _is_plain(variable)]
    for variable in stored:
        check_declared_size(path, variable.name, variable.shape)
    if file.data_model.startswith("NETCDF3") and (size := path.stat().st_size) < (needed := _classic_size(file)):
        raise DataError(f"{path}: truncated: it has {size:,} of its {needed:,} bytes. Copy or download it again.")
    uses = Counter(variable.name for variable in stored)
    lengths: dict[str, int] = {}
    variables = {}
    for variable in stored:
        group = variable.group().path.strip("/").replace("/", "_")
        name = f"{group}_{variable.name}" if group and uses[variable.name] > 1 else variable.name
        variables[name] = _lazy(variable, lengths)
    # xarray cannot hold a scalar that has the name of a dimension.
    usable = {name: variable for name, variable in variables.items() if variable.ndim or name not in lengths}
    return dataset_of(usable, _attributes(file))


def _all_variables(group: netCDF4.Dataset) -> Iterator[Any]:
    yield from group.variables.values()
    for inner in group.groups.values():
        yield from _all_variables(inner)


def _is_plain(variable: Any) -> bool:
    simple = variable.dtype is str or not isinstance(variable.datatype, netCDF4.VLType | netCDF4.CompoundType)
    return simple and len(set(variable.dimensions)) == variable.ndim


def _lazy(variable: Any, lengths: dict[str, int]) -> xr.Variable:
    # Two groups may each have a dimension of the same name.
    sizes = {
        dim if lengths.setdefault(dim, size) == size else f"{dim}_{size}": size
        for dim, size in zip(variable.dimensions, variable.shape, strict=True)
    }
    chunks = variable.chunking() if isinstance(variable.chunking(), list) else None
    if chunks and variable.ndim > 1:
        variable.set_var_chunk_cache(CHUNK_CACHE_BYTES)
    dtype = object if variable.dtype is str else variable.dtype
    return lazy_variable(sizes, dtype, lambda key: variable[key or ...], _attributes(variable), chunks)


def _attributes(owner: Any) -> dict[str, Any]:
    attrs = {}
    for key in owner.ncattrs():
        with suppress(KeyError):  # of a type that the library cannot read
            attrs[key] = owner.getncattr(key)
    return attrs


def _classic_size(file: netCDF4.Dataset) -> int:
    """The least size of a whole NetCDF 3 file. The library reads zeros beyond the end of a truncated one."""

    count = 8 if file.data_model == "NETCDF3_64BIT_DATA" else 4  # bytes of a length in the header
    offset = 4 if file.data_model == "NETCDF3_CLASSIC" else 8

    def counted(size: int) -> int:
        return count + -(-size // 4) * 4

    def attributes(owner: Any) -> int:
        sizes = {key: len(v) if isinstance(v, str) else np.asarray(v).nbytes for key, v in _attributes(owner).items()}
        return 4 + count + sum(counted(len(key)) + 4 + counted(size) for key, size in sizes.items())

    size = 3 * (4 + count) + sum(counted(len(name)) + count for name in file.dimensions) + attributes(file)
    for name, variable in file.variables.items():
        size += counted(len(name)) + (2 + variable.ndim) * count + attributes(variable) + 4 + offset
        size += prod(variable.shape) * variable.dtype.itemsize
    return size
