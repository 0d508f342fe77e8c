"""The choice between the two frame models."""

from collections.abc import Mapping
from typing import Any

import torch

from pipeline.models.frames.config import FrameConfig
from pipeline.models.frames.motion.filler import MotionFiller
from pipeline.models.frames.motion.recipe import MotionRecipe
from pipeline.models.frames.tokens.filler import TokenFiller
from pipeline.models.frames.tokens.recipe import TokenRecipe
from pipeline.models.protocols import Filler
from pipeline.training.recipe import Recipe, Setup


def recipe_for(config: FrameConfig, setup: Setup) -> Recipe:
    return MotionRecipe(config, setup) if config.architecture == "motion" else TokenRecipe(config, setup)


def restore_filler(contents: Mapping[str, Any], device: torch.device) -> Filler:
    return MotionFiller(contents, device) if "corrector" in contents else TokenFiller(contents, device)
