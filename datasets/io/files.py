"""The files of one side: which variables they hold, and each of those as lazy maps in our order of cells."""

import re
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, Self

import dask.array as da
import numpy as np
import xarray as xr

from pipeline.config.reading import Reading
from pipeline.datasets.identity import TABLE_SUFFIXES, find_files
from pipeline.datasets.io import naming
from pipeline.datasets.io.axes import Dimensions, field_names, find_layout, position_kind, unplaced_cells
from pipeline.datasets.io.blocks import block_rows, per_block, per_numbered_block, unique
from pipeline.datasets.io.damage import damage_reported
from pipeline.datasets.io.fills import undeclared_fills
from pipeline.datasets.io.formats import open_file
from pipeline.datasets.io.grids import Grid, Order, pick
from pipeline.datasets.io.packing import float_type, physical_values
from pipeline.datasets.io.positions import in_degrees, read_grid
from pipeline.datasets.io.stations import as_station_columns, read_station_places
from pipeline.datasets.io.tally import MissingCounts
from pipeline.datasets.io.times import Times, read_times
from pipeline.datasets.io.units import known_quantity, spelled
from pipeline.errors import DataError, nearest_hint

_ONE_READER = threading.RLock()  # so that no thread closes a file under another


class NotOneSeries(DataError):
    """Files that are each sound, but do not add up to one series of maps."""


