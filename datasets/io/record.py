"""A record is the canonical form of a side: a lazy Dataset of (time, y, x), under our names for the variables.

Cells run from south to north and from west to east. Stations and unstructured cells are a single row, and the members
of an ensemble are further steps. `time` counts days since 1970, and is NaN if unknown. The encodings remember the
files and the grid, and a coordinate for each variable remembers where in the files each step is.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from pipeline.config.data import period_limits
from pipeline.datasets.io import amounts, naming
from pipeline.datasets.io.blocks import as_index, block_rows
from pipeline.datasets.io.files import FilePart, FileSet, NotOneSeries, require_same_grid
from pipeline.datasets.io.grids import Grid, inside
from pipeline.datasets.io.joining import in_order, shared
from pipeline.datasets.io.times import EPOCH, Times
from pipeline.datasets.io.units import Conversion, conversion, is_difference, known_quantity, spelled, unscaled
from pipeline.datasets.succession import regular_step
from pipeline.errors import DataError

DIMS = "time", "y", "x"
WHOLE = slice(None), slice(None)


def open_record(
    files: FileSet, names: Sequence[str], region: Sequence[float] | None = None, needs_all_steps: bool = False
) -> xr.Dataset:
    """The record of the variables `names`. Each is in the units of its first term, which its attributes state."""
    sums = {name: files.require(name) for name in names}
    terms = {term: name for name, summands in sums.items() for _, term in summands}
    parts = {term: files.parts(term) for term in terms}
    first = parts[next(iter(terms))][0]
    for own, *_ in parts.values():
        require_same_grid(first, own.file, own.name, own.grid)
    steps = _shared_steps(files, parts, first.grid, needs_all_steps)
    grid, window, outside = _in_region(files, first.grid, region)

    def joined(term: str, of_part: Callable[[FilePart, int], da.Array]) -> da.Array:
        own, members = steps[term], len({part.members for part in parts[term]})
        maps = da.concatenate([of_part(part, len(terms) * members) for part in parts[term]])
        index = as_index(own.index.to_numpy())
        # Members in files of their own are read side by side, in small blocks, which are then put together.
        return maps[index].rechunk({0: block_rows(len(terms) * maps[0].size)}) if members > 1 else maps[index]

    units = {term: _units(files, parts[term], name) for term, name in terms.items()}

    def in_units(part: FilePart, sharers: int, wanted: str) -> da.Array:
        found = units[part.name] if part.name in files.reading.corrected else part.units
        if not (convert := conversion(found, wanted)):
            raise _mixed_units(files, part, found, wanted)
        convert = Conversion(convert.scale) if is_difference(terms[part.name], part.attrs) else convert
        quantity = known_quantity(terms[part.name], wanted, str(part.attrs.get("standard_name", "")))
        return convert(files.maps(part, window, sharers, has_range=bool(quantity and wanted)))

    leading, calendar = steps[first.name], {"calendar": first.times.calendar, "yearless": int(first.times.yearless)}
    record = xr.Dataset(coords={"time": ("time", leading["days"].to_numpy(), {"units": EPOCH, **calendar})})
    record.coords["member label"] = "time", leading["member"].to_numpy()
    times, shift = times_of(record), 0.0
    for name, summands in sums.items():
        term = summands[0][1]
        part, plain, is_single = parts[term][0], unscaled(units[term])[1], summands == ((1, term),)
        signed = [(sign, joined(each, partial(in_units, wanted=plain))) for sign, each in summands]
        total: Any = signed[0][1] if is_single else sum(sign * maps.astype("f8") for sign, maps in signed)
        attrs = (part.attrs if is_single else {}) | {"units": plain}
        period = amounts.period_of(part, times)
        if amounts.is_amount(name, plain, part.attrs):
            if amounts.is_per_day(part, period) and term not in files.reading.corrected:
                attrs["units"] = f"{plain} day-1"
                files.notes.append(f"'{term}' is a monthly mean of accumulations, which are per day")
            elif times.known and regular_step(times.days) < 0.3:
                total = amounts.amounts_of_steps(total, part, times, f"--{files.domain}-units", files.notes)
        if amounts.ends_at_stamp(part, period):
            shift = regular_step(times.days) / 2
            files.notes.append(f"'{term}' is stamped at the end of its steps, so these are dated to their middle")
        values = total if outside is None else da.where(outside, np.nan, total)
        record[name] = xr.Variable(DIMS, values, attrs, {"terms": summands, "parts": parts[term], "period": period})
        record.coords[f"origin of {name}"] = ("time", "part and place"), steps[term][["part", "place"]].to_numpy()
    if shift:
        record.coords["time"] = "time", times.days - shift, record["time"].attrs
    used = {part.file for own in parts.values() for part in own}
    record.encoding = {"files": files, "names": tuple(names), "window": window, "used": used}
    record = on_grid(record, grid)
    for key, kind in (("lat", "latitude"), ("lon", "longitude")):
        if grid.kind == "moving" and getattr(first.layout, kind):
            maps = joined(first.name, lambda part, n: files.maps(part, window, n, True, getattr(part.layout, kind)))  # noqa: B023
            record.coords[key] = DIMS, maps
    return _tiles_in_region(record, region) if region and grid.kind == "moving" else record


def files_of(record: xr.Dataset) -> FileSet:
    return record.encoding["files"]


def grid_of(record: xr.Dataset) -> Grid:
    return record.encoding["grid"]


def fields_of(record: xr.Dataset) -> dict[str, xr.Variable]:
    return {name: record.variables[name] for name in record.encoding["names"]}


def times_of(record: xr.Dataset) -> Times:
    time = record.variables["time"]
    return Times(time.values, time.attrs["calendar"], yearless=bool(time.attrs["yearless"]))


def origins(record: xr.Dataset, name: str | None = None) -> tuple[list[FilePart], np.ndarray, np.ndarray]:
    """The parts of a variable's first term, and for each step its part and its place there."""
    name = name or record.encoding["names"][0]
    return record.variables[name].encoding["parts"], *record.variables[f"origin of {name}"].values.T


