"""Quantile mapping with ties broken at random: the baseline, and a translator that needs no training."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pipeline.config.training import FamilyConfig
from pipeline.models.family import Family

if TYPE_CHECKING:
    import torch

    from pipeline.models.protocols import Translator


class QuantileConfig(FamilyConfig):
    pass


def _restore(contents: Mapping[str, Any], device: torch.device) -> Translator:
    from pipeline.datasets.transforms import Transforms
    from pipeline.models.translation.translator import ScoreTranslator

    return ScoreTranslator(Transforms.from_plain(contents["transforms"]))


QUANTILE = Family("quantile", QuantileConfig, _restore)
