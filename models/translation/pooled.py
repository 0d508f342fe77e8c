"""To normal scores through one domain's quantiles, and back through the other's, with all cells and seasons pooled."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from pipeline.datasets.source import Fields, Source
from pipeline.datasets.transforms import Transforms
from pipeline.datasets.views import View, alongside
from pipeline.models.translation.chain import Job, Stage
from pipeline.models.translation.signal import Signal, measure_signal


@dataclass(frozen=True)
class PooledScores(Stage):
    """The stage between values and normal scores. It takes the climate signal out, and later puts it back."""

    transforms: Transforms
    spreads_ties: bool = False  # at random; a network is given their middle rank, and tells them apart itself
    signal: Signal | None = None

    def planned(self, given: Source, job: Job) -> Stage:
        if not job.config.keep_signal:
            return replace(self, signal=Signal.none(given))
        return replace(self, signal=measure_signal(given, self.transforms, job.origin, job.config.signal_years))

    def forward(self, given: Source, job: Job) -> Source:
        noise = job.noises.of(given.timeline)

        def scores(fields: Fields) -> np.ndarray:
            uniform = ndtr(noise.draw(fields, fields.values.shape[1:])) if self.spreads_ties else None
            return self.transforms.to_scores(self._without_signal(fields), job.origin, uniform)

        return View(given, scores)

    def inverse(self, result: Source, given: Source, job: Job) -> Source:
        def values(scores: Fields) -> np.ndarray:
            assert self.signal
            shift, factor = self.signal.at(scores)
            translated = self.transforms.marginals[job.goal].from_scores(scores.values, factor)
            seen = self.transforms.physics.without_clear(self._without_signal(alongside(scores, given)), job.origin)
            self._extrapolate(translated, seen, factor, job)
            return translated + shift

        return View(result, values)

    def _without_signal(self, fields: Fields) -> np.ndarray:
        assert self.signal
        shift, factor = self.signal.at(fields)
        return (fields.values - shift) / factor

    def _extrapolate(self, translated: np.ndarray, values: np.ndarray, factor: np.ndarray, job: Job) -> None:
        """In place. Beyond the training range, go on from the goal's own extreme, by a ratio or an offset."""
        known, wanted = self.transforms.marginals[job.origin], self.transforms.marginals[job.goal]
        for c, name in enumerate(self.transforms.schema.names):
            for outside, edge, new_edge in (
                (values[:, c] < known.low[c], known.low[c], wanted.low[c]),
                (values[:, c] > known.high[c], known.high[c], wanted.high[c]),
            ):
                if outside.any():
                    slope = new_edge / edge if self.transforms.physics.limits(name)[0] == 0 and edge > 0 else 1
                    extreme = new_edge + (values[:, c][outside] - edge) * slope
                    translated[:, c][outside] = extreme * np.broadcast_to(factor[:, c], outside.shape)[outside]
