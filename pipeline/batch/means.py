"""The period of an experiment, and its means before and after adjusting."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.adjusting.model_input import ModelInput
from pipeline.config.reading import Reading, ReadingConfig
from pipeline.console import silenced
from pipeline.datasets.io.files import FileSet
from pipeline.datasets.io.record import times_of
from pipeline.datasets.schema import Side
from pipeline.datasets.source import Source, batches, provenance_of
from pipeline.datasets.views import Selection
from pipeline.evaluation.statistics.record import Variables
from pipeline.metrics.areas import cell_areas
from pipeline.models.model_file import read_model

YEARS = 30  # a climate normal. Reading no more also keeps this cheap beside adjusting.


def measure(
    model: Path, inputs: Sequence[Path], outputs: Sequence[Path], given: ReadingConfig, like_input: bool, means: bool
) -> dict[str, Any]:
    schema = read_model(model).model.schema
    reading = schema.sides.get("sim", Side()).reading.overlaid(given.reading("sim"))
    plain = Reading(cell_positions=reading.cell_positions, duplicate_times=reading.duplicate_times)
    domain, as_written = ("sim", reading) if like_input else ("obs", plain)
    as_written = as_written.model_copy(update={"trust_units": True})  # it differs from the simulation by the bias
    with silenced("pipeline"):  # adjusting has given these warnings
        written = FileSet.of_paths(outputs, domain, as_written, schema.names)
        # On the model's cells and in its units, whatever those of the output are.
        adjusted = ModelInput(schema, written, keep_grid=False)
        times = times_of(adjusted.record)
        is_dated = times.known and not times.yearless
        found: dict[str, Any] = {"period": times.span() if is_dated else None, "means": {}}
        if not means:
            return found
        raw = ModelInput(schema, FileSet.of_paths(inputs, "sim", reading, schema.names), keep_grid=False)
        maps = [_time_mean(each.source, _last_years(each)) for each in (raw, adjusted)]
    found["mean_period"] = times.take(_last_years(adjusted)).span() if is_dated else None
    positions, variables = provenance_of(raw.source).positions, Variables({v.name: v.units for v in schema.variables})
    weights = np.isfinite(maps).all(axis=0) * (1 if positions is None else cell_areas(*positions))
    with np.errstate(invalid="ignore"):
        by_variable = np.nansum(maps * weights, axis=(2, 3)) / np.nansum(weights, axis=(1, 2))
    for (name, units), (before, after) in zip(variables.units.items(), by_variable.T.tolist(), strict=True):
        found["means"][name] = {"units": units, "relative": variables.is_rain(name), "raw": before, "adjusted": after}
    return found


def _last_years(fields: ModelInput) -> np.ndarray:
    times = times_of(fields.record)
    years = times.day_numbers() // 10000 if times.known else np.zeros(len(times.days))
    return np.flatnonzero(years > years.max() - YEARS)


def _time_mean(source: Source, steps: np.ndarray) -> np.ndarray:
    """(variables, y, x), and NaN where a cell never has a value."""
    sums, counts = np.zeros((2, *source.shape[1:]))
    for fields in batches(Selection(source, steps)):
        sums += np.nansum(fields.values, axis=0, dtype="f8")
        counts += np.isfinite(fields.values).sum(axis=0)
    return sums / np.where(counts, counts, np.nan)
