"""A simulation, observations and adjusted files on the observed cells, for scores that compare them place by place."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from pipeline.config.data import DataConfig
from pipeline.config.reading import Reading
from pipeline.datasets.inputs import in_working_units, observed_cells, open_sides, selected
from pipeline.datasets.io import agreement, observed
from pipeline.datasets.io.files import FileSet
from pipeline.datasets.io.record import DIMS, fields_of, files_of, grid_of, times_of
from pipeline.datasets.io.source import regridded
from pipeline.errors import ConfigError, DataError


def open_comparable(config: DataConfig, others: Mapping[str, Sequence[Path]]) -> dict[str, xr.Dataset]:
    """`sim`, `obs` and each of `others`, with those of the variables that it has.

    All are lazy, of (time, y, x) in working units, with `lat` and `lon` for each cell and cftime dates. Stations are a
    single row, and are named in the coordinate `station`.
    """
    sides = open_sides(config, {})
    if len(sides) < 2:
        raise ConfigError("Give both --sim and --obs.")
    names = agreement.choose_variables(config.variables, list(sides.values()), [])
    records = {key: selected(config, files, names) for key, files in sides.items()}
    for key, paths in others.items():
        # An adjusted file has our names and states its units, or else it is like the simulation.
        own = Reading(level=sides["sim"].reading.level, uses_projections=True)
        candidates = [FileSet.of_paths(paths, "sim", reading, names) for reading in (sides["sim"].reading, own)]
        files = max(candidates, key=lambda files: sum(bool(files.recipe(name)) for name in names))
        records[key] = selected(config, files, [name for name in names if files.recipe(name)] or names)
    records = in_working_units(records)[2]
    for record in records.values():
        if not times_of(record).known or grid_of(record).kind == "moving":
            raise DataError(f"{files_of(record).label}: it is not a dated record of a fixed grid or of stations.")
    cells = observed_cells(records["obs"])
    remaps = {key: observed.to_observed(cells, grid_of(each), files_of(each).label) for key, each in records.items()}
    return {key: _plain(regridded(record, remaps[key])) for key, record in records.items()}


def _plain(record: xr.Dataset) -> xr.Dataset:
    fields = {name: (DIMS, v.data.astype("f4"), v.attrs) for name, v in fields_of(record).items()}
    coordinates = {key: record.variables[key] for key in ("lat", "lon") if key in record.variables}
    if stations := grid_of(record).stations:
        coordinates["station"] = xr.Variable("x", np.array(stations))
    first = next(iter(files_of(record).datasets.values()))
    return xr.Dataset(fields, coordinates | {"time": times_of(record).dates()}, first.attrs)
