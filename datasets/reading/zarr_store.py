"""Zarr stores, with named dimensions or without."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from pipeline.datasets.reading.arrays import Array, pickle_refused
from pipeline.datasets.reading.lazy import check_declared_size
from pipeline.datasets.reading.plain import name_axes
from pipeline.errors import DataError


def read_zarr(path: Path, names: Sequence[str]) -> xr.Dataset:
    try:
        import zarr
    except ImportError:
        raise DataError(f"{path}: reading Zarr needs an extra package. Run: pip install 'zarr>=3.0.8'") from None
    _refuse_pickle_codecs(path)
    root = zarr.open(path, mode="r")
    is_group = isinstance(root, zarr.Group)
    stored: dict[str, Any] = (
        dict(zarr.open_group(path, mode="r", use_consolidated=False).arrays()) if is_group else {"": root}
    )
    for name, array in stored.items():
        check_declared_size(path, name, array.shape)
    if is_group and any(map(_has_named_dimensions, stored.values())):
        return xr.open_dataset(
            path, engine="zarr", decode_cf=False, consolidated=False, cache=False, create_default_indexes=False
        )
    arrays = {
        name: Array(array.shape, array.dtype, array.get_basic_selection, dict(array.attrs), array.chunks)
        for name, array in stored.items()
    }
    return name_axes(path, arrays, names)


def _refuse_pickle_codecs(path: Path) -> None:
    """Only the arrays' own metadata are used, never a consolidated copy, so these are the ones to check."""
    for metadata in (
        file for pattern in (".zarray", "zarr.json", "*/.zarray", "*/zarr.json") for file in path.glob(pattern)
    ):
        described = json.loads(metadata.read_bytes())
        if "pickle" in repr([described.get(key) for key in ("filters", "compressor", "codecs")]).lower():
            raise pickle_refused(path)


def _has_named_dimensions(array: Any) -> bool:
    return "_ARRAY_DIMENSIONS" in array.attrs or bool(getattr(array.metadata, "dimension_names", None))
