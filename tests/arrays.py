"""Translators fitted straight to arrays, and files written from them."""

import numpy as np
import xarray as xr

from pipeline.config.physics import PhysicsConfig
from pipeline.config.translation import TranslationConfig
from pipeline.datasets.schema import Schema, Variable
from pipeline.datasets.source import ArraySource, Timeline
from pipeline.datasets.transforms import fit_transforms
from pipeline.models.translation.mapping import pooled_mapping


def source(fields, days=None, **more):
    """`fields` maps names to (steps, y, x) arrays."""
    values = np.stack(list(fields.values()), axis=1).astype("f4")
    timeline = Timeline.unknown(len(values)) if days is None else Timeline(days, days % 365 / 365)
    return ArraySource(values, timeline, **more)


def fit(sim, obs, units="", days=None, **physics):
    schema = Schema(variables=[Variable(name=name, units=units) for name in sim])
    training = {"sim": source(sim, days), "obs": source(obs, days)}
    return pooled_mapping(
        fit_transforms(schema, PhysicsConfig.parse(physics), training, {"sim": "s.nc", "obs": "o.nc"}), {}
    )


def translate(translator, fields, member=0, **settings):
    given = source(fields) if isinstance(fields, dict) else fields
    pieces = [values for _, values in translator.translate(given, TranslationConfig(**settings), member)]
    return dict(zip(translator.schema.names, np.concatenate(pieces).swapaxes(0, 1), strict=True))


def rain(rng, dry, scale=1.0, shape=(40, 16, 16), skew=0.7):
    return rng.gamma(skew, scale, shape) * (rng.random(shape) >= dry)


def write_netcdf(path, fields, units, latitude=None, step="D"):
    steps, height, width = next(iter(fields.values())).shape
    coords = {
        "time": xr.date_range("2001-01-01", periods=steps, freq=step),
        "lat": ("lat", np.arange(height) * 1.0 if latitude is None else latitude, {"units": "degrees_north"}),
        "lon": ("lon", np.arange(width) * 1.0, {"units": "degrees_east"}),
    }
    variables = {name: (("time", "lat", "lon"), values, {"units": units}) for name, values in fields.items()}
    xr.Dataset(variables, coords).to_netcdf(path)
    return path
