"""Results in the form of the input: its dimensions in their order, its coordinates, bounds and grid mapping."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from pipeline.datasets.io.axes import Dimensions, referenced
from pipeline.datasets.io.blocks import as_index, per_block, unique
from pipeline.datasets.io.files import FilePart
from pipeline.datasets.io.grids import Grid, Order, wrapped
from pipeline.datasets.io.record import fields_of, origins, times_of
from pipeline.datasets.io.times import SECONDS, Times, decode, time_name
from pipeline.errors import DataError

VariableMap = dict[str, xr.Variable]


def by_file(record: xr.Dataset, names: Sequence[str]) -> Iterator[tuple[str, list[str], np.ndarray]]:
    """Each input file, those of `names` whose first term it holds, and its steps."""
    contents: dict[str, tuple[list[str], np.ndarray]] = {}
    for name in names:
        parts, holder, _ = _origins(record, name)
        for index, steps in pd.Series(holder).groupby(holder).indices.items():
            contents.setdefault(parts[index].file, ([], steps))[0].append(name)
    return ((file, *content) for file, content in contents.items())


def laid_out(
    record: xr.Dataset, results: VariableMap, steps: np.ndarray, cells: FilePart | None = None, in_order: bool = False
) -> xr.Dataset:
    """Those `steps` of `results`, which are (member, time, y, x), on the record's cells or else on `cells`.

    The output takes after the files of the first variable. One file keeps its order of times, unless `in_order`.
    Its encoding names the results and the dimension of time, and has the record's step at each place.
    """
    parts, holder, place = _origins(record, next(iter(results)))
    used, holder, first = *np.unique(holder[steps], return_inverse=True), parts[holder[steps].min()]
    parts, count = [parts[index] for index in used], len(first.members)
    row, member = np.divmod(place[steps], count)
    row += np.cumsum([0, *(len(part.times.days) for part in parts)])[holder]  # among those of all the parts
    _require_one_form(parts)
    rank = np.arange(len(row)) if in_order else pd.factorize(row)[0] if len(parts) > 1 else row
    order, step = np.lexsort((member, rank)), steps[holder.argmin()]
    dim, steps, rows = first.layout.time or ("time" if len(parts) > 1 else None), steps[order], row[order][::count]

    coordinates: VariableMap = {}
    fields = {}
    for name, result in results.items():
        own, of_own, _ = _origins(record, name)
        part, found = _form(own[of_own[step]], first)
        new = {key: v for key, v in found.items() if key not in coordinates}
        found = {key: coordinates[key] for key in found.keys() - new} | _joined(new, parts, dim, rows)
        sizes = part.layout.sizes | dict.fromkeys(part.layout.fixed, 1)
        sizes = ({dim: 0} | sizes if dim not in sizes else sizes) | {dim: len(rows)} if dim else sizes
        step_dims = [*filter(None, [dim]), *part.layout.members]
        if cells:
            found = {k: v for k, v in found.items() if set(v.dims).isdisjoint(part.layout.space) and not _is_mapping(v)}
            found |= coordinates_of(cells)
            sizes = {key: size for key, size in sizes.items() if key not in part.layout.space} | cells.layout.sizes
        maps = _stored(result.data[:, as_index(steps)], cells or part, step_dims, sizes)
        fields[name] = xr.Variable(maps.dims, maps.data, result.attrs | _pointers(found, sizes))
        coordinates |= found
    attrs = {key: v for key, v in first.dataset.attrs.items() if key != "featureType" or not cells}
    attrs |= {"featureType": "timeSeries"} if (cells or first).grid.stations and dim else {}
    output = _with_members(xr.Dataset(coordinates | fields, attrs=attrs), dim)
    output.encoding = {"time": dim, "times": times_of(record).take(steps[::count]), "fields": list(results)}
    output.encoding["steps"] = xr.Variable(step_dims, steps.reshape([sizes[each] for each in step_dims]))
    return output


def coordinates_of(part: FilePart) -> VariableMap:
    """The coordinates, bounds and grid mapping of the part's variable, at the level that is read."""
    dataset, layout = part.dataset, part.layout
    pointed_at = referenced(dataset.variables[part.name], ("coordinates", "grid_mapping"))
    names = [*layout.positions, time_name(dataset, part.name, layout), *dataset.coords, *pointed_at]
    names += [name for name, v in dataset.variables.items() if "cf_role" in v.attrs and v.dims == layout.space]
    names = [n for n in names if n in dataset.variables and set(dataset.variables[n].dims) <= set(layout.sizes)]
    names += [other for name in names for other in referenced(dataset.variables[name], ("bounds", "climatology"))]
    level = {dim: slice(index, index + 1) for dim, index in layout.fixed.items()}
    found = {str(name): dataset.variables[name] for name in names if name in dataset.variables}
    found = {name: variable.isel(level, missing_dims="ignore").to_base_variable() for name, variable in found.items()}
    is_identified = any(variable.attrs.get("cf_role") == "timeseries_id" for variable in found.values())
    return found | (_station_identifier(part) if part.grid.stations and not is_identified else {})


