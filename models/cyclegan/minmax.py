"""Translation as the reference study does it: the generator's output, clipped, and nothing else."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from pipeline.config.translation import TranslationConfig
from pipeline.datasets.schema import Schema
from pipeline.datasets.source import Fields, Source, batches
from pipeline.models.checks import require_finite, warn_beyond_training
from pipeline.models.cyclegan.radiation import CLOUD_COVER, diagnose_cloud_cover
from pipeline.models.cyclegan.spaces import MinMaxSpace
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
        noise, beyond = StepNoise(source.timeline, config, member), np.zeros(len(names), dtype=int)
        low, high = scaling.invert(np.array([[0.0], [1.0]], dtype="f4").repeat(len(names), axis=1))[..., None, None]
        for fields in batches(source):
            scaled = self.space.for_generator(fields.values, origin)
            output = require_finite(
                self.refiners[config.direction](replace(fields, values=scaled), noise, source.periodic)
            )
            translated = np.where(np.isnan(scaled), np.nan, scaling.invert(output.clip(0, 1)))
            if self.surrogate and CLOUD_COVER in {*names} & {*self.surrogate.targets.names}:
                cover = diagnose_cloud_cover(
                    self.surrogate, replace(fields, values=translated), names, goal, source.periodic
                )
                translated[:, names.index(CLOUD_COVER)] = cover
            # Rounding can leave a hair below zero.
            yield (
                fields,
                np.where(np.isnan(scaled), np.nan, self.space.transforms.physics.clip(translated.clip(low, high))),
            )
            beyond += self.space.transforms.beyond_training(fields.values, origin).sum(axis=(0, 2, 3))
        if member == 0:
            warn_beyond_training(names, beyond, source)
