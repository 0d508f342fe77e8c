"""Draw samples from a model file, into memory or into a NetCDF file."""

import logging
from collections.abc import Iterator
from math import prod

import netCDF4
import numpy as np
import xarray as xr

from pipeline.application.coordinates import grid_coordinates
from pipeline.application.intake import FromWorking
from pipeline.application.metadata import CONVENTIONS, history_line, model_attributes, storable, variable_attributes
from pipeline.application.netcdf_output import COMPRESSION, writing
from pipeline.application.outputs import Outputs
from pipeline.config.generation import SampleChoice, SamplingConfig
from pipeline.datasets.reading.grids import Grid
from pipeline.datasets.source import BATCH_VALUES
from pipeline.datasets.targets import class_name
from pipeline.errors import ConfigError, nearest_hint
from pipeline.models.model_file import ModelFile

log = logging.getLogger(__name__)

MOST_VALUES = 2**28  # in one sample


class Sampling:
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
        self.classes = np.resize([self._index(name) for name in choice.classes or learned.classes] or [0], choice.count)
        self.goals = {variable.name: schema.found(learned.domain, variable) for variable in schema.variables}
        self.dims = "sample", *["step"] * (learned.length > 1), *(("lat", "lon") if self._positions() else ("y", "x"))

    def clips(self) -> np.ndarray:
        """All at once, (samples, frames, variables, y, x), in the units of `goals`."""
        return np.concatenate([np.stack(list(maps.values()), axis=2) for _, maps in self._batches()])

    def to_dataset(self) -> xr.Dataset:
        dataset = self._skeleton()
        for name, values in zip(self.goals, np.moveaxis(self.clips(), 2, 0), strict=True):
            dataset[name] = self.dims, values if "step" in self.dims else values[:, 0], self._attributes(name)
        return dataset

    def to_netcdf(self, outputs: Outputs) -> None:
        skeleton = self._skeleton()
        skeleton.attrs = storable(skeleton.attrs | outputs.attributes() | model_attributes(self.model))
        sizes = [self.choice.count, *[self.shape.length] * ("step" in self.dims), *self.shape.size]
        labelled = {"coordinates": "label"} if "label" in skeleton.coords else {}
        with outputs.writing(outputs.path) as aside, writing():
            skeleton.reset_coords().to_netcdf(aside, encoding={name: {"_FillValue": None} for name in skeleton.coords})
            with netCDF4.Dataset(aside, "a") as file:
                for dim in (dim for dim in self.dims if dim not in file.dimensions):
                    file.createDimension(dim, sizes[self.dims.index(dim)])
                for name in self.goals:
                    chunks = [*[1] * (len(sizes) - 2), *self.shape.size]
                    stored = file.createVariable(name, "f4", self.dims, chunksizes=chunks, **COMPRESSION)
                    stored.setncatts(self._attributes(name) | labelled)
                for first, maps in self._batches():
                    for name, values in maps.items():
                        file[name][first : first + len(values)] = values.reshape(-1, *sizes[1:])

    def _batches(self) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
        count, convert = max(1, BATCH_VALUES // self._values), FromWorking(self.sampler.schema, self.goals)
        for first in range(0, len(self.classes), count):
            yield (
                first,
                convert(self.sampler.sample(self.config, self.shape, self.classes[first : first + count], first)),
            )

    def _index(self, name: str) -> int:
        if not (known := self.sampler.clips.classes):
            raise ConfigError(
                f"{self.model.path}: it knows no classes. Leave out --classes, or train with --conditional."
            )
        if class_name(name) not in known:
            raise ConfigError(f"--classes: the model has no class '{name}'. {nearest_hint(name, known)}")
        return known.index(class_name(name))

    def _attributes(self, name: str) -> dict[str, str]:
        return variable_attributes(name, self.goals[name], {}, {}, ())

    def _positions(self) -> dict[str, xr.Variable]:
        """A patch could be anywhere. Only a model of whole maps has a place."""
        schema = self.sampler.schema
        grid, is_own = schema.resolution, len(schema.sides) == 1
        if not (grid and (is_own or grid.downscales)):
            return {}
        if not (len(grid.latitudes), len(grid.longitudes)) == self.shape.size == self.sampler.clips.size:
            return {}
        return grid_coordinates(Grid.regular(np.array(grid.latitudes), np.array(grid.longitudes)))[1]

    def _skeleton(self) -> xr.Dataset:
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
        history = history_line("drawn", self.model, self.config.plain() | self.choice.plain())
        return xr.Dataset(
            coords=coordinates, attrs={"title": "Samples of sim2obs", "history": history, "Conventions": CONVENTIONS}
        )
