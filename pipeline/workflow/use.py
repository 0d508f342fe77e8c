"""The steps that use a model, and write to a file or folder that the user names."""

import logging
import os
from abc import abstractmethod
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from pipeline.adjusting.outputs import Outputs, is_own_output
from pipeline.config.application import InputConfig, OutputConfig, PredictionConfig, UseConfig, WholeConfig
from pipeline.config.data import DataConfig
from pipeline.config.generation import FillingConfig, GapConfig, SampleChoice, SamplingConfig
from pipeline.config.reading import ReadingConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.section import Section, Sections
from pipeline.config.translation import TranslationConfig
from pipeline.datasets.identity import cell_positions_files, domain_files, find_files, stamps
from pipeline.errors import ConfigError, DataError
from pipeline.files import digest, result_digest
from pipeline.folders import real
from pipeline.models.families import DEFAULT_FOR
from pipeline.models.family import Operation
from pipeline.version import VERSION
from pipeline.workflow.request import Request
from pipeline.workflow.settings import SECTIONS_FOR_USING, sections_for
from pipeline.workflow.staleness import revision
from pipeline.workflow.step import Step
from pipeline.workflow.train import ModelStep, model_step

if TYPE_CHECKING:
    from pipeline.models.model_file import ModelFile

log = logging.getLogger(__name__)

MOST_PICTURED = 100  # samples
MOST_NAMED = 10  # files in one message


class OutputStep(Step):
    """Writes --output with --model, or with the model that the other settings train."""

    operation: ClassVar[Operation]
    own_sections: ClassVar[Sections]
    output_kinds: ClassVar[tuple[str, ...]]

    @cached_property
    def training(self) -> ModelStep | None:
        if self.settings(UseConfig).model:
            return None
        self.require_operation(self.operation)
        return model_step(self, self.operation)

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
            raise ConfigError(f"{self.name} needs {needed}--output: {' or '.join(self.output_kinds)}.")
        inputs = find_files(patterns, "--input", ignored=partial(is_own_output, output=path, patterns=patterns))
        ends_in_slash = str(self.given.values["output_path"]).endswith(os.sep)  # which a Path drops
        overwrite = self.settings(UseConfig).overwrite
        fingerprint = self._fingerprint(inputs, *self.own_sections)
        fingerprint = digest(fingerprint, self._whole_name) if self._whole else fingerprint
        outputs = Outputs(path, inputs, fingerprint, patterns, overwrite, ends_in_slash)
        data = self.settings(DataConfig)
        also_read = [path for paths in domain_files(data).values() for path in paths]
        also_read += filter(None, [data.labels_file, *cell_positions_files(data), self.model_path, *self._whole])
        outputs.check(filter(Path.exists, also_read), self.output_kinds)
        return outputs

    @cached_property
    def _whole(self) -> list[Path]:
        """The files of --climate-from."""
        patterns = self.settings(WholeConfig).climate_from if WholeConfig in self.sections else ()
        output = self.settings(UseConfig).output_path
        assert output
        return find_files(patterns, "--climate-from", ignored=partial(is_own_output, output=output, patterns=patterns))

    @cached_property
    def _whole_name(self) -> str:
        """The name of the folder in climates/ that keeps what was measured of --climate-from."""
        return digest(self._fingerprint(self._whole), self.settings(OutputConfig).keep_grid)

    def _fingerprint(self, inputs: list[Path], *sections: type[Section]) -> str:
        sections = (*sections, ReadingConfig)
        # The path of a run's model already names its data and settings.
        model = str(self.model_path) if self.training else stamps([self.model_path])
        settings = [self.settings(section).hashed() for section in sections]
        files = [*inputs, *cell_positions_files(self.settings(ReadingConfig))]
        learned_from = self.training.data_files if self.training else [self.model_path]
        return result_digest(VERSION, model, stamps(files), revision(files), revision(learned_from), settings)

    def requires(self) -> list[ModelStep]:
        # Nothing is trained for an output that `work` is going to refuse.
        return [self.training] if self.training and not self.outputs.refusal() else []

    def targets(self) -> list[Path]:
        return [self.outputs.target]

    def check_writable(self) -> None:
        if refusal := self.outputs.refusal():
            raise refusal

    def is_current(self) -> bool:
        return bool(self.outputs.written())

    @property
    def result_folder(self) -> None:
        """An output is in a folder of the user's, and has its inputs in its fingerprint."""

    def lock_path(self) -> Path:
        target = real(self.outputs.target)  # one lock for all links to it
        return target.with_name(f".{target.name}.lock")

    @property
    def kept_pieces(self) -> str:
        return self.outputs.fingerprint

    def work_files(self) -> list[Path]:
        assert self.pieces_folder
        kept = self.pieces_folder / self.kept_pieces
        return [*self.targets(), *kept.rglob("*.f4"), *kept.glob("*/output/*.txt")]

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

    def work(self) -> None:
        from pipeline.models.model_file import read_model
        from pipeline.training.device import select_device

        if idle := self._flags_without_effect():
            log.warning(
                "With --model, these have no effect: %s.", ", ".join(f"--{name.replace('_', '-')}" for name in idle)
            )
        self.outputs.make_room()
        self.write_with(read_model(self.model_path, select_device(self.settings(RuntimeConfig))))

    @abstractmethod
    def write_with(self, model: "ModelFile") -> None:
        """Write the outputs."""

    def _flags_without_effect(self) -> list[str]:
        training = {name for section in sections_for(self.operation) for name in section.model_fields}
        training -= {*RuntimeConfig.model_fields, *(ReadingConfig.model_fields if InputConfig in self.sections else ())}
        return [] if self.training else sorted(training & self.request.flags.keys())


