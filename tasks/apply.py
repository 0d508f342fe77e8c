import logging
import os
from abc import abstractmethod
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import luigi

from pipeline.application.outputs import Outputs, is_own_output
from pipeline.config.application import InputConfig, OutputConfig, PredictionConfig, UseConfig
from pipeline.config.data import DataConfig
from pipeline.config.generation import FillingConfig, GapConfig, SampleChoice, SamplingConfig
from pipeline.config.layers import Merged
from pipeline.config.reading import ReadingConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.translation import TranslationConfig
from pipeline.datasets.identity import cell_positions_files, domain_files, find_files, stamps
from pipeline.errors import ConfigError, DataError
from pipeline.files import digest
from pipeline.folders import real
from pipeline.models.family import Operation
from pipeline.staleness import revision
from pipeline.tasks.base import Sections, Task, sections_for
from pipeline.tasks.running import is_command_line
from pipeline.tasks.train import Train, model_task
from pipeline.version import VERSION

if TYPE_CHECKING:
    from pipeline.models.model_file import ModelFile

log = logging.getLogger(__name__)

MOST_PICTURED = 100  # samples
MOST_NAMED = 10  # files in one message


class UseModel(Task):
    """Write --output with --model, or with the model that the other settings train."""

    _visible_in_registry = False
    operation: ClassVar[Operation]
    default_family: ClassVar[str]
    own_sections: ClassVar[Sections]
    output_kinds: ClassVar[tuple[str, ...]]

    @abstractmethod
    def write(self, model: "ModelFile") -> None: ...

    def _family_name(self, given: Merged) -> str:
        return str(given.values.get("family", self.default_family))

    @cached_property
    def training(self) -> Train | None:
        if self.settings(UseConfig).model:
            return None
        self.require_operation(self.operation)
        return model_task(self, self.operation)

    @property
    def model_path(self) -> Path:
        if self.training:
            return self.training.model_path
        path = self.settings(UseConfig).model
        if not (path and os.path.isfile(path)):
            raise DataError(f"--model: there is no file {path}. Give the model.pt of a run or a sweep.")
        return path

    @cached_property
    def outputs(self) -> Outputs:
        path, takes_input = self.settings(UseConfig).output_path, InputConfig in self.sections
        patterns = self.settings(InputConfig).input_path if takes_input else ()
        if not path or (takes_input and not patterns):
            needed = "--input, the fields, and " * takes_input
            raise ConfigError(f"{self.task_family} needs {needed}--output: {' or '.join(self.output_kinds)}.")
        inputs = find_files(patterns, "--input", ignored=partial(is_own_output, output=path, patterns=patterns))
        ends_in_slash = str(self.given.values["output_path"]).endswith(os.sep)  # which a Path drops
        overwrite = self.settings(UseConfig).overwrite
        outputs = Outputs(path, inputs, self._fingerprint(inputs), patterns, overwrite, ends_in_slash)
        data = self.settings(DataConfig)
        also_read = [path for paths in domain_files(data).values() for path in paths]
        also_read += filter(None, [data.labels_file, *cell_positions_files(data), self.model_path])
        outputs.check(filter(Path.exists, also_read), self.output_kinds)
        if is_command_line() and (refusal := outputs.refusal()):  # a script may only want to ask `complete`
            raise refusal
        return outputs

    def _fingerprint(self, inputs: list[Path]) -> str:
        # The path of a run's model already names its data and settings.
        model = str(self.model_path) if self.training else stamps([self.model_path])
        sections: Sections = (*self.own_sections, ReadingConfig)
        settings = [self.settings(section).hashed() for section in sections]
        files = [*inputs, *cell_positions_files(self.settings(ReadingConfig))]
        learned_from = self.training.data_files if self.training else [self.model_path]
        return digest(VERSION, model, stamps(files), revision(files), revision(learned_from), settings)

    def requires(self) -> list[Train]:
        # Nothing is trained for an output that `run` is going to refuse.
        return [self.training] if self.training and not self.outputs.refusal() else []

    def output(self) -> luigi.LocalTarget:
        return luigi.LocalTarget(self.outputs.target)

    def is_current(self) -> bool:
        return bool(self.outputs.written())

    @property
    def result_folder(self) -> None:
        """An output is in a folder of the user's, and has its inputs in its fingerprint."""

    def lock_path(self) -> Path:
        target = real(self.outputs.target)  # one lock for all links to it
        return target.with_name(f".{target.name}.lock")

    def summary(self) -> str:
        if names := [path.name for path in self.outputs.left_over()]:
            more = f" and {len(names) - MOST_NAMED} more" * (len(names) > MOST_NAMED)
            log.warning(
                "%s also holds outputs of earlier inputs, which are gone or no longer given: %s. They are not brought "
                "up to date. Delete them if they should not count.",
                self.outputs.path,
                ", ".join(names[:MOST_NAMED]) + more,
            )
        return "\n".join(map(str, self.outputs.written())) if self.outputs.is_folder else ""

    def run(self) -> None:
        from pipeline.models.model_file import read_model
        from pipeline.training.device import select_device

        if idle := self._flags_without_effect():
            log.warning(
                "With --model, these have no effect: %s.", ", ".join(f"--{name.replace('_', '-')}" for name in idle)
            )
        self.outputs.make_room()
        self.write(read_model(self.model_path, select_device(self.settings(RuntimeConfig))))

    def _flags_without_effect(self) -> list[str]:
        training = {name for section in sections_for(self.operation) for name in section.model_fields}
        training -= {*RuntimeConfig.model_fields, *(ReadingConfig.model_fields if InputConfig in self.sections else ())}
        return [] if self.training else sorted(name for name in training if self.param_kwargs[name] is not None)


