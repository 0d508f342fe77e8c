"""A user's fields on their way through a predictor: to maps, or to a table with a row for each field."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pipeline.adjusting.metadata import variable_attributes
from pipeline.adjusting.model_input import ModelInput
from pipeline.datasets.io.layout import VariableMap, laid_out
from pipeline.datasets.io.record import DIMS
from pipeline.datasets.schema import OF_STEPS, FileVariable, Targets
from pipeline.datasets.source import Fields, batches
from pipeline.models.protocols import Predictor
from pipeline.models.shared.checks import RangeWatch


def maps(predictor: Predictor, given: ModelInput) -> VariableMap:
    """The maps of each target, or of the likeliest class and its probability."""
    predict, classes, attrs = _predicting(predictor, given), predictor.targets.classes, _attributes(predictor.targets)

    def read(start: int, stop: int) -> np.ndarray:
        values = predict(given.source.read(start, stop))
        if classes:
            values = np.stack([np.where(np.isnan(values[:, 0]), np.nan, values.argmax(axis=1)), values.max(axis=1)], 1)
        return values.astype("f4")

    if classes:
        meanings = " ".join(re.sub(r"[^\w.+@-]+", "_", name, flags=re.ASCII) for name in classes)
        attrs[next(iter(attrs))] |= {"flag_values": np.arange(len(classes), dtype="f4"), "flag_meanings": meanings}
        attrs["probability"] = {"long_name": "probability of the predicted class", "units": "1"}
    return given.results(lambda member: read, attrs)


def table(predictor: Predictor, given: ModelInput) -> xr.Dataset:
    """A prediction for each of the input's steps, with those of its coordinates that do not depend on the place."""
    predict, classes, attrs = _predicting(predictor, given), predictor.targets.classes, _attributes(predictor.targets)
    first = given.schema.names[0]
    fields = {first: given.record.variables[first].set_dims(("member", *DIMS))}
    form = laid_out(given.record, fields, np.arange(given.record.sizes["time"]))
    dims, steps = form.encoding["steps"].dims, form.encoding["steps"].values
    values = np.concatenate([predict(batch)[:, :, 0, 0] for batch in batches(given.source)]).astype("f4")[steps]
    kept = {key: v for key, v in form.variables.items() if v.ndim and set(v.dims) <= set(dims)}
    result = xr.Dataset(coords=kept, attrs={"title": "Predictions of sim2obs", **form.attrs}).copy(deep=True).load()
    for variable in result.variables.values():
        variable.attrs.pop("bounds", None)
    columns: dict[str, Any] = {name: (dims, values[..., c], attrs[name]) for c, name in enumerate(attrs)}
    if classes:
        likeliest = np.where(np.isnan(values[..., 0]), "", np.array(classes)[values.argmax(axis=-1)])
        columns = {name: (dims, likeliest, about) for name, about in attrs.items()}
        columns["probability"] = (*dims, "class"), values, {"long_name": "probability of each class", "units": "1"}
        result.coords["class"] = "class", list(classes), {"long_name": "class"}
    result.update(columns)
    result.encoding = form.encoding | {"fields": list(columns)}
    return result


def write_csv(tables: Mapping[Path, xr.Dataset]) -> None:
    """Write each table as CSV, with dates, and with a column for each class."""
    for path, result in tables.items():
        with suppress(ValueError, OverflowError):  # a time that cannot be decoded stays a number
            dates = xr.coders.CFDatetimeCoder(use_cftime=True)
            result = xr.decode_cf(result, decode_times=dates, decode_timedelta=False)
        if "class" in result.dims:
            columns = result["probability"].to_dataset("class")
            result = result.drop_dims("class").assign({f"probability_{name}": columns[name] for name in columns})
        (result if result.dims else result.expand_dims("step")).to_dataframe().to_csv(path, lineterminator="\n")


def _attributes(targets: Targets) -> dict[str, dict[str, Any]]:
    # The input may bring its true labels, which are kept.
    names = [f"predicted_{name}" if name in OF_STEPS else name for name in targets.names]
    if targets.classes:
        return {names[0]: {"long_name": f"predicted class of {targets.names[0]}"}}
    goals = (FileVariable(origin=name, units=units) for name, units in zip(names, targets.units, strict=True))
    return {goal.origin: variable_attributes(goal.origin, goal, {}) for goal in goals}


def _predicting(predictor: Predictor, given: ModelInput) -> Callable[[Fields], np.ndarray]:
    side, watch = given.files.domain, RangeWatch(given.schema.names, given.source)

    def predict(fields: Fields) -> np.ndarray:
        watch.count(fields.start, predictor.beyond_training(fields, side))
        return predictor.predict(fields, side, given.source.periodic)

    return predict
