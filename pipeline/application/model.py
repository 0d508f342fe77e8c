"""The Python interface: `pipeline.load("model.pt").adjust(dataset)`. Heavy libraries load on first use."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pipeline.config.application import OutputConfig, PredictionConfig
from pipeline.config.generation import FillingConfig, GapConfig, SampleChoice, SamplingConfig
from pipeline.config.layers import Layer, Merged, merge
from pipeline.config.reading import ReadingConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.section import Section, absolute_path
from pipeline.config.translation import TranslationConfig
from pipeline.errors import DataError

if TYPE_CHECKING:
    import xarray as xr

    from pipeline.models.model_file import ModelFile

Data = TypeVar("Data", "xr.Dataset", "xr.DataArray")


class Model:
    """A trained model. Get one from `pipeline.load`."""

    def __init__(self, path: Path, contents: "ModelFile") -> None:
        self.path, self._contents = path, contents

    @property
    def family(self) -> str:
        return self._contents.family

    @property
    def variables(self) -> tuple[str, ...]:
        """The variables that the model takes, or draws."""
        return self._contents.model.schema.names

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that the model was trained with."""
        return dict(self._contents.settings)

    def adjust(self, dataset: Data, *, lazy: bool = False, **settings: Any) -> Data:
        """Return the model's variables from `dataset`, adapted, in the observations' units.

        The result has the dimensions, coordinates and mask of `dataset`, which is left as it is. It is held in
        memory, or with `lazy=True` in dask arrays that are computed block by block.
        A model of one variable also takes a DataArray, and then returns one.

        `settings` are those of ApplyModel, such as `noise_seed=1`, `members=5`, `direction="obs2sim"` or
        `sim_units={"ts": "K"}`. A bad one raises ConfigError, and data that do not fit the model raise DataError.
        """
        import xarray as xr

        from pipeline.application.apply import Translating

        given = _given("adjust", settings, TranslationConfig, OutputConfig, ReadingConfig)
        sections = given.section(ReadingConfig), given.section(TranslationConfig), given.section(OutputConfig)
        adapted = Translating(self._contents, *sections).to_dataset(self._as_dataset(dataset, "adjust"), lazy)
        return adapted if isinstance(dataset, xr.Dataset) else adapted[adapted.encoding["fields"][0]]

    def predict(self, dataset: "xr.Dataset | xr.DataArray", **settings: Any) -> "xr.Dataset":
        """Return what a supervised model makes of `dataset`, as Predict would write it.

        `settings` are those of Predict, such as `domain="obs"`.
        """
        from pipeline.application.apply import Predicting

        given = _given("predict", settings, PredictionConfig, ReadingConfig)
        predicting = Predicting(self._contents, given.section(ReadingConfig), given.section(PredictionConfig))
        return predicting.to_dataset(self._as_dataset(dataset, "predict"))

    def fill_gaps(self, dataset: "xr.Dataset | xr.DataArray", **settings: Any) -> "xr.Dataset":
        """Return a frame model's variables on a complete time axis, with the flag `filled`, as FillGaps would.

        `settings` are those of FillGaps, such as `decoding="top_k"` or `time_step="3h"`.
        """
        from pipeline.application.apply import Filling

        given = _given("fill_gaps", settings, FillingConfig, GapConfig, ReadingConfig)
        sections = given.section(ReadingConfig), given.section(FillingConfig), given.section(GapConfig)
        return Filling(self._contents, *sections).to_dataset(self._as_dataset(dataset, "fill_gaps"))

    def sample(self, **settings: Any) -> "xr.Dataset":
        """Return new fields or clips, as Sample would write them.

        `settings` are those of Sample, such as `count=100`, `noise_seed=1` or `classes=["JJA"]`.
        """
        from pipeline.application.sampling import Sampling

        given = _given("sample", settings, SamplingConfig, SampleChoice)
        return Sampling(self._contents, given.section(SamplingConfig), given.section(SampleChoice)).to_dataset()

    def _as_dataset(self, given: object, method: str) -> "xr.Dataset":
        import xarray as xr

        if isinstance(given, xr.Dataset):
            return given
        if isinstance(given, xr.DataArray) and len(self.variables) == 1:
            return given.to_dataset(name=given.name or self.variables[0])
        raise DataError(
            f"{method} needs an xarray Dataset with {', '.join(self.variables)}, not a {type(given).__name__}."
            " Open a file with xarray.open_dataset."
        )

    def __repr__(self) -> str:
        return f"<sim2obs {self.family} model of {', '.join(self.variables)}, from {self.path}>"


def _given(method: str, settings: dict[str, Any], *sections: type[Section]) -> Merged:
    return merge([Layer(method, settings)], [key for section in sections for key in section.model_fields])


def load(path: str | os.PathLike[str], device: str = "cpu") -> Model:
    """Read a model.pt. `device` is cpu, cuda, cuda:N or auto. No code in the file is run."""
    from pipeline.models.model_file import read_model
    from pipeline.training.device import named_device

    chosen = named_device(RuntimeConfig.parse({"device": str(device)}).device)
    return Model(absolute_path(path), read_model(absolute_path(path), chosen))
