"""The record that describes a family."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal

from pipeline.config.training import FamilyConfig

if TYPE_CHECKING:
    import torch

    from pipeline.datasets.store import Store
    from pipeline.models.protocols import Predictor, Translator
    from pipeline.training.recipe import Recipe, Setup


@dataclass(frozen=True)
class Family:
    name: str
    operation: Literal["translate", "predict"]  # the protocol of its models
    config: type[FamilyConfig]
    restore: Callable[[Mapping[str, Any], torch.device], Translator | Predictor]  # from the contents of a model file
    recipe: Callable[[Any, Setup], Recipe] | None = None  # None if there is nothing to train
    samples: Callable[[Any, Store], int] | None = None  # in one pass over the training split
    space: Mapping[str, Any] = field(default_factory=dict)  # the default search space, as YAML would give it


@dataclass(frozen=True)
class Later:
    """A function of a family that is imported when it is called, so that `--help` does without torch."""

    module: str
    name: str

    def __call__(self, *arguments: Any) -> Any:
        return getattr(import_module(self.module), self.name)(*arguments)
