import logging
from functools import cached_property
from pathlib import Path

import luigi

from pipeline.application.outputs import Outputs
from pipeline.config.application import ApplyConfig, OutputConfig
from pipeline.config.data import DataConfig
from pipeline.config.reading import ReadingConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.translation import TranslationConfig
from pipeline.datasets.identity import cell_positions_stamp, domain_files, find_files, stamps
from pipeline.errors import ConfigError, DataError
from pipeline.files import digest
from pipeline.tasks.base import MODEL_SECTIONS, Task
from pipeline.tasks.train import Train, model_task
from pipeline.version import VERSION

log = logging.getLogger(__name__)


class ApplyModel(Task):
    """Adapt --input with --model, or with the model that the other settings train, and write --output."""

    sections = (*MODEL_SECTIONS, ApplyConfig, TranslationConfig, OutputConfig)

    @cached_property
    def training(self) -> Train | None:
        return None if self.settings(ApplyConfig).model else model_task(self)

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
            raise ConfigError("ApplyModel needs --input, the fields to adapt, and --output, a NetCDF file or a folder.")
        inputs = find_files(config.input_path, "--input")
        # The path of a run's model already names its data and settings.
        model = str(self.model_path) if self.training else stamps([self.model_path])
        settings = [self.settings(section).hashed() for section in (TranslationConfig, OutputConfig, ReadingConfig)]
        files = stamps(inputs), cell_positions_stamp(self.settings(ReadingConfig))
        outputs = Outputs(config.output_path, inputs, digest(VERSION, model, files, settings))
        also_read = [path for paths in domain_files(self.settings(DataConfig)).values() for path in paths]
        outputs.check(also_read if self.training else [*also_read, self.model_path])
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
        from pipeline.application.apply import Application
        from pipeline.models.model_file import read_model
        from pipeline.training.device import select_device

        if idle := self._flags_without_effect():
            log.warning(
                "With --model, these have no effect: %s.", ", ".join(f"--{name.replace('_', '-')}" for name in idle)
            )
        model = read_model(self.model_path, select_device(self.settings(RuntimeConfig)))
        settings = self.settings(TranslationConfig), self.settings(OutputConfig), self.settings(ReadingConfig)
        Application(model, self.model_path, *settings).to_files(self.outputs)

    def _flags_without_effect(self) -> list[str]:
        training = {name for section in MODEL_SECTIONS for name in section.model_fields}
        training -= {*RuntimeConfig.model_fields, *ReadingConfig.model_fields}
        return [] if self.training else sorted(name for name in training if self.param_kwargs[name] is not None)
