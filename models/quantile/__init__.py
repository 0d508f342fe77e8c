"""Quantile mapping with ties broken at random: the baseline, and a translator that needs no training."""

from pipeline.config.training import FamilyConfig
from pipeline.models.family import Family, ImportedOnUse


class QuantileConfig(FamilyConfig):
    pass


QUANTILE = Family(
    "quantile",
    "translate",
    QuantileConfig,
    task="FitQuantileMapping",
    restore=ImportedOnUse(f"{__name__}.mapping", "restore_mapping"),
    fit=ImportedOnUse(f"{__name__}.mapping", "fit_mapping"),
)
