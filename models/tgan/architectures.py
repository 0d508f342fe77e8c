"""The choice between the two generators."""

from collections.abc import Mapping
from typing import Any

import torch

from pipeline.models.protocols import Sampler
from pipeline.models.tgan.config import TGANConfig
from pipeline.models.tgan.field.recipe import FieldRecipe
from pipeline.models.tgan.field.sampler import FieldSampler
from pipeline.models.tgan.lstm.recipe import LSTMRecipe
from pipeline.models.tgan.lstm.sampler import LSTMSampler
from pipeline.training.recipe import Recipe, Setup


def recipe_for(config: TGANConfig, setup: Setup) -> Recipe:
    return FieldRecipe(config, setup) if config.architecture == "field" else LSTMRecipe(config, setup)


def restore_sampler(contents: Mapping[str, Any], device: torch.device) -> Sampler:
    return FieldSampler(contents, device) if "reshaper" in contents else LSTMSampler(contents, device)
