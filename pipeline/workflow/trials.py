"""The families that compete in a sweep, and the steps that carry out their trials."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pipeline.config.sweep import SweepConfig
from pipeline.config.training import TrainingConfig
from pipeline.errors import ConfigError
from pipeline.evaluation.records import read_record
from pipeline.models.families import FAMILIES
from pipeline.models.family import Family
from pipeline.tuning.ledger import Metrics
from pipeline.tuning.plan import Candidate
from pipeline.tuning.space import Space, choose_space, plain_space
from pipeline.workflow.evaluate import ValidateStep
from pipeline.workflow.request import Request
from pipeline.workflow.settings import DATA_SECTIONS, family_named
from pipeline.workflow.step import Step
from pipeline.workflow.train import ModelStep, prerequisite_step

if TYPE_CHECKING:
    from pipeline.datasets.store import Store

ALL = "all"


@dataclass(frozen=True)
class TrialSteps:
    """Carries out trials. It holds resolved settings, because a trial may not see the user's luigi.cfg."""

    settings: dict[str, Any]
    build: Callable[[Step], None]
    of_others: Mapping[str, dict[str, Any]]  # the settings of further families, by name

    def name(self, values: dict[str, Any]) -> str:
        return self.validation(values).trained.run_folder.path.name

    def score(self, values: dict[str, Any], epoch: int) -> Metrics:
        step = self.validation(values, epoch)
        step.deadline = None  # the sweep tells its trials when to stop
        self.build(step)
        return metrics_of(step)

    def validation(self, values: dict[str, Any], epoch: int = 0) -> ValidateStep:
        settings = self.of_others.get(values.get("family", ""), self.settings)
        return ValidateStep(Request(assignments=settings | values | {"until_epoch": epoch or None}))


@dataclass(frozen=True)
class Contender:
    """A family in a sweep, with its base settings and its search spaces."""

    base_trial: ValidateStep
    pooled: Space
    by_place: Space | None  # None if the family always pools

    @classmethod
    def of(cls, base_trial: ValidateStep, config: SweepConfig, fixed: set[str]) -> Contender:
        """Choose the spaces. The settings in `fixed`, which the user gave, are left out of the default ones."""
        family, base = base_trial.model_family, base_trial.trained.family_config
        pooled = choose_space(config.space, family.with_architecture(base).space, base, fixed)
        if not family.fits_by_place:
            if config.by_place_space is not None:
                raise ConfigError(f"This {family.name} model is never fitted by place. Give --space instead.")
            return cls(base_trial, pooled, None)
        given = config.space if config.by_place_space is None else config.by_place_space
        return cls(base_trial, pooled, choose_space(given, family.by_place_space, base, fixed))

    @property
    def family(self) -> Family:
        return self.base_trial.model_family

    @property
    def spaces(self) -> dict[str, dict[str, Any]]:
        """The spaces as the plain settings `space` and `by_place_space`."""
        by_place = {} if self.by_place is None else {"by_place_space": plain_space(self.by_place)}
        return {"space": plain_space(self.pooled)} | by_place

    @cached_property
    def prerequisites(self) -> list[ModelStep]:
        """The steps that make the models on which trials build. They are trained once, before any trial."""
        base, dimensions = self.base_trial.trained.family_config, [*self.pooled.items(), *(self.by_place or {}).items()]
        points = ({name: value} for name, dimension in dimensions for value in dimension.extremes())
        keys = {base.model_copy(update=point).prerequisite for point in ({}, *points)}
        return [prerequisite_step(self.base_trial, key) for key in self.base_trial.prerequisites if key in keys]

    def fits_by_place(self, store: Store | None) -> bool:
        """Whether trials are fitted by place. `store` is None if the data have no places."""
        fits, base = self.family.fits_by_place, self.base_trial.trained.family_config
        return bool(store and fits and self.by_place is not None and fits(base, store))

    def candidate(self, store: Store | None, is_one_of_several: bool) -> Candidate:
        base, space = self.base_trial.trained.family_config, self.by_place if self.fits_by_place(store) else self.pooled
        named = {"family": self.family.name} if is_one_of_several else {}
        values = named | {name: base.plain()[name] for name in space or ()}
        return Candidate(space or {}, values, base.epochs if isinstance(base, TrainingConfig) else 0)


def contenders(sweep: Step, base_trial: ValidateStep) -> list[Contender]:
    """The sweep's own family, and then those of --candidates, which share its data and the user's settings."""
    config, fixed = sweep.settings(SweepConfig), set(sweep.given.values)
    data = sweep.given.plain(*DATA_SECTIONS)
    own_spaces = config.model_copy(update={"space": None, "by_place_space": None})
    found, operation = [Contender.of(base_trial, config, fixed)], base_trial.trained.operation
    for family in further_families(sweep):
        trial = sweep.dependency_with(ValidateStep, sweep.given.values | data | {"family": family.name})
        if trial.trained.operation == operation:
            found.append(Contender.of(trial, own_spaces, fixed))
        elif family.name in config.candidates:
            raise ConfigError(
                f"--candidates: with these data a {family.name} model would {trial.trained.operation}, and the"
                f" {sweep.model_family.name} model would {operation}. A sweep compares only models that do one job."
            )
    return found


def further_families(sweep: Step) -> list[Family]:
    first, names = sweep.model_family, list(sweep.settings(SweepConfig).candidates)
    if ALL in names:
        alike = (each for each in FAMILIES.values() if each.can(first.operation) or first.can(each.operation))
        names = [*(name for name in names if name != ALL), *(family.name for family in alike)]
    return [family_named(name) for name in dict.fromkeys(names) if name != first.name]


def metrics_of(step: ValidateStep) -> Metrics:
    bookkeeping = ("format_version", "fingerprint", "epoch")
    return {name: value for name, value in read_record(step.metrics_path).items() if name not in bookkeeping}
