"""The skeleton of an output: the input's coordinates, and the place in them of each adapted map."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from pipeline.application.coordinates import Rows, coordinates_of, gathered, grid_coordinates
from pipeline.application.intake import Intake, Result
from pipeline.application.metadata import variable_attributes
from pipeline.datasets.reading.grids import Grid, Order
from pipeline.datasets.reading.pieces import Piece
from pipeline.datasets.reading.series import Series
from pipeline.errors import DataError


@dataclass(frozen=True)
class Slot:
    """An adapted variable in an output."""

    sizes: dict[str, int]  # in the order in which it is written
    step_dims: tuple[str, ...]
    space: tuple[str, ...]
    order: Order | None
    steps: np.ndarray  # those of the domain that belong here, rising
    places: np.ndarray  # for each of them, its flat index over the step dimensions
    attrs: dict[str, Any] = field(default_factory=dict)
    member_dim: str | None = None
    dtype: str = "f4"

    def put(self, target: Any, member: int, steps: np.ndarray, maps: np.ndarray) -> None:
        """Write those of `maps` that belong here into an array or a NetCDF variable."""
        here = slice(*np.searchsorted(self.steps, [steps[0], steps[-1] + 1]))
        places, maps = self.places[here], maps[self.steps[here] - steps[0]]
        maps = self.order.restore(maps) if self.order else maps
        maps = maps.reshape(len(maps), *(self.sizes[dim] for dim in self.space))
        shape = [self.sizes[dim] for dim in self.step_dims]
        # Neighbours along the last step dimension are written at once.
        breaks = 1 + np.flatnonzero((np.diff(places) != 1) | (places[1:] % (shape or [1])[-1] == 0))
        for run, values in zip(np.split(places, breaks), np.split(maps, breaks), strict=True):
            if not run.size:
                continue
            first = dict(zip(self.step_dims, np.unravel_index(run[0], shape or [1]), strict=False))
            first[self.member_dim or ""] = member
            dims = (*self.step_dims[-1:], *self.space)
            block = xr.Variable(dims, values if self.step_dims else values[0]).set_dims(tuple(self.sizes))
            key = tuple(slice(first.get(dim, 0), first.get(dim, 0) + size) for dim, size in block.sizes.items())
            target[key] = block.values


@dataclass(frozen=True)
class Skeleton:
    coordinates: xr.Dataset  # lazy, and as the input has them; also bounds and grid mappings
    slots: dict[str, Slot]
    rows: Rows

    def put(self, targets: Mapping[str, Any], result: Result) -> None:
        for name, slot in self.slots.items():
            slot.put(targets[name], result.member, result.steps, result.maps[name])


def merged_skeleton(intake: Intake) -> Skeleton:
    """Everything in one output, which takes after the files of the first variable."""
    domain = intake.domain
    return _skeleton(intake, list(intake.goals), domain.first, np.arange(len(domain.first.steps)))


def file_skeletons(intake: Intake) -> Iterator[tuple[str, Skeleton]]:
    """An output for each input file, with the variables whose first term it holds."""
    contents: dict[str, tuple[list[str], Series, np.ndarray]] = {}
    for name in intake.goals:
        series = intake.domain.leading(intake.takes_after(name))
        order = np.argsort(series.steps.piece, kind="stable")
        indices, starts = np.unique(series.steps.piece[order], return_index=True)
        for index, steps in zip(indices, np.split(order, starts[1:]), strict=True):
            contents.setdefault(series.pieces[index].file, ([], series, steps))[0].append(name)
    for file, content in contents.items():
        yield file, _skeleton(intake, *content)


def _skeleton(intake: Intake, names: Sequence[str], template: Series, steps: np.ndarray) -> Skeleton:
    domain = intake.domain
    rows, places = _rows(template, steps, moving=domain.grid.kind == "moving")
    first, step = rows.pieces[0], steps[template.steps.piece[steps].argmin()]
    variables: dict[str, xr.Variable] = {}
    slots = {}
    for name in names:
        series = domain.leading(intake.takes_after(name))
        own = series.pieces[series.steps.piece[step]]
        dataset = domain.catalogue.open(own.file, user=own.name)
        given = dict(dataset.variables[own.name].attrs) if domain.recipes.get(name) == ((1, own.name),) else {}
        piece, found = own, coordinates_of(dataset, own)
        if (own.file, own.layout.step_dims) != (first.file, first.layout.step_dims):
            # It takes the steps and the grid of the first variable, and keeps only its own height and grid mapping.
            kept = {
                key: v.compute()
                for key, v in found.items()
                if _is_mapping(v) or (_is_height(v) and key not in variables)
            }
            piece = _without_levels(first)
            found = coordinates_of(domain.catalogue.open(first.file, user=first.name), piece)
            found = {key: v for key, v in found.items() if not _is_height(v)} | kept
        found = {key: variables[key] for key in found if key in variables} | gathered(
            domain.catalogue, {key: v for key, v in found.items() if key not in variables}, rows
        )
        step_dims = (*([rows.dim] if rows.dim else []), *piece.layout.members)
        slot = Slot(_sizes(piece, rows), step_dims, piece.layout.space, piece.order, steps, places)
        if intake.new_grid:
            slot, found = _on_grid(slot, found, intake.new_grid)
        attrs = variable_attributes(name, intake.goals[name], given, found, slot.sizes)
        slots[name] = replace(slot, attrs=attrs | dict(intake.attributes(name)))
        variables |= found
    if intake.members > 1:
        dim, coordinate = _member_coordinate(intake.members, variables, slots)
        variables[dim] = coordinate
        slots = {name: _with_members(slot, dim, intake.members) for name, slot in slots.items()}
    return Skeleton(xr.Dataset(variables, attrs=domain.catalogue.open(first.file, user=first.name).attrs), slots, rows)


def _is_height(variable: xr.Variable) -> bool:
    return not variable.ndim and (variable.attrs.get("axis") == "Z" or "positive" in variable.attrs)


def _is_mapping(variable: xr.Variable) -> bool:
    return "grid_mapping_name" in variable.attrs


def _on_grid(slot: Slot, found: Mapping[str, xr.Variable], grid: Grid) -> tuple[Slot, dict[str, xr.Variable]]:
    space, positions = grid_coordinates(grid)
    sizes = {dim: size for dim, size in slot.sizes.items() if dim not in slot.space}
    kept = {key: v for key, v in found.items() if set(v.dims).isdisjoint(slot.space) and not _is_mapping(v)}
    return replace(
        slot, sizes=sizes | dict(zip(space, grid.shape, strict=True)), space=space, order=None
    ), kept | positions


def _member_coordinate(
    count: int, variables: Mapping[str, xr.Variable], slots: Mapping[str, Slot]
) -> tuple[str, xr.Variable]:
    """The input may be an ensemble already."""
    dim, attrs = "member", {"long_name": "member of the added texture", "units": "1"}
    while dim in variables or any(dim in slot.sizes for slot in slots.values()):
        dim = f"noise_{dim}"
    if not any(variable.attrs.get("standard_name") == "realization" for variable in variables.values()):
        attrs["standard_name"] = "realization"
    return dim, xr.Variable(dim, np.arange(count, dtype="i4"), attrs)


def _with_members(slot: Slot, dim: str, count: int) -> Slot:
    """After a leading time, which CDO and NCO want to come first."""
    sizes = list(slot.sizes.items())
    sizes.insert(int(sizes[0][0] in slot.step_dims), (dim, count))
    return replace(slot, sizes=dict(sizes), member_dim=dim)


def _without_levels(piece: Piece) -> Piece:
    sizes = {dim: size for dim, size in piece.layout.sizes.items() if dim not in piece.layout.fixed}
    return replace(piece, layout=replace(piece.layout, sizes=sizes, fixed={}))


def _sizes(piece: Piece, rows: Rows) -> dict[str, int]:
    sizes = piece.layout.sizes | dict.fromkeys(piece.layout.fixed, 1)
    if not rows.dim:
        return sizes
    return (sizes if rows.dim in sizes else {rows.dim: 0} | sizes) | {rows.dim: len(rows.piece)}


def _rows(series: Series, steps: np.ndarray, *, moving: bool) -> tuple[Rows, np.ndarray]:
    """The indices of the output's time dimension, and the place of each of `steps`."""
    chosen = series.steps.take(steps)
    indices, holder = np.unique(chosen.piece, return_inverse=True)
    pieces = [series.pieces[index] for index in indices]
    time, member = np.divmod(chosen.local, len(pieces[0].members))
    _, starts, row = np.unique(holder * 2**32 + time, return_index=True, return_inverse=True)
    if len(pieces) > 1:  # in order of time; one file keeps its own order
        row, starts = np.argsort(np.argsort(starts))[row], np.sort(starts)
        alike = {(piece.layout.time, piece.layout.members, piece.members) for piece in pieces}
        # The positions of tiles are copied as they are stored, so all files must store them in one order.
        orders = {(*piece.layout.sizes, piece.order.rows[0], piece.order.columns[0]) for piece in pieces if moving}
        if len(alike) > 1 or len(orders) > 1:
            raise DataError(
                f"{pieces[0].file} and the other inputs are different ensemble members, or differ in their dimensions,"
                " so they do not fit in one file. Give a folder as --output."
            )
    dim = pieces[0].layout.time or ("time" if len(pieces) > 1 else None)
    return Rows(pieces, dim, holder[starts], time[starts], chosen.times.take(starts)), row * len(
        pieces[0].members
    ) + member
