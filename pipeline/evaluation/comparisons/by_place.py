"""Each series' error in each statistic by place, and the summaries of those errors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from pipeline.datasets.places import NoPlaces
from pipeline.evaluation.bootstrap import ORIGINAL, SeriesScores, difference
from pipeline.evaluation.comparisons.folds import ComparedRecords, Fold
from pipeline.evaluation.comparisons.kinds import SUMMARIES, kind_of
from pipeline.evaluation.statistics.extremes import extremes
from pipeline.evaluation.statistics.indicators import XclimIndicator
from pipeline.evaluation.statistics.indices import COMPLETE, mean_over_years, yearly_indices
from pipeline.evaluation.statistics.record import (
    FEWEST_VALUES,
    Measure,
    PlaceRecord,
    ScoredCells,
    Statistics,
    mean_of_steps,
)
from pipeline.evaluation.statistics.weather import climate_change, kept_weather, training_means, weather_statistics
from pipeline.metrics.distances import mean_of_defined

LEAST_RATIO = 0.5  # of the floor: on held-out years, an error further below it is luck
YEARS_FOR_EXTREMES = 10  # if a fold has fewer, extremes are taken from all years together
NEGLIGIBLE = {"extremes": 0.05, "years": 0.01}  # the least floor of a group, as a share of what is observed

SeriesStatistics = dict[str, Statistics]
SeriesMeasure = Callable[[int], SeriesStatistics]  # takes the number of a resample of years
T = TypeVar("T")


class PlaceScoring:
    """Each fold is scored against its own observations, and the errors are averaged.

    Taken together, the folds would hide errors, because those of one are the opposite of those of the other.
    Of records without `whole`, only the distributions, the dependence and the weather that is kept are scored.
    """

    def __init__(self, records: ComparedRecords, indicators: Sequence[XclimIndicator] = ()) -> None:
        self.records = records = records.in_shared_months()
        self.indicators, self.indicator_units = indicators, dict[str, str]()
        self.cells = cells = _shared_cells(records)
        self.extreme_folds = _folds_for_extremes(records)
        self.training: Fold | None = None
        self._measures = [_measured(fold, cells, weather_statistics) for fold in records.folds]
        self._measures += [_kept_weather(fold, cells) for fold in records.folds]
        if not records.whole:
            return
        self._measures += [_measured(fold, cells, self._indices) for fold in records.folds]
        shortest = min((fold.reference for fold in self.extreme_folds), key=lambda each: len(each.days))
        self._measures += [_measured(fold, replace(cells, reference=shortest), extremes) for fold in self.extreme_folds]
        changes = {key: climate_change(past, future, cells) for key, (past, future) in records.scenario.items()}
        self._measures.append(_together(changes))
        learned = records.training_years and Fold(records.of_whole(*records.training_years))
        if learned and len(learned.reference.years) >= 2:
            self.training = learned
            self._measures.append(_measured(learned, cells, training_means))

    @property
    def years(self) -> int:
        """The number of years in the shortest fold."""
        return min(len(each.years) for fold in self.records.folds for each in fold.series.values())

    @property
    def extremes_are_held_out(self) -> bool:
        return self.extreme_folds is self.records.folds

    @property
    def by_fold(self) -> list[SeriesStatistics]:
        """The distributions and the dependence in each fold."""
        return self._original[: len(self.records.folds)]

    @cached_property
    def statistics(self) -> SeriesStatistics:
        """The mean of each statistic over the folds. The floor is one fold's, because its mean is the reference."""
        return {
            series: {key: each[0] if series == "floor" else mean_of_steps(np.stack(each)) for key, each in own.items()}
            for series, own in _gathered(self._original).items()
        }

    def scores(self, resample: int = ORIGINAL, least_ratio: float = LEAST_RATIO) -> SeriesScores:
        """Every error, the summaries and the differences. In a summary, an error is at least `least_ratio` floors."""
        parts = self._original if resample == ORIGINAL else [measure(resample) for measure in self._measures]
        # In years that a method has seen, it gets below the floor by fitting their chance, which earns nothing.
        least = dict.fromkeys(SUMMARIES, least_ratio) | ({} if self.extremes_are_held_out else {"extremes": 1.0})
        scores = {series: own | _summaries(own, self._floors, least) for series, own in _mean_errors(parts).items()}
        references = [series for series in ("identity", "quantile", "floor") if series in scores]
        for model in [series for series in scores if series not in references]:
            for other in references:
                scores |= difference(scores, model, other)
        return scores

    @cached_property
    def _original(self) -> list[SeriesStatistics]:
        return [measure(ORIGINAL) for measure in self._measures]

    @cached_property
    def _floors(self) -> dict[str, float]:
        """The floor's errors in all years, raised where they are negligible."""
        errors = _mean_errors(self._original)["floor"]
        return {key: float(np.maximum(error, self._negligible(key))) for key, error in errors.items()}

    def _negligible(self, key: str) -> float:
        if (kind := kind_of(key)).group not in NEGLIGIBLE:
            return kind.negligible
        if name := key.partition("/")[2]:
            size = np.nanstd(self.cells.values(self.records.reference, name), axis=0)
        else:
            size = self.statistics["reference"][key]
        return NEGLIGIBLE[kind.group] * mean_of_defined(size)

    def _indices(self, record: PlaceRecord, cells: ScoredCells) -> Measure:
        yearly = yearly_indices(record, cells)
        for each in self.indicators:
            yearly[each.key], self.indicator_units[each.key] = each.yearly(
                record, cells, self.records.whole["reference"]
            )
        return mean_over_years(yearly)


