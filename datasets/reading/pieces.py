"""A piece is one variable in one file."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np
import xarray as xr

from pipeline.datasets.reading.axes import Layout, find_layout
from pipeline.datasets.reading.catalogue import Catalogue
from pipeline.datasets.reading.formats import damage_reported
from pipeline.datasets.reading.grids import Grid, Order
from pipeline.datasets.reading.positions import read_grid
from pipeline.datasets.reading.times import Times, read_times
from pipeline.datasets.reading.units import spelled
from pipeline.errors import DataError


class NotOneSeries(DataError):
    """Files that are each sound do not add up to one series of maps."""


@dataclass(frozen=True)
class Piece:
    file: str
    name: str
    layout: Layout
    order: Order
    times: Times  # along the time dimension
    stamps: tuple[float, float] | None  # the first and last stored time, which order files even if undecodable
    members: tuple[str, ...]  # a label for each step that one time has
    units: str
    standard_name: str


def scan(catalogue: Catalogue, names: Iterable[str]) -> dict[str, tuple[Grid, list[Piece]]]:
    """The grid and the pieces of each of `names`, opening each file once."""
    found: dict[str, tuple[Grid, list[Piece]]] = {}
    holders = {name: set(catalogue.holders[name]) for name in names}
    for file in catalogue.files:
        grids: dict[object, tuple[Grid, Order]] = {}
        for name in (name for name in holders if file in holders[name]):
            dataset = catalogue.open(file)
            with damage_reported(file):
                layout = find_layout(file, dataset, name, catalogue.reading.level)
                place = layout.space, layout.latitude, layout.longitude
                grid, order = grids[place] = grids.get(place) or read_grid(dataset, name, layout)
                piece = _piece(file, dataset, name, layout, order)
            first_grid, pieces = found.setdefault(name, (grid, []))
            if pieces:
                require_same_grid(pieces[0], first_grid, piece, grid)
            pieces.append(piece)
    return found


def require_same_grid(first: Piece, first_grid: Grid, other: Piece, grid: Grid) -> None:
    if not grid.matches(first_grid):
        where = " in other places" if str(grid) == str(first_grid) else ""
        raise NotOneSeries(
            f"{other.file}: '{other.name}' has {grid}{where}, but '{first.name}' in {first.file} has {first_grid}."
            " All fields of one side must share a grid. Name fewer files or variables."
        )


def _piece(file: str, dataset: xr.Dataset, name: str, layout: Layout, order: Order) -> Piece:
    attrs = dataset.variables[name].attrs
    stored = dataset[layout.time].values if layout.time else np.array([None])
    return Piece(
        file,
        name,
        layout,
        order,
        read_times(dataset, name, layout),
        stamps=(float(stored.min()), float(stored.max())) if stored.dtype.kind in "fiu" else None,
        members=_members(file, dataset, layout),
        units=spelled(next((attrs[key] for key in ("units", "Units", "unit", "UNITS") if key in attrs), "")),
        standard_name=str(attrs.get("standard_name", "")),
    )


def _members(file: str, dataset: xr.Dataset, layout: Layout) -> tuple[str, ...]:
    """Ensembles come along a dimension, or as a file for each member."""
    scalars = [
        dataset[key].values for key in ("realization", "member", "number") if key in dataset and not dataset[key].ndim
    ]
    in_attributes = [dataset.attrs[key] for key in ("variant_label", "realization") if key in dataset.attrs]
    of_file = next(iter([*re.findall(r"r\d+i\d+p\d+(?:f\d+)?", file)[-1:], *scalars, *in_attributes]), "")
    along_dims = product(*(dataset[dim].values for dim in layout.members))
    return tuple(" ".join(str(label).zfill(8) for label in (of_file, *labels)) for labels in along_dims)
