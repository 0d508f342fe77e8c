"""model.pt: all that applying a model needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from pipeline.config.quantities import FLUXES, RADIATIVE_EFFECTS
from pipeline.datasets.targets import OF_STEPS
from pipeline.errors import DataError
from pipeline.models.families import FAMILIES
from pipeline.models.protocols import Predictor, Translator
from pipeline.training.tensor_file import load_tensors, save_tensors
from pipeline.version import VERSION

FORMAT = 1


@dataclass(frozen=True)
class ModelFile:
    path: Path
    family: str
    settings: dict[str, Any]
    epoch: int  # of its weights
    stopped_early: bool
    model: Translator | Predictor
    device: torch.device

    @property
    def variables_needed(self) -> list[str]:
        """The variables of a store on which it can be scored."""
        targets = self.model.targets.names if isinstance(self.model, Predictor) else ()
        not_variables = (*FLUXES, *RADIATIVE_EFFECTS, *OF_STEPS) if targets else ()
        return [name for name in (*self.model.schema.names, *targets) if name not in not_variables]

    @property
    def translator(self) -> Translator:
        if not isinstance(self.model, Translator):
            raise DataError(f"{self.path}: a {self.family} model does not translate. Use Predict, or another model.")
        return self.model

    @property
    def predictor(self) -> Predictor:
        if not isinstance(self.model, Predictor):
            raise DataError(f"{self.path}: a {self.family} model does not predict. Give one from TrainSupervised.")
        return self.model


def write_model(
    path: Path, settings: Mapping[str, Any], epoch: int, contents: Mapping[str, Any], stopped_early: bool = False
) -> None:
    """`contents` is whatever the family's `restore` needs."""
    about = {"sim2obs": VERSION, "family": settings["family"], "settings": settings}
    save_tensors(path, "model file", FORMAT, {**about, "epoch": epoch, "stopped_early": stopped_early, **contents})


def read_model(path: Path, device: torch.device | str = "cpu") -> ModelFile:
    contents = load_tensors(path, "model file", FORMAT)
    if contents["family"] not in FAMILIES:
        raise DataError(f"{path}: this sim2obs has no family '{contents['family']}'. Upgrade sim2obs.")
    model = FAMILIES[contents["family"]].restore(contents, torch.device(device))
    about = {key: contents[key] for key in ("family", "settings", "epoch", "stopped_early")}
    return ModelFile(path, **about, model=model, device=torch.device(device))