def _shared_cells(records: ComparedRecords) -> ScoredCells:
    mask = np.logical_and.reduce([each.filled_cells for fold in records.folds for each in fold.series.values()])
    if not mask.any():
        raise NoPlaces(f"no cell has {FEWEST_VALUES} values of every variable in all the fields that are compared")
    latitudes = None if records.positions is None else records.positions[0]
    return ScoredCells(records.variables, mask, records.reference, latitudes)


def _folds_for_extremes(records: ComparedRecords) -> Sequence[Fold]:
    """The scored folds if each has enough years, and otherwise one fold of all years."""
    if not (whole := records.whole):
        return records.folds
    steps = min(len(fold.reference.days) for fold in records.folds)
    years = min(len(fold.reference.years) for fold in records.folds)
    if min(years, steps / (COMPLETE * whole["reference"].steps_of_fullest_year)) >= YEARS_FOR_EXTREMES:
        return records.folds
    if len(records.folds) > 1:
        return [Fold(records.scored)]
    longer = Fold(records.of_whole(whole["identity"].years, whole["reference"].years))
    return [longer] if len(longer.reference.days) > steps else records.folds


def _together(measures: Mapping[str, Measure]) -> SeriesMeasure:
    return lambda resample: {series: measure(resample) for series, measure in measures.items()}


def _measured(
    fold: Fold, cells: ScoredCells, statistics: Callable[[PlaceRecord, ScoredCells], Measure]
) -> SeriesMeasure:
    """Some statistics of each series of a fold, and of its floor."""
    of_series = _together({series: statistics(record, cells) for series, record in fold.series.items()})
    of_floor = [statistics(record, cells) for record in fold.floor]

    def measure(resample: int) -> SeriesStatistics:
        found, floor = of_series(resample), of_floor[0](resample)
        if len(of_floor) == 2:
            # Two halves differ √2 times as much by chance as two samples of the whole's length.
            half = of_floor[1](resample)
            floor = {key: value + (floor[key] - half[key]) / np.sqrt(2) for key, value in found["reference"].items()}
        return found | {"floor": floor}

    return measure


def _kept_weather(fold: Fold, cells: ScoredCells) -> SeriesMeasure:
    adjusted = (series for series in fold.series if series not in ("identity", "reference"))
    return _together({series: kept_weather(fold.series["identity"], fold.series[series], cells) for series in adjusted})


def _gathered(parts: Iterable[Mapping[str, Mapping[str, T]]]) -> dict[str, dict[str, list[T]]]:
    """By series and key, the values of those parts that have one."""
    found: dict[str, dict[str, list[T]]] = {}
    for part in parts:
        for series, own in part.items():
            for key, value in own.items():
                found.setdefault(series, {}).setdefault(key, []).append(value)
    return found


def _mean_errors(parts: Iterable[SeriesStatistics]) -> SeriesScores:
    errors = _gathered(
        {
            series: {key: _error(part, series, key) for key in own}
            for series, own in part.items()
            if series != "reference"
        }
        for part in parts
    )
    return {series: {key: sum(each) / len(each) for key, each in own.items()} for series, own in errors.items()}


def _error(part: SeriesStatistics, series: str, key: str) -> float:
    """The change of climate should be the input's, and all else the reference's. The kept weather is no error."""
    if (kind := kind_of(key)).group == "weather":
        return mean_of_defined(part[series][key])
    error = np.abs(part[series][key] - part["identity" if kind.group == "signal" else "reference"][key])
    return mean_of_defined(error**2) ** 0.5 if kind.squared else mean_of_defined(error)


def _summaries(
    errors: Mapping[str, float], floors: Mapping[str, float], least: Mapping[str, float]
) -> dict[str, float]:
    """Geometric means of error over floor, and the worst such ratio in the training years."""
    ratios, found = {key: errors[key] / floor for key, floor in floors.items() if floor > 0}, {}
    for group in SUMMARIES:
        parts = [x for key, x in ratios.items() if kind_of(key).summarised and kind_of(key).group == group]
        found[group] = np.exp(mean_of_defined(np.log(np.maximum(parts, least[group]))))
    training = np.fmax.reduce([x for key, x in ratios.items() if key.startswith("training/")], initial=np.nan)
    return found | {"training": training, "overall": np.exp(mean_of_defined(np.log(list(found.values()))))}
