"""The step that searches settings in FOLDER/sweeps/NAME, and scores the winner on the test split."""

from __future__ import annotations

import logging
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.config.data import DataConfig
from pipeline.config.evaluation import EvaluationConfig, ValidationConfig
from pipeline.config.generation import UsageConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.sweep import BY_PLACE_METRIC, DEFAULT_REPEATS, POOLED_METRIC, SweepConfig
from pipeline.config.training import TrainingConfig
from pipeline.errors import ConfigError
from pipeline.evaluation.summary import BY_PLACE
from pipeline.files import digest
from pipeline.models.families import BASELINE, SURROGATE
from pipeline.training.run_folder import RunFolder, runs_folder
from pipeline.tuning import results
from pipeline.tuning.ledger import Ledger, Trial
from pipeline.tuning.plan import Plan, SweepFolder, better_end, check_metric, check_settings
from pipeline.tuning.repeats import Decision, decide, unless_unclear
from pipeline.tuning.sweep import open_ledger, search
from pipeline.workflow.evaluate import EvaluateStep, ValidateStep
from pipeline.workflow.runner import make
from pipeline.workflow.settings import sections_for
from pipeline.workflow.step import Step
from pipeline.workflow.train import model_step, prerequisite_step
from pipeline.workflow.trials import Contender, TrialSteps, contenders, further_families, metrics_of

if TYPE_CHECKING:
    from pipeline.datasets.store import Store

log = logging.getLogger(__name__)

MOST_BYTES_TO_ROTATE = 2 * 10**9