def take(record: xr.Dataset, steps: np.ndarray) -> xr.Dataset:
    return record.isel(time=as_index(steps))


def on_grid(record: xr.Dataset, grid: Grid, maps: Mapping[str, Any] | None = None) -> xr.Dataset:
    """The record with the positions of `grid`, and with `maps` in place of the variables that they name."""
    new = {
        name: xr.Variable(DIMS, values, record[name].attrs, record[name].encoding)
        for name, values in (maps or {}).items()
    }
    placed = record.drop_vars(["lat", "lon", *new], errors="ignore").assign(new)
    for key, degrees in (("lat", grid.latitude), ("lon", grid.longitude)):
        if key not in new and degrees is not None:
            placed.coords[key] = DIMS[1:], np.broadcast_to(degrees, grid.shape)
    placed.encoding = record.encoding | {"grid": grid}
    return placed.set_coords([key for key in ("lat", "lon") if key in new])


def within(record: xr.Dataset, period: str) -> np.ndarray:
    """Whether each step is in the period."""
    times, label = times_of(record), files_of(record).label
    if not times.known or times.yearless:
        raise DataError(
            f"{label}: it has no dates that can be decoded, so no period can be selected. To select on the"
            " other side alone, give --sim-period or --obs-period."
        )
    (first, last), days = period_limits(period), times.day_numbers()
    if not (chosen := (first <= days) & (days <= last)).any():
        raise DataError(f"{label}: no step is in the period {period}. It covers {times.span()}.")
    return chosen


