"""Apply a model file to a dataset in memory, or to files."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np
import xarray as xr

from pipeline.application import netcdf_output
from pipeline.application.adaptation import Adaptation
from pipeline.application.complete_skeleton import complete_skeleton
from pipeline.application.gaps import GapFilling
from pipeline.application.intake import Intake
from pipeline.application.metadata import CONVENTIONS, global_attributes, history_line, model_attributes, storable
from pipeline.application.outputs import Outputs
from pipeline.application.prediction import Prediction
from pipeline.application.skeletons import Skeleton, file_skeletons, merged_skeleton
from pipeline.application.table_output import write_table
from pipeline.config.application import OutputConfig, PredictionConfig
from pipeline.config.generation import FillingConfig, GapConfig
from pipeline.config.reading import Reading, ReadingConfig
from pipeline.config.translation import TranslationConfig
from pipeline.datasets.reading.catalogue import Catalogue
from pipeline.datasets.reading.pieces import NotOneSeries
from pipeline.datasets.schema import Side
from pipeline.errors import ConfigError
from pipeline.models.model_file import ModelFile

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Application(ABC):
    model: ModelFile
    reading: ReadingConfig
    verb: ClassVar[str]

    @property
    @abstractmethod
    def _origin(self) -> str: ...

    @property
    @abstractmethod
    def _settings(self) -> dict[str, Any]: ...

    @abstractmethod
    def _intake(self, catalogue: Catalogue) -> Intake: ...

    def to_dataset(self, dataset: xr.Dataset) -> xr.Dataset:
        with Catalogue.of_dataset(dataset, self._origin, self._reading) as catalogue:
            intake = self._intake(catalogue)
            skeleton = self._whole_skeleton(intake)
            arrays = {
                name: np.full(list(slot.sizes.values()), np.nan, slot.dtype) for name, slot in skeleton.slots.items()
            }
            for adapted in intake:
                skeleton.put(arrays, adapted)
            result = skeleton.coordinates.copy(deep=True).load()
        for name, slot in skeleton.slots.items():
            attrs = dict(slot.attrs)
            result = result.set_coords(attrs.pop("coordinates", "").split())
            result[name] = xr.Variable(tuple(slot.sizes), arrays[name], attrs)
        result.attrs = global_attributes(dataset.attrs, self._history)
        return result.set_coords([name for name in dataset.coords if name in result.variables])

    def to_files(self, outputs: Outputs) -> None:
        try:
            written = self._write_series(outputs.inputs, outputs)
        except NotOneSeries as reason:
            if not outputs.is_folder or len(outputs.inputs) == 1:
                raise
            log.warning("The inputs are not one series, so each is adapted on its own. %s", str(reason).split(". ")[0])
            written = [path for source in outputs.inputs for path in self._write_series([source], outputs)]
        outputs.record(written)

    def _write_series(self, inputs: Sequence[Path], outputs: Outputs) -> list[Path]:
        """Files that continue each other are translated together, so that they share one climate signal."""
        names = self.model.model.schema.names
        with Catalogue.of_paths(inputs, self._origin, self._reading, names) as catalogue, ExitStack() as publish:
            intake = self._intake(catalogue)
            slots, written = {}, []
            for path, skeleton in self._skeletons(intake, outputs):
                aside = publish.enter_context(outputs.writing(path))
                netcdf_output.create(aside, skeleton, self._file_attributes(skeleton.coordinates, outputs))
                slots[aside] = skeleton.slots
                written.append(path)
            netcdf_output.fill(slots, intake)
        return written

    def _whole_skeleton(self, intake: Intake) -> Skeleton:
        return merged_skeleton(intake)

    def _file_attributes(self, given: xr.Dataset, outputs: Outputs) -> dict[str, Any]:
        return global_attributes(given.attrs, self._history) | outputs.attributes() | model_attributes(self.model)

    def _skeletons(self, intake: Intake, outputs: Outputs) -> Iterator[tuple[Path, Skeleton]]:
        if outputs.is_folder:
            yield from ((outputs.path_for(Path(file)), skeleton) for file, skeleton in file_skeletons(intake))
        else:
            yield outputs.path, self._whole_skeleton(intake)

    @property
    def _reading(self) -> Reading:
        trained = self.model.model.schema.sides.get(self._origin, Side()).reading
        return trained.overlaid(self.reading.reading(self._origin))

    @property
    def _history(self) -> str:
        settings = self._settings | self.reading.model_dump(mode="json", exclude_defaults=True)
        return history_line(self.verb, self.model, settings)


@dataclass(frozen=True)
class Translating(Application):
    translation: TranslationConfig
    output: OutputConfig
    verb = "adapted"

    @property
    def _origin(self) -> str:
        return self.translation.direction.split("2")[0]

    @property
    def _settings(self) -> dict[str, Any]:
        return self.translation.plain() | self.output.plain()

    def _intake(self, catalogue: Catalogue) -> Intake:
        return Adaptation(self.model.translator, catalogue, self.translation, self.output)


@dataclass(frozen=True)
class Filling(Application):
    filling: FillingConfig
    gaps: GapConfig
    verb = "filled"

    @property
    def _origin(self) -> str:
        return self.model.filler.clips.domain

    @property
    def _settings(self) -> dict[str, Any]:
        return self.filling.plain() | self.gaps.plain()

    def _intake(self, catalogue: Catalogue) -> Intake:
        return GapFilling(self.model.filler, catalogue, self.filling, self.gaps)

    def _whole_skeleton(self, intake: Intake) -> Skeleton:
        return complete_skeleton(cast(GapFilling, intake))


@dataclass(frozen=True)
class Predicting(Application):
    config: PredictionConfig
    verb = "predicted"

    def to_dataset(self, dataset: xr.Dataset) -> xr.Dataset:
        if self._gives_maps:
            return super().to_dataset(dataset)
        with Catalogue.of_dataset(dataset, self._origin, self._reading) as catalogue:
            result = self._intake(catalogue).of_whole_fields()
        result.attrs = global_attributes(dataset.attrs, self._history)
        return result

    def to_files(self, outputs: Outputs) -> None:
        if outputs.is_table if self._gives_maps else outputs.is_folder:
            kind = "maps, which go to a .nc file or a folder" if self._gives_maps else "a table, for a .csv or .nc file"
            raise ConfigError(f"--output: this model gives {kind}, and not to {outputs.path}.")
        if self._gives_maps:
            return super().to_files(outputs)
        with Catalogue.of_paths(
            outputs.inputs, self._origin, self._reading, self.model.model.schema.names
        ) as catalogue:
            result = self._intake(catalogue).of_whole_fields()
        result.attrs = storable(
            {"title": "Predictions of sim2obs", **self._file_attributes(result, outputs), "Conventions": CONVENTIONS}
        )
        with outputs.writing(outputs.path) as aside:
            write_table(result, aside)

    @property
    def _gives_maps(self) -> bool:
        return self.model.predictor.targets.granularity == "pixel"

    @property
    def _origin(self) -> str:
        return self.config.domain or self.model.predictor.domains[0]

    @property
    def _settings(self) -> dict[str, Any]:
        return self.config.plain() | {"domain": self._origin}

    def _intake(self, catalogue: Catalogue) -> Prediction:
        return Prediction(self.model.predictor, catalogue, self.config.keep_grid)
