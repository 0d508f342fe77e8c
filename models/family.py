"""The record that describes a family, and that of a run which its runs build on."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal

from pipeline.config.layers import PRESETS, Layer, Merged, merge
from pipeline.config.section import Section
from pipeline.config.training import FamilyConfig, TrainingConfig
from pipeline.errors import ConfigError

if TYPE_CHECKING:
    import torch

    from pipeline.config.data import DataConfig
    from pipeline.datasets.store import Store
    from pipeline.models.protocols import AnyModel
    from pipeline.training.recipe import Recipe, Setup

LENGTH = ("epochs", "steps_per_epoch")
Operation = Literal["translate", "sample", "fill", "predict", "reconstruct"]
TASK_FOR: dict[Operation, str] = {
    "translate": "ApplyModel",
    "sample": "Sample",
    "fill": "FillGaps",
    "predict": "Predict",
    "reconstruct": "Evaluate",
}


@dataclass(frozen=True)
class Prerequisite:
    """A run that must be trained first. Its settings lie under a key of their own, such as `surrogate`."""

    key: str
    family: str
    config: type[TrainingConfig]
    defaults: Mapping[str, Any] = field(default_factory=dict)  # in place of its family's
    inherited: Collection[str] = LENGTH  # taken over where the user gave them, and never from a trial
    shared: Collection[str] = ()  # always those of the run that builds on it
    follows_presets: bool = False  # a preset's length is not meant for a model of another family

    def pin(self, given: Merged) -> None:
        """Write down what is inherited, after which no trial can change it."""
        if not isinstance(own := given.values.get(self.key) or {}, Mapping):
            raise ConfigError(f"{self.key} holds settings, and cannot be {own!r}. Write --set '{self.key}.epochs=4'.")
        if name := min(own.keys() & self.shared, default=None):
            raise ConfigError(f"{self.key}.{name} is always the same as {name}. Give that.")
        by_user = [
            name
            for name in self.inherited
            if name in given.values and (self.follows_presets or not (PRESETS / f"{given.origins[name]}.yaml").exists())
        ]
        settled = self._parsed(given, by_user, own).plain()
        given.values[self.key] = {**own, **{name: settled[name] for name in self.inherited}}

    def settings(self, given: Merged) -> Section:
        """The settings of the prerequisite's run, once they are pinned."""
        return self._parsed(given, (), given.values[self.key])

    def _parsed(self, given: Merged, inherited: Collection[str], own: Mapping[str, Any]) -> Section:
        taken = [
            Layer(given.origins.get(name, name), {name: given.values[name]})
            for name in (*self.shared, *inherited)
            if name in given.values
        ]
        layers = Layer(self.key, self.defaults), *taken, Layer(self.key, own)
        return merge(layers, self.config.model_fields).section(self.config)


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
    restore: Callable[..., AnyModel]  # from the contents of a model file, and a torch.device if it has a network
    recipe: Callable[[Any, Setup], Recipe] | None = None  # if it has a network
    fit: Callable[[Any, Store], dict[str, Any]] | None = None  # if it has none: the contents of a model file
    pass_size: Callable[[Any, Store], int] | None = None  # examples in one pass over the training split
    as_trained: Callable[[Any, Store], Any] | None = None  # the settings as the trainer is to take them for a store
    space: Mapping[str, Any] = field(default_factory=dict)  # the default search space, as YAML would give it
    # For each value of the setting `architecture` but the default: the entries of this record that differ.
    other_architectures: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    by_place_space: Mapping[str, Any] = field(default_factory=dict)  # for data of which the next says so
    fits_by_place: Callable[[Any, Store], bool] | None = None  # with these settings
    data_defaults: Mapping[str, Any] = field(default_factory=dict)  # in place of PrepareData's
    prerequisites: Callable[[Mapping[str, Any]], Sequence[Prerequisite]] | None = None  # of these given settings
    # If it also translates: what a simulation adds to the contents of a model file.
    calibrate: Callable[[Mapping[str, Any], Any, Store, torch.device], dict[str, Any]] | None = None
    network_role: Callable[[Any], NetworkRole] | None = None  # if a network has a part in a translator of its own
    further_sections: tuple[type[Section], ...] = ()  # that its training takes, besides `config` and the data's
    # By name, the settings that each variant of an ablation study changes.
    ablations: Callable[[Any, DataConfig], dict[str, dict[str, Any]]] | None = None

    def with_architecture(self, config: FamilyConfig) -> Family:
        """The family's record for the architecture that `config` chooses."""
        return replace(self, **self.other_architectures.get(getattr(config, "architecture", ""), {}))

    def can(self, operation: Operation) -> bool:
        return operation == self.operation or (operation == "translate" and self.calibrate is not None)


@dataclass(frozen=True)
class ImportedOnUse:
    """A function of a family that is imported when it is called, so that `--help` does without torch."""

    module: str
    name: str

    def __call__(self, *arguments: Any) -> Any:
        return getattr(import_module(self.module), self.name)(*arguments)