def _shared_steps(
    files: FileSet, parts: Mapping[str, list[FilePart]], grid: Grid, needs_all: bool
) -> dict[str, pd.DataFrame]:
    duplicates = "all" if grid.kind == "moving" else files.reading.duplicate_times  # tiles may well share a time
    steps = {term: in_order(own, duplicates, files.notes) for term, own in parts.items()}
    times = {term: replace(parts[term][0].times, days=own["days"].to_numpy()) for term, own in steps.items()}
    counts = ", ".join(f"'{k}' has {len(t.days):,}" + (f" ({t.span()})" if t.known else "") for k, t in times.items())
    if (kept := shared(list(steps.values()))) is None:
        raise NotOneSeries(f"{files.label}: the variables share no steps: {counts}. Check that no file is missing.")
    if len(kept[0]) < max(map(len, steps.values())):
        files.notes.append(note := f"only {len(kept[0]):,} steps have all variables: {counts}")
        if needs_all:
            raise NotOneSeries(f"{files.label}: {note}. The model needs all. Check that no file is missing.")
    return dict(zip(steps, kept, strict=True))


def _units(files: FileSet, parts: Sequence[FilePart], name: str) -> str:
    """A variable's units: those that the user stated, which are noted in the reading, or else the files' own."""
    reading, term, declared = files.reading, parts[0].name, parts[0].units
    stated = next(filter(None, (reading.units.get(naming.same_name(k, reading.units) or "") for k in (term, name))), "")
    # What was said of the training files does not overrule files that declare something else.
    overrules = bool(spelled(stated)) and declared in ("", reading.corrected.get(term, declared))
    others = {key: units for key, units in reading.corrected.items() if key != term}
    files.reading = reading.model_copy(update={"corrected": others | ({term: declared} if overrules else {})})
    return spelled(stated) if overrules else next((part.units for part in parts if part.units), "")


def _mixed_units(files: FileSet, part: FilePart, found: str, wanted: str) -> DataError:
    return DataError(
        f"{part.file}: '{part.name}' {f'is in {found}' if found else 'has no units'}, but is joined with or added to"
        f" values in {wanted or 'no units'}. Check the names. If all have the same units, say so with"
        f" --{files.domain}-units '{{{part.name}: {wanted}}}'."
    )


def _in_region(files: FileSet, grid: Grid, region: Sequence[float] | None) -> tuple[Grid, Any, np.ndarray | None]:
    """The grid that is left, its rows and columns, and those of its cells that are still outside."""
    if region and not grid.located:
        raise DataError(f"{files.label}: it has no latitudes and longitudes, so --region cannot apply to it.")
    if not region or grid.kind == "moving":
        return grid, WHOLE, None
    chosen = _chosen(files, region, *grid.positions, "stations" if grid.stations else "cells")
    rows, columns = (np.flatnonzero(chosen.any(axis)) for axis in (1, 0))
    if grid.kind == "curved":
        rows, columns = (np.arange(index[0], index[-1] + 1) for index in (rows, columns))
    elif grid.kind == "regular" and (gaps := np.flatnonzero(np.diff(columns) > 1)).size:
        columns = np.roll(columns, -gaps[0] - 1)  # the region crosses the date line
    outside = ~chosen[np.ix_(rows, columns)] if grid.kind == "curved" else None
    return grid.window(rows, columns), (rows, columns), outside


def _tiles_in_region(record: xr.Dataset, region: Sequence[float]) -> xr.Dataset:
    centres = record[["lat", "lon"]].isel(y=record.sizes["y"] // 2, x=record.sizes["x"] // 2).compute(scheduler="sync")
    chosen = _chosen(files_of(record), region, centres["lat"].values, centres["lon"].values, "tiles")
    return take(record, np.flatnonzero(chosen))


def _chosen(files: FileSet, region: Sequence[float], latitude: Any, longitude: Any, what: str) -> np.ndarray:
    if not (chosen := inside(region, latitude, longitude)).any():
        raise DataError(f"{files.label}: none of it is in the region {region}. The order is south,north,west,east.")
    files.notes.append(f"kept the {chosen.sum():,} of {chosen.size:,} {what} in the region")
    return chosen
