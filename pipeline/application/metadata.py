"""The attributes of an output."""

import json
from collections.abc import Mapping
from typing import Any

import xarray as xr

from pipeline.config.quantities import KNOWN_UNITS, LONG_NAMES, STANDARD_NAMES
from pipeline.datasets.io.packing import FILL_ATTRIBUTES
from pipeline.datasets.io.units import conversion
from pipeline.datasets.schema import FileVariable, Side
from pipeline.models.model_file import ModelFile
from pipeline.version import VERSION

METHODS = "sim2obs_methods"
_OF_THE_INPUT_ALONE = "tracking_id", "id", "uuid", "DOI", "doi", "external_variables", "coordinates", "conventions"
_OF_STORED_VALUES = *FILL_ATTRIBUTES, "scale_factor", "add_offset", "_Unsigned", "Units", "unit", "UNITS"
_OF_RANGES = "valid_range", "valid_min", "valid_max", "actual_range"
_POINTERS = "coordinates", "grid_mapping", "cell_measures", "ancillary_variables"


def variable_attributes(name: str, goal: FileVariable, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` are the input's attributes. Most describe values or units that no longer hold."""
    standard_name = goal.standard_name if "_" in goal.standard_name and goal.standard_name != goal.origin else ""
    if name in KNOWN_UNITS and goal.units:
        in_kind = conversion(goal.units, KNOWN_UNITS[name], as_water=False)
        standard_name = STANDARD_NAMES.get(name, "") if in_kind else ""
    attrs = {
        "long_name": given.get("long_name") or LONG_NAMES.get(name, name),
        "standard_name": standard_name,
        "units": goal.units,
        "cell_methods": given.get("cell_methods"),
    }
    return {key: value for key, value in attrs.items() if value}


def inherited_attributes(name: str, goal: FileVariable, given: Mapping[str, Any]) -> dict[str, Any]:
    """All of the input's that still hold for values in its own units."""
    outdated = *_OF_STORED_VALUES, *_OF_RANGES, *_POINTERS, "units"
    return variable_attributes(name, goal, given) | {key: v for key, v in given.items() if key not in outdated}


def with_input_names(output: xr.Dataset, record: xr.Dataset) -> xr.Dataset:
    """A variable that was computed from several keeps our name."""
    recipes = {name: record[name].encoding["recipe"] for name in output.encoding["fields"]}
    names = {name: recipe[0][1] if recipe == ((1, recipe[0][1]),) else name for name, recipe in recipes.items()}
    renamed = output.rename_vars(names)
    renamed.encoding = output.encoding | {"fields": list(names.values())}
    return renamed


def adjustment_attributes(model: ModelFile, given: Mapping[Any, Any], for_archive: bool) -> dict[str, str]:
    """Those that CORDEX-Adjust asks for. Models of release 0.1.0 do not know their reference data."""
    observed, method = model.model.schema.sides.get("obs", Side()), f"sim2obs-{model.family}"
    attrs = {
        "bc_method": f"sim2obs {VERSION}, {model.family}",
        "bc_method_id": method,
        "bc_observation": "; ".join(filter(None, [observed.source, observed.files])),
        "bc_observation_id": observed.files.partition(" and ")[0].rpartition(".")[0],
        "bc_period": observed.period,
    }
    attrs["bc_info"] = "-".join(filter(None, [method, attrs["bc_observation_id"], observed.period]))
    if for_archive:
        attrs |= {f"input_{key}": str(given.get(key, "")) for key in ("tracking_id", "institution", "institute_id")}
        attrs |= {"product": "bias-adjusted-output"}
        attrs |= {"project_id": "CORDEX-Adjust"} if given.get("project_id") == "CORDEX" else {}
    return {key: value for key, value in attrs.items() if value}


def history_line(verb: str, model: ModelFile, settings: Mapping[str, Any]) -> str:
    listed = " ".join(f"{key}={v if isinstance(v, str) else json.dumps(v)}" for key, v in settings.items())
    return f"sim2obs {VERSION}: {verb} by the model {model.path} ({model.family}, epoch {model.epoch}) with {listed}"


def model_attributes(model: ModelFile) -> dict[str, str]:
    return {"sim2obs_model_settings": json.dumps(model.settings)}


def global_attributes(given: Mapping[Any, Any], history: str) -> dict[str, Any]:
    """`given` are the input's, with this output's own methods paragraph."""
    outdated = {*_OF_THE_INPUT_ALONE, *(key for key in given if str(key).startswith("sim2obs_"))} - {METHODS}
    kept = {key: value for key, value in given.items() if key not in outdated}
    return kept | {"history": "\n".join(filter(None, [history, str(given.get("history", ""))]))}
