"""What each dimension of a variable is: space, time, ensemble member or level."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import cf_xarray  # noqa: F401 (it gives datasets their `cf`)
import numpy as np
import xarray as xr

from pipeline.config.reading import LEVEL
from pipeline.datasets.io.blocks import MAX_CELLS
from pipeline.datasets.io.packing import attribute, unpack
from pipeline.datasets.io.units import conversion, spelled
from pipeline.errors import DataError

MAX_STEPS = 10_000_000  # in one file
STATION_DIMS = r"n?_?(stations?|stns?|sites?|locations?|gauges?)(_?ids?)?"
POSITION_NAMES = {
    kind: re.compile(rf"(?!rot)(.+_)?(grid|[cgtx])?{stem}s?(2d|_?\d+|_[tuv]|_rho|cell)?", re.IGNORECASE)
    for kind, stem in (("latitude", "lat(itude)?"), ("longitude", "lon(g|gitude)?"))
}
_ROLE_NAMES = {
    "T": r"t|.*time.*|dates?|days?|months?|years?",
    "member": r"realization|(ens(emble)?_?)?members?(_id)?|ens(emble)?|number|runs?|samples?|tiles?|step|lead.*",
    "Y": r"y|j|n[yj]|[rn]?lat.*|.*_lat|y_?(dim|c|t|\d+)|south_north|rows?|projection_y.*",
    "X": r"x|i|n[xi]|[rn]?lon.*|.*_lon|x_?(dim|c|t|\d+)|west_east|col(umn)?s?|projection_x.*",
    "Z": r"z|.*lev.*|height.*|depth.*|alt(itude)?|pres.*|isobaric.*|layers?|sigma|bottom_top.*|bands?|pfull",
    "cell": r"(n|.*_)?(cells?|faces?)(_\d+)?|ncol|n?nod(es?|2)|values|n?points?|" + STATION_DIMS,
}
REFERENCES = ("bounds", "climatology", "coordinates", "grid_mapping", "cell_measures")


@dataclass(frozen=True)
class Dimensions:
    """The role of each dimension of one variable."""

    sizes: dict[str, int]  # every dimension, in the stored order
    space: tuple[str, ...]  # y and x, or the one dimension of an unstructured grid
    time: str | None
    members: tuple[str, ...]
    fixed: dict[str, int]  # the index that is read of each other dimension
    latitude: str | None  # names of variables
    longitude: str | None

    @property
    def positions(self) -> list[str]:
        return [name for name in (self.latitude, self.longitude) if name]

    @property
    def step_dims(self) -> tuple[str, ...]:
        """The dimensions that steps run over, the last one fastest."""
        return (self.time, *self.members) if self.time else self.members

    @property
    def step_shape(self) -> tuple[int, ...]:
        return tuple(self.sizes[dim] for dim in self.step_dims)


def field_names(dataset: xr.Dataset) -> list[str]:
    """The numeric variables that are neither coordinates nor there to describe another variable."""
    describing = {word for variable in dataset.variables.values() for word in referenced(variable)}
    return [
        str(name)
        for name, variable in dataset.data_vars.variables.items()
        if variable.dtype.kind in "fiu"
        and name not in describing
        and not position_kind(str(name), variable)
        and "cf_role" not in variable.attrs
        and not re.search(r"(^|_)(bnds|bounds|vertices)($|_)", str(name))
        and (variable.ndim > 1 or (variable.ndim == 1 and _holds_cells(dataset, str(variable.dims[0]))))
    ]


def referenced(variable: xr.Variable, keys: Sequence[str] = REFERENCES) -> list[str]:
    """The names in the attributes by which CF points from one variable to others."""
    return [word.rstrip(":") for key in keys for word in str(attribute(variable, key) or "").split()]


def find_layout(label: str, dataset: xr.Dataset, name: str, levels: Sequence[str]) -> Dimensions:
    """The role of each dimension of the variable `name`. `levels` are the values of --level."""
    variable = dataset.variables[name]
    sizes = {str(dim): size for dim, size in variable.sizes.items()}
    roles = _roles(dataset, list(sizes))
    latitude, longitude = (_find_position(dataset, variable, kind) for kind in ("latitude", "longitude"))
    space = _space(dataset, roles, latitude, longitude)
    if not space:
        raise DataError(
            f"{label}: '{name}' holds no grid: its dimensions are ({', '.join(sizes)}). Maps are needed, not series,"
            " sections or swaths."
        )
    others = [dim for dim in sizes if dim not in space]
    picked = {match[1] for level in levels if (match := LEVEL.fullmatch(level))}
    times = sorted((dim for dim in others if roles[dim] == "T"), key=lambda dim: sizes[dim] == 1)
    members = [dim for dim in others if (roles[dim] == "member" or dim in times[1:]) and dim not in picked]
    unnamed = [dim for dim in others[:1] if not (roles[dim] or members or dim in picked or _is_length(dataset, dim))]
    time = next(iter(times or unnamed), None)
    fixed = {dim: _level(label, dataset, name, dim, levels) for dim in others if dim != time and dim not in members}
    layout = Dimensions(sizes, space, time, tuple(members), fixed, latitude, longitude)
    steps, cells = prod(layout.step_shape), prod(sizes[dim] for dim in space)
    if not steps * cells:
        raise DataError(f"{label}: '{name}' is empty, with the dimensions {sizes}. Leave this file out.")
    if steps > MAX_STEPS or cells > MAX_CELLS:
        raise DataError(
            f"{label}: '{name}' is declared as {steps:,} steps of {cells:,} cells, beyond the limits of"
            f" {MAX_STEPS:,} steps and {MAX_CELLS:,} cells. If the file is sound, split it."
        )
    return layout


def _space(dataset: xr.Dataset, roles: dict[str, str], latitude: str | None, longitude: str | None) -> tuple[str, ...]:
    free = [dim for dim, role in roles.items() if role not in ("T", "member", "Z")]
    along_y, along_x = (
        [dim for dim in free if name and dim in dataset.variables[name].dims] for name in (latitude, longitude)
    )
    if len(along_y) == len(along_x) == 1:
        return tuple(dict.fromkeys(along_y + along_x))
    if cells := [dim for dim in free if roles[dim] == "cell"]:
        return (cells[0],)
    if latitude and len(along_y) == 2 and (constant := _constant_dims(dataset.variables[latitude], along_y)):
        return (*(dim for dim in along_y if dim != constant[-1]), constant[-1])
    named = [dim for role in "YX" for dim in free if roles[dim] == role]
    if [roles[dim] for dim in named] == ["Y", "X"]:
        return tuple(named)
    candidates = along_y if len(along_y) > 1 else free
    return tuple(candidates[-2:]) if len(candidates) > 1 else ()


def _is_length(dataset: xr.Dataset, dim: str) -> bool:
    return bool(conversion(spelled(dataset[dim].attrs.get("units")), "m", as_water=False))


def _constant_dims(latitude: xr.Variable, dims: Sequence[str]) -> list[str]:
    """Those of `dims` along which the latitude does not change, and which therefore run east."""
    corner = latitude.isel({dim: slice(3) if dim in dims else 0 for dim in latitude.dims}).compute()
    return [dim for dim in dims if (corner == corner.isel({dim: 0})).all()]


def _roles(dataset: xr.Dataset, dims: Sequence[str]) -> dict[str, str]:
    """What CF says of each dimension, or else what its units or its name suggest."""
    stated = {name: axis for axis, names in dataset.cf.axes.items() for name in names}
    roles = {}
    for dim in dims:
        coordinate = dataset.variables.get(dim, xr.Variable((), 0))
        units, axis = str(attribute(coordinate, "units", "")), str(coordinate.attrs.get("axis")).upper()
        signs = {
            "member": coordinate.attrs.get("standard_name") in ("realization", "forecast_period"),
            "T": coordinate.dtype.kind == "M" or re.search(r" (since|as) ", units),
            "Z": "positive" in coordinate.attrs or conversion(spelled(units), "Pa", as_water=False),
        }
        by_name = (role for role, pattern in _ROLE_NAMES.items() if re.fullmatch(pattern, dim.lower()))
        found = [role for role, sign in signs.items() if sign] + [stated.get(dim), axis * (axis in "TXYZ"), *by_name]
        roles[dim] = next(filter(None, found), "")
    return roles


def _is_listed(dim: str) -> bool:
    return bool(re.fullmatch(_ROLE_NAMES["cell"], dim.lower()))


def position_kind(name: str, variable: xr.Variable) -> str | None:
    """ "latitude" or "longitude" if the variable holds true ones. None for rotated ones, or a `lat` in km."""
    units, standard_name = (str(variable.attrs.get(key, "")).lower() for key in ("units", "standard_name"))
    is_rotated = standard_name.startswith("grid_") or name.lower() in ("rlat", "rlon")
    if variable.dtype.kind not in "fiu" or is_rotated:
        return None
    for kind, pattern in POSITION_NAMES.items():
        by_name = pattern.fullmatch(name) and re.match(r"$|deg|rad|°", units)
        by_units = re.fullmatch(rf"degrees?[_ ]?{'n(orth)?' if kind == 'latitude' else 'e(ast)?'}", units)
        if standard_name == kind or by_units or by_name:
            return kind
    return None


def _find_position(dataset: xr.Dataset, variable: xr.Variable, kind: str) -> str | None:
    fitting = [
        str(name)
        for name, other in dataset.variables.items()
        if other.ndim and set(other.dims) <= set(variable.dims) and position_kind(str(name), other) == kind
    ]
    # Beside positions for every cell, an axis called lat is only an index or a nominal value.
    return max(
        fitting,
        key=lambda name: (dataset.variables[name].ndim, name in (*referenced(variable), *variable.dims)),
        default=None,
    )


def unplaced_cells(dataset: xr.Dataset) -> list[str]:
    """The dimension of an unstructured grid, if the file does not say where its cells are."""
    return [dim for dim in map(str, dataset.dims) if _is_listed(dim) and not _is_placed(dataset, dim)][:1]


def _holds_cells(dataset: xr.Dataset, dim: str) -> bool:
    return _is_listed(dim) or _is_placed(dataset, dim)


def _is_placed(dataset: xr.Dataset, dim: str) -> bool:
    kinds = {position_kind(str(name), other) for name, other in dataset.variables.items() if other.dims == (dim,)}
    return kinds >= {"latitude", "longitude"}


def _level(label: str, dataset: xr.Dataset, name: str, dim: str, levels: Sequence[str]) -> int:
    """The index along `dim` that --level asks for."""
    size = dataset.sizes[dim]
    if size == 1:
        return 0
    coordinate = dataset.variables.get(dim)
    if coordinate is None or coordinate.dtype.kind not in "fiu":
        coordinate = xr.Variable(dim, np.arange(size))
    values, units = unpack(coordinate.values, coordinate), spelled(coordinate.attrs.get("units"))
    matches = [match for level in levels if (match := LEVEL.fullmatch(level)) and match[1] in (None, dim)]
    for _, number, given_units in (match.groups() for match in sorted(matches, key=lambda match: not match[1])[:1]):
        convert = conversion(spelled(given_units) or units, units, as_water=False)
        if convert and (found := np.isclose(values, convert(np.array(float(number))), rtol=1e-5, atol=0)).any():
            return int(found.argmax())
    listed = [f"{value:g}" for value in values]
    if size > 20:
        listed[2:-1] = ["..."]
    problem = f"none of which is {matches[0][0]}" if matches else "and one is needed"
    raise DataError(
        f"{label}: '{name}' has {size} levels along '{dim}' ({', '.join(listed)} {units}".rstrip()
        + f"), {problem}. Say which level, as in --level {dim}={listed[0]}."
    )
