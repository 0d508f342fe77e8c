"""The network as the stage between the tables of each cell and season."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pipeline.datasets.places import points
from pipeline.datasets.source import Fields, Source, Timeline
from pipeline.datasets.views import View, times_of
from pipeline.models.consistency.conditioning import conditioning_maps, static_maps
from pipeline.models.consistency.sampler import ConsistencySampler
from pipeline.models.shared.checks import require_finite
from pipeline.models.shared.climate import DomainClimate
from pipeline.models.shared.network_inputs import fill_missing
from pipeline.models.shared.one_domain import encoded
from pipeline.models.translation.chain import Job, Stage
from pipeline.models.translation.local.distribution import Distribution
from pipeline.models.translation.local.examples import calibration_from, plain_calibration
from pipeline.models.translation.local.regridding import OwnCells, nearest_cells
from pipeline.models.translation.local.tables import LocalTables

NOISE_STREAM = 2


@dataclass(frozen=True)
class NetworkByPlace(Stage):
    sampler: ConsistencySampler
    tables: LocalTables
    periodic: bool
    level: float
    memory: np.ndarray  # of the noise, by variable
    outputs: Sequence[Distribution] = ()  # for calibration

    def plain(self) -> dict[str, Any]:
        own = {"periodic": self.periodic, "level": self.level, "memory": self.memory}
        return own | {"outputs": plain_calibration(self.outputs)}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any], sampler: ConsistencySampler, tables: LocalTables) -> "NetworkByPlace":
        memory, outputs = np.asarray(plain["memory"]), calibration_from(plain["outputs"])
        return cls(sampler, tables, plain["periodic"], plain["level"], memory, outputs)

    def forward(self, given: Source, job: Job) -> Source:
        known = self.tables.known
        own = OwnCells.of(self.tables.positions, np.asarray(known.any(axis=0)), given)
        noise = job.noises.of(given.timeline, NOISE_STREAM, self.memory)

        def changed(fields: Fields) -> np.ndarray:
            before, times = own.inward(fields.values), times_of(fields, given)
            coded, drawn = fill_missing(self.as_learned(before, times)), noise.draw(fields, known.shape)
            classes, conditioning = np.zeros(len(coded), dtype=int), conditioning_maps(self._learned[1], times)
            after = require_finite(self.sampler.redraw(coded, drawn, self.level, classes, self.periodic, conditioning))
            for c, found in enumerate(self.outputs if job.config.calibrate else ()):
                after[:, c] = found.at(times).scores(after[:, c])
            return fields.values + own.outward(np.nan_to_num(after - before))

        return View(given, changed)

    def as_learned(self, scores: np.ndarray, times: Timeline) -> np.ndarray:
        """The tables give each dry day a rank of its own. The network has learned them all in the middle of theirs."""
        climate = self._learned[0]
        return encoded(self.sampler.coding, climate, climate.values(scores, times), times)

    @cached_property
    def _learned(self) -> tuple[DomainClimate, np.ndarray]:
        """The network's climate and static maps on the cells of the tables, which may cover less."""
        climate, tables = self.sampler.climate, self.tables
        assert climate
        is_placed = climate.positions is not None and tables.positions is not None
        ours, theirs = (
            points(each.positions if is_placed else None, each.known.shape[1:]) for each in (climate, tables)
        )
        cells = nearest_cells(ours, theirs)
        y, x = np.divmod(cells.clip(0), ours.shape[1])
        distributions = [each.mapped(lambda table: table[:, :, y, x].copy()) for each in climate.distributions]
        known = climate.known[:, y, x] & (cells >= 0)
        return replace(climate, distributions=distributions, known=known), static_maps(climate)[:, y, x]
