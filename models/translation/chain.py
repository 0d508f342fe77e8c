"""A list of stages as a translator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from pipeline.config.translation import TranslationConfig
from pipeline.datasets.schema import Schema
from pipeline.datasets.source import Fields, Source, provenance_of
from pipeline.datasets.transforms import Transforms
from pipeline.datasets.views import View, alongside
from pipeline.models.protocols import Translator
from pipeline.models.shared.checks import RangeWatch
from pipeline.models.translation.noise import Noises
from pipeline.models.translation.stage import DIRECTIONS, Job, Stage, run_stages


@dataclass(frozen=True)
class Chain(Translator):
    transforms: Transforms
    stages: Sequence[Stage]
    memory: Mapping[str, float] = field(default_factory=dict)  # of the noise, by the domain that is imitated

    @property
    def schema(self) -> Schema:
        return self.transforms.schema

    def job(self, source: Source, config: TranslationConfig, member: int = 0) -> Job:
        memory = self.memory.get(DIRECTIONS[config.direction][1], 0.0)
        noises = Noises(config, member, self.transforms.edition, memory, self.schema, provenance_of(source).simulation)
        return Job(config, noises, warns=member == 0)

    def translation(self, source: Source, config: TranslationConfig, member: int = 0) -> Source:
        given, job = View(source), self.job(source, config, member)
        result, watch = run_stages(self.stages, given, job), RangeWatch(self.schema.names, source)

        def watched(fields: Fields) -> np.ndarray:
            watch.count(fields.start, self.transforms.beyond_training(alongside(fields, given).values, job.origin))
            return fields.values

        return View(result, watched) if job.warns else result
