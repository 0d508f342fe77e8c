"""Quantile mapping with ties broken at random: the baseline, and a translator that needs no training."""

from pipeline.config.training import FamilyConfig
from pipeline.models.family import Family, Later


class QuantileConfig(FamilyConfig):
    pass


QUANTILE = Family("quantile", "translate", QuantileConfig, restore=Later(f"{__name__}.mapping", "restore_mapping"))
