"""The Python interface: `pipeline.load("model.pt").adjust(dataset)`. Heavy libraries load on first use."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pipeline.config.application import OutputConfig
from pipeline.config.layers import Layer, merge
from pipeline.config.reading import ReadingConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.section import absolute_path
from pipeline.config.translation import TranslationConfig
from pipeline.errors import DataError

if TYPE_CHECKING:
    import xarray as xr

    from pipeline.models.model_file import ModelFile

Data = TypeVar("Data", "xr.Dataset", "xr.DataArray")
_SECTIONS = TranslationConfig, OutputConfig, ReadingConfig


class Model:
    """A trained translator. Get one from `pipeline.load`."""

    def __init__(self, path: Path, contents: "ModelFile") -> None:
        self.path, self._contents = path, contents

    @property
    def family(self) -> str:
        return self._contents.family

    @property
    def variables(self) -> tuple[str, ...]:
        """The variables that `adjust` needs and returns."""
        return self._contents.translator.schema.names

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that the model was trained with."""
        return dict(self._contents.settings)

    def adjust(self, dataset: Data, **settings: Any) -> Data:
        """Return the model's variables from `dataset`, adapted, in the observations' units.

        The result has the dimensions, coordinates and mask of `dataset`, which is left as it is. It is held in
        memory; ApplyModel streams. A model of one variable also takes a DataArray, and then returns one.

        `settings` are those of ApplyModel, such as `noise_seed=1`, `members=5`, `direction="obs2sim"` or
        `sim_units={"ts": "K"}`. A bad one raises ConfigError, and data that do not fit the model raise DataError.
        """
        import xarray as xr

        from pipeline.application.apply import Application

        given = merge([Layer("adjust", settings)], [key for section in _SECTIONS for key in section.model_fields])
        application = Application(
            self._contents, self.path,
            given.section(TranslationConfig), given.section(OutputConfig), given.section(ReadingConfig),
        )  # fmt: skip
        if isinstance(dataset, xr.Dataset):
            return application.to_dataset(dataset)
        if isinstance(dataset, xr.DataArray) and len(self.variables) == 1:
            return application.to_dataset(dataset.to_dataset(name=dataset.name or self.variables[0]))[self.variables[0]]
        raise DataError(
            f"adjust needs an xarray Dataset with {', '.join(self.variables)}, not a {type(dataset).__name__}."
            " Open a file with xarray.open_dataset."
        )

    def __repr__(self) -> str:
        return f"<sim2obs {self.family} model of {', '.join(self.variables)}, from {self.path}>"


def load(path: str | os.PathLike[str], device: str = "cpu") -> Model:
    """Read a model.pt. `device` is cpu, cuda, cuda:N or auto. No code in the file is run."""
    from pipeline.models.model_file import read_model
    from pipeline.training.device import named_device

    chosen = named_device(RuntimeConfig.parse({"device": str(device)}).device)
    return Model(absolute_path(path), read_model(absolute_path(path), chosen))