class SweepStep(Step):
    task_name = "TuneSweep"
    sections = (*sections_for(), UsageConfig, ValidationConfig, EvaluationConfig, SweepConfig)
    build = staticmethod(make)  # what carries out the steps of the trials. The Luigi task has Luigi do that

    @cached_property
    def base_trial(self) -> ValidateStep:
        return self.dependency(ValidateStep)

    @cached_property
    def contenders(self) -> list[Contender]:
        return contenders(self, self.base_trial)

    @cached_property
    def plan(self) -> Plan:
        """The plan before the data are read, which assumes that they have no places."""
        config, runtime, first = self._config(), self.settings(RuntimeConfig), self.contenders[0]
        bases = [each.base_trial.trained.family_config for each in self.contenders]
        for base in bases:
            check_settings(config, runtime, base)
        if len(bases) == 1 and not (first.pooled or first.by_place):
            raise self._nothing_to_search()
        fingerprint, resolved = self._fingerprint(config), [each.base_trial.resolved() for each in self.contenders]
        config = config.model_copy(update={"metric": POOLED_METRIC} if config.metric == "auto" else {})
        return Plan(
            config,
            runtime,
            SweepFolder(runtime.folder / "sweeps" / (config.name or f"{first.family.name}-{fingerprint}")),
            fingerprint,
            better_end(config),
            next((base.seed for base in bases if isinstance(base, TrainingConfig)), 0),
            [each.candidate(None, len(bases) > 1) for each in self.contenders],
            TrialSteps(resolved[0], self.build, {each["family"]: each for each in resolved[1:]}),
        )

    @cached_property
    def plan_for_data(self) -> Plan:
        """The plan once the store exists. Data with places have another objective and other spaces."""
        from pipeline.datasets.store import Store
        from pipeline.evaluation.objective import is_scored_by_place

        config, data, trained = self.plan.config, self.settings(DataConfig), self.base_trial.trained
        with Store(trained.data.store_path) as store:
            by_place = store if trained.operation == "translate" and is_scored_by_place(store) else None
            candidates = [each.candidate(by_place, len(self.contenders) > 1) for each in self.contenders]
            fit_by_place = [each.fits_by_place(by_place) for each in self.contenders]
            self._say_what_is_fixed(by_place)
        if any(fit_by_place) and not all(fit_by_place):
            # An error depends on the number of years that it is measured in, so all are scored on the same.
            candidates = [replace(each, base=each.base | {"cross_validate": False}) for each in candidates]
        if len(candidates) == 1 and not candidates[0].space:
            raise self._nothing_to_search()
        if by_place and self._config().metric == "auto":
            self.build(baseline := self._baseline())
            if metrics_of(baseline).get(BY_PLACE_METRIC) is not None:  # or else too little is held out
                config = config.model_copy(update={"metric": BY_PLACE_METRIC})
        # Repeats validate on other years, unless all years are scored anyway or new stores would cost too much.
        scores_all = config.metric in BY_PLACE and all(fit_by_place) and self.settings(ValidationConfig).cross_validate
        is_costly = self.contenders[0].prerequisites or trained.data.store_path.stat().st_size > MOST_BYTES_TO_ROTATE
        fold = None if data.holdout_period or scores_all or is_costly else data.holdout_fold
        return replace(self.plan, config=config, mode=better_end(config), candidates=candidates, fold=fold)

    def resolved(self) -> dict[str, Any]:
        # The spaces are those in use. Dependencies ask for these settings while the plan is being made.
        return super().resolved() | (self.contenders[0].spaces if "plan" in vars(self) else {})

    def further_flags(self) -> set[str]:
        return {name for family in further_families(self) for name in family.config.model_fields}

    def requires(self) -> list[Step]:
        radiation = [prerequisite_step(self, SURROGATE.key)] if self.settings(EvaluationConfig).radiation else []
        baseline = [] if self.plan.config.metric == POOLED_METRIC else [self._baseline()]
        return [self.base_trial.trained.data, *self.contenders[0].prerequisites, *radiation, *baseline]

    def targets(self) -> list[Path]:
        folder = self.plan.folder
        return [folder.ledger, folder.trials, folder.rungs, folder.best, folder.model, folder.summary, folder.report]

    def is_current(self) -> bool:
        return super().is_current() and results.are_current(self.plan, self._testing())

    def lock_path(self) -> Path:
        return self.plan.folder.lock

    def work_files(self) -> list[Path]:
        path, runs = self.plan.folder.ledger, runs_folder(self.plan.runtime.folder)
        names = [trial.run for trial in Ledger.read(path).with_repeats() if trial.run] if path.exists() else []
        return [file for name in names for file in (RunFolder(runs / name).state, *runs.glob(f"{name}/epoch-*/[!.]*"))]

    def work(self) -> None:
        from pipeline.report.page import write_report

        open_ledger(self.plan)  # refuses another sweep's folder before anything in it changes
        if self.plan.config.metric != POOLED_METRIC:
            check_metric(self.plan.config.metric, metrics_of(self._baseline()))
        plan = self.plan_for_data
        results.withdraw(plan.folder)
        ledger = search(plan, self.show_progress)
        decision = decide(ledger, plan.config)
        gain = self._gain_on_test(ledger, decision)
        if ledger.metric in BY_PLACE:
            decision = unless_unclear(decision, ledger, gain)
        winner, tested = decision.winner, self._test(decision.winner)
        self.build(tested)
        trained = model_step(tested)
        settings = trained.recorded_settings() | self.settings(UsageConfig).plain_for(trained.operation)
        if winner.status != "finished":
            log.warning("No trial finished. The winner is trial %d after %d epochs.", winner.number, winner.epochs)
        if winner.epochs < plan.candidate_of(winner.values).epochs:
            settings["until_epoch"] = winner.epochs
        results.write_winner(plan.folder, winner, settings, trained.model_path)
        results.write_summary(plan, ledger, decision, gain, tested.evaluation_path, self._testing())
        write_report(plan.folder.report, tested.evaluation_path, trained.run_folder.history, plan.folder.path)

    def summary(self) -> str:
        return results.describe(self.plan.folder)

    def test_of_winner(self) -> EvaluateStep:
        folder = self.plan.folder
        return self._test(Ledger.read(folder.ledger).trials[results.read_summary(folder)["best_trial"]])

    def _config(self) -> SweepConfig:
        config = self.settings(SweepConfig)
        return config.model_copy(update={"repeats": DEFAULT_REPEATS} if config.repeats is None else {})

    def _fingerprint(self, config: SweepConfig) -> str:
        (first, *others), trained = self.contenders, self.base_trial.trained
        earlier = [step.run_hash for step in first.prerequisites]
        more = [(each.base_trial.trained.run_hash, each.spaces) for each in others]
        searching = config.hashed() | first.spaces | ({"candidates": more} if config.candidates else {})
        return digest(trained.run_hash, trained.data.digests, self.base_trial.scoring, searching, earlier)

    def _nothing_to_search(self) -> ConfigError:
        family, config = self.model_family, self.settings(SweepConfig)
        if not family.space and config.space is None:
            return ConfigError(
                f"The {family.name} family has nothing to tune on these data. Score it with EvaluateJSD."
            )
        is_given = config.space is not None or config.by_place_space is not None
        cause = "the space is empty" if is_given else "you have set all that the default space searches"
        return ConfigError(f"There is nothing to search: {cause}. Give a space, as in --set 'space.seed=[0, 1]'.")

    def _say_what_is_fixed(self, store: Store | None) -> None:
        first, config = self.contenders[0], self.plan.config
        by_place = first.fits_by_place(store)
        if config.space is None and not (by_place and config.by_place_space is not None):
            usual = first.family.by_place_space if by_place else first.family.space
            if fixed := usual.keys() & self.given.values.keys():
                log.info("Not searched, because you set them: %s", ", ".join(sorted(fixed)))

    def _baseline(self) -> ValidateStep:
        """The validation of a model that takes seconds, whose scores show which metrics these data have."""
        if self.base_trial.trained.operation == "translate":
            return self.dependency(ValidateStep, family=BASELINE.name)
        return self.dependency(ValidateStep, suffix="metrics", epochs=1, steps_per_epoch=1, validation_steps=32)

    def _as_run(self, trial: Trial) -> dict[str, Any]:
        """The settings of a trial or a repeat, at the epoch that it reached."""
        family = trial.values.get("family", self.model_family.name)
        base = next(each.base_trial for each in self.contenders if each.family.name == family)
        return base.given.values | base.resolved() | trial.values | {"until_epoch": trial.epochs or None}

    def _test(self, winner: Trial) -> EvaluateStep:
        return self.dependency_with(EvaluateStep, self._as_run(winner) | {"model": None, "processes": 1})

    def _gain_on_test(self, ledger: Ledger, decision: Decision) -> dict[str, Any] | None:
        from pipeline.evaluation.gain import gain_of, tested
        from pipeline.training.device import select_device

        if not decision.rival:
            return None

        def files(number: int, nth: int) -> tuple[Path, Path]:
            trial = ledger.find((number, nth))
            assert trial
            trained = model_step(self._test(trial))
            for deleted in (step for step in (trained.data, trained) if not step.is_current()):
                self.build(deleted)
            return trained.model_path, trained.data.store_path

        log.info("Comparing trial %d with the base settings on held-out data.", decision.rival.number)
        pairs = [[files(number, nth) for number in (0, decision.rival.number)] for nth in (0, *decision.rounds)]
        usage, testing = self.settings(UsageConfig), self.settings(EvaluationConfig)
        device = select_device(self.plan.runtime)
        in_folds = self._as_run(decision.rival)["cross_validate"]
        models = {each for pair in pairs for each in pair}  # a family without a seed has the same in every round
        scores = {each: tested(*each, ledger.metric, usage, testing, device, in_folds) for each in models}
        sign = 1 if ledger.mode == "max" else -1
        return gain_of([(scores[base], scores[rival]) for base, rival in pairs], sign, testing.confidence)

    def _testing(self) -> dict[str, Any]:
        return self.dependency(EvaluateStep, model=None, processes=1).scoring
