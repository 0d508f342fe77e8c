"""A Wasserstein CycleGAN. By default it learns dependence and texture, on top of quantile mapping."""

from pipeline.config.study_keys import StudyKeys
from pipeline.config.training import SurrogateConfig
from pipeline.models.cyclegan.config import BY_PLACE_SPACE, SPACE, CycleGANConfig, ablations
from pipeline.models.family import Family, ImportedOnUse

CYCLEGAN = Family(
    "cyclegan",
    "translate",
    CycleGANConfig,
    called="a CycleGAN",
    task="TrainCycleGAN",
    restore=ImportedOnUse(f"{__name__}.saved", "restore_translator"),
    recipe=ImportedOnUse(f"{__name__}.recipe", "recipe_for"),
    pass_size=ImportedOnUse(f"{__name__}.batches", "patches_in_a_pass"),
    as_trained=ImportedOnUse(f"{__name__}.recipe", "as_trained"),
    space=SPACE,
    by_place_space=BY_PLACE_SPACE,
    fits_by_place=ImportedOnUse(f"{__name__}.recipe", "fits_by_place"),
    network_role=ImportedOnUse(f"{__name__}.saved", "network_role"),
    further_sections=(SurrogateConfig, StudyKeys),
    ablations=ablations,
)
