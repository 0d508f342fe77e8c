"""Variables that read only what is asked of them, and the limits on what a file may declare."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from pipeline.errors import DataError

MAX_CELLS = 250_000_000  # in one map, and along one dimension
MAX_STEPS = 10_000_000  # in one file
MAX_VALUES = 10**12  # in one variable of one file

Key = tuple[int | slice, ...]


class _Array(xr.backends.BackendArray):
    def __init__(self, shape: Sequence[int], dtype: Any, read: Callable[[Key], Any]) -> None:
        self.shape, self.dtype, self.read = tuple(shape), np.dtype(dtype).newbyteorder("="), read

    def __getitem__(self, key: Any) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self._native)

    def _native(self, key: Key) -> np.ndarray:
        return np.asarray(self.read(key), dtype=self.dtype)


def lazy_variable(
    sizes: Mapping[str, int],
    dtype: Any,
    read: Callable[[Key], Any],
    attrs: Mapping[str, Any] | None = None,
    chunks: Sequence[int] | None = None,
) -> xr.Variable:
    data = indexing.LazilyIndexedArray(_Array(list(sizes.values()), dtype, read))
    encoding = {"preferred_chunks": dict(zip(sizes, chunks, strict=True))} if chunks else {}
    return xr.Variable(tuple(sizes), data, dict(attrs or {}), encoding)


def dataset_of(variables: Mapping[str, xr.Variable], attrs: Mapping[str, Any] | None = None) -> xr.Dataset:
    """Without indexes, which would read every coordinate at once."""
    axes = {name: variable for name, variable in variables.items() if name in variable.dims}
    others = {name: variable for name, variable in variables.items() if name not in axes}
    return xr.Dataset(others, xr.Coordinates(axes, indexes={}), attrs)


def check_declared_size(label: object, name: str, shape: Sequence[int]) -> None:
    """A small file can declare an array that would exhaust the memory, or take years to read."""
    if max(shape, default=0) > MAX_CELLS or prod(shape) > MAX_VALUES:
        raise DataError(
            f"{label}: '{name}' is declared as {' x '.join(f'{n:,}' for n in shape)}, beyond the limits of"
            f" {MAX_CELLS:,} along a dimension and {MAX_VALUES:.0e} values. If the file is sound, split it."
        )
