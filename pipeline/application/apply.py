"""Apply a model file to a dataset in memory, or to files."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from pipeline.application import netcdf_output
from pipeline.application.adaptation import Adaptation
from pipeline.application.frames import Frame, file_frames, merged_frame
from pipeline.application.metadata import global_attributes
from pipeline.application.outputs import Outputs
from pipeline.config.application import OutputConfig
from pipeline.config.reading import Reading, ReadingConfig
from pipeline.config.translation import TranslationConfig
from pipeline.datasets.reading.catalogue import Catalogue
from pipeline.datasets.reading.pieces import NotOneSeries
from pipeline.datasets.schema import Side
from pipeline.files import atomic
from pipeline.models.model_file import ModelFile
from pipeline.version import VERSION

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Application:
    model: ModelFile
    model_path: Path
    translation: TranslationConfig
    output: OutputConfig
    reading: ReadingConfig

    def to_dataset(self, dataset: xr.Dataset) -> xr.Dataset:
        with Catalogue.of_dataset(dataset, self._origin, self._reading) as catalogue:
            adaptation = self._adaptation(catalogue)
            frame = merged_frame(adaptation)
            arrays = {name: np.full(list(slot.sizes.values()), np.nan, "f4") for name, slot in frame.slots.items()}
            for adapted in adaptation:
                frame.put(arrays, adapted)
            result = frame.coordinates.copy(deep=True).load()
        for name, slot in frame.slots.items():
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
        names = self.model.translator.schema.names
        with Catalogue.of_paths(inputs, self._origin, self._reading, names) as catalogue, ExitStack() as publish:
            adaptation = self._adaptation(catalogue)
            slots, written = {}, []
            for path, frame in self._frames(adaptation, outputs):
                aside = publish.enter_context(atomic(path))
                attrs = global_attributes(frame.coordinates.attrs, self._history) | outputs.attributes()
                netcdf_output.create(aside, frame, attrs | {"sim2obs_model_settings": json.dumps(self.model.settings)})
                slots[aside] = frame.slots
                written.append(path)
            netcdf_output.fill(slots, adaptation)
        return written

    def _frames(self, adaptation: Adaptation, outputs: Outputs) -> Iterator[tuple[Path, Frame]]:
        if outputs.is_folder:
            yield from ((outputs.path_for(Path(file)), frame) for file, frame in file_frames(adaptation))
        else:
            yield outputs.path, merged_frame(adaptation)

    def _adaptation(self, catalogue: Catalogue) -> Adaptation:
        return Adaptation(self.model.translator, catalogue, self.translation, self.output)

    @property
    def _origin(self) -> str:
        return self.translation.direction.split("2")[0]

    @property
    def _reading(self) -> Reading:
        trained = self.model.translator.schema.sides.get(self._origin, Side()).reading
        return trained.overlaid(self.reading.reading(self._origin))

    @property
    def _history(self) -> str:
        settings = (
            self.translation.plain() | self.output.plain() | self.reading.model_dump(mode="json", exclude_defaults=True)
        )
        listed = " ".join(
            f"{key}={json.dumps(value) if not isinstance(value, str) else value}" for key, value in settings.items()
        )
        about = f"{self.model.family}, epoch {self.model.epoch}"
        return f"sim2obs {VERSION}: adapted by the model {self.model_path} ({about}) with {listed}"
