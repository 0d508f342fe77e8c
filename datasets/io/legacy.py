"""The reference study's tile file and daily files. In these, `source` is the satellite and `target` the model."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import xarray as xr

from pipeline.config.quantities import CLEAR_PTOP, CLOUD, FLUXES, KNOWN_UNITS
from pipeline.datasets.io.blocks import lazy_rows
from pipeline.errors import DataError

Arrays = Mapping[str, xr.Variable]
SATELLITE_CHANNELS = (*list(CLOUD)[:7], "htop", "ttop", "cee", "tsurf", *FLUXES, "clt")
ICON_CHANNELS = ("lwp", "iwp", "cerl", "ceri", "ptop", "tsurf", "cod", "unused", *FLUXES, "clt")
ICON_UNITS = KNOWN_UNITS | {"cwp": "kg m-2", "lwp": "kg m-2", "iwp": "kg m-2", "ptop": "Pa"}
COARSENING = 20  # from 0.05 degrees to 1
NO_CLOUD = -99  # and below
POSITIONS = {"lat": "degrees_north", "lon": "degrees_east"}


def is_day(arrays: Arrays) -> bool:
    return arrays.keys() >= {"props", "locs"} or arrays.keys() >= {"properties", "locations"}


def read_tiles(path: Path, arrays: Arrays, domain: str) -> xr.Dataset:
    side = {"obs": "source", "sim": "target"}[domain]
    contents = {side: CLOUD, f"{side[0]}_toa": FLUXES, f"{side[0]}_locs": POSITIONS}
    tiles = arrays[side].shape
    variables = {}
    for key, channels in contents.items():
        if key in arrays:
            count = 3 if channels is POSITIONS else len(channels)
            if len(tiles) != 4 or arrays[key].shape != (tiles[0], count, *tiles[2:]):
                raise DataError(
                    f"{path}: '{key}' has the shape {arrays[key].shape}, where a tile file has"
                    f" (tiles, {count}, y, x). Check that this is the right file."
                )
            for index, (name, units) in enumerate(channels.items()):
                values = arrays[key].data[:, index]
                values = np.minimum(values, CLEAR_PTOP) if name == "ptop" else values
                variables[name] = xr.Variable(("tile", "y", "x"), values, arrays[key].attrs | {"units": units})
    return xr.Dataset(variables)


def read_day(path: Path, arrays: Arrays) -> xr.Dataset:
    satellite = "props" in arrays
    keys, channels = (
        (("props", "locs"), SATELLITE_CHANNELS) if satellite else (("properties", "locations"), ICON_CHANNELS)
    )
    fields, places = (arrays[key] for key in keys)
    if len(fields.shape) != 3 or fields.shape[0] != len(channels) or places.shape[1:] != fields.shape[1:]:
        raise DataError(
            f"{path}: '{keys[0]}' and '{keys[1]}' have the shapes {fields.shape} and {places.shape}, where a daily"
            f" file has ({len(channels)}, y, x) and (3, y, x). Check that this is the right file."
        )
    field, position = (_satellite_field, _satellite_position) if satellite else (_icon_field, _layer)
    units = KNOWN_UNITS if satellite else ICON_UNITS
    shape = [-(-size // COARSENING) if satellite else size for size in fields.shape[1:]]

    def variable(units: str, compute: Callable[..., np.ndarray], *of: object) -> xr.Variable:
        return xr.Variable(
            ("y", "x"), lazy_rows(lambda _: compute(*of).astype("f4"), shape, "f4", -1), {"units": units}
        )

    variables = {name: variable(units[name], field, fields, name) for name in units}
    variables |= {name: variable(POSITIONS[name], position, places, i) for i, name in enumerate(POSITIONS)}
    if date := re.search(r"_([12]\d{3})(0[1-9]|1[0-2])([0-2]\d|3[01])", path.name):
        variables["time"] = xr.Variable((), 0.5, {"units": f"days since {'-'.join(date.groups())}"})
    return xr.Dataset(variables)


def _layer(array: xr.Variable, index: int) -> np.ndarray:
    return array.data[index].compute(scheduler="synchronous").astype("f4")


def _icon_field(fields: xr.Variable, name: str) -> np.ndarray:
    if name == "cwp":
        return _icon_field(fields, "lwp") + _icon_field(fields, "iwp")
    values = _layer(fields, ICON_CHANNELS.index(name))
    clear = CLEAR_PTOP * 100
    return np.where(values <= 0, clear, np.minimum(values, clear)) if name == "ptop" else values


def _satellite_field(fields: xr.Variable, name: str) -> np.ndarray:
    values = _layer(fields, SATELLITE_CHANNELS.index(name))
    if name == "ptop":
        seen = _box_mean(np.isfinite(values)) > 0
        values[(values <= NO_CLOUD) | (values >= CLEAR_PTOP)] = np.nan
        return np.where(seen, np.nan_to_num(_box_mean(values), nan=CLEAR_PTOP), np.nan)
    # Without cloud there is no water, but there is still a surface and there are still fluxes.
    values[values <= NO_CLOUD] = np.nan if name == "tsurf" or name in FLUXES else 0
    return _box_mean(values)


def _satellite_position(places: xr.Variable, index: int) -> np.ndarray:
    degrees = _layer(places, index)
    degrees[np.abs(degrees) > 360] = np.nan
    # A box may straddle the jump in longitude.
    corner = np.nan_to_num(degrees[::COARSENING, ::COARSENING])
    degrees -= corner.repeat(COARSENING, 0).repeat(COARSENING, 1)[: degrees.shape[0], : degrees.shape[1]]
    degrees[degrees > 180] -= 360
    degrees[degrees < -180] += 360
    return corner + _box_mean(degrees)


def _box_mean(values: np.ndarray) -> np.ndarray:
    def total(pixels: np.ndarray) -> np.ndarray:
        rows, columns = (np.arange(0, size, COARSENING) for size in pixels.shape)
        return np.add.reduceat(np.add.reduceat(pixels, columns, axis=1, dtype="f4"), rows, axis=0, dtype="f8")

    valid = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        return total(np.where(valid, values, 0)) / total(valid)
