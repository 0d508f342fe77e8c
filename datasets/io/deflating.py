"""Compress the chunks of a NetCDF 4 variable in several threads. HDF5 would do it in one, under its lock."""

from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
from isal import isal_zlib

Slices = tuple[slice, ...]


def write_chunks(stored: h5py.Dataset, region: Slices, values: np.ndarray, threads: int) -> None:
    """Write `values` to a region of a shuffled and deflated dataset. NaN becomes its fill value."""
    if stored.shape[0] < region[0].stop:  # along an unlimited dimension
        stored.resize(region[0].stop, axis=0)
    fill, dtype, whole = stored.attrs.get("_FillValue"), stored.dtype, stored.chunks

    def prepared(place: Slices) -> np.ndarray | bytes:
        part = values[tuple(slice(p.start - r.start, p.stop - r.start) for p, r in zip(place, region, strict=True))]
        part = part.astype(dtype, order="C")
        if fill is not None and dtype.kind == "f":
            np.copyto(part, fill, where=np.isnan(part))
        return deflated(part) if part.shape == whole else part

    places = list(stored.iter_chunks(region))
    shares = [places[i::threads] for i in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        for share, parts in zip(shares, pool.map(lambda own: list(map(prepared, own)), shares), strict=True):
            for place, part in zip(share, parts, strict=True):
                if isinstance(part, bytes):
                    stored.id.write_direct_chunk([each.start for each in place], part)
                else:
                    stored[place] = part


def deflated(chunk: np.ndarray) -> bytes:
    """A chunk as HDF5 would shuffle and deflate it. ISA-L writes zlib's format, several times as fast."""
    planes, compressor = np.ascontiguousarray(chunk.reshape(-1, 1).view("u1").T), isal_zlib.compressobj(1)
    # A block for each byte of the numbers, since each has its own frequencies.
    blocks = [compressor.compress(plane.data) + compressor.flush(isal_zlib.Z_SYNC_FLUSH) for plane in planes]
    return b"".join([*blocks, compressor.flush()])
