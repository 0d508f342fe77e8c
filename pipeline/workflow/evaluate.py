"""The steps that score a model, and keep the scores beside it."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from pipeline.config.data import DataConfig
from pipeline.config.evaluation import EvaluationConfig, SavedModelChoice, ValidationConfig
from pipeline.config.generation import UsageConfig
from pipeline.config.physics import PhysicsConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.section import flag_of
from pipeline.config.study_keys import StudyKeys
from pipeline.datasets.identity import find_files
from pipeline.errors import ConfigError
from pipeline.evaluation.comparisons.extractors import extractor_hash
from pipeline.evaluation.records import (
    arrays_path,
    has_fingerprint,
    maps_path,
    read_record,
    write_arrays,
    write_maps,
    write_record,
    write_vector,
)
from pipeline.evaluation.results import read_result
from pipeline.evaluation.summary import score_table
from pipeline.files import content_digest, digest
from pipeline.models.families import FAMILIES, SURROGATE
from pipeline.workflow.prepare import PrepareStep
from pipeline.workflow.request import InMemory, Request
from pipeline.workflow.settings import FamilyChoice, sections_for
from pipeline.workflow.step import Step
from pipeline.workflow.train import ModelStep, model_step, prerequisite_step

_FILES = ("sim", "obs", "dataset_folder")
_SCORING_FLAGS = {
    "translate": ("two_sample_steps", "extractor", "extractor_patch", "radiation", "scenario", "indices"),
    "sample": ("extractor", "test_samples", "denoising_levels"),
    "fill": ("extractor", "extractor_patch", "test_samples"),
    "reconstruct": ("extractor", "extractor_patch", "test_samples"),
}


class ValidateStep(Step):
    """Scores a model of any family on the validation split, as a sweep does for each trial."""

    task_name = "Validate"
    sections = (*sections_for(), UsageConfig, ValidationConfig, StudyKeys)

    @cached_property
    def trained(self) -> ModelStep:
        return model_step(self)

    @property
    def metrics_path(self) -> Path:
        return self.trained.model_path.with_name("metrics.json")

    @property
    def jsd_path(self) -> Path:
        return self.trained.model_path.with_name("jsd.npy")

    @property
    def scoring(self) -> list[dict[str, Any]]:
        """What decides how a model is scored."""
        return [self.settings(UsageConfig).hashed(), self.settings(ValidationConfig).hashed()]

    def fingerprint(self) -> str:
        return digest(content_digest(self.trained.model_path), self.trained.data.digests, self.scoring)

    def requires(self) -> list[Step]:
        return [self.trained, self.trained.data]

    def targets(self) -> list[Path]:
        vector = [self.jsd_path] if self.trained.operation == "translate" else []
        return [*vector, self.metrics_path]

    def is_current(self) -> bool:
        return super().is_current() and has_fingerprint(self.metrics_path, self.fingerprint())

    def work(self) -> None:
        from pipeline.evaluation.trial import score_trial, training_scores
        from pipeline.training.device import select_device

        trained, usage, runtime = self.trained, self.settings(UsageConfig), self.settings(RuntimeConfig)
        validation = self.settings(ValidationConfig)
        scores, vector = score_trial(
            trained.model_path, trained.data.store_path, usage, validation, select_device(runtime)
        )
        losses = training_scores(trained.run_folder.history, trained.planned_epoch)
        scores["duration"] += losses.pop("seconds")
        self.metrics_path.unlink(missing_ok=True)  # it vouches for both files, so it goes first and comes last
        if vector is not None:
            write_vector(self.jsd_path, vector)
        write_record(self.metrics_path, losses | scores, self.fingerprint())

    def summary(self) -> str:
        return score_table({"validation": read_record(self.metrics_path)}, self.trained.operation)


class ValidateAdjusterStep(ValidateStep):
    """The same, but only for a model that adjusts."""

    task_name = "EvaluateJSD"

    @cached_property
    def trained(self) -> ModelStep:
        self.require_operation("translate", instead="Evaluate")
        return model_step(self, "translate")


class EvaluateStep(Step):
    """Scores a model on the test split, with intervals, beside its baselines."""

    task_name = "Evaluate"
    sections = (*sections_for(), UsageConfig, EvaluationConfig, SavedModelChoice)

    @cached_property
    def trained(self) -> ModelStep | None:
        """The step that makes the model, or None if --model names a file."""
        return None if self.settings(SavedModelChoice).model else model_step(self)

    @property
    def model_path(self) -> Path:
        return self.trained.model_path if self.trained else cast(Path, self.settings(SavedModelChoice).model)

    @cached_property
    def data(self) -> PrepareStep:
        return self.trained.data if self.trained else self.dependency(PrepareStep, **self._inherited())

    @cached_property
    def evaluation_path(self) -> Path:
        if self.trained:
            return self.model_path.with_name("evaluation.json")
        # The file's own folder may be read-only, or hold other models.
        name = f"{self.model_path.stem[:40]}-{digest(self.data.digests, content_digest(self.model_path))}"
        return self.settings(RuntimeConfig).folder / "evaluations" / name / "evaluation.json"

    @cached_property
    def surrogate_step(self) -> ModelStep | None:
        wanted = self.settings(EvaluationConfig).radiation
        used = self.trained is not None and self.trained.family_config.prerequisite == SURROGATE.key
        return prerequisite_step(self, SURROGATE.key, self.data) if (used if wanted is None else wanted) else None

    @cached_property
    def scenario(self) -> PrepareStep | None:
        """The simulation's future, which is read and regridded as its past is."""
        if not (files := self.settings(EvaluationConfig).scenario):
            return None
        data = self.data.settings(DataConfig)
        if not (data.sim and data.obs) or self.settings(UsageConfig).direction != "sim2obs":
            raise ConfigError("--scenario needs --sim and --obs, and the direction sim2obs. Leave it out.")
        find_files(files, "--scenario")
        of_the_past = dict.fromkeys(("period", "sim_period", "holdout_period", "labels"))
        future = {"sim": list(map(str, files)), "obs_period": None if data.holdout_period else data.period_of("obs")}
        return self.dependency_with(PrepareStep, self.data.resolved() | of_the_past | future | {"split_years": "all"})

    @cached_property
    def scoring(self) -> dict[str, Any]:
        """What decides how a model is scored."""
        config = self.settings(EvaluationConfig)
        contents = {"extractor": config.extractor and extractor_hash(config.extractor)}
        return config.hashed() | contents | ({"scenario": self.scenario.digests} if self.scenario else {})

    @property
    def usage(self) -> dict[str, Any]:
        """What decides how the model is used."""
        return self.settings(UsageConfig).hashed()

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.refuse_idle_flags(request.flags)
        self.fingerprint()  # a bad extractor or scenario shows before any training
        if indices := self.settings(EvaluationConfig).indices:
            from pipeline.evaluation.statistics.indicators import indicator_for

            for text in indices:
                indicator_for(text)

    def refuse_idle_flags(self, flags: Collection[str]) -> None:
        if not self.trained:
            return
        operations = self.trained.operation, self.model_family.operation
        read = {
            *self.settings(UsageConfig).plain_for(*operations),
            *(n for o in operations for n in _SCORING_FLAGS.get(o, ())),
        }
        optional = {*UsageConfig.model_fields, *(name for names in _SCORING_FLAGS.values() for name in names)}
        if idle := optional.intersection(flags) - read:
            family = self.model_family.name
            raise ConfigError(f"{flag_of(min(idle))} has no effect on scoring this {family} model. Leave it out.")

    def fingerprint(self) -> str:
        settings = self.usage, self.scoring
        surrogate = self.surrogate_step.run_hash if self.surrogate_step else None
        return digest(content_digest(self.model_path), self.data.digests, settings, surrogate)

    def requires(self) -> list[Step]:
        return [step for step in (self.scenario, self.surrogate_step, self.trained, self.data) if step]

    def targets(self) -> list[Path]:
        return [arrays_path(self.evaluation_path), self.evaluation_path]

    def is_current(self) -> bool:
        path = self.evaluation_path
        if not (super().is_current() and has_fingerprint(path, self.fingerprint())):
            return False
        return maps_path(path).exists() or "by_place" not in read_record(path)

    @cached_property
    def data_files(self) -> list[Path]:
        """The files of the training data. A change to the scenario must not outdate the model."""
        return self.data.data_files

    def work(self) -> None:
        from pipeline.datasets.store import Store
        from pipeline.evaluation.model import ModelEvaluation
        from pipeline.models.model_file import read_model
        from pipeline.training.device import select_device

        path, fingerprint = self.evaluation_path, self.fingerprint()
        model = read_model(self.model_path, select_device(self.settings(RuntimeConfig)), held_out=True)
        scored_on = {} if self.trained else self.data.settings(DataConfig).hashed()
        with Store(self.data.store_path) as store:
            record, arrays, maps = ModelEvaluation(
                model,
                store,
                self.settings(UsageConfig),
                self.settings(EvaluationConfig),
                as_trained=all(model.settings.get(key) == value for key, value in scored_on.items()),
                surrogate=self.surrogate_step.model_path if self.surrogate_step else None,
                scenario=self.scenario.store_path if self.scenario else None,
            ).results()
        path.unlink(missing_ok=True)  # it vouches for the other files, so it goes first and comes last
        write_arrays(arrays_path(path), arrays)
        if maps is not None:
            write_maps(maps_path(path), maps)
        write_record(path, record, fingerprint)

    def summary(self) -> str:
        from pipeline.report.verdict import terminal_summary

        return terminal_summary(read_result(self.evaluation_path))

    def _inherited(self) -> dict[str, Any]:
        """The data settings that a model file recorded and the user did not give.

        If the user names other files, only the variables and the physical rules are taken from the model.
        """
        from pipeline.models.model_file import read_model

        self.refuse_flags("--model", FamilyChoice, self.model_family.config)
        model, data = read_model(self.model_path), self.settings(DataConfig).plain()
        physics = {key: model.settings[key] for key in PhysicsConfig.model_fields if key in model.settings}
        if any(data[key] != model.settings.get(key) for key in _FILES if key in self.given.values):
            recorded = {**FAMILIES[model.family].data_defaults, "variables": model.variables_needed}
        else:
            recorded = {key: value for key, value in model.settings.items() if key in data}
        if any(recorded.get(key) == [InMemory.RECORDED_AS] for key in _FILES):
            raise ConfigError(f"{self.model_path} was fitted to Datasets. Give their files as --sim and --obs.")
        return {key: value for key, value in (recorded | physics).items() if key not in self.given.values}
