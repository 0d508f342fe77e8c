"""A translation goes forward through a list of stages, and then back through them in the other domain."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.config.translation import TranslationConfig
from pipeline.datasets.source import Source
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
