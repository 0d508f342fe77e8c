"""The observed cells or stations, as a model remembers them, and the way from any grid to them."""

import json
from collections import defaultdict
from dataclasses import replace
from functools import lru_cache
from math import prod

import numpy as np
import xarray as xr
from scipy import sparse
from scipy.spatial import KDTree

from pipeline.config.reading import Reading
from pipeline.datasets.io import regrid
from pipeline.datasets.io.blocks import spread_spans
from pipeline.datasets.io.files import FilePart, FileSet
from pipeline.datasets.io.grids import KM_PER_DEGREE, Grid, inside, unit_vectors
from pipeline.datasets.io.layout import coordinates_of
from pipeline.datasets.io.naming import station_key
from pipeline.datasets.io.record import fields_of, grid_of, origins
from pipeline.datasets.io.resolution import SAME_SPACING, extent, fineness
from pipeline.datasets.schema import Resolution
from pipeline.errors import DataError

FARTHEST_KM = 100  # between a station and a simulated one of another name
FEWEST_LEVELS = 5  # series with fewer different values may be alike by chance


def cells_as_text(record: xr.Dataset) -> str:
    """The coordinates of the record's cells as its first file has them, in JSON."""
    part, window = origins(record)[0][0], record.encoding["window"]
    space, stored = part.layout.space, (part.order.rows[window[0]], part.order.columns[window[1]])
    others, found = set(part.layout.sizes) - set(space), coordinates_of(part)
    kept = {
        name: variable.isel(dict.fromkeys(others, 0), missing_dims="ignore")
        for name, variable in found.items()
        if set(variable.dims) & set(space) or "grid_mapping_name" in variable.attrs
    }
    dims, about = [d for d in part.layout.sizes if d in space], {"grid_mapping": part.attrs.get("grid_mapping", "")}
    cells = xr.Dataset({"cells": (dims, np.zeros([part.layout.sizes[d] for d in dims], "i1"), about)}, kept)
    plain = cells.isel(dict(zip(space[::-1], map(np.sort, stored[::-1]), strict=False))).to_dict()
    plain["attrs"] = {"featureType": "timeSeries"} if part.grid.stations else {}
    return json.dumps(plain, default=lambda v: v.decode(errors="replace") if isinstance(v, bytes) else v.tolist())


@lru_cache(2)
def cells_of(text: str) -> FilePart:
    cells = xr.Dataset.from_dict(json.loads(text))
    return FileSet.of_dataset(cells, "obs", Reading()).parts("cells")[0]


def station_names(resolution: Resolution | None) -> tuple[str, ...]:
    """What people call the observed stations: their names, where the files have those beside their codes."""
    if not (resolution and resolution.cells and (cells := cells_of(resolution.cells)).grid.stations):
        return ()
    texts = (v for key, v in cells.dataset.variables.items() if "name" in str(key).lower() and v.dtype.kind in "OU")
    names = next((v.values[cells.order.columns] for v in texts if v.dims == cells.layout.space), cells.grid.stations)
    return tuple(str(name).strip() or code for name, code in zip(names, cells.grid.stations, strict=True))


def has_observed_cells(resolution: Resolution | None, grid: Grid) -> bool:
    """Whether `grid` goes to the very cells that were observed."""
    if resolution is None or not resolution.cells or (resolution.continues and grid.kind == "regular"):
        return False
    return bool(cells_of(resolution.cells).grid.stations) or (grid.located and grid.kind != "moving")


