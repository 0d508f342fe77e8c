"""Open a file of any supported format as a lazy, undecoded dataset. Its content decides, not its suffix."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import h5py
import xarray as xr

from pipeline.config.reading import Reading
from pipeline.datasets.identity import is_zarr
from pipeline.datasets.reading import legacy
from pipeline.datasets.reading.arrays import hdf5_arrays, npy_array, npz_arrays
from pipeline.datasets.reading.images import holds_images, read_images
from pipeline.datasets.reading.netcdf import read_netcdf
from pipeline.datasets.reading.plain import name_axes
from pipeline.datasets.reading.zarr_store import read_zarr
from pipeline.errors import DataError

_AS_IT_IS = Reading()
HDF5_CACHE_BYTES = 2**25  # the channels of a batch share chunks, which should be inflated once
_FOREIGN = {
    b"GRIB": "a GRIB file. Convert it with `cdo -f nc4 copy`",
    b"\x0e\x03\x13\x01": "an HDF4 file. Convert it with `h4tonccf`",
    b"\x1f\x8b": "compressed with gzip. Unpack it with `gunzip`",
    b"BZh": "compressed with bzip2. Unpack it with `bunzip2`",
    b"\x80": "probably a pickle, which is never loaded because that can run code. Save the arrays with numpy.savez",
    b"\x89PNG": "a single image. Give the folder or the zip file that holds the images",
    b"\xff\xd8\xff": "a single image. Give the folder or the zip file that holds the images",
    b"<": "a web page, probably left by a failed download. Download it again",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the data with `git lfs pull`",
}


@contextmanager
def damage_reported(label: object) -> Iterator[None]:
    """The libraries underneath each have their own ways to say that a file is broken."""
    try:
        yield
    except PermissionError:
        raise DataError(f"{label}: you may not read this file. Check its permissions.") from None
    except (OSError, RuntimeError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(
            f"{label}: cannot be read; it may be truncated or damaged ({error}). Copy or download it again."
        ) from error


def open_file(path: Path, domain: str, names: Sequence[str] = (), reading: Reading = _AS_IT_IS) -> xr.Dataset:
    """`domain` picks the side of a legacy tile file, and `names` name the channels of a bare array."""
    with damage_reported(path), ExitStack() as handles:
        dataset = _read(path, domain, names, reading, handles)
        dataset.set_close(handles.pop_all().close)
        return dataset


def _read(path: Path, domain: str, names: Sequence[str], reading: Reading, handles: ExitStack) -> xr.Dataset:
    if path.is_dir():
        return read_zarr(path, names) if is_zarr(path) else read_images(path, reading, handles)
    with path.open("rb") as file:
        start = file.read(32)
    if start.startswith(b"CDF"):
        return read_netcdf(path, handles)
    if start.startswith(b"\x93NUMPY"):
        return name_axes(path, {"": npy_array(path)}, names)
    if start.startswith(b"PK") and holds_images(path):
        return read_images(path, reading, handles)
    if start.startswith(b"PK"):
        arrays = npz_arrays(path, handles)
        return legacy.read_day(path, arrays) if legacy.is_day(arrays) else name_axes(path, arrays, names)
    if h5py.is_hdf5(path):
        return _read_hdf5(path, domain, names, handles)
    foreign = next((text for magic, text in _FOREIGN.items() if start.startswith(magic)), None)
    other = "not a NetCDF, HDF5, Zarr or NumPy file. Check the path" if start else "empty. Copy or download it again"
    raise DataError(f"{path}: this is {foreign or other}.")


def _read_hdf5(path: Path, domain: str, names: Sequence[str], handles: ExitStack) -> xr.Dataset:
    file = handles.enter_context(h5py.File(path, "r", rdcc_nbytes=HDF5_CACHE_BYTES, rdcc_nslots=10007))
    if "HDFEOS/SWATHS" in file and "HDFEOS/GRIDS" not in file:
        raise DataError(f"{path}: it holds no grid, only a satellite swath. Use the gridded (level 3) product.")
    if legacy.is_tile_file(file):
        return legacy.read_tiles(path, hdf5_arrays(path, file), domain)
    if "_NCProperties" in file.attrs or file.visititems(lambda _, item: "DIMENSION_LIST" in item.attrs or None):
        file.close()
        return read_netcdf(path, handles)
    return name_axes(path, hdf5_arrays(path, file), names)
