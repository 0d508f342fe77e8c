"""Translation as the reference study does it: the generator's output, clipped, and nothing else."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from pipeline.config.translation import TranslationConfig
from pipeline.datasets.schema import Schema
from pipeline.datasets.source import Fields, Source, batches
from pipeline.models.cyclegan.radiation import CLOUD_COVER
from pipeline.models.cyclegan.spaces import MinMaxSpace
from pipeline.models.shared.checks import require_finite, warn_beyond_training
from pipeline.models.supervised.predictor import NetworkPredictor
from pipeline.models.translation.noise import StepNoise
from pipeline.models.translation.translator import DIRECTIONS, Refiner


@dataclass(frozen=True)
class MinMaxTranslator:
    space: MinMaxSpace
    refiners: Mapping[str, Refiner]  # by direction
    surrogate: NetworkPredictor | None  # if it diagnoses the cloud cover

    @property
    def schema(self) -> Schema:
        return self.space.transforms.schema

    def translate(
        self, source: Source, config: TranslationConfig, member: int = 0
    ) -> Iterator[tuple[Fields, np.ndarray]]:
        (origin, goal), scaling, names = DIRECTIONS[config.direction], self.space.scaling, self.schema.names
        transforms, refine = self.space.transforms, self.refiners[config.direction]
        noise, beyond = StepNoise(source.timeline, config, member), np.zeros(len(names), dtype=int)
        for fields in batches(source):
            scaled = self.space.for_generator(fields.values, origin)
            output = require_finite(refine(replace(fields, values=scaled), noise, source.periodic))
            translated = np.where(np.isnan(scaled), np.nan, scaling.invert(output.clip(0, 1)))
            if self.surrogate:
                self._diagnose(self.surrogate, replace(fields, values=translated), goal, source.periodic)
            yield fields, transforms.physics.clip(translated)
            beyond += transforms.beyond_training(fields.values, origin).sum(axis=(0, 2, 3))
        if member == 0:
            warn_beyond_training(names, beyond, source)

    def _diagnose(self, surrogate: NetworkPredictor, translated: Fields, domain: str, periodic: bool) -> None:
        """Replace the cloud cover in place. What is not at hand, such as the insolation, counts as its mean."""
        maps = dict(zip(self.schema.names, translated.values.swapaxes(0, 1), strict=True))
        cover = maps[CLOUD_COVER]
        given = np.stack([maps.get(name, np.full_like(cover, np.nan)) for name in surrogate.schema.names], axis=1)
        means = surrogate.encoding.input_scaling.invert(np.zeros_like(given[:1, :, :1, :1]))
        inputs = replace(translated, values=np.where(np.isnan(given), means, given))
        predicted = surrogate.predict(inputs, domain, periodic)[:, surrogate.targets.names.index(CLOUD_COVER)]
        np.copyto(cover, predicted, where=~np.isnan(cover))
