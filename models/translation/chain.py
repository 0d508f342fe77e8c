"""A list of stages as a translator."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from pipeline.config.translation import TranslationConfig
from pipeline.datasets.schema import Schema
from pipeline.datasets.source import Fields, Source, batches, provenance_of
from pipeline.datasets.transforms import Transforms
from pipeline.datasets.views import View, alongside
from pipeline.models.shared.checks import warn_beyond_training
from pipeline.models.translation.noise import Noises
from pipeline.models.translation.stage import DIRECTIONS, Job, Stage, run_stages


@dataclass(frozen=True)
class Chain:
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

    def translate(
        self, source: Source, config: TranslationConfig, member: int = 0
    ) -> Iterator[tuple[Fields, np.ndarray]]:
        given, job = View(source), self.job(source, config, member)
        beyond = np.zeros(len(self.schema.names), dtype=int)
        for result in batches(run_stages(self.stages, given, job)):
            fields = alongside(result, given)
            yield fields, result.values
            outside = self.transforms.beyond_training(fields.values, job.origin)
            beyond += [np.count_nonzero(each) for each in outside.swapaxes(0, 1)]
        if job.warns:
            warn_beyond_training(self.schema.names, beyond, source)
