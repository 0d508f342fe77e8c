"""Consistency models: one network pass takes a field with any amount of noise to an observed one."""

from pipeline.models.consistency.config import SPACE, ConsistencyConfig, earlier_stages
from pipeline.models.family import Family, ImportedOnUse

CONSISTENCY = Family(
    "consistency",
    "sample",
    ConsistencyConfig,
    called="a consistency model",
    task="TrainConsistency",
    restore=ImportedOnUse(f"{__name__}.translator", "restore_model"),
    recipe=ImportedOnUse(f"{__name__}.recipe", "ConsistencyRecipe"),
    pass_size=ImportedOnUse("pipeline.models.shared.one_domain", "clips_in_a_pass"),
    space=SPACE,
    data_defaults={"grid": "obs", "split_years": "all"},
    prerequisites=earlier_stages,
    calibrate=ImportedOnUse(f"{__name__}.calibration", "calibrate"),
    network_role=ImportedOnUse(f"{__name__}.translator", "network_role"),
)
