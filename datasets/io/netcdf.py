"""NetCDF 3 and 4, with groups flattened."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from itertools import count
from math import prod
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr

from pipeline.datasets.io.axes import REFERENCES, referenced
from pipeline.datasets.io.blocks import check_declared_size
from pipeline.errors import DataError


def read_netcdf(path: Path) -> xr.Dataset:
    """Open a NetCDF file lazily. It is left closed, and xarray opens it again when values are needed."""
    with closing(xr.backends.NetCDF4DataStore.open(str(path))) as root:
        groups = {group.path.strip("/"): _variables(root, group) for group in _groups(root.ds)}
        for name, variable in (item for variables in groups.values() for item in variables.items()):
            check_declared_size(path, name, variable.shape)
        if root.format.startswith("NETCDF3") and (size := path.stat().st_size) < (needed := _classic_size(root.ds)):
            raise DataError(f"{path}: truncated: it has {size:,} of its {needed:,} bytes. Copy or download it again.")
        dataset = flattened(groups, _attributes(root.ds))
    dataset.encoding["release"] = root.close  # `Dataset.close` works only once
    return dataset


def flattened(groups: Mapping[str, Mapping[Any, xr.Variable]], attrs: Mapping[Any, Any]) -> xr.Dataset:
    """The groups, by their paths and with parents first, as one dataset in which each keeps its own coordinates.

    A field whose name several groups use gets that of its group. A coordinate or a dimension gets a number, if an
    earlier group has another of that name.
    """
    uses = Counter(name for variables in groups.values() for name in variables)
    lengths, flat, renamed = dict[Any, int](), dict[Any, xr.Variable](), dict[str, dict[Any, str]]()
    for group, variables in groups.items():
        pointed_at = {name for variable in variables.values() for name in referenced(variable)}
        coordinates = {k: v for k, v in variables.items() if k in pointed_at or v.dims == (k,)}
        names = renamed[group] = dict(renamed.get(group.rpartition("/")[0], {}))
        names |= {k: f"{group.replace('/', '_')}_{k}" for k in variables.keys() - coordinates if group and uses[k] > 1}
        for name, variable in sorted(coordinates.items(), key=lambda item: item[1].dims != (item[0],)):
            dims = tuple(d if d == name else names.get(d, d) for d in variable.dims)
            numbered = (name if number == 1 else f"{name}_{number}" for number in count(1))
            names[name] = next(k for k in numbered if k not in flat or _is_same(flat[k], variable, dims, name, k))
        for name, variable in variables.items():
            sizes = ((names.get(d, d), n) for d, n in variable.sizes.items())
            variable.dims = tuple(d if lengths.setdefault(d, n) == n else f"{d}_{n}" for d, n in sizes)
            for key in variable.attrs.keys() & REFERENCES if group else ():
                variable.attrs[key] = " ".join(names.get(word, word) for word in str(variable.attrs[key]).split())
            flat.setdefault(names.get(name, name), variable)
    # xarray cannot hold a scalar that has the name of a dimension.
    usable = xr.Dataset({name: v for name, v in flat.items() if v.ndim or name not in lengths}, attrs=attrs)
    return xr.decode_cf(usable, mask_and_scale=False, decode_times=False, decode_coords=False, decode_timedelta=False)


def _is_same(earlier: xr.Variable, variable: xr.Variable, dims: tuple[Any, ...], name: str, new_name: str) -> bool:
    """Whether `variable`, on `dims` and under its new name, would only repeat `earlier`."""
    is_alike = all(earlier.attrs.get(key) == variable.attrs.get(key) for key in ("units", "calendar"))
    has_dims = earlier.dims == tuple(new_name if dim == name else dim for dim in dims)
    return is_alike and has_dims and np.array_equal(earlier.values, variable.values)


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
