"""Models as they are scored: on years that they have not learned from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from pipeline.config.local import LocalConfig
from pipeline.config.translation import TranslationConfig
from pipeline.console import silenced
from pipeline.datasets.places import NoPlaces, Places, find_places
from pipeline.datasets.schema import Schema
from pipeline.datasets.source import Fields, Source
from pipeline.datasets.splits import FOLDS
from pipeline.datasets.store import Store
from pipeline.datasets.views import View, alongside
from pipeline.models.model_file import ModelFile
from pipeline.models.protocols import Translator
from pipeline.models.translation.chain import DIRECTIONS
from pipeline.models.translation.delivery import delivered
from pipeline.models.translation.local.fitting import shared_tables
from pipeline.models.translation.local.translator import LocalTranslator
from pipeline.models.translation.mapping import restore_mapping
from pipeline.parallel.scratch import Scratch


@dataclass(frozen=True)
class OutOfFold(Translator):
    """Adjusts the steps of each fold with the model that learned from the other."""

    final: LocalTranslator  # the model that the user gets, which learned from both folds
    models: Mapping[str, LocalTranslator]  # by the fold that each learned from
    store: Store

    @classmethod
    def of(cls, final: LocalTranslator, store: Store, config: LocalConfig) -> "OutOfFold":
        places = find_places(store)
        with silenced("pipeline.models"):
            models = {
                fold: replace(final, tables=shared_tables(store, places, config, fold), network=network, folds={})
                for fold, network in final.folds.items()
            }
        return cls(final, models, store)

    @property
    def schema(self) -> Schema:
        return self.final.schema

    def translation(
        self, source: Source, config: TranslationConfig, member: int = 0, scratch: Scratch | None = None
    ) -> Source:
        first_fold = self.store.source(DIRECTIONS[config.direction][0], FOLDS[0])
        in_first_fold = np.isin(source.timeline.days, first_fold.timeline.days)[:, None, None, None]
        # Each model adjusts the whole input, since it measures the input's climate.
        by_first, by_second = (self.models[fold].translation(source, config, member) for fold in FOLDS)

        def unseen(fields: Fields) -> np.ndarray:
            steps = slice(fields.start, fields.start + len(fields.values))
            return np.where(in_first_fold[steps], alongside(fields, by_second).values, fields.values)

        return View(by_first, unseen)


def held_out(model: ModelFile, store: Store) -> Translator:
    """What stands for a model in scores on the store that it was fitted to."""
    translator = model.translator
    if isinstance(translator, LocalTranslator) and translator.folds and not store.holdout_period:
        return OutOfFold.of(translator, store, LocalConfig.among(model.settings))
    return translator


def final_model(translator: Translator) -> Translator:
    return translator.final if isinstance(translator, OutOfFold) else translator


def baseline(store: Store, like: Translator) -> Translator:
    """Quantile mapping as `--family quantile` would fit it: by place if the data allow that, and otherwise pooled."""
    try:
        return baseline_by_place(store, find_places(store), like)
    except NoPlaces:
        return restore_mapping(delivered(store, {}))


def baseline_by_place(store: Store, places: Places, like: Translator) -> Translator:
    """Quantile mapping by cell and season, which learns from the same years as `like`."""
    is_cross_validated = isinstance(like, OutOfFold)
    with silenced("pipeline.models"):
        tables = shared_tables(store, places, LocalConfig(), store.learned if is_cross_validated else "train")
    final = LocalTranslator(store.transforms, tables, folds=dict.fromkeys(FOLDS))
    return OutOfFold.of(final, store, LocalConfig()) if is_cross_validated else replace(final, folds={})