class ApplyModel(UseModel):
    """Adapt --input with --model, or with the model that the other settings train, and write --output."""

    _visible_in_registry = True
    operation, default_family, output_kinds = "translate", "cyclegan", (".nc", ".zarr", "a folder")
    own_sections = (TranslationConfig, OutputConfig)
    sections = (*sections_for(operation), InputConfig, UseConfig, *own_sections)

    def write(self, model: "ModelFile") -> None:
        from pipeline.application.apply import Translating

        translation, output = self.settings(TranslationConfig), self.settings(OutputConfig)
        Translating(model, self.settings(ReadingConfig), translation, output).to_files(self.outputs)


class Predict(UseModel):
    """Put --input through a supervised model, and write --output: NetCDF, or CSV if it predicts whole fields."""

    _visible_in_registry = True
    operation, default_family, output_kinds = "predict", "supervised", (".nc", ".zarr", ".csv", "a folder")
    own_sections = (PredictionConfig,)
    sections = (*sections_for(operation), InputConfig, UseConfig, *own_sections)

    def write(self, model: "ModelFile") -> None:
        from pipeline.application.apply import Predicting

        Predicting(model, self.settings(ReadingConfig), self.settings(PredictionConfig)).to_files(self.outputs)


class FillGaps(UseModel):
    """Fill the missing time steps of --input with a frame model, and write the complete series to --output."""

    _visible_in_registry = True
    operation, default_family, output_kinds = "fill", "frames", (".nc", ".zarr")
    own_sections = (FillingConfig, GapConfig)
    sections = (*sections_for(operation), InputConfig, UseConfig, *own_sections)

    def write(self, model: "ModelFile") -> None:
        from pipeline.application.apply import Filling

        filling, gaps = self.settings(FillingConfig), self.settings(GapConfig)
        Filling(model, self.settings(ReadingConfig), filling, gaps).to_files(self.outputs)


class Sample(UseModel):
    """Draw fields from a consistency model or clips from a TGAN, and write --output: NetCDF, PNG or GIF."""

    _visible_in_registry = True
    operation, default_family, output_kinds = "sample", "consistency", (".nc", ".zarr", ".png", ".gif")
    own_sections = (SamplingConfig, SampleChoice)
    sections = (*sections_for(operation), UseConfig, *own_sections)

    def __init__(self, **values: object) -> None:
        super().__init__(**values)
        if self.outputs.is_picture and self.settings(SampleChoice).count > MOST_PICTURED:
            raise ConfigError(f"A picture holds up to {MOST_PICTURED} samples. Lower --count, or write a .nc file.")

    def write(self, model: "ModelFile") -> None:
        from pipeline.application.sampling import Sampling

        sampling = Sampling(model, self.settings(SamplingConfig), self.settings(SampleChoice))
        if not self.outputs.is_picture:
            return sampling.to_netcdf(self.outputs)
        from pipeline.reporting.samples import column_titles, write_picture

        units = {name: found.units for name, found in sampling.goals.items()}
        with self.outputs.writing(self.outputs.path) as aside:
            write_picture(aside, sampling.clips(), units, column_titles(sampling.shape.classes, sampling.classes))
