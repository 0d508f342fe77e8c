"""One domain's distributions by cell, season and hour, so that a model of that domain alone learns anomalies."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from pipeline.datasets.places import NoPlaces, hours_of
from pipeline.datasets.source import Source, Timeline
from pipeline.datasets.store import WHOLE, Store
from pipeline.datasets.succession import regular_step
from pipeline.datasets.tiling import Window, tiles_of, with_rim
from pipeline.errors import DataError
from pipeline.models.translation.local.distribution import NONE, Distribution
from pipeline.models.translation.local.moments import cycle_detail, fit_moments, sums_of
from pipeline.models.translation.local.quantity import Channel
from pipeline.models.translation.local.regridding import Regridder, grids_of
from pipeline.models.translation.local.seasons import Smoothing, read_table
from pipeline.models.translation.local.shapes import RIM, with_shape

log = logging.getLogger(__name__)

FEWEST_DAYS = 20  # with data, so that each cell and hour has as many values
MOST_TABLES = 100_000  # cells × variables × hours: they are fitted and held whole
SHORTEST_SEASON = 60  # days; a shorter record would mistake its weather for an annual cycle
BY_SEASON = Smoothing(15, 45, 45, pareto_tail=True)
WITHOUT_SEASONS = Smoothing(1e4, 1e4, 1e4, cells=1, pareto_tail=True)


def lack_of_places(store: Store) -> str | None:
    """Why a model of the main domain pools its cells, if it does."""
    domain, source = store.main_domain, store.source(store.main_domain, WHOLE)
    if store.by_place == "no":
        return "that was asked for"
    if not source.provenance.is_fixed:
        return f"{domain} is not a record of a fixed region"
    if not source.timeline.is_dated or np.isnan(step := regular_step(source.timeline.days)):
        return f"{domain} has no dates"
    if store.by_place == "auto" and len(np.unique(source.timeline.days // 1)) < FEWEST_DAYS:
        return f"{domain} has under {FEWEST_DAYS} days"
    if (tables := prod(source.shape[1:]) * hours_of(step)) > MOST_TABLES:
        return f"cells × variables × steps of a day come to {tables:,}, and this family's limit is {MOST_TABLES:,}"
    return None


@dataclass(frozen=True)
class DomainClimate:
    """Arrays are (steps, variables, y, x)."""

    distributions: Sequence[Distribution]
    known: np.ndarray  # (variables, y, x): the cells that had values
    positions: np.ndarray | None

    @classmethod
    def of(cls, store: Store, with_shapes: bool = True) -> "DomainClimate | None":
        """Fit the climate of the training split. None if the data have no places, and the log then says why."""
        if not (lack := lack_of_places(store)):
            return cls._fit(store, with_shapes)
        if store.by_place == "yes":
            files = store.files[store.main_domain]
            raise NoPlaces(f"{files}: it cannot be fitted by place, because {lack}. Give --by-place auto.")
        log.info("Distributions are pooled over cells and seasons, because %s.", lack)
        return None

    @classmethod
    def _fit(cls, store: Store, with_shapes: bool) -> "DomainClimate":
        domain, physics = store.main_domain, store.transforms.physics
        source, quantities = store.source(domain, "train"), [Channel.of(physics, name) for name in physics.names]
        hours = hours_of(regular_step(store.source(domain, WHOLE).timeline.days))
        has_seasons = np.ptp(source.timeline.days) >= SHORTEST_SEASON
        how, tiles = BY_SEASON if has_seasons else WITHOUT_SEASONS, tiles_of(source.shape)
        known, found = np.zeros(source.shape[1:], bool), list[Distribution]()
        for tile in tiles:
            wide, own = with_rim(tile, RIM if how.cells else 0, source.shape[2:])
            values = physics.without_clear(source.read(0, source.shape[0], *wide).values, domain)
            known[:, *tile] = np.isfinite(values[..., *own]).any(axis=0)
            for c, quantity in enumerate(quantities):
                sums = sums_of(values[:, c], source.timeline, quantity, hours)
                fitted = fit_moments(sums, quantity, replace(how, detail=cycle_detail(sums, quantity, how)))
                if with_shapes:
                    fitted = with_shape(fitted, values[:, c], source.timeline, how, None)
                found += [fitted.mapped(partial(_zeros_on, source.shape[2:]))] * (tile == tiles[0])
                for name, table in fitted.tables.items():
                    if table is not NONE:
                        found[c].tables[name][:, :, *tile] = table[:, :, *own]
        if empty := [quantity.name for quantity, mask in zip(quantities, known, strict=True) if not mask.any()]:
            raise DataError(f"{store.files[domain]}: '{empty[0]}' has no training value. Give --by-place no.")
        by = ["cell", *["season"] * bool(has_seasons), *["hour"] * (hours > 1)]
        log.info("The model learns anomalies from the distributions by %s.", " and ".join(by))
        found = found if has_seasons else [each.mapped(lambda table: table[:1].copy()) for each in found]
        return cls(found, known, source.provenance.positions)

    def plain(self) -> dict[str, Any]:
        distributions = {str(c): each.plain() for c, each in enumerate(self.distributions)}
        return {"distributions": distributions, "known": self.known, "positions": self.positions}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any] | None) -> "DomainClimate | None":
        if plain is None:
            return None
        positions = None if plain["positions"] is None else np.asarray(plain["positions"])
        distributions = [Distribution.from_plain(each) for each in plain["distributions"].values()]
        return cls(distributions, np.asarray(plain["known"]), positions)

    def means(self, times: Timeline) -> np.ndarray:
        return np.stack([read_table(each.mean, times) for each in self.distributions], axis=1)

    def scores(self, values: np.ndarray, times: Timeline) -> np.ndarray:
        """Values on a bound all get the middle of their ranks."""
        scores = np.stack([each.at(times).scores(values[:, c]) for c, each in enumerate(self.distributions)], axis=1)
        return np.where(self.known, scores, np.float32("nan"))

    def values(self, scores: np.ndarray, times: Timeline) -> np.ndarray:
        values = np.stack([each.at(times).values(scores[:, c]) for c, each in enumerate(self.distributions)], axis=1)
        return np.where(self.known, values, np.float32("nan"))

    def window(self, window: Window) -> "DomainClimate":
        distributions = [each.mapped(lambda table: table[:, :, *window]) for each in self.distributions]
        positions = None if self.positions is None else self.positions[:, *window]
        return DomainClimate(distributions, self.known[:, *window], positions)

    def means_on(self, source: Source) -> "DomainClimate | None":
        """The climate's means on the cells of `source`. None if that has no dates, or lies elsewhere."""
        if not (source.timeline.is_dated and (grids := grids_of(self.positions, self.known.shape[1:], source))):
            return None
        regridders = [Regridder.between(grids[0], known, grids[1]) for known in self.known]
        if not any(regrid.is_reached.any() for regrid in regridders):
            return None
        moved = [
            replace(each, mean=_carried(regrid, known, each.mean))
            for each, regrid, known in zip(self.distributions, regridders, self.known, strict=True)
        ]
        return DomainClimate(moved, np.stack([regrid.is_reached for regrid in regridders]), None)


def _carried(regrid: Regridder, known: np.ndarray, table: np.ndarray) -> np.ndarray:
    """A cell that is not reached gets the region's mean."""
    return np.where(regrid.is_reached, regrid(table), table[..., known].mean(axis=-1)[..., None, None])


def _zeros_on(grid: tuple[int, ...], table: np.ndarray) -> np.ndarray:
    return table if table is NONE else np.zeros((*table.shape[:2], *grid, *table.shape[4:]), "f4")
