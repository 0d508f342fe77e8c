"""The records on which a model is scored by place: the folds of its store, or its held-out years."""

import copy
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from pipeline.config.evaluation import EvaluationConfig
from pipeline.config.translation import TranslationConfig
from pipeline.datasets.io.observed import station_names
from pipeline.datasets.places import NoPlaces, Places, find_places
from pipeline.datasets.source import Source, Timeline, batches
from pipeline.datasets.splits import FOLDS, year_numbers
from pipeline.datasets.store import WHOLE, Split, Store
from pipeline.datasets.succession import are_alike, step_text
from pipeline.datasets.views import Selection, pick_cells
from pipeline.errors import DataError
from pipeline.evaluation.by_place.assessment import assess
from pipeline.evaluation.by_place.records import Fold, Record, Records, Variables, spread_over, stride_for, years_text
from pipeline.evaluation.comparison import excerpt, quietly
from pipeline.evaluation.cross_validation import OutOfFold, baseline_by_place, final_model
from pipeline.evaluation.results import Compared, PlaceResult
from pipeline.metrics.bootstrap import FEWEST_BLOCKS
from pipeline.models.families import FAMILIES
from pipeline.models.model_file import ModelFile
from pipeline.models.protocols import Translator
from pipeline.models.translation.local.translator import LocalTranslator

YEAR_LENGTHS = {"standard": 365.2425, "noleap": 365, "all_leap": 366, "360_day": 360}


def score_by_place(
    model: ModelFile,
    translator: Translator,
    store: Store,
    scenario: Path | None,
    usage: TranslationConfig,
    config: EvaluationConfig,
) -> tuple[PlaceResult, xr.Dataset] | None:
    """`translator` stands for the model. None if the store's sides are not records of the same places."""
    try:
        years = HeldOutYears(store, places_to_score(store), usage, config.test_steps)
        with Store(scenario) if scenario else nullcontext() as future:
            return assess(*years.records(model, translator, future), config)
    except NoPlaces as reason:
        if scenario:
            raise DataError(f"--scenario: its change cannot be mapped, because {reason}. Leave it out.") from None
        if config.indices:
            raise DataError(f"--indices: they cannot be computed, because {reason}. Leave it out.") from None
        return None


def places_to_score(store: Store) -> Places:
    """Also for a model that pools, since that is where single cells go wrong. Raises NoPlaces."""
    asked = copy.copy(store)
    asked.by_place = "yes" if store.by_place == "yes" else "auto"
    places = find_places(asked)
    if any(len(np.unique(year_numbers(store.source(domain, WHOLE).timeline))) < 2 for domain in store.domains):
        raise NoPlaces("a side has a single year")
    return places


