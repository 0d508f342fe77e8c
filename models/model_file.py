"""model.pt: all that applying a model needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from pipeline.errors import DataError
from pipeline.models.families import FAMILIES
from pipeline.models.protocols import Translator
from pipeline.training.tensor_file import load_tensors, save_tensors
from pipeline.version import VERSION

FORMAT = 1


@dataclass(frozen=True)
class ModelFile:
    family: str
    settings: dict[str, Any]
    epoch: int
    translator: Translator


def write_model(path: Path, settings: Mapping[str, Any], epoch: int, contents: Mapping[str, Any]) -> None:
    """`contents` is whatever the family's `restore` needs."""
    about = {"sim2obs": VERSION, "family": settings["family"], "settings": settings, "epoch": epoch}
    save_tensors(path, "model file", FORMAT, {**about, **contents})


def read_model(path: Path, device: torch.device | str = "cpu") -> ModelFile:
    contents = load_tensors(path, "model file", FORMAT)
    if contents["family"] not in FAMILIES:
        raise DataError(f"{path}: this sim2obs has no family '{contents['family']}'. Upgrade sim2obs.")
    translator = FAMILIES[contents["family"]].restore(contents, torch.device(device))
    return ModelFile(contents["family"], contents["settings"], contents["epoch"], translator)
