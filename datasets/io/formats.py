"""Open a file of any supported format as a lazy, undecoded dataset. Its content decides, not its suffix."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import xarray as xr

from pipeline.config.reading import Reading
from pipeline.datasets.identity import TABLE_SUFFIXES, is_zarr
from pipeline.datasets.io import arrays, legacy
from pipeline.datasets.io.blocks import check_declared_size
from pipeline.datasets.io.damage import damage_reported, needs_extra, pickle_refused
from pipeline.datasets.io.images import holds_images, read_images
from pipeline.datasets.io.netcdf import flattened, read_netcdf
from pipeline.datasets.io.stations import read_stations
from pipeline.errors import DataError

_AS_IT_IS = Reading()
_FOREIGN = {
    b"\x0e\x03\x13\x01": "an HDF4 file. Convert it with `h4tonccf`",
    b"\x1f\x8b": "compressed with gzip. Unpack it with `gunzip`",
    b"BZh": "compressed with bzip2. Unpack it with `bunzip2`",
    b"\x80": "probably a pickle, which is never loaded because that can run code. Save the arrays with numpy.savez",
    b"\x89PNG": "a single image. Give the folder or the zip file that holds the images",
    b"\xff\xd8\xff": "a single image. Give the folder or the zip file that holds the images",
    b"<": "a web page, probably left by a failed download. Download it again",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the data with `git lfs pull`",
}


def open_file(path: Path, domain: str, names: Sequence[str] = (), reading: Reading = _AS_IT_IS) -> xr.Dataset:
    """Open any supported file. `domain` picks the side of a tile file, and `names` name a bare array's channels."""
    with damage_reported(path):
        if path.is_dir():
            return _read_zarr(path, names) if is_zarr(path) else read_images(path, reading)
        with path.open("rb") as file:
            start = file.read(32)
        if start.startswith(b"CDF"):
            return read_netcdf(path)
        if start.startswith(b"GRIB"):
            return _read_grib(path)
        if start.startswith(b"\x93NUMPY"):
            return arrays.with_axes(path, {"": arrays.of_npy(path)}, names)
        if start.startswith(b"PK") and holds_images(path):
            return read_images(path, reading)
        if start.startswith(b"PK"):
            found = arrays.of_npz(path)
            return legacy.read_day(path, found) if legacy.is_day(found) else arrays.with_axes(path, found, names)
        if h5py.is_hdf5(path):
            return _read_hdf5(path, domain, names)
        foreign = next((text for magic, text in _FOREIGN.items() if start.startswith(magic)), None)
        if start and not foreign and path.suffix.lower() in TABLE_SUFFIXES:
            return read_stations(path, names)
    other = "not a NetCDF, HDF5, GRIB, Zarr or NumPy file. Check the path. A table's name must end in .csv"
    raise DataError(f"{path}: this is {foreign or (other if start else 'empty. Copy or download it again')}.")


def _read_hdf5(path: Path, domain: str, names: Sequence[str]) -> xr.Dataset:
    with h5py.File(path, "r") as file:
        if "HDFEOS/SWATHS" in file and "HDFEOS/GRIDS" not in file:
            raise DataError(f"{path}: it holds no grid, only a satellite swath. Use the gridded (level 3) product.")
        if "source" in file and "target" in file:
            return legacy.read_tiles(path, arrays.of_hdf5(path, file), domain)
        if not ("_NCProperties" in file.attrs or file.visititems(lambda _, v: "DIMENSION_LIST" in v.attrs or None)):
            return arrays.with_axes(path, arrays.of_hdf5(path, file), names)
    return read_netcdf(path)


def _read_grib(path: Path) -> xr.Dataset:
    """Open a GRIB file, with each field dated by when it is valid. No index is left beside the file."""
    cfgrib = needs_extra(path, "reading GRIB", "cfgrib", "pip install 'cfgrib>=0.9.15'")
    options: dict[str, Any] = {"indexpath": "", "errors": "raise"}
    try:
        issued, valid = (
            cfgrib.open_datasets(str(path), options | {"time_dims": dims}, decode_cf=False, cache=False)
            for dims in (("time", "step"), ("valid_time",))
        )
    except cfgrib.messages.eccodes.GribInternalError as error:
        raise OSError(error) from error
    if any(len(set(part["valid_time"].values.ravel())) < part["valid_time"].size for part in issued):
        raise DataError(f"{path}: several forecasts are valid at one time. Keep one lead time, as with `grib_copy -w`.")
    parts = [part.rename(valid_time="time").variables for part in valid]
    for variable in (each for variables in parts for each in variables.values() if "coordinates" in each.attrs):
        variable.attrs["coordinates"] = variable.attrs["coordinates"].replace("valid_time", "time")
    return flattened({str(index): variables for index, variables in enumerate(parts)}, valid[0].attrs)


def _read_zarr(path: Path, names: Sequence[str]) -> xr.Dataset:
    zarr = needs_extra(path, "reading Zarr", "zarr", "pip install 'zarr>=3.0.8'")
    # Only the arrays' own metadata are used, never a consolidated copy, so these are the ones to check.
    for file in (file for name in (".zarray", "zarr.json", "*/.zarray", "*/zarr.json") for file in path.glob(name)):
        described = json.loads(file.read_bytes())
        if "pickle" in repr([described.get(key) for key in ("filters", "compressor", "codecs")]).lower():
            raise pickle_refused(path)
    is_group = isinstance(root := zarr.open(path, mode="r"), zarr.Group)
    stored = dict(zarr.open_group(path, mode="r", use_consolidated=False).arrays()) if is_group else {"": root}
    for name, array in stored.items():
        check_declared_size(path, name, array.shape)
    has_dims = ("_ARRAY_DIMENSIONS" in a.attrs or getattr(a.metadata, "dimension_names", 0) for a in stored.values())
    if is_group and any(has_dims):
        return xr.open_dataset(path, engine="zarr", decode_cf=False, consolidated=False, cache=False)
    bare = {name: arrays.unnamed(path, a.__getitem__, a, dict(a.attrs)) for name, a in stored.items() if a.ndim}
    return arrays.with_axes(path, bare, names)
