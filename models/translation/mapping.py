"""Quantile mapping: the stages without a network. Every translator is compared with it."""

from collections.abc import Mapping
from typing import Any

from pipeline.config.local import LocalConfig
from pipeline.datasets.splits import FOLDS
from pipeline.datasets.store import Store
from pipeline.datasets.transforms import Transforms
from pipeline.models.protocols import Translator
from pipeline.models.translation.chain import Chain
from pipeline.models.translation.delivery import delivered
from pipeline.models.translation.local.fitting import fit_tables
from pipeline.models.translation.local.tables import LocalTables
from pipeline.models.translation.local.translator import LocalTranslator, places_to_fit
from pipeline.models.translation.pooled import PooledScores
from pipeline.models.translation.rules import Rules


def fit_mapping(config: LocalConfig, store: Store) -> dict[str, Any]:
    """The contents of a model file."""
    if not (places := places_to_fit(store, config)):
        return delivered(store, {}, lambda _: {})
    tables = fit_tables(store, places, config, store.learned)
    return delivered(store, {"local": tables.plain(), "is_cross_validated": not store.holdout_period})


def restore_mapping(contents: Mapping[str, Any]) -> Translator:
    transforms = Transforms.from_plain(contents["transforms"])
    if "local" in contents:
        folds = dict.fromkeys(FOLDS if contents.get("is_cross_validated") else ())
        return LocalTranslator(transforms, LocalTables.from_plain(contents["local"], transforms.physics), folds=folds)
    return pooled_mapping(transforms, contents.get("noise_memory", {}))


def pooled_mapping(transforms: Transforms, memory: Mapping[str, float]) -> Translator:
    return Chain(transforms, [Rules(transforms), PooledScores(transforms, spreads_ties=True)], memory)
