"""A translation goes forward through a chain of stages, and then back through them in the other domain."""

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

DIRECTIONS = {"sim2obs": ("sim", "obs"), "obs2sim": ("obs", "sim")}


@dataclass(frozen=True)
class Job:
    """One member of one translation."""

    config: TranslationConfig
    noises: Noises
    warns: bool = True  # the members of an ensemble would all say the same

    @property
    def origin(self) -> str:
        return DIRECTIONS[self.config.direction][0]

    @property
    def goal(self) -> str:
        return DIRECTIONS[self.config.direction][1]


class Stage:
    """Both ways give a source that is computed as it is read. A stage that learns from data has a `fit` method."""

    def planned(self, given: Source, job: Job) -> "Stage":
        """This stage, knowing what it has to know of the whole input, such as its climate signal."""
        return self

    def forward(self, given: Source, job: Job) -> Source:
        return given

    def inverse(self, result: Source, given: Source, job: Job) -> Source:
        """`result` is what came back from the later stages, and `given` what `forward` was given."""
        return result


def run_stages(stages: Sequence[Stage], given: Source, job: Job) -> Source:
    if not stages:
        return given
    stage = stages[0].planned(given, job)
    return stage.inverse(run_stages(stages[1:], stage.forward(given, job), job), given, job)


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
