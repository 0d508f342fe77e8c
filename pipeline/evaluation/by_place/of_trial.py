"""A sweep's objective on data with places: the report's summaries, with guards for the weather and the signal."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from pipeline.config.translation import TranslationConfig
from pipeline.console import silenced
from pipeline.datasets.places import NoPlaces, Places, find_places
from pipeline.datasets.source import Source
from pipeline.datasets.splits import FOLDS, year_numbers
from pipeline.datasets.store import WHOLE, Split, Store
from pipeline.datasets.views import View
from pipeline.evaluation.by_place.of_model import places_to_score, record_of
from pipeline.evaluation.by_place.records import Fold, Record, Records, Variables, spread_over, stride_for
from pipeline.evaluation.by_place.scores import Draw, EveryYearOnce, Scoring, kept_weather
from pipeline.evaluation.by_place.statistics import Layout
from pipeline.evaluation.cross_validation import final_model
from pipeline.metrics.bootstrap import FEWEST_BLOCKS, merged_blocks
from pipeline.metrics.distances import mean_of_defined, ratio
from pipeline.models.protocols import Translator
from pipeline.models.translation.local.admission import CLIMATE_YEARS
from pipeline.models.translation.local.translator import KNOWN, LocalTranslator
from pipeline.models.translation.mapping import pooled_mapping

# How much further than quantile mapping a model may stray from its input at no cost.
ALLOWED = {"kept_area": 0.05, "kept_local": 0.1}
LEAST_SIGNAL = 0.95
PENALTY = 5.0  # so each hundredth beyond that counts as 5% more error
WETTING = 0.3  # of an amount in the trial's made-up scenario, in which other variables rise by a standard deviation
BLOCK_DAYS = 15
MORE_STEPS = 3  # times those that are validated on, for the dependence in all known years


def places_of_trials(store: Store) -> Places | None:
    """None if trials are scored pooled alone."""
    try:
        find_places(store)
        return places_to_score(store)
    except NoPlaces:
        return None


def validated_by_place(
    translator: Translator, store: Store, places: Places, usage: TranslationConfig, most_steps: int | None
) -> dict[str, float]:
    """The objective on the validation split.

    The dependence of a few years is mostly their weather, so half of its weight goes to that of all known years.
    """
    found = TrialByPlace(translator, store, places, usage, "validation", most_steps).scores()
    known = TrialByPlace(translator, store, places, usage, KNOWN, most_steps and MORE_STEPS * most_steps)
    steadier = float(known.scoring.summaries(EveryYearOnce())["model"]["dependence"])
    error = found["place_error"] * np.nan_to_num(ratio(steadier, found["dependence"]), nan=1) ** 0.25
    return found | {"place_error": float(error), "dependence_known": steadier}


class TrialByPlace:
    """A `split` of None stands for both folds. Raises NoPlaces if there is too little to score."""

    def __init__(
        self,
        translator: Translator,
        store: Store,
        places: Places,
        usage: TranslationConfig,
        split: Split | None,
        most_steps: int | None,
    ) -> None:
        self._translator, self._store, self._places, self._usage = final_model(translator), store, places, usage
        self._own, other = usage.direction.split("2")
        splits = [(split, "train")] if split else [FOLDS, FOLDS[::-1]]
        given, wanted = (
            [self._whole_years(domain, each, most_steps) for each, _ in splits] for domain in (self._own, other)
        )
        steps = np.sort(np.concatenate(given))
        self._stride = stride_for(max(len(steps), sum(map(len, wanted))), len(store.schema.names), *places.grid)
        adjusted = {
            key: self._record(self._own, steps, by) for key, by in {"identity": None, "model": translator}.items()
        }
        references = [self._record(other, each) for each in wanted]
        self.in_years = min(len(each.years) for each in references) >= FEWEST_BLOCKS
        folds = []
        for own, reference, (_, others) in zip(given, references, splits, strict=True):
            series = {key: each.take(steps.searchsorted(own)) for key, each in adjusted.items()} | {
                "reference": reference
            }
            floor = self._record(other, self._whole_years(other, others, len(reference.days)))
            folds.append(Fold({key: self._in_blocks(each) for key, each in series.items()}, self._in_blocks(floor)))
        variables = Variables({variable.name: variable.units for variable in store.schema.variables})
        records = Records(variables, None, self._stride, folds)
        self.scoring = Scoring(records.in_shared_months(), in_full=False)

    def scores(self, draw: Draw | None = None) -> dict[str, float]:
        found, (kept, shortfall) = self.scoring.summaries(draw or EveryYearOnce())["model"], self._guards
        error = found["overall"] * np.exp(PENALTY * shortfall)
        return {"place_error": float(error), **{key: float(found[key]) for key in ("marginals", "dependence")}, **kept}

    @cached_property
    def _guards(self) -> tuple[dict[str, float], float]:
        """What is kept, and by how much that falls short. This needs no observations, so it takes more years."""
        timeline = self._store.source(self._own, WHOLE).timeline
        steps = np.flatnonzero(year_numbers(timeline) <= CLIMATE_YEARS)  # in a shorter input a change is weather
        translators = None, self._translator, _without_network(self._translator, self._store)
        given, made, mapped = (self._record(self._own, steps, by) for by in translators)
        own, plain = (_kept(self.scoring.layout, given, each) for each in (made, mapped))
        signal = self._kept_signal(steps, given, made)
        shortfalls = [*(plain[key] - ALLOWED[key] - own[key] for key in ALLOWED), LEAST_SIGNAL - signal]
        return own | {"kept_signal": signal}, np.nansum(np.maximum(shortfalls, 0))

    def _kept_signal(self, steps: np.ndarray, given: Record, made: Record) -> float:
        """1 less the RMS over cells of the relative error in a made-up change of the mean, for the worst variable."""
        signals = self._store.transforms.physics.signals if self._usage.keep_signal else {}
        kinds = np.array([signals.get(name, "") for name in self._store.schema.names])
        is_shifted, is_scaled = kinds == "additive", kinds == "relative"
        if not (is_shifted | is_scaled).any():
            return np.nan
        shift = (is_shifted * np.nanstd(given.maps, axis=(0, 2, 3)))[:, None, None].astype("f4")
        factor = (1 + WETTING * is_scaled)[:, None, None].astype("f4")
        future = View(self._store.source(self._own, WHOLE), lambda fields: fields.values * factor + shift)
        before, after = _mean(made), _mean(self._record(self._own, steps, self._translator, future))
        errors = ratio(after - before, before * (factor - 1) + shift)[is_shifted | is_scaled] - 1
        return 1 - float(np.fmax.reduce([np.sqrt(mean_of_defined(each**2)) for each in errors]))

    def _in_blocks(self, record: Record) -> Record:
        """A year or two cannot be resampled, so blocks of days take the place of years."""
        blocks = merged_blocks((record.days - record.days[0]) // BLOCK_DAYS)
        return record if self.in_years else replace(record, year=blocks)

    def _whole_years(self, domain: str, split: Split, most_steps: int | None) -> np.ndarray:
        """Steps. A part of a year would lack seasons."""
        steps = self._store.source(domain, split).steps
        years = year_numbers(self._store.source(domain, WHOLE).timeline)[steps]
        every = np.unique(years)
        count = max(1, round(len(every) * (most_steps or len(steps)) / len(steps)))
        return steps[np.isin(years, spread_over(every, count))]

    def _record(
        self, domain: str, steps: np.ndarray, by: Translator | None = None, changed: Source | None = None
    ) -> Record:
        whole, cells = self._store.source(domain, WHOLE), self._places.cells[domain][:: self._stride, :: self._stride]
        with silenced("pipeline.models"):
            return record_of(changed or whole, steps, cells, by, self._usage)


def _without_network(translator: Translator, store: Store) -> Translator:
    if isinstance(translator, LocalTranslator):
        return replace(translator, network=None)
    return pooled_mapping(store.transforms, {})


def _kept(layout: Layout, given: Record, made: Record) -> dict[str, float]:
    """Of the worst variable. One without weather, such as sunlight in the polar night, has no correlation."""
    scores = kept_weather(layout, given, made)(EveryYearOnce())
    return {
        name: float(np.fmin.reduce([mean_of_defined(each) for key, each in scores.items() if key.startswith(kind)]))
        for name, kind in (("kept_area", "kept/"), ("kept_local", "local/"))
    }


def _mean(record: Record) -> np.ndarray:
    return ratio(np.nansum(record.maps, axis=0, dtype="f8"), np.isfinite(record.maps).sum(axis=0))
