"""The records on which a model is scored by place: the held-out years of its store."""

import copy
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from pipeline.config.evaluation import EvaluationConfig
from pipeline.config.local import LocalConfig
from pipeline.config.translation import TranslationConfig
from pipeline.console import silenced
from pipeline.datasets.io.observed import station_names
from pipeline.datasets.places import NoPlaces, Places, find_places
from pipeline.datasets.source import Source, Timeline, batches
from pipeline.datasets.splits import year_numbers
from pipeline.datasets.store import WHOLE, Store
from pipeline.datasets.succession import are_alike, step_text
from pipeline.datasets.views import Selection, pick_cells
from pipeline.errors import DataError
from pipeline.evaluation.by_place.assessment import assess
from pipeline.evaluation.by_place.records import Record, Records, Variables, spread_over, stride_for
from pipeline.evaluation.comparison import excerpt, quietly
from pipeline.evaluation.results import Compared, PlaceResult
from pipeline.metrics.bootstrap import FEWEST_BLOCKS
from pipeline.models.families import FAMILIES
from pipeline.models.model_file import ModelFile
from pipeline.models.protocols import Translator
from pipeline.models.translation.local.fitting import fit_tables
from pipeline.models.translation.local.translator import LocalTranslator

YEAR_LENGTHS = {"standard": 365.2425, "noleap": 365, "all_leap": 366, "360_day": 360}


def score_by_place(
    model: ModelFile,
    baseline: Translator,
    store: Store,
    scenario: Path | None,
    usage: TranslationConfig,
    config: EvaluationConfig,
) -> tuple[PlaceResult, xr.Dataset] | None:
    """None if the store's sides are not records of the same places."""
    try:
        years = HeldOutYears(store, places_to_score(store), usage, config.test_steps)
        with Store(scenario) if scenario else nullcontext() as future:
            return assess(*years.records(model, baseline, future), config)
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

    def records(self, model: ModelFile, baseline: Translator, scenario: Store | None) -> tuple[Records, Compared]:
        """`baseline` is quantile mapping from the training split. If it pools, it is fitted again by place."""
        store, (own, other) = self.store, self.config.direction.split("2")
        translators: dict[str, Translator | None] = {"identity": None, "quantile": baseline, "model": model.translator}
        is_quantile_mapping = FAMILIES[model.family].recipe is None
        if is_quantile_mapping and isinstance(model.translator, LocalTranslator):
            del translators["quantile"]
        elif not isinstance(baseline, LocalTranslator):
            with silenced("pipeline.models"):
                tables = fit_tables(store, self.places, LocalConfig())
            translators["quantile"] = LocalTranslator(store.transforms, tables)

        too_few = min(len(np.unique(self._years(domain, ("test",)))) for domain in store.domains) < FEWEST_BLOCKS
        splits = ("validation", "test") if too_few else ("test",)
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
        adjusted, observed = {key: record(store, own, by) for key, by in translators.items()}, record(store, other)
        given, wanted = (self._limited(domain, splits) for domain in (own, other))
        training = observed.take(self._steps(other, ("train",)))
        # By their steps, since a split that pools holds parts of years.
        as_many = spread_over(training.years, max(1, round(len(training.years) * len(wanted) / len(training.days))))
        stations = np.array(station_names(store.schema.resolution))
        records = Records(
            Variables({variable.name: variable.units for variable in store.schema.variables}),
            None if self.places.positions is None else self.places.positions[:, ::stride, ::stride],
            stride,
            observed.take(wanted),
            training.of_years(as_many),
            {key: each.take(given) for key, each in adjusted.items()},
            adjusted | {"reference": observed},
            {
                "identity": np.unique(adjusted["identity"].year[self._steps(own, ("train",))]),
                "reference": training.years,
            },
            {key: record(scenario, own, by) for key, by in translators.items() if scenario},
            stations[self.places.cells["obs"][::stride, ::stride]] if len(stations) else None,
        )
        subject = "the network" if not is_quantile_mapping else "pooled quantile mapping"
        labels = {"identity": f"raw {own}", "quantile": "quantile mapping", "model": subject}
        if "quantile" not in translators:
            labels = {"identity": f"raw {own}", "model": "quantile mapping"}
        years_in = f"the {' and '.join(splits)} split{'s' * too_few}"
        origins = {
            "identity": f"{store.files[own]}, in {years_in}.",
            "reference": f"{store.files[other]}, in {years_in}.",
            "floor": f"{store.files[other]}, in the training split.",
            "quantile": "By cell and season, fitted to the training split.",
        }
        if scenario:
            origins["identity"] += f" Its scenario is {scenario.files[own]}."
        borrowed = (
            f"The test split has under {FEWEST_BLOCKS} years, so the validation years are scored too. If they chose"
            " this model, as in a sweep, the scores flatter it. Hold out more years to avoid that."
        )
        labels |= {"floor": f"other {other}", "reference": other}
        return records, Compared(
            labels=labels, origins=origins, held_out=True, cautions=[borrowed] * too_few, methods={}
        )

    def _steps(self, domain: str, splits: Iterable[str]) -> np.ndarray:
        return np.sort(np.concatenate([self.store.source(domain, split).steps for split in splits]))

    def _years(self, domain: str, splits: Iterable[str]) -> np.ndarray:
        return year_numbers(self.store.source(domain, WHOLE).timeline)[self._steps(domain, splits)]

    def _limited(self, domain: str, splits: Iterable[str]) -> np.ndarray:
        steps, whole = self._steps(domain, splits), self.store.source(domain, WHOLE)
        return steps[excerpt(Selection(whole, steps), self._years(domain, splits), self.most_steps).steps]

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
