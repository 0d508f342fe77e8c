"""The attributes of an output."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import xarray as xr

from pipeline.config.quantities import KNOWN_UNITS, LONG_NAMES, STANDARD_NAMES
from pipeline.datasets.reading.axes import position_kind
from pipeline.datasets.reading.units import conversion
from pipeline.datasets.schema import Found
from pipeline.models.model_file import ModelFile
from pipeline.version import VERSION

CONVENTIONS = "CF-1.9"
_OF_THE_INPUT_ALONE = ("tracking_id", "id", "uuid", "DOI", "doi", "external_variables", "coordinates", "conventions")
_NOT_FOR_COORDINATES = ("_FillValue", "missing_value", "valid_range", "valid_min", "valid_max", "actual_range")
_HDF5_OWN = ("CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST")


def variable_attributes(
    name: str, goal: Found, given: Mapping[str, Any], coordinates: Mapping[str, xr.Variable], dims: Collection[str]
) -> dict[str, Any]:
    """`given` are the input's attributes. Most describe values or units that no longer hold."""
    standard_name = goal.standard_name if "_" in goal.standard_name and goal.standard_name != goal.origin else ""
    if name in KNOWN_UNITS and goal.units:
        in_kind = conversion(goal.units, KNOWN_UNITS[name], as_water=False)
        standard_name = STANDARD_NAMES.get(name, "") if in_kind else ""
    mappings = [key for key, variable in coordinates.items() if "grid_mapping_name" in variable.attrs]
    auxiliary = [
        key
        for key, variable in coordinates.items()
        if key not in (*dims, *mappings, *_bounds(coordinates)) and set(variable.dims) <= set(dims)
    ]
    attrs = {
        "long_name": given.get("long_name") or LONG_NAMES.get(name, name),
        "standard_name": standard_name,
        "units": goal.units,
        "cell_methods": given.get("cell_methods"),
        "coordinates": " ".join(auxiliary),
        "grid_mapping": mappings[0] if mappings else "",
    }
    return {key: value for key, value in attrs.items() if value}


def history_line(verb: str, model: ModelFile, settings: Mapping[str, Any]) -> str:
    listed = " ".join(
        f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in settings.items()
    )
    return f"sim2obs {VERSION}: {verb} by the model {model.path} ({model.family}, epoch {model.epoch}) with {listed}"


def model_attributes(model: ModelFile) -> dict[str, str]:
    return {"sim2obs_model_settings": json.dumps(model.settings)}


def global_attributes(given: Mapping[Any, Any], history: str) -> dict[str, Any]:
    kept = {
        key: v for key, v in given.items() if key not in _OF_THE_INPUT_ALONE and not str(key).startswith("sim2obs_")
    }
    return kept | {"history": "\n".join(filter(None, [history, str(given.get("history", ""))]))}


def mended_attributes(name: str, coordinates: Mapping[Any, xr.Variable]) -> dict[str, Any]:
    """A coordinate's attributes, with what CF requires added, and without what it forbids."""
    variable = coordinates[name]
    attrs = storable(variable.attrs)
    for key in ("bounds", "climatology"):
        if attrs.get(key) not in coordinates:
            attrs.pop(key, None)
    for key in ("coordinates", "formula_terms", *(_NOT_FOR_COORDINATES if variable.ndim < 2 else ())):
        attrs.pop(key, None)
    if name in _bounds(coordinates):  # they inherit from their coordinate
        return {key: value for key, value in attrs.items() if key in ("scale_factor", "add_offset")}
    if (kind := position_kind(name, variable)) and not re.search("^rad|west$", str(attrs.get("units")).lower()):
        attrs |= {"standard_name": kind, "units": "degrees_north" if kind == "latitude" else "degrees_east"}
    elif conversion(str(attrs.get("units")), "m", as_water=False) and name in ("x", "y"):
        attrs = {"standard_name": f"projection_{name}_coordinate"} | attrs
    elif name == "time" and re.search(r"\ssince\s", str(attrs.get("units"))):
        attrs = {"standard_name": "time", "calendar": "standard"} | attrs
    return attrs if attrs.keys() & {"long_name", "standard_name", "grid_mapping_name"} else attrs | {"long_name": name}


def storable(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """HDF5 and Zarr allow attributes that NetCDF and CF do not."""
    kept = {}
    for key, value in attrs.items():
        if key in ("_FillValue", "_Unsigned") or (key[:1].isalnum() and key not in _HDF5_OWN):
            is_numeric = not isinstance(value, list) and np.asarray(value).dtype.kind in "fiu" and np.ndim(value) < 2
            is_list_of_numbers = isinstance(value, list) and all(isinstance(item, int | float) for item in value)
            kept[re.sub(r"\W", "_", key)] = value if is_numeric or is_list_of_numbers else str(value)
    return kept


def _bounds(coordinates: Mapping[Any, xr.Variable]) -> set[str]:
    places = (place for variable in coordinates.values() for place in (variable.attrs, variable.encoding))
    return {str(place.get(key)) for place in places for key in ("bounds", "climatology")}
