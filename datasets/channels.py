"""Any of a store's variables, fluxes and cloud radiative effects, as one source."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline.config.quantities import FLUXES, RADIATIVE_EFFECTS
from pipeline.datasets.source import Fields
from pipeline.datasets.store import Store


def channel_units(store: Store, domain: str) -> dict[str, str]:
    """The units of each channel that a domain offers, by its name."""
    units = {variable.name: variable.units for variable in store.schema.variables}
    if store.fluxes(domain, "train"):
        units = FLUXES | units
    effects = [name for name, fluxes in RADIATIVE_EFFECTS.items() if set(fluxes) <= units.keys()]
    return dict.fromkeys(effects, "W m-2") | units


class Channels:
    """One split of one domain as a source of the channels `names`."""

    def __init__(
        self, store: Store, domain: str, split: str, names: Sequence[str], most_steps: int | None = None
    ) -> None:
        self.names, self._variables = tuple(names), store.schema.names
        self._fields = fields = store.source(domain, split, most_steps)
        self._fluxes = None if set(names) <= set(self._variables) else store.fluxes(domain, split, most_steps)
        self.blocks, self.timeline, self.periodic = fields.blocks, fields.timeline, fields.periodic
        self.shape: tuple[int, int, int, int] = (fields.shape[0], len(names), *fields.shape[2:])

    def read(self, start: int, stop: int, rows: slice = slice(None), columns: slice = slice(None)) -> Fields:
        fields = self._fields.read(start, stop, rows, columns)
        if self.names == self._variables:
            return fields
        maps = dict(zip(self._variables, fields.values.swapaxes(0, 1), strict=True))
        if self._fluxes:
            fluxes = self._fluxes.read(start, stop, rows, columns).values
            maps = dict(zip(FLUXES, fluxes.swapaxes(0, 1), strict=True)) | maps
        for name in set(self.names) - maps.keys():
            all_sky, clear_sky = RADIATIVE_EFFECTS[name]
            maps[name] = maps[all_sky] - maps[clear_sky]
        return replace(fields, values=np.stack([maps[name] for name in self.names], axis=1))
