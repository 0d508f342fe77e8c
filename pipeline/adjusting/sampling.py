"""Draw samples from a model file, into memory or into a NetCDF file."""

import logging
from functools import partial
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from pipeline.adjusting.advice import advise_on_sampling
from pipeline.adjusting.metadata import METHODS, history_line, model_attributes, variable_attributes
from pipeline.adjusting.model_input import SerialReader, from_working
from pipeline.adjusting.outputs import Outputs
from pipeline.config.generation import SampleChoice, SamplingConfig
from pipeline.datasets.io.blocks import lazy_rows
from pipeline.datasets.io.grids import Grid
from pipeline.datasets.io.layout import coordinates_of, part_for
from pipeline.datasets.io.writing import CONVENTIONS, RESULTS, for_python, write
from pipeline.datasets.source import BATCH_VALUES
from pipeline.datasets.targets import class_name
from pipeline.errors import ConfigError, nearest_hint
from pipeline.models.methods import methods_paragraph
from pipeline.models.model_file import ModelFile

log = logging.getLogger(__name__)

MOST_VALUES = 2**28  # in one sample


class Sampling:
    """The samples that some settings ask of a model."""

    def __init__(self, model: ModelFile, config: SamplingConfig, choice: SampleChoice) -> None:
        self.model, self.sampler, self.config, self.choice = model, model.sampler, config, choice
        learned, schema = self.sampler.clips, self.sampler.schema
        size = (choice.sample_size * 2)[:2] or learned.size
        self.shape = learned.model_copy(update={"length": choice.sample_length or learned.length, "size": size})
        self._values = self.shape.length * len(schema.names) * prod(size)
        if self._values > MOST_VALUES:
            raise ConfigError(f"One sample would have {self._values:,} values. Lower --sample-length or --sample-size.")
        if 1 < learned.length < self.shape.length:
            log.warning("The model learned clips of %d steps. Nothing vouches for the later ones.", learned.length)
        advise_on_sampling(self.sampler, config)
        self.classes = np.resize([self._index(name) for name in choice.classes or learned.classes] or [0], choice.count)
        self.goals = {variable.name: schema.found(learned.domain, variable) for variable in schema.variables}
        self.dims = "sample", *["step"] * (learned.length > 1), *(("lat", "lon") if self._positions() else ("y", "x"))

    def clips(self) -> np.ndarray:
        """All samples as (samples, frames, variables, y, x), in the units of `goals`."""
        return self._lazy().compute(scheduler="sync")

    def to_dataset(self) -> xr.Dataset:
        return for_python(self._output(), lazy=False)

    def to_netcdf(self, outputs: Outputs) -> None:
        output = self._output()
        output.attrs |= outputs.attributes() | model_attributes(self.model)
        with outputs.writing(outputs.path) as aside:
            write({aside: output})

    def _lazy(self) -> Any:
        def draw(first: int, last: int) -> np.ndarray:
            drawn = self.sampler.sample(self.config, self.shape, self.classes[first:last], first)
            return from_working(self.sampler.schema, self.goals, drawn)

        shape = self.choice.count, self.shape.length, len(self.goals), *self.shape.size
        read = partial(SerialReader(lambda member: draw, shape[0]), 0)
        return lazy_rows(read, shape, "f4", max(1, BATCH_VALUES // self._values), RESULTS)

    def _index(self, name: str) -> int:
        if not (known := self.sampler.clips.classes):
            raise ConfigError(
                f"{self.model.path}: it knows no classes. Leave out --classes, or train with --conditional."
            )
        if class_name(name) not in known:
            raise ConfigError(f"--classes: the model has no class '{name}'. {nearest_hint(name, known)}")
        return known.index(class_name(name))

    def _positions(self) -> dict[str, xr.Variable]:
        """The latitudes and longitudes of a model of whole maps. A patch could be anywhere, and has none."""
        schema = self.sampler.schema
        grid, is_own = schema.resolution, len(schema.sides) == 1
        if not (grid and (is_own or grid.downscales)):
            return {}
        if not (len(grid.latitudes), len(grid.longitudes)) == self.shape.size == self.sampler.clips.size:
            return {}
        return coordinates_of(part_for(Grid.regular(np.array(grid.latitudes), np.array(grid.longitudes))))

    def _dates(self) -> dict[str, xr.Variable]:
        """The day of the year and the hour of each sample, if the model is by place."""
        times = [self.sampler.times(self.config, 1, own, number) for number, own in enumerate(self.classes)]
        if not times[0].is_dated:
            return {}
        days, hours = np.array([(1 + each.season[0] * 365.25, each.days[0] % 1 * 24) for each in times]).T
        return {
            "day_of_year": xr.Variable(
                "sample", days.astype("i4"), {"long_name": "day of the year at the start", "units": "1"}
            ),
            "hour": xr.Variable(
                "sample", hours.round(3) % 24, {"long_name": "time of day at the start", "units": "hours"}
            ),
        }

    def _output(self) -> xr.Dataset:
        shape, about = self.shape, {"standard_name": "realization", "long_name": "number of the sample", "units": "1"}
        coordinates = {
            "sample": xr.Variable("sample", np.arange(self.choice.count, dtype="i4"), about),
            **self._positions(),
        }
        if "step" in self.dims:
            step, units = (24 * shape.time_step, "hours") if shape.time_step else (1.0, "1")
            about = {"long_name": "time after the first frame", "units": units}
            coordinates["step"] = xr.Variable("step", step * np.arange(shape.length), about)
        if shape.classes:
            coordinates["label"] = xr.Variable("sample", np.array(shape.classes)[self.classes], {"long_name": "class"})
        coordinates |= (dates := self._dates())
        history = history_line("drawn", self.model, self.config.plain() | self.choice.plain())
        attrs = {"title": "Samples of sim2obs", "history": history, "Conventions": CONVENTIONS}
        attrs[METHODS] = methods_paragraph(self.model, self.config)
        output, values = (
            xr.Dataset(coordinates, attrs=attrs),
            self._lazy()[:, slice(None) if "step" in self.dims else 0],
        )
        for c, (name, goal) in enumerate(self.goals.items()):
            auxiliary = " ".join([*["label"] * bool(shape.classes), *dates])
            labelled = {"coordinates": auxiliary} if auxiliary else {}
            output[name] = self.dims, values[..., c, :, :], variable_attributes(name, goal, {}) | labelled
        output.encoding["fields"] = list(self.goals)
        return output
