"""The variables that go from the input to the output unchanged: coordinates, bounds and grid mappings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from pipeline.datasets.reading.catalogue import Catalogue
from pipeline.datasets.reading.formats import damage_reported
from pipeline.datasets.reading.grids import Grid, wrapped
from pipeline.datasets.reading.lazy import Key, lazy_variable
from pipeline.datasets.reading.packing import attribute
from pipeline.datasets.reading.pieces import Piece
from pipeline.datasets.reading.times import Times, decode, time_name
from pipeline.errors import DataError

SECONDS = "seconds since 1970-01-01"
_POINTERS = ("coordinates", "grid_mapping", "bounds", "climatology")


@dataclass(frozen=True)
class Rows:
    """Where each index of an output's time dimension comes from."""

    pieces: Sequence[Piece]
    dim: str | None
    piece: np.ndarray
    index: np.ndarray  # along the piece's own time dimension
    times: Times


def coordinates_of(dataset: xr.Dataset, piece: Piece) -> dict[str, xr.Variable]:
    layout, field = piece.layout, dataset.variables[piece.name]
    fitting = [
        str(name) for name, variable in dataset.coords.variables.items() if set(variable.dims) <= set(layout.sizes)
    ]
    named = [layout.latitude, layout.longitude, time_name(dataset, piece.name, layout), *fitting, *_pointed_at(field)]
    names = [
        name for name in named if name in dataset.variables and set(dataset.variables[name].dims) <= set(layout.sizes)
    ]
    names += [other for name in names for other in _pointed_at(dataset.variables[name], ("bounds", "climatology"))]
    level = {dim: slice(index, index + 1) for dim, index in layout.fixed.items()}
    return {
        name: dataset.variables[name].isel(level, missing_dims="ignore")
        for name in names
        if name and name in dataset.variables
    }


def gathered(catalogue: Catalogue, variables: Mapping[str, xr.Variable], rows: Rows) -> dict[str, xr.Variable]:
    """`variables` of the first piece, with those that depend on time continued through the others."""
    first = rows.pieces[0]
    if len(rows.pieces) == 1:
        is_whole = len(rows.index) == len(first.times.days)
        return {
            name: v if is_whole else v.isel({rows.dim: rows.index}, missing_dims="ignore")
            for name, v in variables.items()
        }
    timelike = {name: name for name, v in variables.items() if " since " in str(v.attrs.get("units")) or name == "time"}
    timelike |= {other: name for name in timelike for other in _pointed_at(variables[name], ("bounds", "climatology"))}
    result = dict(variables)
    for name, variable in variables.items():
        if name in timelike and (first.layout.time is None or rows.dim in variable.dims):
            result[name] = _joined_times(catalogue, name, timelike[name], rows)
        elif rows.dim in variable.dims:
            sizes = {str(dim): len(rows.index) if dim == rows.dim else size for dim, size in variable.sizes.items()}
            read = partial(_read_rows, catalogue, name, variable.get_axis_num(rows.dim), rows)
            result[name] = lazy_variable(sizes, variable.dtype, read, variable.attrs)
    return result


def grid_coordinates(grid: Grid) -> tuple[tuple[str, str], dict[str, xr.Variable]]:
    """The dimensions and coordinates of a grid that no input has."""
    space = ("lat", "lon") if grid.kind == "regular" else ("y", "x")
    if not grid.located:
        return space, {}
    latitude, longitude = grid.positions
    if grid.kind == "regular":
        placed = {"lat": xr.Variable("lat", latitude.ravel()), "lon": xr.Variable("lon", longitude.ravel())}
    else:
        placed = {"lat": xr.Variable(space, latitude), "lon": xr.Variable(space, wrapped(longitude))}
    placed["lat"].attrs = {"standard_name": "latitude", "units": "degrees_north"}
    placed["lon"].attrs = {"standard_name": "longitude", "units": "degrees_east"}
    return space, placed


def _pointed_at(variable: xr.Variable, keys: Sequence[str] = _POINTERS) -> list[str]:
    return [word.rstrip(":") for key in keys for word in str(attribute(variable, key) or "").split()]


def _variable(catalogue: Catalogue, piece: Piece, name: str) -> xr.Variable:
    dataset = catalogue.open(piece.file)
    if name not in dataset.variables:
        raise DataError(
            f"{piece.file}: it lacks the coordinate '{name}' of the other inputs. Give a folder as --output."
        )
    return dataset.variables[name]


def _joined_times(catalogue: Catalogue, name: str, owner: str, rows: Rows) -> xr.Variable:
    """Files often count time each from their own start. Then it is counted anew."""
    stored, decoded, units = [], [], set()
    for piece in rows.pieces:
        variable, like = (_variable(catalogue, piece, key).compute() for key in (name, owner))
        variable = variable.set_dims((rows.dim, *(dim for dim in variable.dims if dim != rows.dim)))
        stored.append(variable.values)
        decoded.append(np.round(decode(variable, like).days * 86400).reshape(variable.shape))
        units.add(like.attrs.get("units"))
    recount = len(units) > 1 and all(np.isfinite(seconds).all() for seconds in decoded)
    values = np.stack(
        [(decoded if recount else stored)[piece][index] for piece, index in zip(rows.piece, rows.index, strict=True)]
    )
    attrs = dict(variable.attrs)
    if recount:
        attrs = {
            key: SECONDS if key == "units" else v
            for key, v in attrs.items()
            if key not in ("scale_factor", "add_offset")
        }
    return xr.Variable(variable.dims, values, attrs)


def _read_rows(catalogue: Catalogue, name: str, axis: int, rows: Rows, key: Key) -> np.ndarray:
    maps = []
    for row in np.atleast_1d(np.arange(len(rows.index))[key[axis]]):
        piece = rows.pieces[rows.piece[row]]
        with damage_reported(piece.file):
            maps.append(_variable(catalogue, piece, name)[(*key[:axis], rows.index[row], *key[axis + 1 :])].values)
    return np.stack(maps, sum(isinstance(k, slice) for k in key[:axis])) if isinstance(key[axis], slice) else maps[0]
