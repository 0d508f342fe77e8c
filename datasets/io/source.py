"""A record in working units and on another grid, and as the source of blocks that models work on."""

from collections.abc import Mapping
from copy import copy
from functools import partial

import numpy as np
import xarray as xr

from pipeline.config.quantities import CLEAR_PTOP
from pipeline.datasets.io.blocks import Blocks, per_block
from pipeline.datasets.io.record import fields_of, grid_of, on_grid, origins, times_of
from pipeline.datasets.io.regrid import Remap
from pipeline.datasets.io.units import Conversion
from pipeline.datasets.source import Fields, Provenance

# The global attributes by which CMIP and CORDEX files name their model and member. The experiment is left out, since
# one series often runs from the historical one into a scenario.
_OF_THE_MODEL = "source_id", "model_id", "driving_source_id", "driving_model_id"
_OF_THE_MEMBER = "variant_label", "realization", "driving_variant_label", "driving_model_ensemble_member"


class RecordSource:
    """A record as a `Source`."""

    def __init__(self, record: xr.Dataset) -> None:
        fields, self._grid = fields_of(record), grid_of(record)
        self.shape = record.sizes["time"], len(fields), *self._grid.shape
        self.timeline, self.periodic = times_of(record).timeline(), self._grid.periodic
        moving = [record["lat"].data] if "lat" in record.variables and record["lat"].ndim == 3 else []
        self._blocks = Blocks([*(variable.data for variable in fields.values()), *moving])
        attrs, is_placed = origins(record)[0][0].dataset.attrs, self._grid.located and not moving
        self.provenance = Provenance(
            is_fixed=not moving,
            positions=np.stack([record["lat"].values, record["lon"].values]) if is_placed else None,
            simulation=" ".join(str(attrs[key]) for key in (*_OF_THE_MODEL, *_OF_THE_MEMBER) if key in attrs),
        )

    def __copy__(self) -> "RecordSource":
        """A source for another thread, with a cache of its own."""
        twin = object.__new__(RecordSource)
        vars(twin).update(vars(self), _blocks=copy(self._blocks))
        return twin

    def read(self, start: int, stop: int) -> Fields:
        maps = self._blocks.rows(start, stop)
        latitude = self._grid.latitude if self.provenance.is_fixed else maps.pop()
        if latitude is not None:
            latitude = np.broadcast_to(latitude.astype("f4").clip(-90, 90), maps[0].shape)
        return Fields(np.stack(maps, axis=1, dtype="f4"), latitude, self.timeline.season[start:stop], start)


def converted(record: xr.Dataset, conversions: Mapping[str, Conversion]) -> xr.Dataset:
    return record.assign({name: v.copy(False, conversions[name](v.data)) for name, v in fields_of(record).items()})


def regridded(record: xr.Dataset, remap: Remap | None) -> xr.Dataset:
    if remap is None:
        return record
    maps, growth = {}, np.prod(remap.grid.shape) / np.prod(grid_of(record).shape)
    for name in (*fields_of(record), *["lat"] * ("lat" in record.variables and record["lat"].ndim == 3)):
        old = record[name].data
        old = old.rechunk({0: max(1, int(old.chunksize[0] / growth))}) if growth > 2 else old
        maps[name] = per_block(partial(_means, remap, name), old, remap.grid.shape, "f8")
    return on_grid(record, remap.grid, maps)


def _means(remap: Remap, name: str, maps: np.ndarray) -> np.ndarray:
    means = remap.mean(maps)
    if name != "ptop":
        return means
    # The value that stands for clear sky is no pressure, and must not be averaged in.
    cloudy = remap.with_any_cover().mean(np.where(maps < CLEAR_PTOP, maps, np.nan))
    return np.where(np.isnan(means), np.nan, np.nan_to_num(cloudy, nan=CLEAR_PTOP))
