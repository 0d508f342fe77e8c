"""The Python interface: `sim2obs.fit(sim, obs).adjust(dataset)`. Heavy libraries load on first use."""

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from pipeline.cluster.stopping import CTRL_C, TIME_LIMIT, Stopped
from pipeline.config import comparison
from pipeline.config.application import OutputConfig, PredictionConfig, WholeConfig
from pipeline.config.data import DataConfig
from pipeline.config.evaluation import EvaluationConfig
from pipeline.config.generation import FillingConfig, GapConfig, SampleChoice, SamplingConfig
from pipeline.config.layers import Layer, Merged, merge
from pipeline.config.reading import ReadingConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.section import Section, absolute_path
from pipeline.config.translation import TranslationConfig
from pipeline.errors import ConfigError, DataError, Sim2ObsError
from pipeline.files import atomic
from pipeline.models.families import BASELINE
from pipeline.workflow.request import InMemory, Request
from pipeline.workflow.runner import make
from pipeline.workflow.train import fitting_step

if TYPE_CHECKING:
    import xarray as xr

    from pipeline.models.model_file import ModelFile
    from pipeline.parallel.scratch import Scratch
    from pipeline.report.notebook import Scores

Data = TypeVar("Data", "xr.Dataset", "xr.DataArray")
FilePath = str | os.PathLike[str]
Given: TypeAlias = "xr.Dataset | xr.DataArray | FilePath | Sequence[FilePath] | None"


