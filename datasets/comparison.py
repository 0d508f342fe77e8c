"""A simulation, observations and adjusted files on the observed cells, for scores that compare them place by place."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from pipeline.config.data import DataConfig
from pipeline.config.reading import Reading
from pipeline.datasets.inputs import observed_cells, open_sides, selected
from pipeline.datasets.io import agreement, observed
from pipeline.datasets.io.files import FileSet
from pipeline.datasets.io.gate import admit_sides
from pipeline.datasets.io.record import DIMS, fields_of, files_of, grid_of, times_of
from pipeline.datasets.io.source import regridded
from pipeline.errors import DataError

log = logging.getLogger(__name__)

Files = Mapping[str, Sequence[Path] | xr.Dataset]


def open_comparable(
    config: DataConfig, adjusted: Files, futures: Files, datasets: Mapping[str, xr.Dataset]
) -> dict[str, xr.Dataset]:
    """`sim`, `obs` and each key of `adjusted` and `futures`, with the variables that all have.

    They are lazy, of (time, y, x) in working units, with `lat` and `lon` for each cell and cftime dates. Stations are a
    single row, and are named in the coordinate `station`. The periods of `config` do not limit the futures.
    `datasets` take the place of the files of `sim` and `obs`.
    """
    sides = open_sides(config, datasets)
    names = agreement.choose_variables(config.variables, list(sides.values()), [])
    records = {key: selected(config, files, names) for key, files in sides.items()}
    others = {key: _like(sides["sim"], paths, names) for key, paths in {**adjusted, **futures}.items()}
    shared = [name for name in names if all(files.terms_of(name) for files in others.values())]
    if shared and len(shared) < len(names) and not config.variables:
        log.warning("Only %s can be scored, since some files lack the other variables.", ", ".join(shared))
        names, records = tuple(shared), {key: selected(config, files, shared) for key, files in sides.items()}
    any_time = config.model_copy(update=dict.fromkeys(("period", "sim_period")))
    records |= {key: selected(any_time if key in futures else config, files, names) for key, files in others.items()}
    admitted, units = admit_sides(records)
    records = {key: each.record for key, each in admitted.items()}
    for record in records.values():
        if not times_of(record).known or grid_of(record).kind == "moving":
            raise DataError(
                f"{files_of(record).label}: it is not a dated record of a fixed grid or of stations, so it cannot be"
                " scored by place. `sim2obs fit` reports on a model of such data."
            )
    cells = observed_cells(records["obs"])
    remaps = {key: observed.to_observed(cells, grid_of(each), files_of(each).label) for key, each in records.items()}
    stations = observed.station_names(cells)
    return {key: _plain(regridded(record, remaps[key]), units, stations) for key, record in records.items()}


def _like(sim: FileSet, given: Sequence[Path] | xr.Dataset, names: Sequence[str]) -> FileSet:
    """Open an adjusted file under the simulation's names for its variables, or under ours if more of those fit."""
    readings = sim.reading, Reading(level=sim.reading.level)
    candidates = [
        FileSet.of_dataset(given, "sim", reading)
        if isinstance(given, xr.Dataset)
        else FileSet.of_paths(given, "sim", reading, names)
        for reading in readings
    ]
    return max(candidates, key=lambda files: sum(bool(files.terms_of(name)) for name in names))


def _plain(record: xr.Dataset, units: Mapping[str, str], stations: Sequence[str]) -> xr.Dataset:
    fields = {name: (DIMS, v.data.astype("f4"), {"units": units[name]}) for name, v in fields_of(record).items()}
    coordinates = {key: record.variables[key] for key in ("lat", "lon") if key in record.variables}
    if stations:
        coordinates["station"] = xr.Variable("x", np.array(stations))
    first = next(iter(files_of(record).datasets.values()))
    return xr.Dataset(fields, coordinates | {"time": times_of(record).dates()}, first.attrs)
