"""Quantile mapping with ties broken at random: the baseline, and an adjustment that needs no training."""

from pipeline.config.local import LOCAL_SPACE, LocalConfig
from pipeline.config.training import FamilyConfig
from pipeline.models.family import Family, ImportedOnUse


class QuantileConfig(LocalConfig, FamilyConfig):
    pass


QUANTILE = Family(
    "quantile",
    "translate",
    QuantileConfig,
    called="quantile mapping",
    task="FitQuantileMapping",
    restore=ImportedOnUse("pipeline.models.translation.mapping", "restore_mapping"),
    fit=ImportedOnUse("pipeline.models.translation.mapping", "fit_mapping"),
    by_place_space=LOCAL_SPACE,
    fits_by_place=lambda config, store: True,
)
