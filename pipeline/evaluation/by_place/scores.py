"""Each series' error in each statistic, with intervals from resampling whole years."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from pipeline.datasets.places import NoPlaces
from pipeline.evaluation.by_place.extremes import RETURN_PERIODS, Extremes, mean_of_steps
from pipeline.evaluation.by_place.indicators import Indicator
from pipeline.evaluation.by_place.indices import COMPLETE, INDICES, mean_over_years, yearly_indices
from pipeline.evaluation.by_place.records import Fold, Record, Records, halves
from pipeline.evaluation.by_place.statistics import (
    FEWEST_VALUES,
    HIGH,
    Layout,
    Measured,
    Statistics,
    anomalies,
    correlation,
    quantiles,
    rank_anomalies,
    repeated_steps,
    seasonal_means,
)
from pipeline.evaluation.results import Estimate, Estimates, ScoreGroup
from pipeline.metrics.bootstrap import FEWEST_BLOCKS, half_width, resamples
from pipeline.metrics.distances import mean_of_defined, ratio

RESAMPLED_VALUES = 2**18  # of a variable; the intervals of quantiles come from so many
LEAST_RATIO = 0.5  # of the floor: on held-out years, an error further below it is luck
YEARS_FOR_EXTREMES = 10  # with fewer scored years, extremes are taken from all
NEGLIGIBLE = {"extremes": 0.05, "years": 0.01}  # the least floor of a group, as a share of what is observed
DRY_CLIMATE = 0.01  # mm, below which a change in % means nothing

Draw = Mapping[int, np.ndarray]  # how often each year counts, by number of years
Errors = dict[str, dict[str, float]]  # by series, then by score
Measure = Callable[[np.ndarray, int], Measured]  # of a weight for each year, in every so many cells


@dataclass(frozen=True)
class Kind:
    title: str  # with a place for the variable
    group: ScoreGroup
    units: str | None = None  # None for the variable's own
    squared: bool = True  # an RMS over cells and seasons, and not a mean of absolute errors
    summarised: bool = True
    negligible: float = 0.0  # the least that a floor counts as: with few cells it can be near zero by chance


KINDS = {
    "cell": Kind("the distribution of {}", "marginals", squared=False),
    "mean": Kind("the mean of {}", "marginals"),
    "high": Kind("the 98th percentile of {}", "marginals"),
    "low": Kind("the 2nd percentile of {}", "marginals", summarised=False),
    "wet": Kind("the wet share of {}", "marginals", "1"),
    "annual": Kind("the annual cycle of {}", "marginals", summarised=False),
    "daily": Kind("the daily cycle of {}", "marginals", summarised=False),
    "space": Kind("the correlation of {} between cells", "dependence", "1", squared=False, negligible=0.02),
    "grain": Kind("the fine structure of {}", "dependence", "1", squared=False, negligible=0.05),
    "lag": Kind("the persistence of {}", "dependence", "1", squared=False, negligible=0.02),
    "dry": Kind("dry spells of {}", "dependence", "steps", negligible=0.15),
    "wet_spell": Kind("wet spells of {}", "dependence", "steps", summarised=False),
    "high_spell": Kind("spells of high {}", "dependence", "steps", summarised=False),
    "cross": Kind("the correlation between variables", "dependence", "1", squared=False, negligible=0.02),
    "compound": Kind("the compound event", "dependence", "1", summarised=False),
    "maximum": Kind("the yearly maximum of {}", "extremes"),
    "minimum": Kind("the yearly minimum of {}", "extremes"),
    "rx1day": Kind("the wettest day of a year", "extremes", "mm"),
    "rx5day": Kind("the wettest five days of a year", "extremes", "mm"),
    **{f"return_{n}": Kind(f"the {n}-year rain", "extremes", "mm") for n in RETURN_PERIODS},
    "variability": Kind("the variability of {} from year to year", "years", summarised=False),
    "training": Kind("the mean of {} in the training years", "years", summarised=False),
    **{key: Kind(index.title, "indices", index.units, summarised=False) for key, index in INDICES.items()},
    "indicator": Kind("{}", "indices", summarised=False),
    "signal": Kind("the change of the mean of {}", "signal", summarised=False),
    "signal_high": Kind("the change of the 98th percentile of {}", "signal", summarised=False),
    "kept": Kind("the area mean of {}", "weather", "1", summarised=False),
    "local": Kind("{} in single cells", "weather", "1", summarised=False),
}
SUMMARIES = ("marginals", "dependence", "extremes")


def kind_of(key: str) -> Kind:
    return KINDS[key.partition("/")[0]]


class EveryYearOnce(dict[int, np.ndarray]):
    def __missing__(self, years: int) -> np.ndarray:
        return np.ones(years, dtype=int)


class Sample:
    """Some statistics of all series in some years. One floor record is other years, and two are halves of these."""

    def __init__(
        self, series: Mapping[str, Record], floor: Sequence[Record], measure: Callable[[Record], Measure]
    ) -> None:
        self.series = series
        self._series = {key: (len(each.years), measure(each)) for key, each in series.items()}
        self._floor = [(len(each.years), measure(each)) for each in floor]
        self.year_counts = {years for years, _ in (*self._series.values(), *self._floor)}

    def __call__(self, draw: Draw, every: int) -> dict[str, Measured]:
        found = {key: measure(draw[years], every) for key, (years, measure) in self._series.items()}
        floor, *other_half = (measure(draw[years], every) for years, measure in self._floor)
        for half in other_half:
            # Two halves differ √2 times as much by chance as two samples of the whole's length.
            floor = {key: value + (floor[key] - half[key]) / np.sqrt(2) for key, value in found["reference"].items()}
        return found | {"floor": floor}


class Scoring:
    """Each fold is scored against its own observations, and the errors are averaged.

    Taken together, the folds would hide errors, because those of one are the opposite of those of the other.
    Unless `in_full`, only the distributions, the dependence and the weather are scored.
    """

    def __init__(self, records: Records, indicators: Sequence[Indicator] = (), in_full: bool = True) -> None:
        latitudes = None if records.positions is None else records.positions[0]
        self.records, self.indicators, self.indicator_units = records, indicators, dict[str, str]()
        self.layout = Layout(records.variables, _shared_cells(records), records.reference, latitudes)
        statistics = partial(Statistics, layout=self.layout)
        self.samples = {"scored": [Sample(fold.series, fold.floor, statistics) for fold in records.folds]}
        self.extremes_are_held_out = True
        if in_full:
            self.samples["indices"] = [Sample(fold.series, fold.floor, self._indices) for fold in records.folds]
            self.samples["extremes"] = self._extremes()
        if in_full and records.training:
            learned = records.of_whole(records.training["identity"], records.training["reference"])
            if len(learned["reference"].years) >= 2:
                self.samples["training"] = [Sample(learned, halves(learned["reference"]), self._training_means)]
        self._weather = [
            {
                key: kept_weather(self.layout, fold.series["identity"], each)
                for key, each in fold.series.items()
                if key not in ("identity", "reference")
            }
            for fold in records.folds
        ]
        self._year_counts = {n for samples in self.samples.values() for each in samples for n in each.year_counts}
        self._year_counts |= {len(each.years) for pair in records.scenario.values() for each in pair}

    @cached_property
    def parts(self) -> list[dict[str, Measured]]:
        """What each sample measures, by series, with each year counted once. The folds of "scored" come first."""
        return self._parts(EveryYearOnce(), every=1)

    @cached_property
    def measured(self) -> dict[str, Measured]:
        """By series, the mean over folds. The floor is that of one fold, since their mean is the reference."""
        return {
            series: {
                key: each[0] if series == "floor" else mean_of_steps(np.stack(each)) for key, each in by_key.items()
            }
            for series, by_key in _gathered(self.parts).items()
        }

    @property
    def years(self) -> int:
        """Of the shortest fold."""
        return min(len(each.years) for fold in self.records.folds for each in fold.series.values())

    def series_of(self, sample: str) -> dict[str, Record]:
        """The records behind a kind of sample, in all their folds."""
        samples = self.samples[sample]
        return self.records.scored if len(samples) > 1 else dict(samples[0].series)

    def draws(self, count: int) -> Iterator[Draw]:
        return resamples(list(self._year_counts), count)

    def summaries(self, draw: Draw, least_ratio: float = LEAST_RATIO) -> Errors:
        """Every error, and their summaries. The floor is always that of all years."""
        every = -(-len(self.records.reference.days) * int(self.layout.cells.sum()) // RESAMPLED_VALUES)
        parts = self.parts if isinstance(draw, EveryYearOnce) else self._parts(draw, every)
        # In years that a method has seen, it gets below the floor by fitting their chance, which earns nothing.
        least = dict.fromkeys(SUMMARIES, least_ratio) | ({} if self.extremes_are_held_out else {"extremes": 1.0})
        return _with_summaries(_mean_errors(parts), self.floors, least)

    @cached_property
    def floors(self) -> dict[str, float]:
        """The floor's errors, raised where they are negligible."""
        errors = _mean_errors(self.parts)["floor"]
        return {key: float(np.maximum(error, self._negligible(key))) for key, error in errors.items()}

    def estimates(self, count: int, confidence: float, least_ratio: float) -> Estimates:
        """By series or difference, then by score. An error counts in a summary as at least `least_ratio` floors."""
        values = _flat(self.summaries(EveryYearOnce(), least_ratio))
        widths = np.full(len(values), np.nan)
        if self.years >= FEWEST_BLOCKS:
            replicates = (_flat(self.summaries(draw, least_ratio)) for draw in self.draws(count))
            table = np.array([[each[key] for key in values] for each in replicates])
            widths = half_width(table, self.years, confidence)
        found: Estimates = {}
        for ((series, key), value), width in zip(values.items(), widths, strict=True):
            is_correlation = key.startswith(("kept/", "local/"))
            limits = (-np.inf, np.inf) if " - " in series else (-1, 1) if is_correlation else (0, np.inf)
            found.setdefault(series, {})[key] = Estimate(
                value, *np.clip([value - width, value + width], *limits).tolist()
            )
        return found

    def _negligible(self, key: str) -> float:
        if (kind := kind_of(key)).group not in NEGLIGIBLE:
            return kind.negligible
        if name := key.partition("/")[2]:
            size = mean_of_defined(np.nanstd(self.layout.values(self.records.reference, name), axis=0))
        else:
            size = mean_of_defined(self.measured["reference"][key])
        return NEGLIGIBLE[kind.group] * size

    def _indices(self, record: Record) -> Measure:
        yearly = yearly_indices(record, self.layout)
        observed = self.records.whole.get("reference", self.records.reference)
        for each in self.indicators:
            yearly[each.key], self.indicator_units[each.key] = each.yearly(record, self.layout, observed)
        return lambda weights, _: mean_over_years(yearly, weights)

    def _extremes(self) -> list[Sample]:
        """Of each fold if it has enough years, and otherwise of all years together."""
        records, whole = self.records, self.records.whole
        folds, shortest = (
            records.folds,
            min((fold.reference for fold in records.folds), key=lambda each: len(each.days)),
        )
        if whole:
            fullest = np.unique(whole["reference"].year, return_counts=True)[1].max()
            is_enough = len(shortest.years) >= YEARS_FOR_EXTREMES <= len(shortest.days) / (COMPLETE * fullest)
            longer = (
                records.scored
                if len(folds) > 1
                else records.of_whole(whole["identity"].years, whole["reference"].years)
            )
            if not is_enough and len(longer["reference"].days) > len(shortest.days):
                folds, shortest, self.extremes_are_held_out = [Fold(longer, None)], longer["reference"], False
        layout = replace(self.layout, reference=shortest)

        def measure(record: Record) -> Measure:
            extremes = Extremes(record, layout)
            return lambda weights, _: extremes(weights)

        return [Sample(fold.series, fold.floor, measure) for fold in folds]

    def _training_means(self, record: Record) -> Measure:
        means = {name: seasonal_means(record, self.layout, name) for name in self.layout.variables.names}
        return lambda weights, _: {f"training/{name}": mean(weights) for name, mean in means.items()}

    def _parts(self, draw: Draw, every: int) -> list[dict[str, Measured]]:
        is_resample = not isinstance(draw, EveryYearOnce)
        return [
            *(sample(draw, every) for samples in self.samples.values() for sample in samples),
            *({key: kept(draw) for key, kept in fold.items()} for fold in self._weather),
            {key: self._change(*periods, draw, is_resample) for key, periods in self.records.scenario.items()},
        ]

    def _change(self, past: Record, future: Record, draw: Draw, is_resample: bool) -> Measured:
        """In % for rain."""
        found: Measured = {}
        for name in self.records.variables.names:
            every = -(-len(future.days) * int(self.layout.cells.sum()) // RESAMPLED_VALUES) if is_resample else 1
            before, after = (self._climate(each, name, draw, every) for each in (past, future))
            relative = 100 * (ratio(after, np.where(before > DRY_CLIMATE, before, 0)) - 1)
            change = relative if self.records.variables.is_rain(name) else after - before
            found |= {f"signal/{name}": change[0], f"signal_high/{name}": change[1]}
        return found

    def _climate(self, record: Record, name: str, draw: Draw, every: int) -> np.ndarray:
        rows, columns = (index[::every] for index in np.nonzero(self.layout.cells))
        values = record.maps[:, self.records.variables.names.index(name), rows, columns]
        values = values[repeated_steps(record, draw[len(record.years)])]
        mean = ratio(np.nansum(values, axis=0, dtype="f8"), np.isfinite(values).sum(axis=0))
        return np.stack([mean, quantiles(values, np.array([HIGH]))[0]])


def kept_weather(layout: Layout, given: Record, made: Record) -> Callable[[Draw], Measured]:
    """How closely a translation follows the weather of its input."""
    statistics = {}
    for name in layout.variables.names:
        both = [layout.values(each, name) for each in (given, made)]
        unusual = (anomalies(made, values) for values in both)
        area = (ratio(np.nansum(x, axis=1), np.isfinite(x).sum(axis=1))[:, None] for x in unusual)
        statistics[f"kept/{name}"] = correlation(made, *area)
        statistics[f"local/{name}"] = correlation(made, *(rank_anomalies(made, values) for values in both))
    return lambda draw: {key: statistic(draw[len(made.years)]) for key, statistic in statistics.items()}


def filled_cells(record: Record) -> np.ndarray:
    """(y, x): whether a cell has enough values of every variable."""
    return (np.isfinite(record.maps).sum(axis=0) >= FEWEST_VALUES).all(axis=0)


def _shared_cells(records: Records) -> np.ndarray:
    cells = np.logical_and.reduce([filled_cells(each) for fold in records.folds for each in fold.series.values()])
    if not cells.any():
        raise NoPlaces(f"no cell has {FEWEST_VALUES} values of every variable in all the fields that are compared")
    return cells


def _gathered(parts: Iterable[Mapping[str, Mapping[str, Any]]]) -> dict[str, dict[str, list[Any]]]:
    """By series and key, the values of those parts that have one."""
    found: dict[str, dict[str, list[Any]]] = {}
    for part in parts:
        for series, own in part.items():
            for key, value in own.items():
                found.setdefault(series, {}).setdefault(key, []).append(value)
    return found


def _mean_errors(parts: Iterable[Mapping[str, Measured]]) -> Errors:
    gathered = _gathered(map(_errors, parts))
    return {series: {key: sum(each) / len(each) for key, each in own.items()} for series, own in gathered.items()}


def _errors(measured: Mapping[str, Measured]) -> Errors:
    """The change should be the input's, and all else the reference's. The weather that is kept is no error."""
    errors: Errors = {series: {} for series in measured if series != "reference"}
    for series, own in errors.items():
        for key, values in measured[series].items():
            if (kind := kind_of(key)).group == "weather":
                own[key] = mean_of_defined(values)
                continue
            error = np.abs(values - measured["identity" if kind.group == "signal" else "reference"][key])
            own[key] = np.sqrt(mean_of_defined(error**2)) if kind.squared else mean_of_defined(error)
    return errors


def _with_summaries(errors: Errors, floors: Mapping[str, float], least_ratios: Mapping[str, float]) -> Errors:
    """Geometric means of error over floor, the worst such ratio in the training years, and each model's differences."""
    for own in (found := {series: dict(each) for series, each in errors.items()}).values():
        ratios = {key: own[key] / floor for key, floor in floors.items() if floor > 0}
        for group in SUMMARIES:
            parts = [x for key, x in ratios.items() if kind_of(key).summarised and kind_of(key).group == group]
            own[group] = np.exp(mean_of_defined(np.log(np.maximum(parts, least_ratios[group]))))
        own["training"] = np.fmax.reduce(
            [x for key, x in ratios.items() if key.startswith("training/")], initial=np.nan
        )
        own["overall"] = np.exp(mean_of_defined(np.log([own[group] for group in SUMMARIES])))
    references = [series for series in ("identity", "quantile", "floor") if series in errors]
    return found | {
        f"{model} - {other}": {key: found[model][key] - x for key, x in found[other].items() if key in found[model]}
        for model in errors
        if model not in references
        for other in references
    }


def _flat(errors: Errors) -> dict[tuple[str, str], float]:
    return {(series, key): float(value) for series, own in errors.items() for key, value in own.items()}