class Model:
    """A trained model. Get one from `sim2obs.fit` or `sim2obs.load`. `path` is its file, once it has one."""

    def __init__(self, path: Path | None, contents: "ModelFile") -> None:
        from pipeline.training.stored_arrays import Archive

        self.path, self._contents = path, contents
        self._file = Archive(contents.path)  # the file may be gone or replaced by the time of `save`

    @property
    def family(self) -> str:
        """The kind of model, such as "quantile"."""
        return self._contents.family

    @property
    def variables(self) -> tuple[str, ...]:
        """The variables that the model takes, or draws."""
        return self._contents.model.schema.names

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that the model was trained with."""
        return dict(self._contents.settings)

    @property
    def bias(self) -> "xr.Dataset":
        """What a model by place corrects: the simulated less the observed quantiles, by month, quantile and place."""
        from pipeline.adjusting.bias import bias_of

        return bias_of(self._contents)

    def save(self, path: FilePath) -> None:
        """Write the model file, for `sim2obs.load` or `sim2obs adjust`. A file at `path` is replaced."""
        with atomic(place := absolute_path(path), through_links=True) as aside:
            self._file.copy_to(aside)
        self.path, self._contents = place, replace(self._contents, path=place)

    def adjust(self, dataset: Data, *, lazy: bool = False, climate_from: Given = None, **settings: Any) -> Data:
        """Return the model's variables from `dataset`, adjusted, in the observations' units.

        The result has the dimensions, coordinates and mask of `dataset`, which is left as it is. It is held in
        memory, or with `lazy=True` in dask arrays that are computed block by block.
        A model of one variable also takes a DataArray, and then returns one.

        If `dataset` is a part of a longer simulation, give that as `climate_from`, as a Dataset or as files. The part
        then comes out as it does within the whole, whose climate this model measures only once.

        `settings` are those of ApplyModel, such as `noise_seed=1`, `members=5`, `direction="obs2sim"` or
        `sim_units={"ts": "K"}`. A bad one raises ConfigError, and data that do not fit the model raise DataError.
        """
        import xarray as xr

        from pipeline.adjusting.apply import Adjusting, Whole
        from pipeline.datasets.identity import find_files

        given = _given("adjust", settings, TranslationConfig, OutputConfig, ReadingConfig)
        sections = given.section(ReadingConfig), given.section(TranslationConfig), given.section(OutputConfig)
        whole = None
        if isinstance(climate_from, xr.Dataset | xr.DataArray):
            whole = Whole(self._as_dataset(climate_from, "climate_from"), self._climates.folder)
        elif climate_from is not None:
            patterns = WholeConfig.parse({"climate_from": climate_from}).climate_from
            whole = Whole(find_files(patterns, "climate_from"), self._climates.folder)
        adapted = Adjusting(self._contents, *sections, whole).to_dataset(self._as_dataset(dataset, "adjust"), lazy)
        first = adapted.encoding["fields"][0]
        if adapted.sizes.get("station") == 1 and "time" in dataset.dims and set(dataset.dims) <= {"time", "bnds", "nv"}:
            adapted = adapted.squeeze("station")  # a single place, which came without that dimension
        return adapted if isinstance(dataset, xr.Dataset) else adapted[first]

    def predict(self, dataset: "xr.Dataset | xr.DataArray", **settings: Any) -> "xr.Dataset":
        """Return what a supervised model makes of `dataset`, as Predict would write it.

        `settings` are those of Predict, such as `domain="obs"`.
        """
        from pipeline.adjusting.apply import Predicting

        given = _given("predict", settings, PredictionConfig, ReadingConfig)
        predicting = Predicting(self._contents, given.section(ReadingConfig), given.section(PredictionConfig))
        return predicting.to_dataset(self._as_dataset(dataset, "predict"))

    def fill_gaps(self, dataset: "xr.Dataset | xr.DataArray", **settings: Any) -> "xr.Dataset":
        """Return a frame model's variables on a complete time axis, with the flag `filled`, as FillGaps would.

        `settings` are those of FillGaps, such as `decoding="top_k"` or `time_step="3h"`.
        """
        from pipeline.adjusting.apply import Filling

        given = _given("fill_gaps", settings, FillingConfig, GapConfig, ReadingConfig)
        sections = given.section(ReadingConfig), given.section(FillingConfig), given.section(GapConfig)
        return Filling(self._contents, *sections).to_dataset(self._as_dataset(dataset, "fill_gaps"))

    def sample(self, **settings: Any) -> "xr.Dataset":
        """Return new fields or clips, as Sample would write them.

        `settings` are those of Sample, such as `count=100`, `noise_seed=1` or `classes=["JJA"]`.
        """
        from pipeline.adjusting.sampling import Sampling

        given = _given("sample", settings, SamplingConfig, SampleChoice)
        return Sampling(self._contents, given.section(SamplingConfig), given.section(SampleChoice)).to_dataset()

    @cached_property
    def _climates(self) -> "Scratch":
        """A temporary folder for the climates that this model has measured."""
        from pipeline.parallel.scratch import Scratch

        return Scratch()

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

    def _repr_html_(self) -> str:
        """What Jupyter shows."""
        from pipeline.report.notebook import model_html

        return model_html(self._contents, self.path)

    def __repr__(self) -> str:
        where = f"from {self.path}" if self.path else "not saved"
        return f"<sim2obs {self.family} model of {', '.join(self.variables)}, {where}>"


def _given(method: str, settings: dict[str, Any], *sections: type[Section]) -> Merged:
    return merge([Layer(method, settings)], [key for section in sections for key in section.model_fields])


def fit(sim: Given, obs: Given, *, config: FilePath | Sequence[FilePath] | None = None, **settings: Any) -> Model:
    """Learn to make `sim` look like `obs`, and return the model.

    Each side is an xarray Dataset, which is left as it is, or a file, a folder, a glob or a list of those. For a
    family that learns one side alone, the other may be None.

    `settings` are any that `sim2obs settings` lists for fitting, such as `variables=["tas", "pr"]`, `family`,
    `period="1981/2010"` or `seed=1`, and `config` names YAML files or presets that hold more. A bad one raises
    ConfigError, and data that cannot be used raise DataError. Progress goes to the logger "pipeline".

    The data are copied to a temporary folder under $TMPDIR, which is deleted afterwards. With `folder`, the work is
    kept there as a command keeps it, and a fit to files goes on from where it was cut short.
    """
    import torch

    if sim is None and obs is None:
        raise ConfigError("fit needs data. Give a Dataset or a path as sim, and one as obs.")
    sides = {domain: _as_data(domain, given) for domain, given in (("sim", sim), ("obs", obs)) if given is not None}
    datasets = {domain: data for domain, data in sides.items() if not isinstance(data, str | os.PathLike | Sequence)}
    flags = {name: value for name, value in settings.items() if value is not None}
    flags |= {domain: () if domain in datasets else sides.get(domain, ()) for domain in ("sim", "obs")}
    threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory(prefix="sim2obs-") as folder:
        # One process, also under srun, whose others could not see this folder.
        lowest = Layer("fit", {"folder": folder, "processes": 1})
        in_memory = InMemory(datasets) if datasets else None
        step = fitting_step(Request(flags, config, command="fit", in_memory=in_memory, cfg=lambda _: lowest))
        try:
            make(step)
        except Stopped as stopped:
            if stopped.reason == TIME_LIMIT:
                raise Sim2ObsError("fit reached the time limit. Give files and a `folder`, to go on later.") from None
            raise (KeyboardInterrupt() if stopped.reason == CTRL_C else stopped) from None
        finally:
            torch.set_num_threads(threads)
        model = load(step.model_path, step.settings(RuntimeConfig).device)
    if model.path and model.path.is_relative_to(folder):
        model.path, model._contents = None, replace(model._contents, path=Path("from sim2obs.fit"))
    return model


def evaluate(
    sim: Given,
    obs: Given,
    adapted: "Given | Sequence[Given] | Mapping[str, Given]",
    *,
    scenario: Sequence[Given] = (),
    **settings: Any,
) -> "Scores":
    """Judge adjusted fields place by place, as `sim2obs evaluate` does, and return an xarray Dataset of the scores.

    `sim` and `obs` are given as to `fit`. `adapted` is one method's Dataset or path, a list of up to four, or a
    dictionary of those by name. `scenario` lists the raw future, and then each method's adjustment of it.

    The result holds the table `scores`, and every map and curve by `series`. A notebook displays its report.
    Its `report` is that page as HTML, its `verdict` is the verdict as text, and `save_report(path)` writes the page.

    `settings` are those of the command, such as `holdout_period="2001/2010"` or
    `indices={"tx_days_above": {"thresh": "35 degC"}}`.
    """
    import xarray as xr

    from pipeline.report.notebook import Scores
    from pipeline.workflow.compare import compare

    def as_fields(name: str, given: Any) -> Path | xr.Dataset:
        if isinstance(data := _as_data(name, given), list | tuple):
            raise DataError(f"{name}: give the files of one method as their folder or as a glob, and not as a list.")
        return data if isinstance(data, xr.Dataset) else absolute_path(data)

    sides = {"sim": _as_data("sim", sim), "obs": _as_data("obs", obs)}
    datasets = {domain: data for domain, data in sides.items() if isinstance(data, xr.Dataset)}
    given = merge([Layer("evaluate", settings)], comparison.SETTINGS)
    given.values |= {domain: data for domain, data in sides.items() if domain not in datasets}
    if isinstance(adapted, Mapping) and not isinstance(adapted, xr.Dataset):
        methods = {str(name): as_fields("adapted", each) for name, each in adapted.items()}
    else:
        listed = [as_fields("adapted", each) for each in (adapted if isinstance(adapted, list | tuple) else [adapted])]
        methods = {
            f"adapted {n}" if len(listed) > 1 else "the adapted series": each for n, each in enumerate(listed, 1)
        }
        if listed and len(paths := [each for each in listed if isinstance(each, Path)]) == len(listed):
            methods = dict(comparison.by_name(paths))
    if not methods:
        raise ConfigError("evaluate needs adjusted fields. Give a Dataset or a path as adapted.")
    futures = [as_fields("scenario", each) for each in (scenario if isinstance(scenario, list | tuple) else [scenario])]
    comparison.check_counts(len(methods), len(futures))
    found = compare(
        given.section(DataConfig), given.section(EvaluationConfig), methods, futures, datasets, quantile_mapping
    )
    return Scores.of(found.result, found.maps, found.page(["the Dataset that evaluate returned"]))


def quantile_mapping(sim: "xr.Dataset", obs: "xr.Dataset") -> "Callable[[xr.Dataset], xr.Dataset]":
    """Fit quantile mapping, which `evaluate` sets beside the user's methods, and return its `adjust`."""
    return fit(sim, obs, family=BASELINE.name, by_place="yes").adjust


def _as_data(domain: str, given: Given) -> Any:
    import xarray as xr

    if isinstance(given, xr.DataArray):
        if given.name is None:
            raise DataError(f"{domain}: this DataArray has no name. Give it one, as in .rename('tas').")
        return given.to_dataset()
    paths = given if isinstance(given, list | tuple) else [given]
    if isinstance(given, xr.Dataset) or (paths and all(isinstance(path, str | os.PathLike) and path for path in paths)):
        return given
    raise DataError(
        f"{domain}: it needs an xarray Dataset, a path or a list of paths, not this {type(given).__name__}."
    )


def load(path: FilePath, device: str = "cpu") -> Model:
    """Read a model.pt. `device` is cpu, cuda, cuda:N or auto. No code in the file is run."""
    from pipeline.models.model_file import read_model
    from pipeline.training.device import named_device

    chosen = named_device(RuntimeConfig.parse({"device": str(device)}).device)
    return Model(absolute_path(path), read_model(absolute_path(path), chosen))