def _station_identifier(part: FilePart) -> VariableMap:
    """The variable by which CF tells stations apart: their names, or else their numbers."""
    space, variables = part.layout.space, part.dataset.variables
    texts = [str(name) for name, v in variables.items() if v.dims == space and v.dtype.kind in "OSU"]
    name = next(iter(texts), space[0] if space[0] in variables else "station_number")
    given = variables.get(name, xr.Variable(space, np.arange(part.layout.sizes[space[0]], dtype="i4")))
    return {name: xr.Variable(space, given.values, given.attrs | {"cf_role": "timeseries_id"})}


def part_for(grid: Grid) -> FilePart:
    """A stand-in for a file on `grid`, which gives an output its dimensions and coordinates."""
    space, positions = ("lat", "lon") if grid.kind == "regular" else ("y", "x"), {}
    for (kind, way), degrees in zip(
        (("latitude", "north"), ("longitude", "east")), grid.positions if grid.located else (), strict=False
    ):
        values = (kind[:3], degrees.ravel()) if grid.kind == "regular" else (space, wrapped(degrees))
        positions[kind[:3]] = (*values, {"standard_name": kind, "units": f"degrees_{way}"})
    layout = Dimensions(dict(zip(space, grid.shape, strict=True)), space, None, (), {}, None, None)
    dataset, (rows, columns) = xr.Dataset({"cells": 0}, positions), map(np.arange, grid.shape)
    return FilePart("", dataset, "cells", layout, grid, Order(rows, columns, columns), Times(np.full(1, np.nan)))


def _origins(record: xr.Dataset, name: str) -> tuple[list[FilePart], np.ndarray, np.ndarray]:
    """The `origins` of a result. One that is no input, such as a prediction, takes those of the first input."""
    return origins(record, name if name in fields_of(record) else None)


def _require_one_form(parts: Sequence[FilePart]) -> None:
    # The positions of tiles are copied as they are stored, so all files must store them in one order.
    orders = {(*p.layout.sizes, p.order.rows[0], p.order.columns[0]) for p in parts if p.grid.kind == "moving"}
    if len({(part.layout.time, part.layout.members, part.members) for part in parts}) > 1 or len(orders) > 1:
        raise DataError(
            f"{parts[0].file} and the other inputs are different ensemble members, or differ in their dimensions,"
            " so they do not fit in one file. Give a folder as --output."
        )


def _form(own: FilePart, first: FilePart) -> tuple[FilePart, VariableMap]:
    """The layout and coordinates of an output variable: the steps and grid of `first`, and its own height."""
    if (own.file, own.layout.step_dims) == (first.file, first.layout.step_dims):
        return own, coordinates_of(own)
    sizes = {dim: size for dim, size in first.layout.sizes.items() if dim not in first.layout.fixed}
    part, given = replace(first, layout=replace(first.layout, sizes=sizes, fixed={})), coordinates_of(first)
    kept = {key: v for key, v in coordinates_of(own).items() if _is_mapping(v) or (_is_height(v) and key not in given)}
    return part, {key: v for key, v in coordinates_of(part).items() if not _is_height(v)} | kept


