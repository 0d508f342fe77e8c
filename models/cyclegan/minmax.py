"""The stages of the reference study: the generator's output, clipped, and nothing else."""

from dataclasses import dataclass, replace

import numpy as np

from pipeline.datasets.source import Fields, Source
from pipeline.datasets.views import View
from pipeline.models.cyclegan.radiation import CLOUD_COVER
from pipeline.models.cyclegan.spaces import MinMaxSpace
from pipeline.models.supervised.predictor import NetworkPredictor
from pipeline.models.translation.stage import Job, Stage


@dataclass(frozen=True)
class MinMax(Stage):
    space: MinMaxSpace
    surrogate: NetworkPredictor | None  # if it diagnoses the cloud cover

    def forward(self, given: Source, job: Job) -> Source:
        return View(given, lambda fields: self.space.for_generator(fields.values, job.origin))

    def inverse(self, result: Source, given: Source, job: Job) -> Source:
        def values(output: Fields) -> np.ndarray:
            translated = self.space.scaling.invert(output.values.clip(0, 1))
            if self.surrogate:
                self._diagnose(self.surrogate, replace(output, values=translated), job.goal, given.periodic)
            return self.space.transforms.physics.clip(translated)

        return View(result, values)

    def _diagnose(self, surrogate: NetworkPredictor, translated: Fields, domain: str, periodic: bool) -> None:
        """Replace the cloud cover in place. What is not at hand, such as the insolation, counts as its mean."""
        maps = dict(zip(self.space.transforms.schema.names, translated.values.swapaxes(0, 1), strict=True))
        cover = maps[CLOUD_COVER]
        given = np.stack([maps.get(name, np.full_like(cover, np.nan)) for name in surrogate.schema.names], axis=1)
        means = surrogate.encoding.input_scaling.invert(np.zeros_like(given[:1, :, :1, :1]))
        inputs = replace(translated, values=np.where(np.isnan(given), means, given))
        predicted = surrogate.predict(inputs, domain, periodic)[:, surrogate.targets.names.index(CLOUD_COVER)]
        np.copyto(cover, predicted, where=~np.isnan(cover))
