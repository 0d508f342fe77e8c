"""A side's variables as a source: in working units and, if need be, on another grid."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.config.quantities import CLEAR_PTOP
from pipeline.datasets.reading.domain import Domain
from pipeline.datasets.reading.grids import Grid
from pipeline.datasets.reading.regrid import Remap
from pipeline.datasets.reading.units import Conversion
from pipeline.datasets.source import Fields, Provenance, Timeline

# The global attributes by which CMIP and CORDEX files name their model and member. The experiment is left out, since
# one series often runs from the historical one into a scenario.
SIMULATION_ATTRIBUTES = (
    "source_id",
    "model_id",
    "driving_source_id",
    "driving_model_id",
    "variant_label",
    "realization",
    "driving_variant_label",
    "driving_model_ensemble_member",
)


@dataclass(frozen=True)
class DomainSource:
    domain: Domain
    to_working: Mapping[str, Conversion]  # by variable, in the order of the channels
    remap: Remap | None = None

    @property
    def grid(self) -> Grid:
        return self.remap.grid if self.remap else self.domain.grid

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.domain.times.days), len(self.to_working), *self.grid.shape

    @cached_property
    def timeline(self) -> Timeline:
        return self.domain.times.timeline()

    @property
    def periodic(self) -> bool:
        return self.grid.periodic

    @cached_property
    def provenance(self) -> Provenance:
        grid, attributes = self.grid, self.domain.catalogue.open(self.domain.first.pieces[0].file).attrs
        is_fixed = self.domain.grid.kind != "moving"
        positions = np.stack(np.broadcast_arrays(*grid.positions)) if is_fixed and grid.located else None
        simulation = " ".join(str(attributes[key]) for key in SIMULATION_ATTRIBUTES if key in attributes)
        return Provenance(is_fixed, positions, simulation)

    def read(self, start: int, stop: int) -> Fields:
        values = np.empty((stop - start, *self.shape[1:]), "f4")
        moving = self.domain.grid.kind == "moving"
        latitude = np.empty_like(values[:, 0]) if moving else self.grid.latitude
        for steps in self.domain.portions(np.arange(start, stop)):
            for channel, (name, convert) in enumerate(self.to_working.items()):
                values[steps - start, channel] = self._on_grid(name, convert(self.domain.read(name, steps)))
            if moving and latitude is not None:
                latitude[steps - start] = self._on_grid("latitude", self.domain.first.read(steps, "latitude"))
        if latitude is not None:
            latitude = np.broadcast_to(latitude.astype("f4").clip(-90, 90), values[:, 0].shape)
        if stop == self.shape[0]:
            self.domain.release()
        return Fields(values, latitude, self.timeline.season[start:stop], start)

    def _on_grid(self, name: str, maps: np.ndarray) -> np.ndarray:
        if self.remap is None:
            return maps
        means = self.remap.mean(maps)
        if name != "ptop":
            return means
        # The value that stands for clear sky is no pressure, and must not be averaged in.
        cloudy = self.remap.with_any_cover().mean(np.where(maps < CLEAR_PTOP, maps, np.nan))
        return np.where(np.isnan(means), np.nan, np.nan_to_num(cloudy, nan=CLEAR_PTOP))
