from functools import cached_property
from pathlib import Path
from typing import Any, cast

import luigi

from pipeline.config.data import DataConfig
from pipeline.config.evaluation import EvaluationConfig, SavedModelChoice, ValidationConfig
from pipeline.config.physics import PhysicsConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.section import Section
from pipeline.config.translation import TranslationConfig
from pipeline.errors import ConfigError
from pipeline.evaluation.records import arrays_path, content_digest, has_fingerprint, read_record, write_record
from pipeline.evaluation.summary import score_table
from pipeline.files import digest
from pipeline.tasks.base import MODEL_SECTIONS, FamilyChoice, Task
from pipeline.tasks.prepare import PrepareData
from pipeline.tasks.train import Train, model_task

_FILES = ("sim", "obs", "dataset_folder")


class EvaluateJSD(Task):
    """Score a model on the validation split, as a sweep does for each trial."""

    sections = (*MODEL_SECTIONS, TranslationConfig, ValidationConfig)

    @cached_property
    def trained(self) -> Train:
        return model_task(self)

    @property
    def metrics_path(self) -> Path:
        return self.trained.model_path.with_name("metrics.json")

    @property
    def jsd_path(self) -> Path:
        return self.trained.model_path.with_name("jsd.npy")

    def fingerprint(self) -> str:
        settings = [self.settings(section).hashed() for section in (TranslationConfig, ValidationConfig)]
        return digest(content_digest(self.trained.model_path), self.trained.data.digests, settings)

    def requires(self) -> list[Task]:
        return [self.trained, self.trained.data]

    def output(self) -> list[luigi.LocalTarget]:
        return [luigi.LocalTarget(path) for path in (self.jsd_path, self.metrics_path)]

    def is_current(self) -> bool:
        return super().is_current() and has_fingerprint(self.metrics_path, self.fingerprint())

    def run(self) -> None:
        from pipeline.evaluation.trial import score_trial, training_seconds, write_vector

        scores, vector = score_trial(
            self.trained.model_path, self.trained.data.store_path, self.settings(TranslationConfig),
            self.settings(RuntimeConfig), self.settings(ValidationConfig).validation_steps,
        )  # fmt: skip
        scores["duration"] += training_seconds(self.trained.run_folder.history, scores["epoch"])
        self.metrics_path.unlink(missing_ok=True)  # it vouches for both files, so it goes first and comes last
        write_vector(self.jsd_path, vector)
        write_record(self.metrics_path, scores, self.fingerprint())

    def summary(self) -> str:
        return score_table({"validation": read_record(self.metrics_path)})


class Evaluate(Task):
    """Score a model on the test split, with intervals, beside quantile mapping and the noise floor."""

    sections = (*MODEL_SECTIONS, TranslationConfig, EvaluationConfig, SavedModelChoice)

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

    def fingerprint(self) -> str:
        settings = [self.settings(section).hashed() for section in (TranslationConfig, EvaluationConfig)]
        return digest(content_digest(self.model_path), self.data.digests, settings)

    def requires(self) -> list[Task]:
        return [self.trained, self.data] if self.trained else [self.data]

    def output(self) -> list[luigi.LocalTarget]:
        return [luigi.LocalTarget(path) for path in (arrays_path(self.evaluation_path), self.evaluation_path)]

    def is_current(self) -> bool:
        return super().is_current() and has_fingerprint(self.evaluation_path, self.fingerprint())

    def run(self) -> None:
        from pipeline.evaluation.final import evaluate, write_arrays

        record, arrays = evaluate(
            self.model_path, self.data.store_path, self.settings(TranslationConfig), self.settings(EvaluationConfig),
            self.settings(RuntimeConfig),
        )  # fmt: skip
        data, trained_on = self.data.settings(DataConfig).hashed(), record["model"]["settings"]
        record["data"]["as_trained"] = bool(self.trained) or all(trained_on.get(key) == data[key] for key in data)
        self.evaluation_path.unlink(missing_ok=True)  # it vouches for both files, so it goes first and comes last
        write_arrays(arrays_path(self.evaluation_path), arrays)
        write_record(self.evaluation_path, record, self.fingerprint())

    def summary(self) -> str:
        from pipeline.reporting.verdict import terminal_summary

        return terminal_summary(read_record(self.evaluation_path))

    def _inherited(self) -> dict[str, Any]:
        """What a model file says about the data, where the user did not: all of it, unless the files are others."""
        from pipeline.models.model_file import read_model

        refuse_flags(self, "--model", FamilyChoice, self.model_family.config)
        model, data = read_model(self.model_path), self.settings(DataConfig).plain()
        physics = {key: model.settings[key] for key in PhysicsConfig.model_fields if key in model.settings}
        if any(data[key] != model.settings.get(key) for key in _FILES if key in self.given.values):
            recorded = {"variables": model.translator.schema.names}
        else:
            recorded = {key: value for key, value in model.settings.items() if key in data}
        return {key: value for key, value in (recorded | physics).items() if key not in self.given.values}


def refuse_flags(task: Task, flag: str, *sections: type[Section]) -> None:
    """Flags that `flag` leaves without effect are an error. A config file may hold them, since it serves many tasks."""
    for name in (name for section in sections for name in section.model_fields):
        if task.param_kwargs.get(name) is not None:
            raise ConfigError(
                f"{flag} names a model that exists, so --{name.replace('_', '-')} has no effect. Leave it out."
            )