def to_observed(resolution: Resolution, old: Grid, label: str) -> regrid.Remap | None:
    """The regridding from `old` to the observed cells, or None if none is needed. Unobserved cells stay missing."""
    new = cells_of(resolution.cells).grid
    wanted = np.unpackbits(np.frombuffer(bytes.fromhex(resolution.observed), "u1"), count=prod(new.shape)) > 0
    wanted = wanted.reshape(new.shape) if resolution.observed else np.ones(new.shape, bool)
    if old.matches(new):
        if wanted.all():
            return None
        remap = regrid.Remap(new, sparse.eye_array(wanted.size, format="csr"), method="leaving out unobserved cells")
    elif old.stations and new.stations:
        remap = regrid.Remap(new, _partners(old, new), method="name or position")
    elif not (old.located and new.located and old.kind != "moving"):
        raise DataError(
            f"{label}: its {old} cannot be brought to the observed {new}, since one of the two has no fixed latitudes"
            " and longitudes. Add them, or name a file that has them with --cell-positions."
        )
    elif old.kind == new.kind == "regular" and old.km:
        coarsens = max(fineness(old, resolution)) >= SAME_SPACING
        remap = regrid.between_regular_grids(old, new) if coarsens else regrid.interpolation(old, new)
        south, north, west, east = extent(old)
        along = (
            inside((south, north, 0, 360), new.positions[0], west),
            inside((-90, 90, west, east), 0, new.positions[1]),
        )
        remap = replace(remap, rows=remap.rows * along[0], columns=remap.columns * along[1].T)
    else:
        remap = _between_any(old, new)
    remap = replace(remap, mask=wanted)
    if np.isnan(remap.mean(np.zeros((1, *old.shape)))).all():
        raise DataError(
            f"{label}: its {old} have nothing in common with the observed {new}. Check the positions, and the names"
            " of stations. For another area, leave out --grid obs, or apply with --keep-grid true."
        )
    return remap


def unreached(remap: regrid.Remap, old: Grid) -> list[str]:
    """A note on the observed cells or stations that `old` does not reach."""
    if not (lacking := np.isnan(remap.mean(np.zeros((1, *old.shape)))[0]) & remap.mask).any() or remap.mask is True:
        return []
    names = [name for name, lacks in zip(remap.grid.stations, lacking[0], strict=False) if lacks and name]
    what = f"stations, such as {', '.join(names[:5])}," if names else "places"
    return [f"{lacking.sum():,} of the observed {what} are not in it, and stay missing"]


def identical_stations(record: xr.Dataset) -> list[str]:
    """A note on stations whose series are identical, as when one was copied or two share a simulated partner."""
    if len(stations := grid_of(record).stations) < 2:
        return []
    groups: dict[tuple[str, ...], None] = {}
    for variable in fields_of(record).values():
        series = np.concatenate([maps[:, 0] for _, (maps,) in spread_spans([variable.data])]).T
        by_values = defaultdict(list)
        for number, values in enumerate(series):
            if len(np.unique(values)) > FEWEST_LEVELS:
                by_values[values.tobytes()].append(stations[number] or f"number {number + 1}")
        groups |= dict.fromkeys(tuple(sorted(names)) for names in by_values.values() if len(names) > 1)
    shown = "; ".join(" and ".join(names[:5]) for names in list(groups)[:5])
    return [f"some stations have identical series, such as {shown}"] * bool(groups)


def _between_any(old: Grid, new: Grid) -> regrid.Remap:
    from pipeline.datasets.io import weights

    has_areas = not (old.stations or new.stations) and all(grid.km or grid.shape[1] > 4 for grid in (old, new))
    if has_areas and (old.km or old.kind == "cells") and weights.cell_area(new) > weights.cell_area(old) / SAME_SPACING:
        return regrid.Remap(new, weights.overlaps(old, new))
    # A station on the coast has a value as long as one of its three cells has.
    return regrid.Remap(new, weights.triangles(old, new), cover=1e-6 if new.stations else 0.5, method=regrid.LINEAR)


def _partners(old: Grid, new: Grid) -> sparse.csr_array:
    """Weights that give each new station the old one of its name, or the nearest if the names do not agree."""
    numbers = {station_key(name): number for number, name in enumerate(old.stations) if name}
    partners = np.array([numbers.get(station_key(name), -1) for name in new.stations])
    is_ambiguous = len(numbers) < len(old.stations)
    if (is_ambiguous or (partners < 0).all()) and old.located and new.located:
        ours, theirs = (np.nan_to_num(unit_vectors(*g.positions)[0], nan=far) for g, far in ((old, 9), (new, -9)))
        distance, nearest = KDTree(ours).query(theirs)
        partners = np.where(np.degrees(distance) * KM_PER_DEGREE <= FARTHEST_KM, nearest, -1)
    rows = np.flatnonzero(partners >= 0)
    return sparse.csr_array((np.ones(len(rows)), (rows, partners[rows])), shape=(len(partners), len(old.stations)))
