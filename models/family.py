"""The record that describes a family."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal

from pipeline.config.training import FamilyConfig
from pipeline.models.prerequisite import Prerequisite

if TYPE_CHECKING:
    import torch

    from pipeline.config.data import DataConfig
    from pipeline.config.section import Section
    from pipeline.datasets.store import Store
    from pipeline.models.protocols import AnyModel
    from pipeline.training.recipe import Recipe, Setup


Operation = Literal["translate", "sample", "fill", "predict", "reconstruct"]
TASK_FOR: dict[Operation, str] = {
    "translate": "ApplyModel",
    "sample": "Sample",
    "fill": "FillGaps",
    "predict": "Predict",
    "reconstruct": "Evaluate",
}


@dataclass(frozen=True)
class NetworkRole:
    """What a network does in a translation, for the methods paragraph."""

    called: str  # at the start of a sentence
    deed: str  # {goal} stands for "observed" or "simulated"
    on_scores: bool = True  # if not, it is the whole of the translation


@dataclass(frozen=True)
class Family:
    name: str
    operation: Operation  # the protocol of its trained models
    config: type[FamilyConfig]
    called: str  # in a methods paragraph, such as "a VQGAN"
    task: str  # the name of the Luigi task that makes its model file
    restore: Callable[[Mapping[str, Any], torch.device], AnyModel]  # from the contents of a model file
    recipe: Callable[[Any, Setup], Recipe] | None = None  # if it has a network
    fit: Callable[[Store], dict[str, Any]] | None = None  # if it has none: the contents of a model file
    pass_size: Callable[[Any, Store], int] | None = None  # examples in one pass over the training split
    space: Mapping[str, Any] = field(default_factory=dict)  # the default search space, as YAML would give it
    data_defaults: Mapping[str, Any] = field(default_factory=dict)  # in place of PrepareData's
    prerequisites: Callable[[Mapping[str, Any]], Sequence[Prerequisite]] | None = None  # of these given settings
    # If it also translates: what a simulation adds to the contents of a model file.
    calibrate: Callable[[Mapping[str, Any], Any, Store, torch.device], dict[str, Any]] | None = None
    network_role: Callable[[Any], NetworkRole] | None = None  # if a network has a part in a translator of its own
    further_sections: tuple[type[Section], ...] = ()  # that its training takes, besides `config` and the data's
    # By name, the settings that each variant of an ablation study changes.
    ablations: Callable[[Any, DataConfig], dict[str, dict[str, Any]]] | None = None

    def can(self, operation: Operation) -> bool:
        return operation == self.operation or (operation == "translate" and self.calibrate is not None)


@dataclass(frozen=True)
class ImportedOnUse:
    """A function of a family that is imported when it is called, so that `--help` does without torch."""

    module: str
    name: str

    def __call__(self, *arguments: Any) -> Any:
        return getattr(import_module(self.module), self.name)(*arguments)