@dataclass(frozen=True)
class FilePart:
    """One variable in one file."""

    file: str
    dataset: xr.Dataset  # as it is stored
    name: str
    layout: Dimensions
    grid: Grid
    order: Order
    times: Times  # along the time dimension

    @property
    def attrs(self) -> dict[Any, Any]:
        return self.dataset.variables[self.name].attrs

    @property
    def units(self) -> str:
        return _declared_units(self.attrs)

    @cached_property
    def members(self) -> tuple[str, ...]:
        """A label for each step that one time has. Ensembles come along a dimension, or as a file for each member."""
        data = self.dataset
        scalars = [
            data[key].values for key in ("realization", "member", "number") if key in data and not data[key].ndim
        ]
        in_attributes = [data.attrs[key] for key in ("variant_label", "realization") if key in data.attrs]
        of_file = next(iter([*re.findall(r"r\d+i\d+p\d+(?:f\d+)?", self.file)[-1:], *scalars, *in_attributes]), "")
        along_dims = product(*(data[dim].values for dim in self.layout.members))
        return tuple(" ".join(str(label).zfill(8) for label in (of_file, *labels)) for labels in along_dims)

    def stored_maps(self, name: str, window: tuple[Any, Any], sharers: int) -> da.Array:
        """A variable on this one's dimensions, as lazy (steps, y, x). `sharers` such arrays are read side by side."""
        layout, variable = self.layout, self.dataset.variables[name]
        rows, columns = self.order.rows[window[0]], self.order.columns[window[1]]
        spans = [slice(int(index.min()), int(index.max()) + 1) for index in (rows, columns)]
        shape = [span.stop - span.start for span in spans]
        selection = dict(zip(layout.space[::-1], spans[::-1], strict=False))
        sizes = dict(zip(layout.step_dims, layout.step_shape, strict=True))
        sizes |= zip(layout.space, shape[-len(layout.space) :], strict=True)
        chunks = dict.fromkeys(sizes, -1)
        for dim in layout.step_dims[:1]:
            stored = variable.chunksizes.get(dim, [variable.encoding.get("preferred_chunks", {}).get(dim, 1)])
            chunks[dim] = block_rows(sharers * prod(sizes.values()) // sizes[dim], max(stored))
        cut = variable.isel(selection | layout.fixed, missing_dims="ignore").to_base_variable()
        own = {dim: chunks[dim] for dim in map(str, cut.dims)}
        lazy = cut.chunk(
            own, name=unique("stored"), from_array_kwargs={"getitem": partial(_read, self.file, self.dataset)}
        )
        maps = lazy.set_dims(sizes).data.reshape(-1, *shape)
        ordered = partial(pick, rows=rows - spans[0].start, columns=columns - spans[1].start)
        return per_block(ordered, maps, (len(rows), len(columns)))

    def along_steps(self, name: str) -> xr.Variable | None:
        """Another variable of the file, with a value for each step, if it has no other dimensions."""
        variable, dims = self.dataset.variables.get(name), self.layout.step_dims
        if variable is None or not set(variable.dims) <= set(dims):
            return None
        values = variable.set_dims(dict(zip(dims, self.layout.step_shape, strict=True))).values
        return xr.Variable("step", values.ravel(), variable.attrs)


def _declared_units(attrs: Mapping[Any, Any]) -> str:
    return spelled(next((attrs[key] for key in ("units", "Units", "unit", "UNITS") if key in attrs), ""))


@contextmanager
def _opened(file: object, dataset: xr.Dataset) -> Iterator[None]:
    """Read a file under the lock, and then close it. Each open file holds a cache, and a side may have thousands."""
    with _ONE_READER, damage_reported(file), ExitStack() as stack:
        stack.callback(dataset.encoding.get("release", dict))
        yield


def _read(file: str, dataset: xr.Dataset, stored: Any, key: Any) -> np.ndarray:
    with _opened(file, dataset):
        return np.asarray(stored[key])


class FileSet:
    """The open files of one side, with the settings that they are read by and notes for the summary."""

    def __init__(self, datasets: Mapping[str, xr.Dataset], domain: str, reading: Reading) -> None:
        self.domain, self.reading, self.notes = domain, reading, list[str]()
        self.datasets = {file: self._placed(file, as_station_columns(file, each)) for file, each in datasets.items()}
        self.label = next(iter(datasets)) + f" and {len(datasets) - 1} more" * (len(datasets) > 1)
        self.holders: dict[str, list[str]] = defaultdict(list)  # the files that hold each variable
        for file, dataset in self.datasets.items():
            for name in field_names(dataset):
                self.holders[name].append(file)
        if not self.holders:
            raise DataError(f"{self.label}: it holds no grid of numbers. Maps or stations are needed, not swaths.")
        self.preset = naming.choose_preset(reading, self.holders)
        self.tally = MissingCounts()

    @classmethod
    def of_paths(cls, paths: Sequence[Path], domain: str, reading: Reading, names: Sequence[str]) -> Self:
        return cls({str(path): open_file(path, domain, names, reading) for path in paths}, domain, reading)

    @classmethod
    def of_dataset(cls, dataset: xr.Dataset, domain: str, reading: Reading) -> Self:
        return cls({"the dataset": dataset.copy()}, domain, reading)

    def terms_of(self, name: str) -> naming.Terms | None:
        """The variables of the files that add up to our variable `name`, or None if they lack it."""
        candidates = (naming.parse(text, self.holders) for text in naming.expressions(name, self.reading, self.preset))
        return next(filter(None, candidates), None) or self._by_another_name(name)

    def _by_another_name(self, name: str) -> naming.Terms | None:
        """The variable that holds the same quantity under the name of another data set."""
        for alias in naming.aliases(name, self.reading, self.preset):
            if held := naming.same_name(alias, self.holders):
                attrs = self.datasets[self.holders[held][0]].variables[held].attrs
                if known_quantity(held, _declared_units(attrs)):
                    return ((1, held),)
        return None

    def require(self, name: str) -> naming.Terms:
        """As `terms_of`, but a variable that the files lack is an error."""
        if terms := self.terms_of(name):
            return terms
        tried = naming.expressions(name, self.reading, self.preset)
        looked = f" (looked for {' or '.join(tried)})" if tried != (name,) else ""
        held = ", ".join(list(self.holders)[:30]) + (", ..." if len(self.holders) > 30 else "")
        raise DataError(
            f"{self.label}: there is no gridded variable '{name}'{looked}. {nearest_hint(tried[0], self.holders)}"
            f" There are: {held}. For another name, give --{self.domain}-names '{{{name}: its_name}}'."
        )

    def maps(self, part: FilePart, window: tuple[Any, Any], sharers: int, has_range: bool, name: str = "") -> da.Array:
        """A part as lazy (steps, y, x), unpacked and in the file's units. `name` picks one of its positions instead."""
        variable = part.dataset.variables[name or part.name]
        decode = partial(self._values, part.file, name or part.name, variable, bool(name), has_range)
        return per_numbered_block(decode, part.stored_maps(name or part.name, window, sharers), float_type(variable))

    def _values(
        self,
        file: str,
        name: str,
        variable: xr.Variable,
        is_position: bool,
        has_range: bool,
        stored: np.ndarray,
        block: int,
    ) -> np.ndarray:
        def count(what: str, cells: int) -> None:
            self.tally.add(file, name, what, block, cells)

        missing = [] if is_position else [float(value) for value in self.reading.missing_values]
        values = physical_values(stored, variable, missing, count)
        for fill, cells in list(undeclared_fills(values, has_range)):
            values[cells] = np.nan
            count(f"of {fill:g}, a fill value that it does not declare", int(cells.sum()))
        if is_position:
            return in_degrees(values, variable)
        if np.isinf(values).any():
            raise DataError(
                f"{file}: '{name}' holds infinite values. Mend the file, or give --missing-values inf to count them as"
                " missing."
            )
        return values

    def parts(self, name: str) -> list[FilePart]:
        """The variable `name` in each file that holds it."""
        parts: list[FilePart] = []
        for file in self.holders[name]:
            with _opened(file, dataset := self.datasets[file]):
                layout = find_layout(file, dataset, name, self.reading.level)
                grid, order = read_grid(dataset, name, layout)
                if parts:
                    require_same_grid(parts[0], file, name, grid)
                grid = parts[0].grid if parts else grid  # one copy of the positions
                parts.append(FilePart(file, dataset, name, layout, grid, order, read_times(dataset, name, layout)))
        return parts

    def _placed(self, file: str, dataset: xr.Dataset) -> xr.Dataset:
        """The dataset with the positions of --cell-positions, if its cells have none."""
        for dim in unplaced_cells(dataset) if self.reading.cell_positions else ():
            path, found = find_files([self.reading.cell_positions or Path()], "--cell-positions")[0], {}
            if path.suffix.lower() in TABLE_SUFFIXES and "station_name" in dataset.variables:
                places = read_station_places(path, stations := dataset["station_name"].values.astype(str))
                if len(lost := stations[places.isna().any(axis=1) | places.empty]):
                    raise DataError(
                        f"{path}: it has no 'lat' and 'lon' for the station '{lost[0]}' of {file}. Add them."
                    )
                return dataset.assign_coords({key: (dim, values.to_numpy()) for key, values in places.items()})
            with _opened(path, grid := open_file(path, self.domain)):
                for key, variable in reversed(list(grid.variables.items())):
                    if variable.shape == (dataset.sizes[dim],) and (kind := position_kind(str(key), variable)):
                        about = {"units": variable.attrs.get("units", "degrees"), "standard_name": kind}
                        found[f"c{kind[:3]}"] = xr.Variable(dim, variable.values, about)
            if len(found) < 2:
                raise DataError(
                    f"{path}: it has no positions for the {dataset.sizes[dim]:,} cells of {file}. Is it their grid?"
                )
            dataset.coords.update(found)
        return dataset


def require_same_grid(first: FilePart, file: str, name: str, grid: Grid) -> None:
    if not grid.matches(first.grid):
        where = " in other places" if str(grid) == str(first.grid) else ""
        raise NotOneSeries(
            f"{file}: '{name}' has {grid}{where}, but '{first.name}' in {first.file} has {first.grid}."
            " All fields of one side must share a grid. Name fewer files or variables."
        )
