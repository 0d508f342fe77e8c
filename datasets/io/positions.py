"""Find a variable's grid, and the one order in which its cells are handed on: south to north, west to east."""

import re
from contextlib import suppress

import numpy as np
import xarray as xr
from scipy.spatial import KDTree

from pipeline.datasets.io.axes import STATION_DIMS, Dimensions
from pipeline.datasets.io.grids import (
    KM_PER_DEGREE,
    SAME_PLACE,
    Grid,
    GridKind,
    Order,
    pick,
    spacing,
    unit_vectors,
    wrapped,
)
from pipeline.datasets.io.packing import attribute, unpack
from pipeline.datasets.io.units import conversion, spelled


def read_grid(dataset: xr.Dataset, name: str, layout: Dimensions) -> tuple[Grid, Order]:
    """The grid of the variable `name`, and how its stored rows and columns map to ours."""
    latitude, longitude = (_first_map(dataset, position, layout) for position in (layout.latitude, layout.longitude))
    if latitude is not None and (np.abs(latitude) > 90 + SAME_PLACE).mean() > 0.5:  # an index called lat
        latitude = longitude = None
    if len(layout.space) == 1:
        return _listed(dataset, layout, latitude, longitude)
    if latitude is None or longitude is None:
        latitude, longitude = _mapped(dataset, name, layout) or (latitude, longitude)
    if latitude is not None and layout.latitude and _moves(dataset.variables[layout.latitude], layout):
        return _irregular("moving", dataset, layout, latitude, longitude)
    if latitude is None or longitude is None:
        return _irregular("plain", dataset, layout, latitude, None)
    latitudes, longitudes = latitude[:, 0], longitude[0]
    separable = all((np.abs(d) < SAME_PLACE).all() for d in (latitude - latitudes[:, None], longitude - longitudes))
    rows_differ = len(np.unique(latitudes)) == latitude.shape[0] == layout.sizes[layout.space[0]]
    if separable and rows_differ and np.abs(latitudes).max() <= 90 + SAME_PLACE:
        rows = np.argsort(latitudes)
        eastward, columns, stored_columns = _eastward(longitudes)
        if len(columns) > 0.9 * layout.sizes[layout.space[1]] - 1:
            return Grid.regular(latitudes[rows], eastward), Order(rows, columns, stored_columns)
    return _irregular("curved", dataset, layout, latitude, longitude)


def in_degrees(values: np.ndarray, variable: xr.Variable) -> np.ndarray:
    units = str(variable.attrs.get("units")).lower()
    return np.degrees(values) if units.startswith("rad") else -values if units.endswith("west") else values


def _listed(
    dataset: xr.Dataset, layout: Dimensions, latitude: np.ndarray | None, longitude: np.ndarray | None
) -> tuple[Grid, Order]:
    """The grid of stations or unstructured cells. Stations are sorted so that neighbours are close."""
    (dim,), order = layout.space, np.arange(layout.sizes[layout.space[0]])
    along = [v for v in dataset.variables.values() if v.dims == (dim,)]
    names = [v for v in along if v.attrs.get("cf_role") == "timeseries_id"]
    if not (names or re.fullmatch(STATION_DIMS, dim.lower()) or is_series(dataset)):
        centres = [dataset.variables[name] for name in layout.positions]
        bounds = [dataset.variables.get(attribute(centre, "bounds")) for centre in centres]
        found = [in_degrees(b.values, centre) for b, centre in zip(bounds, centres, strict=True) if b is not None]
        corners = np.stack(found) if len(found) == 2 and found[0].shape[:-1] == order.shape else None
        return Grid("cells", (1, len(order)), latitude, longitude, corners=corners), Order(np.arange(1), order, order)
    names += [v for v in along if v.dtype.kind in "OSU"]
    stored = names[0].values if names else np.array([])
    texts = [each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in stored]
    order = np.argsort(texts or order)
    if latitude is not None and longitude is not None:
        vectors = np.nan_to_num(unit_vectors(latitude, longitude)[0]).round(6)
        order = order[np.lexsort(vectors[order].T)]
        order = order[KDTree(vectors[order], leafsize=1).indices]
        latitude, longitude = latitude[:, order], longitude[:, order]
    stations = tuple(texts[index].strip() if texts else "" for index in order)
    grid = Grid("cells", (1, len(order)), latitude, longitude, stations=stations)
    return grid, Order(np.arange(1), order, np.argsort(order))


def is_series(dataset: xr.Dataset) -> bool:
    return str(dataset.attrs.get("featureType")).lower() == "timeseries"


