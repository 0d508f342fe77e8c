"""One series of a user's fields, read as a model's training data were, and lazy results on its cells."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.utils import SerializableLock

from pipeline.datasets.io import observed
from pipeline.datasets.io.blocks import block_rows, lazy_rows, per_block
from pipeline.datasets.io.files import FilePart, FileSet
from pipeline.datasets.io.gate import admit_input
from pipeline.datasets.io.layout import part_for
from pipeline.datasets.io.record import DIMS, fields_of, grid_of, open_record, times_of
from pipeline.datasets.io.regrid import nearest_cells
from pipeline.datasets.io.rescaling import rescaling
from pipeline.datasets.io.resolution import fineness, remap_to
from pipeline.datasets.io.source import RecordSource, regridded
from pipeline.datasets.io.times import Times
from pipeline.datasets.io.writing import RESULTS
from pipeline.datasets.schema import FileVariable, Schema
from pipeline.datasets.source import Source
from pipeline.errors import ConfigError

log = logging.getLogger(__name__)

NOTABLE_RATIO = 1.5  # of the input's cell size to the model's

Reader = Callable[[int, int], np.ndarray]  # from a first and a last step to (steps, variables, y, x)


class ModelInput:
    """A user's files, checked and brought to the units and the cells that a model works on."""

    def __init__(self, schema: Schema, files: FileSet, keep_grid: bool | None) -> None:
        _prefer_our_names(files)
        self.schema, self.files = schema, files
        admitted = admit_input(open_record(files, schema.names, needs_all_steps=True), schema)
        self.found, self.record = admitted.found, admitted.screened
        self.cells: FilePart | None = None  # of the output, if they are not the input's
        self._cell_of: np.ndarray | None = None  # for each unstructured cell, the regular one that it takes after
        record = self._on_models_grid(admitted.record, keep_grid)
        self.source: Source = RecordSource(record)
        self.values = da.stack([each.data for each in fields_of(record).values()], axis=1)  # those of the source
        for note in (*files.notes, *observed.identical_stations(record)):
            log.warning("%s: %s.", files.label, note)
        for file in (file for file in files.datasets if file not in self.record.encoding["used"]):
            log.warning("%s: it has none of the variables that are read from the other files, and is left out.", file)

    def goals(self, domain: str) -> dict[str, FileVariable]:
        """The variables as that side's training files had them. An amount is that of this input's time step."""
        goals = {variable.name: self.schema.found(domain, variable) for variable in self.schema.variables}
        steps = {name: self.record[name].encoding["period"] for name, goal in goals.items() if goal.period}
        return goals | {name: goals[name].model_copy(update={"period": step}) for name, step in steps.items() if step}

    def in_units(self, goals: Mapping[str, FileVariable], values: np.ndarray, start: int) -> np.ndarray:
        """Results of the steps from `start` on, in the units of `goals`."""
        times = times_of(self.record).take(np.arange(start, start + len(values)))
        return from_working(self.schema, goals, values, times)

    def results(
        self,
        reader: Callable[[int], Reader],
        attrs: Mapping[str, Any],
        members: int = 1,
        steps: int = 0,
        dtype: str = "f4",
    ) -> dict[str, xr.Variable]:
        """(member, time, y, x) for each name of `attrs`. `reader` is called for a member when its turn comes."""
        shape = steps or self.source.shape[0], len(attrs), *self.source.shape[2:]
        rows = block_rows(
            self.source.shape[1] * max(prod(shape[2:]), 0 if self._cell_of is None else len(self._cell_of))
        )
        read = SerialReader(reader, shape[0], self._report_dropped)
        lazy = partial(lazy_rows, shape=shape, dtype=dtype, rows=rows)
        values = da.stack([lazy(partial(read, member), name=f"{RESULTS}-{member:04}") for member in range(members)])
        return self.variables(values, attrs)

    def variables(self, values: da.Array, attrs: Mapping[str, Any]) -> dict[str, xr.Variable]:
        """A variable for each name of `attrs`, from `values` of (member, time, names, y, x) on the model's cells."""
        if (cell_of := self._cell_of) is not None:
            values = values if values.numblocks[-2:] == (1, 1) else values.rechunk((1, "auto", -1, -1, -1))
            values = per_block(
                lambda maps: maps.reshape(*maps.shape[:3], 1, -1)[..., cell_of], values, (1, len(cell_of))
            )
            missing = da.stack([da.isnan(self.record[name].data) for name in self.schema.names], axis=1)
            missing = missing if tuple(attrs) == self.schema.names else missing.any(axis=1, keepdims=True)
            values = da.where(missing, np.float32("nan"), values)
        return {name: xr.Variable(("member", *DIMS), values[:, :, c], attrs[name]) for c, name in enumerate(attrs)}

    def _report_dropped(self) -> None:
        for note in self.files.tally.notes():
            log.warning("%s: %s.", self.files.label, note)

    def _on_models_grid(self, record: xr.Dataset, keep_grid: bool | None) -> xr.Dataset:
        grid, resolution, files = grid_of(record), self.schema.resolution, self.files
        if resolution and observed.has_observed_cells(resolution, grid):
            cells = observed.cells_of(resolution.cells)
            if keep_grid and cells.grid.stations and not grid.matches(cells.grid):
                raise ConfigError("This model is of stations, and writes its output at those. Leave out --keep-grid.")
            if not keep_grid or cells.grid.stations or grid.kind == "cells":
                remap = observed.to_observed(resolution, grid, files.label)
                files.notes += observed.unreached(remap, grid) if remap else []
                if remap and keep_grid and not cells.grid.stations:
                    remap, self._cell_of = remap.with_any_cover(), nearest_cells(grid, remap.grid)
                elif not grid.matches(cells.grid):
                    self.cells = cells
                return regridded(record, remap)
        keep_grid = not (resolution and resolution.downscales) if keep_grid is None else keep_grid
        if keep_grid and grid.kind != "cells":
            ratio = float(np.sqrt(np.prod(fineness(grid, resolution)))) or 1
            if not 1 / NOTABLE_RATIO <= ratio <= NOTABLE_RATIO:
                how = f"{ratio:.1f} times finer" if ratio > 1 else f"{1 / ratio:.1f} times coarser"
                advice = ". --keep-grid false coarsens them first" * (ratio > 1)
                files.notes.append(f"its cells are {how} than those that the model learned and was scored on{advice}")
            return record
        if (remap := remap_to(resolution, grid, files.label)) and keep_grid:
            # Every unstructured cell that has a value needs a regular one to take after.
            remap, self._cell_of = remap.with_any_cover(), nearest_cells(grid, remap.grid)
        elif remap:
            self.cells = part_for(remap.grid)
        return regridded(record, remap)


