from pipeline.datasets.store import Store
from pipeline.models.protocols import Translator
from pipeline.models.translation.translator import ScoreTranslator


def quantile_mapping(store: Store) -> Translator:
    """The baseline for a store: its fitted transforms and physics, with no network."""
    return ScoreTranslator(store.transforms)
