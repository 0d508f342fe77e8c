"""The attributes of an output."""

import json
import re
from collections.abc import Mapping
from typing import Any

import xarray as xr

from pipeline.config.quantities import EFFECT_NAMES, KNOWN_UNITS
from pipeline.datasets.io.packing import FILL_ATTRIBUTES
from pipeline.datasets.io.units import conversion, known_quantity, per_period
from pipeline.datasets.schema import FileVariable, Side
from pipeline.models.model_file import ModelFile
from pipeline.version import VERSION

METHODS = "sim2obs_methods"
_IDENTIFIERS = "tracking_id", "creation_date", "date_created", "id", "uuid", "DOI", "doi"
_OF_THE_INPUT_ALONE = *_IDENTIFIERS, "external_variables", "coordinates", "conventions"
_OF_STORED_VALUES = *FILL_ATTRIBUTES, "scale_factor", "add_offset", "_Unsigned", "Units", "unit", "UNITS"
_OF_RANGES = "valid_range", "valid_min", "valid_max", "actual_range"
_POINTERS = "coordinates", "grid_mapping", "cell_measures", "ancillary_variables"


def variable_attributes(name: str, goal: FileVariable, given: Mapping[str, Any]) -> dict[str, Any]:
    """An output variable's attributes. Most of the input's, `given`, describe values or units that no longer hold."""
    quantity = known_quantity(name, goal.units)
    attrs = {
        "long_name": given.get("long_name") or (quantity.long_name if quantity else EFFECT_NAMES.get(name, name)),
        "standard_name": _standard_name(name, goal),
        "units": goal.units,
        "units_metadata": "temperature: difference" * bool(goal.is_difference and conversion(goal.units, "K")),
        "cell_methods": "time: sum" if goal.period else given.get("cell_methods"),
        "GRIB_stepType": given.get("GRIB_stepType"),  # it says that the time stamps are the ends of the steps
    }
    if not goal.period and per_period(str(given.get("units", "")), goal.units):  # an amount has become a rate
        attrs["cell_methods"] = str(given.get("cell_methods", "")).replace("time: sum", "time: mean")
    return {key: value for key, value in attrs.items() if value}


def inherited_attributes(name: str, goal: FileVariable, given: Mapping[str, Any]) -> dict[str, Any]:
    """All of the input's attributes that still hold for values in its own units."""
    outdated = *_OF_STORED_VALUES, *_OF_RANGES, *_POINTERS, "units", "standard_name"
    return variable_attributes(name, goal, given) | {key: v for key, v in given.items() if key not in outdated}


def _standard_name(name: str, goal: FileVariable) -> str:
    """A standard name that fits the units. CF has one for a mass and a depth, and for a rate and an amount."""
    stated = goal.standard_name if "_" in goal.standard_name and goal.standard_name != goal.origin else ""
    if not (goal.units and (quantity := known_quantity(name, goal.units, stated))):
        return stated
    own = quantity.standard_name if name in KNOWN_UNITS else stated or quantity.standard_name
    forms = {quantity.units: own}
    if quantity.kind == "precipitation":
        water = re.sub(r"^(lwe_)?(thickness_of_)?|_(flux|amount|rate)$", "", own)
        equivalent = "lwe_" * ("rainfall" not in water)
        forms = {
            "kg m-2 s-1": f"{water}_flux",
            "kg m-2": f"{water}_amount",
            "m s-1": f"{equivalent}{water}_rate",
            "m": f"{equivalent}thickness_of_{water}_amount",
        }
    return next((form for units, form in forms.items() if conversion(goal.units, units, as_water=False)), "")


def with_input_names(output: xr.Dataset, record: xr.Dataset) -> xr.Dataset:
    """The output under the input's names. A variable that was computed from several keeps ours."""
    terms = {name: record[name].encoding["terms"] for name in output.encoding["fields"]}
    names = {name: own[0][1] if own == ((1, own[0][1]),) else name for name, own in terms.items()}
    renamed = output.rename_vars(names)
    renamed.encoding = output.encoding | {"fields": list(names.values())}
    return renamed


def adjustment_attributes(model: ModelFile, given: Mapping[Any, Any], for_archive: bool) -> dict[str, str]:
    """The attributes that CORDEX-Adjust asks for. Models of release 0.1.0 do not know their reference data."""
    observed, method = model.model.schema.sides.get("obs", Side()), f"sim2obs-{model.family}"
    attrs = {
        "bc_method": f"sim2obs {VERSION}, {model.family}",
        "bc_method_id": method,
        "bc_observation": "; ".join(filter(None, [observed.source, observed.files])),
        "bc_observation_id": observed.files.partition(" and ")[0].rpartition(".")[0],
        "bc_period": model.period("obs"),
    }
    attrs["bc_info"] = "-".join(filter(None, [method, attrs["bc_observation_id"], attrs["bc_period"]]))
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
    """The input's attributes that still hold, with this output's history and methods paragraph."""
    outdated = {*_OF_THE_INPUT_ALONE, *(key for key in given if str(key).startswith("sim2obs_"))} - {METHODS}
    kept = {key: value for key, value in given.items() if key not in outdated}
    return kept | {"history": "\n".join(filter(None, [history, str(given.get("history", ""))]))}