@dataclass(frozen=True)
class HeldOutYears:
    store: Store
    places: Places
    config: TranslationConfig
    most_steps: int | None

    def records(self, model: ModelFile, translator: Translator, scenario: Store | None) -> tuple[Records, Compared]:
        store, (own, other) = self.store, self.config.direction.split("2")
        is_quantile_mapping = FAMILIES[model.family].recipe is None
        translators: dict[str, Translator | None] = {"identity": None}
        if not (is_quantile_mapping and isinstance(model.translator, LocalTranslator)):
            translators["quantile"] = baseline_by_place(store, self.places, translator)
        translators["model"] = translator
        finals = {key: by and final_model(by) for key, by in translators.items()}

        is_cross_validated = isinstance(translator, OutOfFold)
        too_few = min(len(np.unique(self._years(domain, "test"))) for domain in store.domains) < FEWEST_BLOCKS
        tested: Split = ("validation", "test") if too_few else "test"
        learned = store.learned if is_cross_validated else "train"
        longest = max(
            each.source(domain, WHOLE).shape[0]
            for each, domain in ((store, other), (store, own), (scenario or store, own))
        )
        stride = stride_for(longest, len(store.schema.names), *self.places.cells[own].shape)

        def record(source: Store, domain: str, by: Translator | None = None) -> Record:
            cells = self.places.cells[domain][::stride, ::stride]
            return record_of(source.source(domain, WHOLE), None, cells, by, self.config)

        if scenario:
            self._check_scenario(scenario, own)
        # The record is adjusted in one piece, as a user does it, and the scored years are cut from the result.
        whole, observed = {key: record(store, own, by) for key, by in finals.items()}, record(store, other)
        unseen = whole | {key: record(store, own, by) for key, by in translators.items() if by is not finals[key]}

        def fold(scored: Split, others: Split) -> Fold:
            given, wanted = (self._limited(domain, scored) for domain in (own, other))
            rest = observed.take(store.source(other, others).steps)
            # By their steps, since a split that pools holds parts of years.
            as_many = spread_over(rest.years, max(1, round(len(rest.years) * len(wanted) / len(rest.days))))
            series = {key: each.take(given) for key, each in unseen.items()} | {"reference": observed.take(wanted)}
            return Fold(series, rest.of_years(as_many))

        folds = [fold(*FOLDS), fold(*FOLDS[::-1])] if is_cross_validated else [fold(tested, "train")]
        stations = np.array(station_names(store.schema.resolution))
        records = Records(
            Variables({variable.name: variable.units for variable in store.schema.variables}),
            None if self.places.positions is None else self.places.positions[:, ::stride, ::stride],
            stride,
            folds,
            whole | {"reference": observed},
            {
                "identity": np.unique(whole["identity"].year[store.source(own, learned).steps]),
                "reference": np.unique(observed.year[store.source(other, learned).steps]),
            },
            {key: record(scenario, own, by) for key, by in finals.items() if scenario},
            stations[self.places.cells["obs"][::stride, ::stride]] if len(stations) else None,
        )
        subject = "the network" if not is_quantile_mapping else "pooled quantile mapping"
        labels = {"identity": f"raw {own}", "quantile": "quantile mapping", "model": subject}
        if "quantile" not in translators:
            labels = {"identity": f"raw {own}", "model": "quantile mapping"}
        years, *second = (years_text(each.reference.years) for each in folds)
        if is_cross_validated:
            others = "the other fold"
            scored_years = (
                f"The years are scored in two folds: ({years}) and ({second[0]}). Each fold is adjusted by a model"
                " fitted to the other alone, and their errors are averaged. The final model has learned from both."
            )
        else:
            others = "the training split"
            scored_years = (
                f"The scores are of the {'validation and test splits' if too_few else 'test split'}, in {years}."
                " The model that is scored has not learned from those."
            )
        origins = {
            "identity": f"{store.files[own]}." + (f" Its scenario is {scenario.files[own]}." if scenario else ""),
            "reference": f"{store.files[other]}, in the scored years.",
            "floor": f"{store.files[other]}, in {others}.",
            "quantile": f"By cell and season, fitted to {others}.",
        }
        borrowed = (
            f"The test split has under {FEWEST_BLOCKS} years, so the validation years are scored too. If they chose"
            " this model, as in a sweep, the scores flatter it. Hold out more years to avoid that."
        )
        labels |= {"floor": f"other {other}", "reference": other}
        cautions = [borrowed] if too_few and not is_cross_validated else []
        return records, Compared(
            labels=labels, origins=origins, scored_years=scored_years, held_out=True, cautions=cautions, methods={}
        )

    def _years(self, domain: str, split: Split) -> np.ndarray:
        return year_numbers(self.store.source(domain, WHOLE).timeline)[self.store.source(domain, split).steps]

    def _limited(self, domain: str, split: Split) -> np.ndarray:
        source = self.store.source(domain, split)
        return source.steps[excerpt(source, self._years(domain, split), self.most_steps).steps]

    def _check_scenario(self, scenario: Store, domain: str) -> None:
        past, future = (each.source(domain, WHOLE) for each in (self.store, scenario))
        files = f"{scenario.files[domain]}: the scenario"
        if scenario.schema.variables != self.store.schema.variables:
            raise DataError(f"{files} needs {', '.join(self.store.schema.names)}. Give its files of each.")
        here, there = past.provenance.positions, future.provenance.positions
        if past.shape[1:] != future.shape[1:] or not (
            here is None or there is None or np.allclose(here, there, atol=1e-3, equal_nan=True)
        ):
            raise DataError(f"{files} is on other cells than {self.store.files[domain]}. Give a run on the same grid.")
        if not are_alike(step := self.store.time_step(domain), scenario.time_step(domain)):
            raise DataError(f"{files} needs dates, in steps of {step_text(step)} as {self.store.files[domain]} has.")


def record_of(
    whole: Source, steps: np.ndarray | None, cells: np.ndarray, by: Translator | None, config: TranslationConfig
) -> Record:
    steps = np.arange(whole.shape[0]) if steps is None else steps
    source = Selection(whole, steps)
    if by is None:
        stream: Iterable[np.ndarray] = (fields.values for fields in batches(source))
    else:
        stream = (values for _, values in quietly(by.translate(source, config)))
    maps = np.concatenate([pick_cells(values, cells) for values in stream])
    calendar, years = calendar_and_years(whole.timeline)
    return Record(maps, source.timeline.days, whole.timeline.months()[steps], years[steps], calendar)


def calendar_and_years(timeline: Timeline) -> tuple[str, np.ndarray]:
    """A store has no calendar, but only in the right one do its days since 1970 agree with its seasons."""
    years = timeline.years()
    passed = years - 1970 + timeline.season
    calendar = min(YEAR_LENGTHS, key=lambda name: np.abs(timeline.days / YEAR_LENGTHS[name] - passed).mean())
    numbers = year_numbers(timeline)
    # A winter belongs to the year of its January.
    return calendar, numbers + int((years - numbers).max())
