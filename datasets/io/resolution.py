"""Choose the resolution that both sides are learned at, and the way from a grid to it."""

from collections.abc import Sequence
from math import prod

import numpy as np

from pipeline.config.data import grid_degrees
from pipeline.datasets.io import regrid
from pipeline.datasets.io.grids import SAME_PLACE, Grid, spacing, wrapped
from pipeline.datasets.schema import Resolution
from pipeline.errors import DataError

SAME_SPACING = 1.05  # ratio below which two grids in degrees count as alike
SAME_SIZE = 1.2  # the same for sizes in km, which vary over a grid


def common_resolution(grids: Sequence[Grid], setting: str) -> Resolution | None:
    """The resolution that --grid asks for, or else the coarser of the grids along each axis."""
    if degrees := grid_degrees(setting):
        counts = (max(2, round(whole / step)) for whole, step in zip((180, 360), degrees, strict=True))
        axes = [
            ((np.arange(count) + 0.5) / count - 0.5) * whole for count, whole in zip(counts, (180, 360), strict=True)
        ]
        return _resolution(Grid.regular(*axes))
    sized = [grid for grid in grids if grid.km]
    if not sized:
        return None
    if setting == "obs":
        observed = _resolution(sized[0]) if sized[0].kind == "regular" else Resolution(km=sized[0].km or (0, 0))
        return observed.model_copy(update={"downscales": True})
    if any(grid.kind != "regular" for grid in sized):
        return Resolution(km=np.max([grid.km for grid in sized], axis=0).tolist())  # type: ignore[arg-type]
    coarse = max(reversed(sized), key=lambda grid: round(prod(spacing(axis) for axis in grid.positions), 6))
    axes = []
    for index, own in enumerate(coarse.positions):
        widest = max((grid.positions[index] for grid in sized), key=spacing)
        axes.append((widest if spacing(widest) > SAME_SPACING * spacing(own) else own).ravel())
    return _resolution(Grid.regular(*axes))


def fineness(grid: Grid, resolution: Resolution | None) -> tuple[float, float]:
    """How many times as large the cells of `resolution` are, along y and x."""
    if resolution is None or grid.km is None:
        return 1, 1
    if grid.kind == "regular" and resolution.latitudes:
        axes = np.array(resolution.latitudes), np.array(resolution.longitudes)
        return spacing(axes[0]) / spacing(grid.positions[0]), spacing(axes[1]) / spacing(grid.positions[1])
    return resolution.km[0] / grid.km[0], resolution.km[1] / grid.km[1]


def remap_to(resolution: Resolution | None, grid: Grid, label: str, *, exactly: bool = False) -> regrid.Remap | None:
    """The regridding to `resolution`, or None if none is needed. `exactly` insists on its very cells."""
    in_degrees = resolution is not None and bool(resolution.latitudes)
    if grid.kind == "cells" or exactly:
        if grid.kind == "cells" and not grid.located:
            raise DataError(
                f"{label}: it is unstructured, and does not say where its cells are. Name the model's grid file with"
                " --cell-positions."
            )
        if not grid.located or grid.kind == "moving":
            raise DataError(f"{label}: it has no fixed latitudes and longitudes to map to degrees. Leave out --grid.")
        if not in_degrees:
            raise DataError(f"{label}: its {grid} need a regular grid. Give its spacing in degrees, as in --grid 1.")
    if resolution is None:
        return None
    ratios = fineness(grid, resolution)
    if in_degrees and (grid.kind in ("regular", "cells") or exactly):
        is_alike = not (exactly or resolution.downscales) and np.abs(np.log(ratios)).max() < np.log(SAME_SPACING)
        if grid.kind == "regular" and (is_alike or not grid.km):
            return None
        new = _covering(resolution, grid, label)
        if grid.kind != "regular":
            return regrid.from_positions(grid, new)
        if resolution.downscales and max(ratios) < SAME_SPACING and not grid.matches(new):
            return regrid.interpolation(grid, new)
        return None if grid.matches(new) else regrid.between_regular_grids(grid, new)
    refines = resolution.downscales and min(ratios) < 1 / SAME_SIZE
    return regrid.resizing(grid, resolution.km, refines) if refines or max(ratios) > SAME_SIZE else None


def extent(grid: Grid) -> tuple[float, float, float, float]:
    """South, north, west and east of a located grid. East is the greater."""
    if grid.kind == "regular":
        edges = regrid.latitude_edges(grid), regrid.longitude_edges(grid)
        return edges[0][0], edges[0][-1], edges[1][0], edges[1][0] + 360 if grid.periodic else edges[1][-1]
    latitude, longitude = (degrees[np.isfinite(degrees)] for degrees in grid.positions)
    circle = np.unique(wrapped(longitude))
    gaps = np.diff(circle, prepend=circle[-1] - 360)
    west, width = circle[gaps.argmax()], 360 - gaps.max()
    cell = np.sqrt(np.ptp(latitude) * width / latitude.size)
    if gaps.max() < 2 * cell:
        west, width = -180 + cell / 2, 360 - cell
    south, north = (
        edge if abs(edge) + 2 * cell < 90 else 90 * np.sign(edge)
        for edge in (latitude.min() - cell / 2, latitude.max() + cell / 2)
    )
    return south, north, west - cell / 2, west + width + cell / 2


def _resolution(grid: Grid) -> Resolution:
    latitudes, longitudes = (axis.ravel().tolist() for axis in grid.positions)
    assert grid.km is not None
    return Resolution(km=grid.km, latitudes=latitudes, longitudes=longitudes)


def _covering(resolution: Resolution, grid: Grid, label: str) -> Grid:
    """The cells of `resolution` that lie on `grid`, continued where `grid` reaches further."""
    south, north, west, east = extent(grid)
    latitudes = _continued(np.array(resolution.latitudes), south, north)
    longitudes = np.array(resolution.longitudes)
    if east - west > 360 - SAME_PLACE:
        west, east = 0, 360 - 2 * SAME_PLACE
    turns = np.round(((west + east) / 2 - longitudes.mean()) / 360)
    longitudes = _continued(longitudes + 360 * turns, west, east)
    if min(len(latitudes), len(longitudes)) < 2:
        raise DataError(f"{label}: its {grid} span under two cells of the common grid. Give a finer --grid.")
    return Grid.regular(latitudes, longitudes)


def _continued(centres: np.ndarray, low: float, high: float) -> np.ndarray:
    step = spacing(centres)
    below = np.arange(centres[0] - step, low - step, -step)[::-1]
    centres = np.r_[below, centres, np.arange(centres[-1] + step, high + step, step)]
    return centres[(centres >= low - SAME_PLACE) & (centres <= high + SAME_PLACE)]
