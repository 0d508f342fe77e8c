"""The stages in the middle of a pooled adjustment: a network, and its calibration."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from pipeline.datasets.source import Fields, Source
from pipeline.datasets.store import Split, Store
from pipeline.datasets.transforms import Transforms
from pipeline.datasets.views import View
from pipeline.models.shared.checks import require_finite
from pipeline.models.translation.calibration import MAX_CELLS, Calibration, fit_calibration
from pipeline.models.translation.chain import DIRECTIONS, Job, Stage
from pipeline.models.translation.noise import DatedNoise, Noise

PAUSED_CELLS = 400_000


class Refiner(Protocol):
    """A trained network, as a pooled adjustment calls it."""

    def __call__(self, scores: Fields, noise: Noise, periodic: bool) -> np.ndarray:
        """Give normal scores the other domain's dependence and texture. Missing cells may come back as anything."""


@dataclass(frozen=True)
class Refining(Stage):
    """The stage that passes normal scores through a network."""

    refiners: Mapping[str, Refiner]  # by direction

    def forward(self, given: Source, job: Job) -> Source:
        refiner, noise = self.refiners[job.config.direction], job.noises.of(given.timeline)
        return View(given, lambda scores: _refined(refiner, scores, noise, given.periodic))


@dataclass(frozen=True)
class Calibrating(Stage):
    """The stage that makes a network's output standard normal again."""

    calibrations: Mapping[str, Calibration]  # by direction

    @classmethod
    def fit(
        cls,
        refining: Refining,
        store: Store,
        split: Split,
        transforms: Transforms,
        paused: bool,
        filters_all: bool = False,
    ) -> "Calibrating":
        """Measure each network on a split. A `paused` run is only compared with others, and gets a smaller sample."""
        sources = {domain: store.source(domain, split) for domain in store.domains}
        cells, refiners = PAUSED_CELLS if paused else MAX_CELLS, refining.refiners.items()
        return cls(
            {way: _calibration(refiner, sources, transforms, way, cells, filters_all) for way, refiner in refiners}
        )

    def forward(self, given: Source, job: Job) -> Source:
        calibration = self.calibrations[job.config.direction]
        return View(given, lambda fields: calibration(fields.values, given.periodic)) if job.config.calibrate else given


def _refined(refiner: Refiner, scores: Fields, noise: Noise, periodic: bool) -> np.ndarray:
    refined = require_finite(refiner(scores, noise, periodic))
    refined[np.isnan(scores.values)] = np.nan
    return refined


def _calibration(
    refiner: Refiner,
    sources: Mapping[str, Source],
    transforms: Transforms,
    direction: str,
    most_cells: int,
    filters_all: bool,
) -> Calibration:
    origin, goal = DIRECTIONS[direction]
    given, wanted = sources[origin], sources[goal]
    noise = DatedNoise(given.timeline, seed=(0,), memory=0)  # how it persists does not matter to single maps

    def refine(fields: Fields) -> np.ndarray:
        scores = replace(fields, values=transforms.to_scores(fields.values, origin))
        return _refined(refiner, scores, noise, given.periodic)

    return fit_calibration(refine, given, wanted, transforms, goal, most_cells, filters_all)
