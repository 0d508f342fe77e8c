"""The record that describes a family."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pipeline.config.training import FamilyConfig

if TYPE_CHECKING:
    import torch

    from pipeline.datasets.store import Store
    from pipeline.models.protocols import Translator
    from pipeline.training.recipe import Recipe


@dataclass(frozen=True)
class Family:
    """Its functions import torch when they are called, so that `--help` stays instant."""

    name: str
    config: type[FamilyConfig]
    restore: Callable[[Mapping[str, Any], torch.device], Translator]  # from the contents of a model file
    recipe: Callable[[Any, Store, torch.device], Recipe] | None = None  # None if there is nothing to train
    space: Mapping[str, Any] = field(default_factory=dict)  # the default search space, as YAML would give it
    domains: tuple[str, ...] = ("sim", "obs")  # what it reads, and so what its runs hash
