"""Zarr stores, with named dimensions or without."""

from collections.abc import Sequence
from pathlib import Path

import xarray as xr

from pipeline.datasets.reading.arrays import Array, pickle_refused
from pipeline.datasets.reading.lazy import check_declared_size
from pipeline.datasets.reading.plain import name_axes
from pipeline.errors import DataError


def read_zarr(path: Path, names: Sequence[str]) -> xr.Dataset:
    try:
        import zarr
    except ImportError:
        raise DataError(f"{path}: reading Zarr needs an extra package: pip install 'sim2obs[zarr]'.") from None
    root = zarr.open(path, mode="r")
    # xarray is given the arrays' own metadata below, so those are the ones to check, not a consolidated copy.
    stored = (
        dict(zarr.open_group(path, mode="r", use_consolidated=False).arrays())
        if isinstance(root, zarr.Group)
        else {"": root}
    )
    for name, array in stored.items():
        check_declared_size(path, name, array.shape)
        if "pickle" in repr((array.filters, array.compressors, array.serializer)).lower():
            raise pickle_refused(path)
    if (
        any(
            "_ARRAY_DIMENSIONS" in array.attrs or getattr(array.metadata, "dimension_names", None)
            for array in stored.values()
        )
        and "" not in stored
    ):
        return xr.open_dataset(
            path, engine="zarr", decode_cf=False, consolidated=False, cache=False, create_default_indexes=False
        )
    arrays = {
        name: Array(a.shape, a.dtype, a.get_basic_selection, dict(a.attrs), a.chunks) for name, a in stored.items()
    }
    return name_axes(path, arrays, names)