@dataclass
class SerialReader:
    """Reads blocks of results one at a time, since a model keeps state. Each block is computed once."""

    reader: Callable[[int], Reader]
    steps: int
    after_first: Callable[[], None] | None = None  # is called when the first member is through
    _readers: dict[int, Reader] = field(default_factory=dict)
    _last: tuple[Any, Any] = (None, None)
    _lock: SerializableLock = field(default_factory=SerializableLock)

    def __call__(self, member: int, rows: slice) -> np.ndarray:
        with self._lock:
            if self._last[0] != (member, rows):
                read = self._readers.pop(member, None) or self.reader(member)
                self._last = (member, rows), read(rows.start, rows.stop)
                if rows.stop < self.steps:
                    self._readers[member] = read
                elif self.after_first and not member:
                    self.after_first()
            return self._last[1]


def from_working(
    schema: Schema, goals: Mapping[str, FileVariable], values: np.ndarray, times: Times | None = None
) -> np.ndarray:
    """Convert `values` to the units of `goals`. Their variables are third from the end, after their `times`."""
    converted = []
    for c, variable in enumerate(schema.variables):
        convert = rescaling(FileVariable(origin=variable.name, units=variable.units), goals[variable.name])
        converted.append(convert(values[..., c, :, :], times) if convert else values[..., c, :, :])
    return np.stack(converted, axis=-3, dtype="f4")


def _prefer_our_names(files: FileSet) -> None:
    """Read a variable under the model's own name, as in an adjusted file, if the training files' name is lacking."""
    names = files.reading.names
    kept = {name: text for name, text in names.items() if files.terms_of(name) or name not in files.holders}
    for name in names.keys() - kept.keys():
        log.warning("%s: there is no '%s', so '%s' is read in its place.", files.label, names[name], name)
    files.reading = files.reading.model_copy(update={"names": kept})
