from collections.abc import Mapping
from typing import Any

import torch

from pipeline.datasets.store import Store
from pipeline.datasets.transforms import Transforms
from pipeline.models.protocols import Translator
from pipeline.models.translation.translator import ScoreTranslator


def quantile_mapping(store: Store) -> Translator:
    """The baseline for a store: its fitted transforms and physics, with no network."""
    return ScoreTranslator(store.transforms)


def restore_mapping(contents: Mapping[str, Any], device: torch.device) -> Translator:
    return ScoreTranslator(Transforms.from_plain(contents["transforms"]))
