"""model.pt: all that applying a model needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.config.quantities import FLUXES, RADIATIVE_EFFECTS
from pipeline.config.stored import recorded
from pipeline.datasets.schema import OF_STEPS, Side
from pipeline.errors import DataError
from pipeline.models.families import FAMILIES
from pipeline.models.family import TASK_FOR, Operation
from pipeline.models.protocols import AnyModel, Autoencoder, Filler, Predictor, Sampler, Translator
from pipeline.models.translation.local.tables import LocalTables
from pipeline.training.tensor_file import load_tensors, save_arrays, save_tensors
from pipeline.version import VERSION

if TYPE_CHECKING:
    import torch

FORMAT = 3

CANNOT_REDRAW = (
    "this model does not know its own error. That takes a network by place, and a simulation that has the observed"
    " weather in at least 100 steps, as a reanalysis has."
)


@dataclass(frozen=True)
class ModelFile:
    path: Path
    family: str
    settings: dict[str, Any]
    epoch: int  # of its weights
    stopped_early: bool
    model: AnyModel
    device_name: str

    @property
    def device(self) -> "torch.device":
        import torch

        return torch.device(self.device_name)

    @property
    def variables_needed(self) -> list[str]:
        """The variables of a store on which it can be scored."""
        targets = self.model.targets.names if isinstance(self.model, Predictor) else ()
        not_variables = (*FLUXES, *RADIATIVE_EFFECTS, *OF_STEPS) if targets else ()
        return [name for name in (*self.model.schema.names, *targets) if name not in not_variables]

    @property
    def operation(self) -> Operation:
        return "translate" if isinstance(self.model, Translator) else FAMILIES[self.family].operation

    @property
    def operations(self) -> set[Operation]:
        return {self.operation, FAMILIES[self.family].operation}

    @property
    def translator(self) -> Translator:
        if FAMILIES[self.family].calibrate and not isinstance(self.model, Translator):
            raise DataError(
                f"{self.path}: this network has not met a simulation yet. In place of --model, give its run's"
                " config.yaml as --config, and --sim. It is not trained again."
            )
        found = self._as(Translator, "translate")
        return getattr(found, "by_place", None) or found  # of a model that also draws samples

    @property
    def tables(self) -> LocalTables | None:
        """The tables of a model that adjusts by place, or None."""
        return getattr(getattr(self.model, "by_place", None) or self.model, "tables", None)

    def period(self, domain: str) -> str:
        """The first and the last year of a side that were learned from, as 1981-2010. Empty if they are not known."""
        if self.tables:
            return "-".join(map(str, self.tables.years[domain]))
        return self.model.schema.sides.get(domain, Side()).period

    @property
    def can_redraw(self) -> bool:
        return getattr(self.translator, "redrawing", None) is not None

    @property
    def sampler(self) -> Sampler:
        return self._as(Sampler, "draw samples")

    @property
    def filler(self) -> Filler:
        return self._as(Filler, "fill gaps")

    @property
    def predictor(self) -> Predictor:
        return self._as(Predictor, "predict")

    @property
    def autoencoder(self) -> Autoencoder:
        return self._as(Autoencoder, "encode fields")

    def _as(self, protocol: type, verb: str) -> Any:
        if not isinstance(self.model, protocol):
            task = TASK_FOR[self.operation]
            raise DataError(f"{self.path}: a {self.family} model does not {verb}. Use {task}, or another model.")
        return self.model


def write_model(
    path: Path, settings: Mapping[str, Any], epoch: int, contents: Mapping[str, Any], stopped_early: bool = False
) -> None:
    """Write a model file. `contents` is whatever the family's `restore` needs."""
    about = {"sim2obs": VERSION, "family": settings["family"], "settings": settings}
    save = save_tensors if FAMILIES[settings["family"]].recipe else save_arrays
    save(path, "model file", FORMAT, {**about, "epoch": epoch, "stopped_early": stopped_early, **contents})


def read_contents(path: Path) -> dict[str, Any]:
    contents = load_tensors(path, "model file", FORMAT)
    if contents["family"] not in FAMILIES:
        raise DataError(f"{path}: this sim2obs has no family '{contents['family']}'. Upgrade sim2obs.")
    if contents["format"] < FORMAT:
        from pipeline.models.earlier_formats import converted  # it imports the networks, which takes a while

        contents = converted(contents)
    return contents | {"settings": recorded(contents["settings"])}


def read_model(path: Path, device: "torch.device | str" = "cpu", held_out: bool = False) -> ModelFile:
    """Open a model file. `held_out` gives the model as it was before it learned from validation and test years."""
    contents = read_contents(path)
    contents |= contents.get("held_out", {}) if held_out else {}
    if (family := FAMILIES[contents["family"]]).recipe:
        import torch

        with torch.random.fork_rng(devices=[]):  # building networks leaves the caller's random numbers alone
            model = family.restore(contents, torch.device(device))
    else:
        model = family.restore(contents)
    about = {key: contents[key] for key in ("family", "settings", "epoch", "stopped_early")}
    return ModelFile(path, **about, model=model, device_name=str(device))
