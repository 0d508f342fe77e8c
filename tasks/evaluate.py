from functools import cached_property
from pathlib import Path
from typing import Any, cast

import luigi

from pipeline.config.data import DataConfig
from pipeline.config.evaluation import EvaluationConfig, SavedModelChoice, ValidationConfig
from pipeline.config.generation import UsageConfig
from pipeline.config.physics import PhysicsConfig
from pipeline.config.retired import RetiredConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.section import Section
from pipeline.errors import ConfigError
from pipeline.evaluation.extractors import extractor_hash
from pipeline.evaluation.records import arrays_path, has_fingerprint, read_record, write_record
from pipeline.evaluation.results import read_result
from pipeline.evaluation.summary import score_table
from pipeline.files import content_digest, digest
from pipeline.models.families import FAMILIES
from pipeline.tasks.base import MODEL_SECTIONS, FamilyChoice, Task
from pipeline.tasks.editions import hashed_usage
from pipeline.tasks.prepare import PrepareData
from pipeline.tasks.train import Train, model_task, prerequisite_task

_FILES = ("sim", "obs", "dataset_folder")
_SCORING_FLAGS = {
    "translate": ("two_sample_steps", "extractor", "extractor_patch", "radiation"),
    "sample": ("extractor", "test_samples", "denoising_levels"),
    "fill": ("extractor", "extractor_patch", "test_samples"),
    "reconstruct": ("extractor", "extractor_patch", "test_samples"),
}


class Validate(Task):
    """Score a model of any family on the validation split, as a sweep does for each trial."""

    _visible_in_registry = False
    sections = (*MODEL_SECTIONS, UsageConfig, ValidationConfig, RetiredConfig)

    @cached_property
    def trained(self) -> Train:
        return model_task(self)

    @property
    def metrics_path(self) -> Path:
        return self.trained.model_path.with_name("metrics.json")

    @property
    def jsd_path(self) -> Path:
        return self.trained.model_path.with_name("jsd.npy")

    @property
    def scoring(self) -> list[dict[str, Any]]:
        """What decides how a model is scored."""
        usage = hashed_usage(self.settings(UsageConfig), self.trained.settings(DataConfig).edition)
        return [usage, self.settings(ValidationConfig).hashed()]

    def fingerprint(self) -> str:
        return digest(content_digest(self.trained.model_path), self.trained.data.digests, self.scoring)

    def requires(self) -> list[Task]:
        return [self.trained, self.trained.data]

    def output(self) -> list[luigi.LocalTarget]:
        vector = [self.jsd_path] if self.trained.operation == "translate" else []
        return [luigi.LocalTarget(path) for path in (*vector, self.metrics_path)]

    def is_current(self) -> bool:
        return super().is_current() and has_fingerprint(self.metrics_path, self.fingerprint())

    def run(self) -> None:
        from pipeline.evaluation.trial import score_trial, training_scores, write_vector

        scores, vector = score_trial(
            self.trained.model_path,
            self.trained.data.store_path,
            self.settings(UsageConfig),
            self.settings(RuntimeConfig),
            self.settings(ValidationConfig).validation_steps,
        )
        trained = training_scores(self.trained.run_folder.history, self.trained.planned_epoch)
        scores["duration"] += trained.pop("seconds")
        self.metrics_path.unlink(missing_ok=True)  # it vouches for both files, so it goes first and comes last
        if vector is not None:
            write_vector(self.jsd_path, vector)
        write_record(self.metrics_path, trained | scores, self.fingerprint())

    def summary(self) -> str:
        return score_table({"validation": read_record(self.metrics_path)}, self.trained.operation)


class EvaluateJSD(Validate):
    """Score a translator on the validation split, as a sweep does for each trial."""

    _visible_in_registry = True

    @cached_property
    def trained(self) -> Train:
        self.require_operation("translate", instead="Evaluate")
        return model_task(self, "translate")


