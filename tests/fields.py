"""Small datasets and files, and ways to read and adapt them as the product does."""

from dataclasses import dataclass

import numpy as np
import pytest
import xarray as xr

import pipeline
from pipeline.config.data import DataConfig
from pipeline.datasets.inputs import StoreInputs, open_inputs
from pipeline.datasets.source import Timeline
from tests.helpers import build

DIMS = "time", "lat", "lon"


def maps(name="tas", units="K", *, steps=6, shape=(6, 8), start=0, seed=0, mean=280, spread=5, world=False):
    """Random daily fields from 2001-01-01 on, on a grid of one degree or round the globe."""
    values = np.random.default_rng(seed).normal(mean, spread, (steps, *shape)).astype("f4")
    lat, lon = (np.arange(size) + 0.5 for size in shape)
    lat, lon = (lat * 180 / shape[0] - 90, lon * 360 / shape[1]) if world else (lat + 40, lon + 10)
    return xr.Dataset(
        {name: (DIMS, values, {"units": units} if units else {})},
        {
            "time": ("time", start + np.arange(steps, dtype="f8"), {"units": "days since 2001-01-01"}),
            "lat": ("lat", lat, {"units": "degrees_north"}),
            "lon": ("lon", lon, {"units": "degrees_east"}),
        },
    )


def holding(dataset, **variables):
    """`dataset`'s coordinates with other variables, each given as (values, units)."""
    shape = tuple(dataset.sizes[dim] for dim in DIMS)
    fields = {
        name: (DIMS, np.broadcast_to(v, shape).copy(), {"units": units}) for name, (v, units) in variables.items()
    }
    return xr.Dataset(fields, dataset.coords)


def save(dataset, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.to_netcdf(path, **options)
    return path


@dataclass
class Seen:
    """All that one side gives."""

    values: np.ndarray
    latitude: np.ndarray | None
    timeline: Timeline
    periodic: bool
    fluxes: np.ndarray | None
    inputs: StoreInputs

    @property
    def notes(self):
        return "\n".join(self.inputs.notes)

    @property
    def units(self):
        return {variable.name: variable.units for variable in self.inputs.schema.variables}

    def __getitem__(self, name):
        return self.values[:, self.inputs.schema.names.index(name)]


def read_sides(**settings):
    """Read in pieces of two steps, so that every test also crosses the edge of a batch."""

    def pieces(source):
        return [source.read(start, min(start + 2, source.shape[0])) for start in range(0, source.shape[0], 2)]

    seen, inputs = {}, open_inputs(DataConfig.parse(settings))
    for domain, source in inputs.sources.items():
        parts = pieces(source)
        values = np.concatenate([part.values for part in parts])
        assert (values.shape, values.dtype) == (source.shape, "f4")
        latitude = None if parts[0].latitude is None else np.concatenate([part.latitude for part in parts])
        fluxes = np.concatenate([p.values for p in pieces(inputs.fluxes[domain])]) if domain in inputs.fluxes else None
        seen[domain] = Seen(values, latitude, source.timeline, source.periodic, fluxes, inputs)
    return seen


def read(path, **settings):
    return read_sides(sim=path, **settings)["sim"]


def refusal(path, **settings):
    with pytest.raises(pipeline.DataError) as caught:
        read_sides(sim=path, **settings)
    return str(caught.value)


def fit(folder, sim, obs, **settings):
    """The model file of quantile mapping between two datasets."""
    paths = {"sim": save(sim, folder / "sim.nc"), "obs": save(obs, folder / "obs.nc")}
    return build(pipeline.FitQuantileMapping(folder=folder / "runs", threads=1, **paths, **settings)).model_path


def apply(model, source, output, **settings):
    folder = model.parents[3]
    return build(
        pipeline.ApplyModel(model=model, input_path=source, output_path=output, folder=folder, threads=1, **settings)
    )


def load(path):
    return xr.load_dataset(path, decode_times=False)