def _joined(variables: VariableMap, parts: Sequence[FilePart], dim: str | None, rows: np.ndarray) -> VariableMap:
    """The coordinates, continued in time through all the parts. Times with several origins get a common one."""
    times = {name: name for name, v in variables.items() if " since " in str(v.attrs.get("units")) or name == "time"}
    times |= {other: name for name in times for other in referenced(variables[name], ("bounds", "climatology"))}
    joined = dict(variables)
    for name, variable in variables.items():
        if dim and (dim in variable.dims or (name in times and not parts[0].layout.time)):
            if file := next((part.file for part in parts[1:] if name not in part.dataset.variables), None):
                raise DataError(f"{file}: it lacks the coordinate '{name}' of the others. Give a folder as --output.")
            pieces = [variable, *(part.dataset.variables[name].to_base_variable() for part in parts[1:])]
            owners = [part.dataset.variables[times[name]] for part in parts] if name in times else []
            if len({owner.attrs.get("units") for owner in owners}) > 1 and all(part.times.known for part in parts):
                attrs = {k: v for k, v in variable.attrs.items() if k not in ("scale_factor", "add_offset")}
                attrs |= {"units": SECONDS} if "units" in attrs else {}
                pieces = [
                    xr.Variable(v.dims, decode(v, o).seconds(v.shape), attrs)
                    for v, o in zip(pieces, owners, strict=True)
                ]
            pieces = [
                piece.chunk({dim: "auto"}, name=unique("stored")) if piece.ndim > 2 else piece for piece in pieces
            ]
            joined[name] = xr.Variable.concat(pieces, dim).isel({dim: as_index(rows)})
    return joined


def _stored(maps: da.Array, cells: FilePart, step_dims: Sequence[str], sizes: Mapping[str, int]) -> xr.Variable:
    """Maps of (member, steps, y, x) in the file's order of cells and dimensions. The members' dimension is ""."""
    restore: Any = cells.order.restore  # it takes a dask array too, which is for maps that are cut into tiles
    shape = len(cells.order.rows), len(cells.order.stored_columns)
    restored = per_block(restore, maps, shape) if maps.numblocks[-2:] == (1, 1) else restore(maps)
    dims = *step_dims, *cells.layout.space
    values = restored.reshape(len(maps), *(sizes[dim] for dim in dims))
    return xr.Variable(("", *dims), values).set_dims(("", *sizes))


def _with_members(output: xr.Dataset, time: str | None) -> xr.Dataset:
    """Name the members' dimension, or drop it if there is one member. CDO and NCO want it after a leading time."""
    if output.sizes[""] == 1:
        return output.isel({"": 0})
    dim, attrs = "member", {"long_name": "member of the added texture", "units": "1"}
    while dim in output.variables or dim in output.dims:
        dim = f"noise_{dim}"
    if not any(variable.attrs.get("standard_name") == "realization" for variable in output.variables.values()):
        attrs["standard_name"] = "realization"
    moved = {name: v.transpose(time, ...) for name, v in output.variables.items() if v.dims[:2] == ("", time)}
    members = xr.Variable(dim, np.arange(output.sizes[""], dtype="i4"), attrs)
    return output.assign(moved).rename_dims({"": dim}).assign_coords({dim: members})


def _pointers(coordinates: VariableMap, dims: Mapping[str, int]) -> dict[str, str]:
    """The attributes `coordinates` and `grid_mapping` of a variable on `dims`."""
    mappings = [key for key, variable in coordinates.items() if _is_mapping(variable)]
    bounds = [other for variable in coordinates.values() for other in referenced(variable, ("bounds", "climatology"))]
    auxiliary = [k for k, v in coordinates.items() if k not in (*dims, *mappings, *bounds) and set(v.dims) <= set(dims)]
    return {
        key: " ".join(names) for key, names in (("coordinates", auxiliary), ("grid_mapping", mappings[:1])) if names
    }


def _is_height(variable: xr.Variable) -> bool:
    return not variable.ndim and (variable.attrs.get("axis") == "Z" or "positive" in variable.attrs)


def _is_mapping(variable: xr.Variable) -> bool:
    return "grid_mapping_name" in variable.attrs
