"""What a model by place corrects, as a labelled Dataset."""

import numpy as np
import xarray as xr
from scipy.special import ndtri

from pipeline.datasets.io.observed import station_names
from pipeline.datasets.source import Timeline
from pipeline.errors import DataError
from pipeline.models.model_file import ModelFile

QUANTILES = [0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99]


def bias_of(model: ModelFile) -> xr.Dataset:
    """The simulated quantiles less the observed ones, in the middle of each month. NaN where nothing was learned."""
    if not (tables := model.tables):
        raise DataError(f"{model.path}: this model does not adjust by place, so it has no such bias.")
    schema = model.model.schema
    month, hour, level = (each.ravel() for each in np.indices((12, tables.hours, len(QUANTILES))))
    times, grid = Timeline(hour / tables.hours, (month + 0.5) / 12), tables.known.shape[1:]
    scores = np.broadcast_to(ndtri(QUANTILES)[level, None, None], (len(level), *grid)).astype("f4")
    bias = xr.Dataset(
        coords={"month": range(1, 13), "hour": np.arange(tables.hours) * 24 / tables.hours, "quantile": QUANTILES}
    )
    for c, (variable, sim, obs) in enumerate(
        zip(schema.variables, tables.whole("sim"), tables.whole("obs"), strict=False)
    ):
        found = np.where(tables.learned[month, c], sim.at(times).values(scores) - obs.at(times).values(scores), np.nan)
        attrs = {"long_name": f"simulated less observed {variable.name}", "units": variable.units}
        bias[variable.name] = ("month", "hour", "quantile", "y", "x"), found.reshape(12, tables.hours, -1, *grid), attrs
    bias.attrs = {"period": model.period("obs")}
    return _with_places(
        bias if tables.hours > 1 else bias.squeeze("hour", drop=True),
        tables.positions,
        station_names(schema.resolution),
    )


def _with_places(bias: xr.Dataset, positions: np.ndarray | None, stations: tuple[str, ...]) -> xr.Dataset:
    if positions is None:
        return bias
    lat, lon = (
        xr.DataArray(each, dims=("y", "x"), attrs={"units": f"degrees_{way}"})
        for each, way in zip(positions, ("north", "east"), strict=True)
    )
    if stations:
        return bias.assign_coords(lat=lat, lon=lon, x=list(stations)).squeeze("y").rename(x="station")
    if (lat == lat[:, 0]).all() and (lon == lon[0]).all():
        return bias.assign_coords(lat=lat[:, 0], lon=lon[0]).swap_dims(y="lat", x="lon")
    return bias.assign_coords(lat=lat, lon=lon)
