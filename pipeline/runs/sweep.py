"""FOLDER/sweeps/NAME: a search of a family's settings, and its winner's scores on the test split."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pipeline.config.evaluation import EvaluationConfig, ValidationConfig
from pipeline.config.generation import UsageConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.sweep import SweepConfig
from pipeline.config.training import TrainingConfig
from pipeline.errors import ConfigError
from pipeline.evaluation.records import read_record
from pipeline.files import digest
from pipeline.models.families import BASELINE, SURROGATE
from pipeline.runs.base import Run
from pipeline.runs.editions import RunOfAnEdition
from pipeline.runs.evaluate import EvaluationRun, ValidationRun
from pipeline.runs.request import MODEL_SECTIONS, Request
from pipeline.runs.train import ModelRun, model_run, prerequisite_run
from pipeline.training.run_folder import RunFolder
from pipeline.tuning import results
from pipeline.tuning.ledger import Ledger, Metrics, Trial
from pipeline.tuning.plan import Plan, SweepFolder, better_end, check_metric, check_settings
from pipeline.tuning.space import Space, choose_space, plain_space
from pipeline.tuning.sweep import open_ledger, search

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrialRuns:
    """Carries out trials. It holds resolved settings, because a trial may not see the user's luigi.cfg."""

    settings: dict[str, Any]
    build: Callable[[Run], None]

    def name(self, values: dict[str, Any]) -> str:
        return self._validation(values).trained.run_folder.path.name

    def score(self, values: dict[str, Any], epoch: int) -> Metrics:
        run = self._validation(values | {"until_epoch": epoch})
        run.deadline = None  # the sweep tells its trials when to stop
        self.build(run)
        return _metrics(run)

    def _validation(self, values: dict[str, Any]) -> ValidationRun:
        return ValidationRun(Request(assignments=self.settings | values))


class SweepRun(RunOfAnEdition):
    task_name = "TuneSweep"
    sections = (*MODEL_SECTIONS, UsageConfig, ValidationConfig, EvaluationConfig, SweepConfig)

    @property
    def _build(self) -> Callable[[Run], None]:
        return self.request.build or Run.make

    @cached_property
    def base_trial(self) -> ValidationRun:
        return self.dependency(ValidationRun)

    @cached_property
    def plan(self) -> Plan:
        family, config, runtime = self.model_family, self.settings(SweepConfig), self.settings(RuntimeConfig)
        base = self.settings(family.config)
        if not isinstance(base, TrainingConfig):
            raise ConfigError(f"The {family.name} family has nothing to tune. Score it with EvaluateJSD.")
        check_settings(config, runtime, base)
        space = choose_space(config.space, family.space, base, fixed=self.given.values.keys())
        scoring, trained = self.base_trial.scoring, self.base_trial.trained
        earlier = [run.run_hash for run in self._prerequisites_in(space)]
        searching = config.hashed() | {"space": plain_space(space)}
        fingerprint = digest(trained.run_hash, trained.data.digests, scoring, searching, earlier)
        return Plan(
            config,
            runtime,
            SweepFolder(runtime.folder / "sweeps" / (config.name or f"{family.name}-{fingerprint}")),
            fingerprint,
            better_end(config),
            base.epochs,
            base.seed,
            space,
            base={name: base.plain()[name] for name in space},
            runs=TrialRuns(self.base_trial.resolved(), self._build),
        )

    def begun_work(self) -> str | None:
        folder = self.plan.folder
        is_ours = folder.ledger.exists() and Ledger.read(folder.ledger).fingerprint == self.plan.fingerprint
        return str(folder.path) if is_ours else None

    def resolved(self) -> dict[str, Any]:
        # The space is the one in use. Dependencies ask for these settings while the plan is being made.
        return super().resolved() | ({"space": plain_space(self.plan.space)} if "plan" in vars(self) else {})

    def requires(self) -> list[Run]:
        radiation = [prerequisite_run(self, SURROGATE.key)] if self.settings(EvaluationConfig).radiation else []
        earlier = [*self._prerequisites_in(self.plan.space), *radiation]
        return [self.base_trial.trained.data, *earlier, *filter(None, [self._baseline()])]

    def target_paths(self) -> list[Path]:
        folder = self.plan.folder
        return [folder.ledger, folder.trials, folder.rungs, folder.best, folder.model, folder.summary, folder.report]

    def is_current(self) -> bool:
        return super().is_current() and results.are_current(self.plan, self._testing())

    def lock_path(self) -> Path:
        return self.plan.folder.lock

    def work_files(self) -> list[Path]:
        ledger, runs = self.plan.folder.ledger, self.plan.runtime.folder / "runs"
        names = [trial.run for trial in Ledger.read(ledger).trials if trial.run] if ledger.exists() else []
        return [file for name in names for file in (RunFolder(runs / name).state, *runs.glob(f"{name}/epoch-*/[!.]*"))]

    def work(self) -> None:
        from pipeline.reporting.page import write_report

        plan = self.plan
        open_ledger(plan)  # refuses another sweep's folder before anything in it changes
        if baseline := self._baseline():
            check_metric(plan.config.metric, _metrics(baseline))
        if plan.config.space is None and (fixed := self.model_family.space.keys() - plan.space.keys()):
            log.info("Not searched, because you set them: %s", ", ".join(sorted(fixed)))
        results.withdraw(plan.folder)
        ledger = search(plan, self.show_progress)
        winner = ledger.best()
        assert winner
        tested = self._test(winner)
        self._build(tested)
        trained = model_run(tested)
        settings = trained.recorded_settings() | self.settings(UsageConfig).plain_for(trained.operation)
        if winner.status != "finished":
            log.warning("No trial finished. The winner is trial %d after %d epochs.", winner.number, winner.epochs)
        if winner.epochs < plan.epochs:
            settings["until_epoch"] = winner.epochs
        results.write_results(plan, ledger, settings, trained.model_path, tested.evaluation_path, self._testing())
        write_report(plan.folder.report, tested.evaluation_path, trained.run_folder.history, plan.folder.path)

    def summary(self) -> str:
        return results.describe(self.plan.folder)

    def test_of_winner(self) -> EvaluationRun:
        winner = Ledger.read(self.plan.folder.ledger).best()
        assert winner
        return self._test(winner)

    def _prerequisites_in(self, space: Space) -> list[ModelRun]:
        """The runs that trials build on, which are trained once, before any trial."""
        base = self.base_trial.trained.family_config
        points = ({name: value} for name, dimension in space.items() for value in dimension.extremes())
        keys = {base.model_copy(update=point).prerequisite for point in ({}, *points)}
        return [prerequisite_run(self, key) for key in self.prerequisites if key in keys]

    def _baseline(self) -> ValidationRun | None:
        """A model that takes seconds, whose scores show which metrics these data have."""
        if self.plan.config.metric == "score":
            return None
        if self.base_trial.trained.operation == "translate":
            return self.dependency(ValidationRun, family=BASELINE.name)
        return self.dependency(ValidationRun, suffix="metrics", epochs=1, steps_per_epoch=1, validation_steps=32)

    def _test(self, winner: Trial) -> EvaluationRun:
        return self.dependency(EvaluationRun, **winner.values, until_epoch=winner.epochs, model=None, processes=1)

    def _testing(self) -> dict[str, Any]:
        return self.dependency(EvaluationRun, model=None, processes=1).scoring


def _metrics(run: ValidationRun) -> Metrics:
    bookkeeping = ("format_version", "fingerprint", "epoch")
    return {name: value for name, value in read_record(run.metrics_path).items() if name not in bookkeeping}
