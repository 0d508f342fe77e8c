"""A pooled adjustment goes forward through a chain of stages, and then back through them in the other domain."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from pipeline.config.translation import TranslationConfig
from pipeline.datasets.schema import Schema
from pipeline.datasets.source import Fields, Source, provenance_of
from pipeline.datasets.succession import regular_step
from pipeline.datasets.tiling import whole_map
from pipeline.datasets.transforms import Transforms
from pipeline.datasets.views import View, alongside
from pipeline.models.protocols import Translator
from pipeline.models.shared.checks import RangeWatch, warn_beyond_training
from pipeline.models.translation.local.variability import Variability
from pipeline.models.translation.noise import Noises
from pipeline.parallel.scratch import NETWORK_COPIES, Scratch, bytes_for_maps, for_each_batch

DIRECTIONS = {"sim2obs": ("sim", "obs"), "obs2sim": ("obs", "sim")}


@dataclass(frozen=True)
class Job:
    """The settings and the noise of one member of one adjustment."""

    config: TranslationConfig
    noises: Noises

    @property
    def member(self) -> int:
        return self.noises.member

    @property
    def warns(self) -> bool:
        """Whether this member gives the warnings, which would be the same for all."""
        return self.member == 0

    @property
    def origin(self) -> str:
        return DIRECTIONS[self.config.direction][0]

    @property
    def goal(self) -> str:
        return DIRECTIONS[self.config.direction][1]


class Stage:
    """One step of an adjustment, with a way forward and a way back. Each gives a source that is computed when read."""

    def planned(self, given: Source, job: Job) -> "Stage":
        """This stage, knowing what it has to know of the whole input, such as its climate signal."""
        return self

    def forward(self, given: Source, job: Job) -> Source:
        return given

    def inverse(self, result: Source, given: Source, job: Job) -> Source:
        """The way back. `result` came back from the later stages, and `given` is what `forward` was given."""
        return result

    def variability(self, job: Job) -> Variability | None:
        """The filter over time that follows this stage, if it is a network by place."""
        return None


def plan_stages(stages: Sequence[Stage], given: Source, job: Job) -> list[Stage]:
    planned = []
    for stage in stages:
        planned.append(stage.planned(given, job))
        given = planned[-1].forward(given, job)
    return planned


def run_stages(planned: Sequence[Stage], given: Source, job: Job) -> Source:
    if not planned:
        return given
    return planned[0].inverse(run_stages(planned[1:], planned[0].forward(given, job), job), given, job)


@dataclass(frozen=True)
class Chain(Translator):
    """A model that adjusts all cells and seasons alike, by taking the input through its stages."""

    transforms: Transforms
    stages: Sequence[Stage]
    memory: Mapping[str, float] = field(default_factory=dict)  # of the noise, by the domain that is imitated

    @property
    def schema(self) -> Schema:
        return self.transforms.schema

    def job(self, source: Source, config: TranslationConfig, member: int = 0, time_step: float | None = None) -> Job:
        memory = self.memory.get(DIRECTIONS[config.direction][1], 0.0)
        if time_step is None:
            time_step = np.nan_to_num(regular_step(source.timeline.days), nan=1.0) if source.timeline.is_dated else 1.0
        return Job(config, Noises(config, member, memory, self.schema, provenance_of(source).simulation, time_step))

    def translation(
        self, source: Source, config: TranslationConfig, member: int = 0, scratch: Scratch | None = None
    ) -> Source:
        job = self.job(source, config, member)
        if scratch:
            return self._in_pieces(source, job, scratch)
        given, watch = View(source), RangeWatch(self.schema.names, source)
        result = run_stages(plan_stages(self.stages, source, job), given, job)

        def watched(fields: Fields) -> np.ndarray:
            watch.count(fields.start, self.transforms.beyond_training(alongside(fields, given).values, job.origin))
            return fields.values

        return View(result, watched) if job.warns else result

    def warn_beyond_training(self, source: Source, job: Job) -> None:
        counts = for_each_batch("Checking the input", source, partial(_count_beyond, self.transforms, job.origin))
        warn_beyond_training(self.schema.names, source, np.sum(counts, axis=0))

    def _in_pieces(self, source: Source, job: Job, scratch: Scratch) -> Source:
        result = scratch.planned(f"result-{job.member}", source, [whole_map(source.shape[2:])])
        if not scratch.is_finished("Adjusting", result):
            afresh = partial(_afresh, plan_stages(self.stages, source, job), source, job)
            scratch.make("Adjusting", result, afresh, bytes_for_maps(source, NETWORK_COPIES))
        if job.warns:
            self.warn_beyond_training(source, job)
        return result


def _afresh(planned: Sequence[Stage], source: Source, job: Job, _piece: int) -> Source:
    return run_stages(planned, View(copy(source)), job)


def _count_beyond(transforms: Transforms, domain: str, fields: Fields) -> list[int]:
    return [int(np.count_nonzero(each)) for each in transforms.beyond_training(fields.values, domain).swapaxes(0, 1)]
