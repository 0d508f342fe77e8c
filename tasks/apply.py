import logging
from abc import abstractmethod
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import luigi

from pipeline.application.outputs import Outputs
from pipeline.config.application import ApplyConfig, OutputConfig, PredictionConfig
from pipeline.config.data import DataConfig
from pipeline.config.layers import Merged
from pipeline.config.reading import ReadingConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.translation import TranslationConfig
from pipeline.datasets.identity import cell_positions_stamp, domain_files, find_files, stamps
from pipeline.errors import ConfigError, DataError
from pipeline.files import digest
from pipeline.tasks.base import MODEL_SECTIONS, Sections, Task
from pipeline.tasks.train import Train, model_task
from pipeline.version import VERSION

if TYPE_CHECKING:
    from pipeline.application.apply import Application
    from pipeline.models.model_file import ModelFile

log = logging.getLogger(__name__)


class UseModel(Task):
    """Put --input through --model, or through the model that the other settings train, and write --output."""

    _visible_in_registry = False
    operation: ClassVar[str]
    own_sections: ClassVar[Sections]

    @abstractmethod
    def application(self, model: "ModelFile") -> "Application": ...

    @cached_property
    def training(self) -> Train | None:
        if self.settings(ApplyConfig).model:
            return None
        self.require_operation(self.operation, instead="Predict" if self.operation == "translate" else "ApplyModel")
        return model_task(self)

    @property
    def model_path(self) -> Path:
        if self.training:
            return self.training.model_path
        path = self.settings(ApplyConfig).model
        if not (path and path.is_file()):
            raise DataError(f"--model: there is no file {path}. Give the model.pt of a run or a sweep.")
        return path

    @cached_property
    def outputs(self) -> Outputs:
        config = self.settings(ApplyConfig)
        if not (config.input_path and config.output_path):
            raise ConfigError(f"{self.task_family} needs --input, the fields, and --output, a NetCDF file or a folder.")
        inputs = find_files(config.input_path, "--input")
        # The path of a run's model already names its data and settings.
        model = str(self.model_path) if self.training else stamps([self.model_path])
        sections: Sections = (*self.own_sections, ReadingConfig)
        settings = [self.settings(section).hashed() for section in sections]
        files = stamps(inputs), cell_positions_stamp(self.settings(ReadingConfig))
        outputs = Outputs(config.output_path, inputs, digest(VERSION, model, files, settings))
        also_read = [path for paths in domain_files(self.settings(DataConfig)).values() for path in paths]
        also_read += filter(None, [self.settings(DataConfig).labels_file, None if self.training else self.model_path])
        outputs.check(filter(Path.exists, also_read), may_be_table=self.operation == "predict")
        return outputs

    def requires(self) -> list[Train]:
        return [self.training] if self.training else []

    def output(self) -> luigi.LocalTarget:
        return luigi.LocalTarget(self.outputs.target)

    def is_current(self) -> bool:
        return bool(self.outputs.written())

    def summary(self) -> str:
        return "\n".join(map(str, self.outputs.written())) if self.outputs.is_folder else ""

    def run(self) -> None:
        from pipeline.models.model_file import read_model
        from pipeline.training.device import select_device

        if idle := self._flags_without_effect():
            log.warning(
                "With --model, these have no effect: %s.", ", ".join(f"--{name.replace('_', '-')}" for name in idle)
            )
        model = read_model(self.model_path, select_device(self.settings(RuntimeConfig)))
        self.application(model).to_files(self.outputs)

    def _flags_without_effect(self) -> list[str]:
        training = {name for section in MODEL_SECTIONS for name in section.model_fields}
        training -= {*RuntimeConfig.model_fields, *ReadingConfig.model_fields}
        return [] if self.training else sorted(name for name in training if self.param_kwargs[name] is not None)


class ApplyModel(UseModel):
    """Adapt --input with --model, or with the model that the other settings train, and write --output."""

    _visible_in_registry = True
    operation, own_sections = "translate", (TranslationConfig, OutputConfig)
    sections = (*MODEL_SECTIONS, ApplyConfig, *own_sections)

    def application(self, model: "ModelFile") -> "Application":
        from pipeline.application.apply import Translating

        translation, output = self.settings(TranslationConfig), self.settings(OutputConfig)
        return Translating(model, self.settings(ReadingConfig), translation, output)


class Predict(UseModel):
    """Put --input through a supervised model, and write --output: NetCDF, or CSV if it predicts whole fields."""

    _visible_in_registry = True
    operation, own_sections = "predict", (PredictionConfig,)
    sections = (*MODEL_SECTIONS, ApplyConfig, *own_sections)

    def _family_name(self, given: Merged) -> str:
        return str(given.values.get("family", "supervised"))

    def application(self, model: "ModelFile") -> "Application":
        from pipeline.application.apply import Predicting

        return Predicting(model, self.settings(ReadingConfig), self.settings(PredictionConfig))