class AdjustStep(OutputStep):
    operation = "translate"
    task_name, output_kinds = "ApplyModel", (".nc", ".zarr", "a folder")
    own_sections = SECTIONS_FOR_USING[operation]
    sections = (*sections_for(operation), InputConfig, WholeConfig, UseConfig, *own_sections)

    def write_with(self, model: "ModelFile") -> None:
        from pipeline.adjusting.apply import Adjusting, Whole

        climates = self.settings(RuntimeConfig).folder / "climates"
        whole = Whole(self._whole, climates, self._whole_name) if self._whole else None
        sections = self.settings(ReadingConfig), self.settings(TranslationConfig), self.settings(OutputConfig)
        Adjusting(model, *sections, whole).to_files(self.outputs)


class PredictStep(OutputStep):
    operation = "predict"
    task_name, output_kinds = "Predict", (".nc", ".zarr", ".csv", "a folder")
    default_family = DEFAULT_FOR[operation]
    own_sections = SECTIONS_FOR_USING[operation]
    sections = (*sections_for(operation), InputConfig, UseConfig, *own_sections)

    def write_with(self, model: "ModelFile") -> None:
        from pipeline.adjusting.apply import Predicting

        Predicting(model, self.settings(ReadingConfig), self.settings(PredictionConfig)).to_files(self.outputs)


class FillStep(OutputStep):
    operation = "fill"
    task_name, output_kinds = "FillGaps", (".nc", ".zarr")
    default_family = DEFAULT_FOR[operation]
    own_sections = SECTIONS_FOR_USING[operation]
    sections = (*sections_for(operation), InputConfig, UseConfig, *own_sections)

    def write_with(self, model: "ModelFile") -> None:
        from pipeline.adjusting.apply import Filling

        sections = self.settings(ReadingConfig), self.settings(FillingConfig), self.settings(GapConfig)
        Filling(model, *sections).to_files(self.outputs)


class SampleStep(OutputStep):
    operation = "sample"
    task_name, output_kinds = "Sample", (".nc", ".zarr", ".png", ".gif")
    default_family = DEFAULT_FOR[operation]
    own_sections = SECTIONS_FOR_USING[operation]
    sections = (*sections_for(operation), UseConfig, *own_sections)

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        if self.outputs.is_picture and self.settings(SampleChoice).count > MOST_PICTURED:
            raise ConfigError(f"A picture holds up to {MOST_PICTURED} samples. Lower --count, or write a .nc file.")

    def write_with(self, model: "ModelFile") -> None:
        from pipeline.adjusting.sampling import Sampling

        sampling = Sampling(model, self.settings(SamplingConfig), self.settings(SampleChoice))
        if not self.outputs.is_picture:
            return sampling.to_netcdf(self.outputs)
        from pipeline.report.samples import column_titles, write_picture  # only pictures need matplotlib

        units = {name: goal.units for name, goal in sampling.goals.items()}
        with self.outputs.writing(self.outputs.path) as aside:
            write_picture(aside, sampling.clips(), units, column_titles(sampling.shape.classes, sampling.classes))