def _eastward(longitudes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rising longitudes, which start after the gap of a regional grid, or else at Greenwich.

    Spectra are taken under a window, so they depend on where a global map is cut. Most files are cut at Greenwich.
    """
    circle = (longitudes + SAME_PLACE / 2) % 360 - SAME_PLACE / 2
    order = np.argsort(circle.round(4), kind="stable")
    is_new = np.diff(circle[order], prepend=-np.inf) > SAME_PLACE / 10
    columns = order[is_new]
    gaps = np.diff(circle[columns], prepend=circle[columns[-1]] - 360)
    start = int(gaps.argmax()) if gaps.max() > 1.5 * np.median(gaps) or len(gaps) < 3 else 0
    stored_columns = np.empty_like(order)
    stored_columns[order] = (np.cumsum(is_new) - 1 - start) % len(columns)
    columns = np.roll(columns, -start)
    return wrapped(circle[columns[0]]) + (circle[columns] - circle[columns[0]]) % 360, columns, stored_columns


def _irregular(
    kind: GridKind, dataset: xr.Dataset, layout: Dimensions, latitude: np.ndarray | None, longitude: np.ndarray | None
) -> tuple[Grid, Order]:
    """A grid that is not one of latitudes by longitudes, turned to run north and east."""
    height, width = (layout.sizes[dim] for dim in layout.space)
    axes = [dataset.variables.get(dim) for dim in layout.space]
    axes = [axis if axis is not None and axis.dtype.kind in "fiu" and axis.ndim == 1 else None for axis in axes]
    # Positions say which way is north, except round a pole, where the projection's own axes still do.
    trends = [0.0 if axis is None else float(axis[-1]) - float(axis[0]) for axis in axes]
    for index, degrees in enumerate((latitude, longitude)):
        if degrees is not None and (axes[index] is None or "units" not in dataset.variables[layout.space[index]].attrs):
            trends[index] = float(np.nansum(wrapped(np.diff(degrees, axis=index)))) or trends[index]
    rows, columns = (
        np.arange(size)[:: -1 if trend < 0 else 1] for size, trend in zip((height, width), trends, strict=True)
    )
    latitude, longitude = (
        None if degrees is None else pick(np.broadcast_to(degrees, (height, width)), rows, columns)
        for degrees in (latitude, longitude)
    )
    km, periodic = _axis_km(axes), False
    if latitude is not None and longitude is not None and min(height, width) > 1:
        dy, dx = (_distance(latitude, longitude, axis, np.s_[1:], np.s_[:-1]) for axis in (0, 1))
        seam = _distance(latitude, longitude, 1, np.s_[:1], np.s_[-1:])
        km = (dy, dx) if dy > 0 and dx > 0 else km
        periodic = kind == "curved" and width > 3 and 0.5 * dx < seam < 1.5 * dx
    return Grid(kind, (height, width), latitude, longitude, km, periodic), Order(rows, columns, columns)


def _distance(latitude: np.ndarray, longitude: np.ndarray, axis: int, these: slice, those: slice) -> float:
    """The median distance in km between two ranges of cells along `axis`, on a sample of lines. 0 if unknown."""
    lines = (np.moveaxis(degrees, axis, 0) for degrees in (latitude, longitude))
    vectors = unit_vectors(*(line[:, :: max(1, line.shape[1] // 50)] for line in lines))
    chords = np.linalg.norm(vectors[these] - vectors[those], axis=-1)
    chords = chords[np.isfinite(chords)]
    return float(np.degrees(np.median(chords))) * KM_PER_DEGREE if chords.size else 0.0


def _axis_km(axes: list[xr.Variable | None]) -> tuple[float, float] | None:
    sizes = []
    for axis in axes:
        if axis is None or axis.size < 2:
            return None
        if convert := conversion(spelled(axis.attrs.get("units")), "km", as_water=False):
            sizes.append(spacing(convert(unpack(axis.values, axis))))
    return (sizes[0], sizes[1]) if len(sizes) == 2 and min(sizes) > 0 else None


def _first_map(dataset: xr.Dataset, name: str | None, layout: Dimensions) -> np.ndarray | None:
    """A position in degrees, as (y, x) with a length of 1 where it does not vary."""
    if name is None:
        return None
    variable = dataset.variables[name]
    first = variable.isel({dim: 0 for dim in variable.dims if dim not in layout.space})
    stored = first.set_dims(layout.space).transpose(*layout.space).values
    degrees = in_degrees(np.atleast_2d(unpack(stored, variable)).astype("f8"), variable)
    sound = np.abs(degrees) <= 720
    return np.where(sound, degrees, np.nan) if sound.any() else None


def _moves(latitude: xr.Variable, layout: Dimensions) -> bool:
    """Whether the positions change from step to step. Some models, such as WRF, merely repeat them."""
    steps = [dim for dim in layout.step_dims if dim in latitude.dims]
    if not steps:
        return False
    if "tile" in steps:
        return True
    last = latitude.sizes[steps[0]] - 1
    maps = [latitude.isel({steps[0]: index}).values for index in {0, min(1, last), last // 2, last}]
    return not all(np.array_equal(maps[0], other, equal_nan=True) for other in maps[1:])


def _mapped(dataset: xr.Dataset, name: str, layout: Dimensions) -> tuple[np.ndarray, np.ndarray] | None:
    """True positions, from the grid mapping of a grid that comes without them."""
    mapping = dataset.variables.get(attribute(dataset.variables[name], "grid_mapping"))
    is_rotated = mapping is not None and "grid_north_pole_latitude" in mapping.attrs
    if mapping is None or set(layout.space) - set(dataset.variables):
        return None
    import pyproj

    axes = [dataset.variables[dim] for dim in layout.space]
    to_metres = conversion(spelled(axes[0].attrs.get("units")), "m", as_water=False)
    if not (is_rotated or to_metres):
        return None
    y, x = (unpack(axis.values, axis) * (to_metres.scale if to_metres else 1) for axis in axes)
    rotated = {"grid_mapping_name": "rotated_latitude_longitude", "grid_north_pole_longitude": 0}
    with suppress(pyproj.exceptions.ProjError, KeyError):
        crs = pyproj.CRS.from_cf((rotated if is_rotated else {}) | mapping.attrs)
        inverse = pyproj.Transformer.from_crs(crs, crs.source_crs or crs.geodetic_crs, always_xy=True)
        metres = 1 if is_rotated else crs.axis_info[0].unit_conversion_factor
        longitude, latitude = np.nan_to_num(inverse.transform(*np.meshgrid(x / metres, y / metres)), posinf=np.nan)
        return latitude, wrapped(longitude)
    return None
