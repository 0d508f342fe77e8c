"""A Wasserstein CycleGAN. By default it learns dependence and texture, on top of quantile mapping."""

from pipeline.models.cyclegan.config import SPACE, CycleGANConfig
from pipeline.models.family import Family, Later

CYCLEGAN = Family(
    "cyclegan",
    "translate",
    CycleGANConfig,
    restore=Later(f"{__name__}.saved", "restore_translator"),
    recipe=Later(f"{__name__}.choice", "recipe_for"),
    pass_size=Later(f"{__name__}.batches", "patches_in_a_pass"),
    space=SPACE,
)
