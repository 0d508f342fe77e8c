"""A Wasserstein CycleGAN that learns dependence and texture, on top of quantile mapping."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pipeline.models.cyclegan.config import SPACE, CycleGANConfig
from pipeline.models.family import Family

if TYPE_CHECKING:
    import torch

    from pipeline.datasets.store import Store
    from pipeline.models.protocols import Translator
    from pipeline.training.recipe import Recipe


def _recipe(config: CycleGANConfig, store: Store, device: torch.device) -> Recipe:
    from pipeline.models.cyclegan.recipe import CycleGANRecipe

    return CycleGANRecipe(config, store, device)


def _restore(contents: Mapping[str, Any], device: torch.device) -> Translator:
    from pipeline.models.cyclegan.saved import restore_translator

    return restore_translator(contents, device)


CYCLEGAN = Family("cyclegan", CycleGANConfig, _restore, _recipe, SPACE)
