"""The records on which a model is scored by place: the two folds of its store, or its held-out years."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipeline.config.translation import TranslationConfig
from pipeline.datasets.io.observed import station_names
from pipeline.datasets.places import NoPlaces, Places, find_places
from pipeline.datasets.source import Source, Timeline
from pipeline.datasets.splits import FOLDS, year_numbers
from pipeline.datasets.store import WHOLE, Split, Store
from pipeline.datasets.succession import are_alike, step_text
from pipeline.datasets.views import Selection, pick_cells
from pipeline.errors import DataError
from pipeline.evaluation.bootstrap import FEWEST_BLOCKS
from pipeline.evaluation.comparisons.folds import ComparedRecords, Fold, stride_for, years_text
from pipeline.evaluation.cross_validation import OutOfFold, final_model
from pipeline.evaluation.excerpts import quietly, spread_over, unadjusted
from pipeline.evaluation.results import SeriesDescription
from pipeline.evaluation.statistics.record import PlaceRecord, Variables
from pipeline.models.protocols import Translator

YEAR_LENGTHS = {"standard": 365.2425, "noleap": 365, "all_leap": 366, "360_day": 360}
BOTH_FOLDS = FOLDS, FOLDS[::-1]
_VALIDATION_IS_SCORED = (
    f"The test split has under {FEWEST_BLOCKS} years, so the validation years are scored too. If they chose this"
    " model, as in a sweep, the scores flatter it. Hold out more years to avoid that."
)

ScoredSplits = Sequence[Sequence[Split]]  # for each fold, the split that is scored and the one that gives its floor


class StoreRecords:
    """Reads a store as records of the cells that are scored. Raises NoPlaces if it has no such cells."""

    def __init__(self, store: Store, usage: TranslationConfig, scenario: Store | None = None) -> None:
        self.store, self.usage, self.places = store, usage, places_to_score(store)
        self.own, self.other = usage.direction.split("2")
        sides = (store, self.own), (store, self.other), (scenario or store, self.own)
        longest = max(each.source(domain, WHOLE).shape[0] for each, domain in sides)
        self._stride = stride_for(longest, len(store.schema.names), *self.places.grid)

    def record(
        self, domain: str, by: Translator | None, steps: np.ndarray | None = None, whole: Source | None = None
    ) -> PlaceRecord:
        """A domain's steps as they are, or adjusted `by` a model in one piece. `whole` takes the domain's place."""
        whole = whole or self.store.source(domain, WHOLE)
        steps = np.arange(whole.shape[0]) if steps is None else steps
        source, cells = Selection(whole, steps), self._thinned(self.places.cells[domain])
        stream = quietly(by.translate(source, self.usage)) if by else unadjusted(source)
        maps = np.concatenate([pick_cells(values, cells) for _, values in stream])
        calendar, years = calendar_and_years(whole.timeline)
        return PlaceRecord(maps, source.timeline.days, whole.timeline.months()[steps], years[steps], calendar)

    def years(self, domain: str, split: Split) -> np.ndarray:
        """The year of each step of a split."""
        return calendar_and_years(self.store.source(domain, WHOLE).timeline)[1][self.store.source(domain, split).steps]

    def steps(self, domain: str, split: Split, most_steps: int | None) -> np.ndarray:
        """About `most_steps` steps of a split, in whole years, since a part of a year would lack seasons."""
        steps, years = self.store.source(domain, split).steps, self.years(domain, split)
        count = max(1, round(len(np.unique(years)) * (most_steps or len(steps)) / len(steps)))
        return steps[np.isin(years, spread_over(np.unique(years), count))]

    def compared(
        self, adjusted: Mapping[str, PlaceRecord], steps: np.ndarray, splits: ScoredSplits, most_steps: int | None
    ) -> ComparedRecords:
        """Cut the folds from records that hold these `steps` of the input, and set the observations beside them."""
        folds = []
        for scored, others in splits:
            given = steps.searchsorted(self.steps(self.own, scored, most_steps))
            reference = self.record(self.other, None, self.steps(self.other, scored, most_steps))
            floor = self.record(self.other, None, self.steps(self.other, others, len(reference.days)))
            folds.append(
                Fold({key: each.take(given) for key, each in adjusted.items()} | {"reference": reference}, floor)
            )
        schema, positions = self.store.schema, self.places.positions
        stations = np.array(station_names(schema.resolution))
        return ComparedRecords(
            Variables({variable.name: variable.units for variable in schema.variables}),
            None if positions is None else self._thinned(positions),
            stations[self._thinned(self.places.cells["obs"])] if len(stations) else None,
            self._stride,
            folds,
        )

    def _thinned(self, maps: np.ndarray) -> np.ndarray:
        return maps[..., :: self._stride, :: self._stride]


def places_to_score(store: Store) -> Places:
    """The places of a store, even if its model pools them, since that is where cells go wrong. Raises NoPlaces."""
    asked = copy.copy(store)
    asked.by_place = "yes" if store.by_place == "yes" else "auto"
    places = find_places(asked)
    if any(len(np.unique(year_numbers(store.source(domain, WHOLE).timeline))) < 2 for domain in store.domains):
        raise NoPlaces("a side has a single year")
    return places


def records_of_model(
    store: Store,
    models: Mapping[str, Translator],
    labels: Mapping[str, str],
    usage: TranslationConfig,
    scenario_path: Path | None,
    most_steps: int | None,
) -> tuple[ComparedRecords, SeriesDescription]:
    """All that a report compares. `models` and `labels` are by series. Raises NoPlaces."""
    with Store(scenario_path) if scenario_path else nullcontext() as scenario:
        reader = StoreRecords(store, usage, scenario)
        own, other = reader.own, reader.other
        finals = {"identity": None} | {key: final_model(each) for key, each in models.items()}
        future, of_scenario = {}, ""
        if scenario:
            _check_scenario(store, scenario, own)
            future = {key: reader.record(own, by, whole=scenario.source(own, WHOLE)) for key, by in finals.items()}
            of_scenario = f" Its scenario is {scenario.files[own]}."
    # The record is adjusted in one piece, as a user does it, and the scored years are cut from the result.
    whole = {key: reader.record(own, by) for key, by in finals.items()}
    unseen = whole | {key: reader.record(own, by) for key, by in models.items() if isinstance(by, OutOfFold)}
    in_folds = isinstance(models["model"], OutOfFold)
    too_few = min(len(np.unique(reader.years(domain, "test"))) for domain in store.domains) < FEWEST_BLOCKS
    splits = BOTH_FOLDS if in_folds else [(("validation", "test") if too_few else "test", "train")]
    own_years, observed_years = (
        reader.years(domain, store.learned if in_folds else "train") for domain in (own, other)
    )
    records = replace(
        reader.compared(unseen, np.arange(len(whole["identity"].days)), splits, most_steps),
        whole=whole | {"reference": reader.record(other, None)},
        training_years=(np.unique(own_years), np.unique(observed_years)),
        future=future,
    )
    years = [years_text(fold.reference.years) for fold in records.folds]
    if in_folds:
        scored_years = (
            f"The years are scored in two folds: ({years[0]}) and ({years[1]}). Each fold is adjusted by a model fitted"
            " to the other alone, and their errors are averaged. The final model has learned from both."
        )
    else:
        scored_years = (
            f"The scores are of the {'validation and test splits' if too_few else 'test split'}, in {years[0]}."
            " The model that is scored has not learned from those."
        )
    others = "the other fold" if in_folds else "the training split"
    return records, SeriesDescription(
        labels={"identity": f"raw {own}", **labels, "floor": f"other {other}", "reference": other},
        origins={
            "identity": f"{store.files[own]}.{of_scenario}",
            "quantile": f"By cell and season, fitted to {others}.",
            "floor": f"{store.files[other]}, in {others}.",
            "reference": f"{store.files[other]}, in the scored years.",
        },
        scored_years=scored_years,
        held_out=True,
        cautions=[_VALIDATION_IS_SCORED] if too_few and not in_folds else [],
        methods={},
    )


def calendar_and_years(timeline: Timeline) -> tuple[str, np.ndarray]:
    """A timeline's calendar and each step's year. Only in the right calendar do its days agree with its seasons."""
    years = timeline.years()
    passed = years - 1970 + timeline.season
    calendar = min(YEAR_LENGTHS, key=lambda name: np.abs(timeline.days / YEAR_LENGTHS[name] - passed).mean())
    numbers = year_numbers(timeline)
    return calendar, numbers + int((years - numbers).max())  # a winter belongs to the year of its January


def _check_scenario(store: Store, scenario: Store, domain: str) -> None:
    past, future = (each.source(domain, WHOLE) for each in (store, scenario))
    files = f"{scenario.files[domain]}: the scenario"
    if scenario.schema.variables != store.schema.variables:
        raise DataError(f"{files} needs {', '.join(store.schema.names)}. Give its files of each.")
    here, there = past.provenance.positions, future.provenance.positions
    if past.shape[1:] != future.shape[1:] or not (
        here is None or there is None or np.allclose(here, there, atol=1e-3, equal_nan=True)
    ):
        raise DataError(f"{files} is on other cells than {store.files[domain]}. Give a run on the same grid.")
    if not are_alike(step := store.time_step(domain), scenario.time_step(domain)):
        raise DataError(f"{files} needs dates, in steps of {step_text(step)} as {store.files[domain]} has.")