class Evaluate(Task):
    """Score a model on the test split, with intervals, beside its baselines."""

    sections = (*MODEL_SECTIONS, UsageConfig, EvaluationConfig, SavedModelChoice)

    @cached_property
    def trained(self) -> Train | None:
        """None if --model names a file."""
        return None if self.settings(SavedModelChoice).model else model_task(self)

    @property
    def model_path(self) -> Path:
        return self.trained.model_path if self.trained else cast(Path, self.settings(SavedModelChoice).model)

    @cached_property
    def data(self) -> PrepareData:
        return self.trained.data if self.trained else self.dependency(PrepareData, **self._inherited())

    @cached_property
    def evaluation_path(self) -> Path:
        if self.trained:
            return self.model_path.with_name("evaluation.json")
        # The file's own folder may be read-only, or hold other models.
        name = f"{self.model_path.stem[:40]}-{digest(self.data.digests, content_digest(self.model_path))}"
        return self.settings(RuntimeConfig).folder / "evaluations" / name / "evaluation.json"

    @cached_property
    def surrogate_task(self) -> Train | None:
        wanted = self.settings(EvaluationConfig).radiation
        used = self.trained is not None and self.trained.family_config.prerequisite == "surrogate"
        return prerequisite_task(self, "surrogate", self.data) if (used if wanted is None else wanted) else None

    @cached_property
    def scoring(self) -> dict[str, Any]:
        """What decides how a model is scored."""
        config = self.settings(EvaluationConfig)
        return config.hashed() | {"extractor": config.extractor and extractor_hash(config.extractor)}

    @property
    def usage(self) -> dict[str, Any]:
        """What decides how the model is used."""
        return hashed_usage(self.settings(UsageConfig), self.data.settings(DataConfig).edition)

    def __init__(self, **values: Any) -> None:
        super().__init__(**values)
        self.fingerprint()  # a bad extractor shows before any training
        if self.trained:
            self._refuse_idle_flags(self.trained.operation, self.model_family.operation)

    def _refuse_idle_flags(self, *operations: str) -> None:
        read = {
            *self.settings(UsageConfig).plain_for(*operations),
            *(n for o in operations for n in _SCORING_FLAGS.get(o, ())),
        }
        for name in (*UsageConfig.model_fields, *(name for names in _SCORING_FLAGS.values() for name in names)):
            if name not in read and self.param_kwargs[name] is not None:
                flag = name.replace("_", "-")
                raise ConfigError(
                    f"--{flag} has no effect on scoring this {self.model_family.name} model. Leave it out."
                )

    def fingerprint(self) -> str:
        settings = self.usage, self.scoring
        surrogate = self.surrogate_task.run_hash if self.surrogate_task else None
        return digest(content_digest(self.model_path), self.data.digests, settings, surrogate)

    def requires(self) -> list[Task]:
        return [task for task in (self.surrogate_task, self.trained, self.data) if task]

    def output(self) -> list[luigi.LocalTarget]:
        return [luigi.LocalTarget(path) for path in (arrays_path(self.evaluation_path), self.evaluation_path)]

    def is_current(self) -> bool:
        return super().is_current() and has_fingerprint(self.evaluation_path, self.fingerprint())

    def run(self) -> None:
        from pipeline.evaluation.final import Evaluation, write_arrays
        from pipeline.training.device import select_device

        device = select_device(self.settings(RuntimeConfig))
        surrogate = self.surrogate_task.model_path if self.surrogate_task else None
        evaluation = Evaluation(self.settings(UsageConfig), self.settings(EvaluationConfig), device, surrogate)
        record, arrays = evaluation.of(self.model_path, self.data.store_path)
        data, trained_on = self.data.settings(DataConfig).hashed(), record["model"]["settings"]
        record["data"]["as_trained"] = bool(self.trained) or all(trained_on.get(key) == data[key] for key in data)
        self.evaluation_path.unlink(missing_ok=True)  # it vouches for both files, so it goes first and comes last
        write_arrays(arrays_path(self.evaluation_path), arrays)
        write_record(self.evaluation_path, record, self.fingerprint())

    def summary(self) -> str:
        from pipeline.reporting.verdict import terminal_summary

        return terminal_summary(read_result(self.evaluation_path))

    def _inherited(self) -> dict[str, Any]:
        """What a model file says about the data, where the user did not: all of it, unless the files are others."""
        from pipeline.models.model_file import read_model

        refuse_flags(self, "--model", FamilyChoice, self.model_family.config)
        model, data = read_model(self.model_path), self.settings(DataConfig).plain()
        physics = {key: model.settings[key] for key in PhysicsConfig.model_fields if key in model.settings}
        if any(data[key] != model.settings.get(key) for key in _FILES if key in self.given.values):
            recorded = {**FAMILIES[model.family].data_defaults, "variables": model.variables_needed}
        else:
            recorded = {key: value for key, value in model.settings.items() if key in data}
        recorded["edition"] = model.settings.get("edition", 1)
        return {key: value for key, value in (recorded | physics).items() if key not in self.given.values}


def refuse_flags(task: Task, flag: str, *sections: type[Section]) -> None:
    """Flags that `flag` leaves without effect are an error. A config file may hold them, since it serves many tasks."""
    for name in (name for section in sections for name in section.model_fields):
        if task.param_kwargs.get(name) is not None:
            raise ConfigError(
                f"{flag} names a model that exists, so --{name.replace('_', '-')} has no effect. Leave it out."
            )
