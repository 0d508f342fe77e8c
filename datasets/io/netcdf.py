"""NetCDF 3 and 4, with groups flattened."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from math import prod
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr

from pipeline.datasets.io.blocks import check_declared_size
from pipeline.errors import DataError


def read_netcdf(path: Path) -> xr.Dataset:
    """The file is closed. xarray opens it again when values are needed."""
    with closing(xr.backends.NetCDF4DataStore.open(str(path))) as root:
        groups = {group.path.strip("/").replace("/", "_"): _variables(root, group) for group in _groups(root.ds)}
        for name, variable in (item for variables in groups.values() for item in variables.items()):
            check_declared_size(path, name, variable.shape)
        if root.format.startswith("NETCDF3") and (size := path.stat().st_size) < (needed := _classic_size(root.ds)):
            raise DataError(f"{path}: truncated: it has {size:,} of its {needed:,} bytes. Copy or download it again.")
        dataset = flattened(groups, _attributes(root.ds))
    dataset.encoding["release"] = root.close  # `Dataset.close` works only once
    return dataset


def flattened(groups: Mapping[str, Mapping[Any, xr.Variable]], attrs: Mapping[Any, Any]) -> xr.Dataset:
    """A name that several groups use gets that of its group, and a dimension of another length gets its length."""
    uses, lengths, flat = Counter(name for variables in groups.values() for name in variables), dict[Any, int](), {}
    for group, variables in groups.items():
        for name, variable in variables.items():
            variable.dims = tuple(d if lengths.setdefault(d, n) == n else f"{d}_{n}" for d, n in variable.sizes.items())
            flat[f"{group}_{name}" if group and uses[name] > 1 else name] = variable
    # xarray cannot hold a scalar that has the name of a dimension.
    usable = xr.Dataset({name: v for name, v in flat.items() if v.ndim or name not in lengths}, attrs=attrs)
    return xr.decode_cf(usable, mask_and_scale=False, decode_times=False, decode_coords=False, decode_timedelta=False)


def _groups(group: netCDF4.Dataset) -> Iterator[netCDF4.Dataset]:
    yield group
    for inner in group.groups.values():
        yield from _groups(inner)


def _variables(root: xr.backends.NetCDF4DataStore, group: netCDF4.Dataset) -> dict[str, xr.Variable]:
    store, variables = root.get_child_store(group.path) if group.parent else root, {}
    for name, stored in group.variables.items():
        is_simple = stored.dtype is str or not isinstance(stored.datatype, netCDF4.VLType | netCDF4.CompoundType)
        if is_simple and len(set(stored.dimensions)) == stored.ndim:
            with suppress(KeyError):  # an attribute of a type that the library cannot read
                variables[name] = store.open_store_variable(name, stored)
    return variables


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
