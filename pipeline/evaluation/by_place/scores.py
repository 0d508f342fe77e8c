"""Each series' error in each statistic, with intervals from resampling whole years."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.datasets.places import NoPlaces
from pipeline.evaluation.by_place.indices import INDICES, RETURN_PERIODS, Indices
from pipeline.evaluation.by_place.records import Record, Records, spread_over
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
)
from pipeline.evaluation.results import Estimate, Estimates, ScoreGroup
from pipeline.metrics.bootstrap import FEWEST_BLOCKS, half_width, resamples
from pipeline.metrics.distances import mean_of_defined, ratio

RESAMPLED_VALUES = 2**18  # of a variable; the intervals of quantiles come from so many
LEAST_RATIO = 0.5  # of the floor: on held-out years, an error further below it is luck
DRY_CLIMATE = 0.01  # mm, below which a change in % means nothing

Draw = Mapping[int, np.ndarray]  # how often each year counts, by number of years
Errors = dict[str, dict[str, float]]  # by series, then by score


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
    **{key: Kind(index.title, "indices", index.units, summarised=False) for key, index in INDICES.items()},
    **{f"return_{n}": Kind(f"the {n}-year rain", "indices", "mm", summarised=False) for n in RETURN_PERIODS},
    "signal": Kind("the change of the mean of {}", "signal", summarised=False),
    "signal_high": Kind("the change of the 98th percentile of {}", "signal", summarised=False),
    "kept": Kind("the area mean of {}", "weather", "1", summarised=False),
    "local": Kind("{} in single cells", "weather", "1", summarised=False),
}
SUMMARIES = ("marginals", "dependence")


def kind_of(key: str) -> Kind:
    return KINDS[key.partition("/")[0]]


class EveryYearOnce(dict[int, np.ndarray]):
    def __missing__(self, years: int) -> np.ndarray:
        return np.ones(years, dtype=int)


class Scoring:
    def __init__(self, records: Records, with_indices: bool = True) -> None:
        self._with_indices = with_indices
        self.records, self.layout = records, Layout(records.variables, _shared_cells(records), records.reference)
        self._year_counts: set[int] = set()
        self._series = {key: self._measure(each) for key, each in records.translations.items()}
        self._reference = self._measure(records.reference)
        self._floor = [self._measure(each) for each in self.floor_records]
        given, made = records.translations["identity"], records.translations.items()
        self._weather = {key: kept_weather(self.layout, given, each) for key, each in made if key != "identity"}
        self._year_counts |= {len(each.years) for pair in records.scenario.values() for each in pair}

    @cached_property
    def floor_records(self) -> list[Record]:
        """As many other years as are scored, or else the odd and the even ones of the reference."""
        reference, other = self.records.reference, self.records.other_years
        if other and 2 * len(other.years) >= len(reference.years):
            return [other.of_years(spread_over(other.years, len(reference.years)))]
        if len(reference.years) < 2:
            raise NoPlaces("one year of observations cannot show how much years differ by chance")
        return [reference.of_years(reference.years[first::2]) for first in (0, 1)]

    @cached_property
    def measured(self) -> dict[str, Measured]:
        """By series, with each year counted once."""
        return self._measured(EveryYearOnce(), every=1)

    @property
    def years(self) -> int:
        return min(len(each.years) for each in (self.records.reference, self.records.translations["identity"]))

    def draws(self, count: int) -> Iterator[Draw]:
        return resamples(list(self._year_counts), count)

    def summaries(self, draw: Draw, least_ratio: float = LEAST_RATIO) -> Errors:
        """Every error, and their summaries. The floor is always that of all years."""
        every = -(-len(self.records.reference.days) * int(self.layout.cells.sum()) // RESAMPLED_VALUES)
        measured = self.measured if isinstance(draw, EveryYearOnce) else self._measured(draw, every)
        return _with_summaries(_errors(measured), self._floor_errors, least_ratio)

    @cached_property
    def _floor_errors(self) -> dict[str, float]:
        return _errors(self.measured)["floor"]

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

    def _measure(self, record: Record) -> Callable[[Draw, int], Measured]:
        statistics, years = Statistics(record, self.layout), len(record.years)
        indices = Indices(record, self.layout) if self._with_indices else None
        self._year_counts.add(years)
        return lambda draw, every: statistics(draw[years], every) | (indices(draw[years]) if indices else {})

    def _measured(self, draw: Draw, every: int) -> dict[str, Measured]:
        reference, (floor, *other_half) = self._reference(draw, every), (each(draw, every) for each in self._floor)
        for half in other_half:
            # Two halves differ √2 times as much by chance as two samples of the whole's length.
            floor = {key: reference[key] + (floor[key] - half[key]) / np.sqrt(2) for key in reference}
        found = {key: measure(draw, every) for key, measure in self._series.items()}
        for key, kept in self._weather.items():
            found[key] |= kept(draw)
        for key, (past, future) in self.records.scenario.items():
            found[key] |= self._change(past, future, draw, is_resample=not isinstance(draw, EveryYearOnce))
        return found | {"floor": floor, "reference": reference}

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
    cells = np.logical_and.reduce([filled_cells(each) for each in (records.reference, *records.translations.values())])
    if not cells.any():
        raise NoPlaces(f"no cell has {FEWEST_VALUES} values of every variable in all the fields that are compared")
    return cells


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


def _with_summaries(errors: Errors, floor: Mapping[str, float], least_ratio: float) -> Errors:
    """Geometric means of error over floor, and then each model's differences from its references."""
    floors = {key: max(value, kind_of(key).negligible) for key, value in floor.items() if kind_of(key).summarised}
    for own in (found := {series: dict(each) for series, each in errors.items()}).values():
        for group in SUMMARIES:
            ratios = [own[key] / least for key, least in floors.items() if least > 0 and kind_of(key).group == group]
            own[group] = np.exp(mean_of_defined(np.log(np.maximum(ratios, least_ratio))))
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
