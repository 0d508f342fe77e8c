"""The steps from an input field to its translation, with or without a network in the middle."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

import numpy as np
from scipy.special import ndtr

from pipeline.config.translation import TranslationConfig
from pipeline.datasets.schema import Schema
from pipeline.datasets.source import Fields, Source, batches
from pipeline.datasets.store import Store
from pipeline.datasets.transforms import Transforms
from pipeline.models.shared.checks import require_finite, warn_beyond_training
from pipeline.models.translation.calibration import MAX_CELLS, Calibration, fit_calibration
from pipeline.models.translation.noise import StepNoise
from pipeline.models.translation.signal import Signal, measure_signal

DIRECTIONS = {"sim2obs": ("sim", "obs"), "obs2sim": ("obs", "sim")}
PAUSED_CELLS = 400_000


class Refiner(Protocol):
    def __call__(self, scores: Fields, noise: StepNoise, periodic: bool) -> np.ndarray:
        """Give normal scores the other domain's dependence and texture. Missing cells may come back as anything."""


@dataclass(frozen=True)
class ScoreTranslator:
    """To normal scores, through a refiner, and back through the other domain's quantiles.

    Without refiners this is quantile mapping, with ties broken at random.
    """

    transforms: Transforms
    refiners: Mapping[str, Refiner] = field(default_factory=dict)  # by direction
    calibration: Mapping[str, Calibration] = field(default_factory=dict)  # by direction

    @property
    def schema(self) -> Schema:
        return self.transforms.schema

    def translate(
        self, source: Source, config: TranslationConfig, member: int = 0
    ) -> Iterator[tuple[Fields, np.ndarray]]:
        origin, goal = DIRECTIONS[config.direction]
        physics = self.transforms.physics
        signal = Signal.none(source)
        if config.keep_signal:
            signal = measure_signal(source, self.transforms, origin, config.signal_years)
        noise = StepNoise(source.timeline, config, member)
        beyond = np.zeros(len(physics.names), dtype=int)

        for fields in batches(source):
            shift, factor = signal.at(fields)
            values = (fields.values - shift) / factor
            scores = self.refine(replace(fields, values=values), config.direction, noise, source.periodic)
            if config.calibrate and config.direction in self.calibration:
                scores = self.calibration[config.direction](scores, source.periodic)
            translated = self.transforms.marginals[goal].from_scores(scores, factor)
            self._extrapolate(translated, physics.without_clear(values, origin), factor, config.direction)
            translated = physics.impose(translated + shift, goal)
            if (undecided := self._undecided(translated)).any():
                # Where the variable that decides on clear sky is missing, the input's own state stands.
                translated = physics.with_clear(
                    translated, physics.clear_cells(fields.values, origin) & undecided, goal
                )
            yield fields, translated

            beyond += [
                np.count_nonzero(each) for each in self.transforms.beyond_training(fields.values, origin).swapaxes(0, 1)
            ]
        if member == 0:
            warn_beyond_training(physics.names, beyond, source)

    def refine(self, fields: Fields, direction: str, noise: StepNoise, periodic: bool) -> np.ndarray:
        """Normal scores of the goal domain, before calibration. Missing cells are NaN."""
        origin = DIRECTIONS[direction][0]
        if direction not in self.refiners:
            uniform = ndtr(noise.draw(fields, fields.values.shape[1:]))
            return self.transforms.to_scores(fields.values, origin, uniform)
        scores = self.transforms.to_scores(fields.values, origin)
        refined = require_finite(self.refiners[direction](replace(fields, values=scores), noise, periodic))
        refined[np.isnan(scores)] = np.nan
        return refined

    def _extrapolate(self, translated: np.ndarray, values: np.ndarray, factor: np.ndarray, direction: str) -> None:
        """In place. Beyond the training range, go on from the goal's own extreme, by a ratio or an offset."""
        origin, goal = DIRECTIONS[direction]
        known, wanted = self.transforms.marginals[origin], self.transforms.marginals[goal]
        for c, name in enumerate(self.schema.names):
            for outside, edge, new_edge in (
                (values[:, c] < known.low[c], known.low[c], wanted.low[c]),
                (values[:, c] > known.high[c], known.high[c], wanted.high[c]),
            ):
                if outside.any():
                    slope = new_edge / edge if self.transforms.physics.limits(name)[0] == 0 and edge > 0 else 1
                    extreme = new_edge + (values[:, c][outside] - edge) * slope
                    translated[:, c][outside] = extreme * np.broadcast_to(factor[:, c], outside.shape)[outside]

    def _undecided(self, values: np.ndarray) -> np.ndarray:
        physics = self.transforms.physics
        return np.isnan(values)[:, [physics.at(physics.needs.get(name, name)) for name in physics.names]]


def calibrate_direction(refiner: Refiner, store: Store, direction: str, paused: bool) -> Calibration:
    """On the training splits. A run that is `paused` is only compared with others, and gets a smaller sample."""
    origin, goal = DIRECTIONS[direction]
    given, wanted = store.source(origin, "train"), store.source(goal, "train")
    refine = partial(
        ScoreTranslator(store.transforms, {direction: refiner}).refine, direction=direction,
        noise=StepNoise(given.timeline, TranslationConfig(), member=0), periodic=given.periodic,
    )  # fmt: skip
    return fit_calibration(refine, given, wanted, store.transforms, goal, PAUSED_CELLS if paused else MAX_CELLS)
