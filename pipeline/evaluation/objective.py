"""A sweep's objective on data with places: the report's summaries, with penalties for lost weather and signal."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from pipeline.config.translation import TranslationConfig
from pipeline.datasets.places import NoPlaces, find_places
from pipeline.datasets.splits import year_numbers
from pipeline.datasets.store import WHOLE, Store
from pipeline.datasets.views import View
from pipeline.evaluation.bootstrap import FEWEST_BLOCKS, ORIGINAL, merged_blocks
from pipeline.evaluation.comparisons.by_place import PlaceScoring
from pipeline.evaluation.comparisons.folds import Fold
from pipeline.evaluation.cross_validation import final_model
from pipeline.evaluation.from_store import ScoredSplits, StoreRecords, places_to_score
from pipeline.evaluation.statistics.record import PlaceRecord, mean_of_steps
from pipeline.evaluation.statistics.weather import kept_weather
from pipeline.metrics.distances import mean_of_defined, ratio
from pipeline.models.protocols import Translator
from pipeline.models.translation.local.admission import CLIMATE_YEARS
from pipeline.models.translation.local.translator import KNOWN, LocalTranslator
from pipeline.models.translation.mapping import pooled_mapping

# How much further than quantile mapping a model may stray from its input at no cost.
ALLOWED = {"kept_area": 0.05, "kept_local": 0.1}
LEAST_SIGNAL = 0.95
PENALTY = 5.0  # so each hundredth beyond that counts as 5% more error
WETTING = 0.3  # of an amount in the made-up scenario, in which other variables rise by a standard deviation
BLOCK_DAYS = 15
MORE_STEPS = 3  # times those that are validated on, for the dependence in all known years


def is_scored_by_place(store: Store) -> bool:
    """Whether the trials of a sweep on this store have a `place_error`."""
    try:
        return bool(find_places(store) and places_to_score(store))
    except NoPlaces:
        return False


def on_validation_split(
    model: Translator, store: Store, usage: TranslationConfig, steps: int | None
) -> dict[str, float]:
    """The objective without cross-validation.

    The dependence of a few years is mostly their weather, so half of its weight goes to that of all known years.
    """
    found = PlaceObjective(model, store, usage, [("validation", "train")], steps).scores()
    known = PlaceObjective(model, store, usage, [(KNOWN, "train")], steps and MORE_STEPS * steps)
    steadier = float(known.scoring.scores()["model"]["dependence"])
    error = found["place_error"] * np.nan_to_num(ratio(steadier, found["dependence"]), nan=1) ** 0.25
    return found | {"place_error": float(error), "dependence_known": steadier}


class PlaceObjective:
    """A model's `place_error` and its parts. Raises NoPlaces if there is too little to score."""

    def __init__(
        self, model: Translator, store: Store, usage: TranslationConfig, splits: ScoredSplits, most_steps: int | None
    ) -> None:
        self._final, self._reader = final_model(model), (reader := StoreRecords(store, usage))
        steps = np.sort(np.concatenate([reader.steps(reader.own, scored, most_steps) for scored, _ in splits]))
        adjusted = {
            "identity": reader.record(reader.own, None, steps),
            "model": reader.record(reader.own, model, steps),
        }
        records = reader.compared(adjusted, steps, splits, most_steps)
        self.in_years = min(len(fold.reference.years) for fold in records.folds) >= FEWEST_BLOCKS
        self.scoring = PlaceScoring(
            records if self.in_years else replace(records, folds=[*map(_in_blocks, records.folds)])
        )

    def scores(self, resample: int = ORIGINAL) -> dict[str, float]:
        found, (kept, shortfall) = self.scoring.scores(resample)["model"], self._kept
        error = found["overall"] * np.exp(PENALTY * shortfall)
        return {"place_error": float(error), **{key: float(found[key]) for key in ("marginals", "dependence")}, **kept}

    @cached_property
    def _kept(self) -> tuple[dict[str, float], float]:
        """The weather and the signal that the final model keeps, and by how much those fall short."""
        reader, final = self._reader, self._final
        # This needs no observations. In a shorter input, a change would be taken for weather.
        steps = np.flatnonzero(year_numbers(reader.store.source(reader.own, WHOLE).timeline) <= CLIMATE_YEARS)
        pooled = pooled_mapping(reader.store.transforms, {})
        plain = replace(final, network=None) if isinstance(final, LocalTranslator) else pooled
        given, adjusted, mapped = (reader.record(reader.own, by, steps) for by in (None, final, plain))
        ours, theirs = self._kept_weather(given, adjusted), self._kept_weather(given, mapped)
        signal = self._kept_signal(steps, given, adjusted)
        shortfalls = [*(theirs[key] - ALLOWED[key] - ours[key] for key in ALLOWED), LEAST_SIGNAL - signal]
        return ours | {"kept_signal": signal}, np.nansum(np.maximum(shortfalls, 0))

    def _kept_weather(self, given: PlaceRecord, adjusted: PlaceRecord) -> dict[str, float]:
        """The least correlation with the input. A variable without weather, as in the polar night, has none."""
        found, names = kept_weather(given, adjusted, self.scoring.cells)(ORIGINAL), self.scoring.cells.variables.names
        return {
            key: float(np.fmin.reduce([mean_of_defined(found[f"{kind}/{name}"]) for name in names]))
            for key, kind in (("kept_area", "kept"), ("kept_local", "local"))
        }

    def _kept_signal(self, steps: np.ndarray, given: PlaceRecord, adjusted: PlaceRecord) -> float:
        """1 less the RMS over cells of the relative error in a made-up change of the mean, for the worst variable."""
        reader, store = self._reader, self._reader.store
        signals = store.transforms.physics.signals if reader.usage.keep_signal else {}
        kinds = np.array([signals.get(name, "") for name in store.schema.names])
        is_shifted, is_scaled = kinds == "additive", kinds == "relative"
        if not (is_shifted | is_scaled).any():
            return np.nan
        shift = (is_shifted * np.nanstd(given.maps, axis=(0, 2, 3)))[:, None, None].astype("f4")
        factor = (1 + WETTING * is_scaled)[:, None, None].astype("f4")
        future = View(store.source(reader.own, WHOLE), lambda fields: fields.values * factor + shift)
        before, after = (
            mean_of_steps(each.maps) for each in (adjusted, reader.record(reader.own, self._final, steps, future))
        )
        errors = ratio(after - before, before * (factor - 1) + shift)[is_shifted | is_scaled] - 1
        return 1 - float(np.fmax.reduce([np.sqrt(mean_of_defined(each**2)) for each in errors]))


def _in_blocks(fold: Fold) -> Fold:
    """A fold in which blocks of days take the place of years, since a year or two cannot be resampled."""

    def in_blocks(record: PlaceRecord) -> PlaceRecord:
        return replace(record, year=merged_blocks((record.days - record.days[0]) // BLOCK_DAYS))

    return Fold(
        {key: in_blocks(each) for key, each in fold.series.items()}, fold.other_years and in_blocks(fold.other_years)
    )
