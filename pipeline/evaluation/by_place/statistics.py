"""What is measured in one record, as a function of how often each of its years counts, so that years can be resampled.

A key is a kind and a variable, as in `mean/tas`. Statistics of single cells have the cells on their last axis.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from pipeline.evaluation.by_place.records import TAS, TASMAX, Record, Variables, spread_over
from pipeline.metrics.distances import ratio

WET = 1.0  # mm
LOW, HIGH = 0.02, 0.98
LEVELS = np.r_[LOW, HIGH, (np.arange(200) + 0.5) / 200]
FEWEST_VALUES = 5  # of a cell in a season
MOST_PAIRED_CELLS = 400
SPELL_LEVEL, COMPOUND_LEVEL = 0.9, 0.75
GRAIN_CELLS = (1, 2, 4)

Statistic = Callable[[np.ndarray], np.ndarray]  # of a weight for each year
Measured = dict[str, np.ndarray]


@dataclass(frozen=True)
class Layout:
    """What the statistics of all records share."""

    variables: Variables
    cells: np.ndarray  # (y, x): whether a cell is scored
    reference: Record
    latitudes: np.ndarray | None = None  # (y, x)

    def values(self, record: Record, name: str) -> np.ndarray:
        """(steps, cells)."""
        return record.maps[:, self.variables.names.index(name)][:, self.cells]

    @property
    def seasons(self) -> np.ndarray:
        return np.unique(self.reference.season)

    @property
    def paired(self) -> np.ndarray:
        """The cells whose correlations with each other are taken."""
        return spread_over(np.arange(self.cells.sum()), MOST_PAIRED_CELLS)

    def has_wet_steps(self, name: str) -> bool:
        return self.variables.is_rain(name) and self.reference.time_step < 1.5

    @property
    def compound(self) -> tuple[str, str] | None:
        """A variable that is high while a second is dry, if that has wet steps, or else high too."""
        names, rain = self.variables.names, self.variables.rain
        first = self.variables.temperature(*TASMAX, *TAS) or next((name for name in names if name != rain), None)
        second = rain or next((name for name in names if name != first), None)
        return (first, second) if first and second else None


class Statistics:
    def __init__(self, record: Record, layout: Layout) -> None:
        self._record = record
        self._values = {name: layout.values(record, name) for name in layout.variables.names}
        self._seasons, self._is_rain = layout.seasons, layout.variables.is_rain
        self._from_sums = dict(_from_sums(record, layout))

    def __call__(self, weights: np.ndarray, every: int = 1) -> Measured:
        """Quantiles cannot be summed by year, and so can be limited to every so many cells."""
        found = {key: statistic(weights) for key, statistic in self._from_sums.items()}
        steps = repeated_steps(self._record, weights)
        seasons = [steps[self._record.season[steps] == season] for season in self._seasons]
        for name, values in self._values.items():
            levels = np.stack([quantiles(values[:, ::every][each], LEVELS) for each in seasons])
            found |= {f"cell/{name}": levels[:, 2:], f"high/{name}": levels[:, 1]}
            found |= {} if self._is_rain(name) else {f"low/{name}": levels[:, 0]}
        return found


def repeated_steps(record: Record, weights: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(record.year)), weights[np.searchsorted(record.years, record.year)])


def quantiles(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """As numpy's nanquantile over the first axis, which is a hundred times slower."""
    if len(values) < FEWEST_VALUES:
        return np.full((len(levels), values.shape[1]), np.nan)
    ordered, counts = np.sort(np.ascontiguousarray(values.T)), np.isfinite(values).sum(axis=0)
    place = levels * (counts[:, None] - 1).clip(min=0)
    below, above = (np.take_along_axis(ordered, end(place).astype(int), axis=1) for end in (np.floor, np.ceil))
    return np.where(counts >= FEWEST_VALUES, (below + (above - below) * (place % 1)).T, np.nan)


def anomalies(record: Record, values: np.ndarray) -> np.ndarray:
    """Less each cell's mean for the month and the hour."""
    table = pd.DataFrame(values, dtype="f8")
    return (table - table.groupby(record.month * 24 + record.hour).transform("mean")).to_numpy()


def rank_anomalies(record: Record, values: np.ndarray) -> np.ndarray:
    return anomalies(record, pd.DataFrame(values).rank(pct=True).to_numpy())


def correlation(record: Record, first: np.ndarray, second: np.ndarray) -> Statistic:
    """Of each cell, over the steps that both have."""
    x, y = first + 0 * second, second + 0 * first
    sums = np.stack([record.by_year(part) for part in (np.isfinite(x), x, y, x * x, y * y, x * y)], axis=1)

    def statistic(weights: np.ndarray) -> np.ndarray:
        count, *totals = np.tensordot(weights, sums, 1)
        x, y, xx, yy, xy = (ratio(total, count) for total in totals)
        variances = (xx - x * x).clip(min=0) * (yy - y * y).clip(min=0)
        return ratio(xy - x * y, np.sqrt(np.where(variances > 1e-24, variances, 0)))

    return statistic


def lag_correlation(record: Record, ranks: np.ndarray, lag: int = 1) -> Statistic:
    return correlation(record, np.where(record.follows(lag)[:, None], ranks[:-lag], np.nan), ranks[lag:])


def spells(record: Record, layout: Layout, name: str) -> dict[str, np.ndarray]:
    """By kind of spell, whether each step and cell is in one. A missing value ends a spell, as a gap in time does."""
    values = layout.values(record, name)
    if layout.has_wet_steps(name):
        return {"dry": values < WET, "wet_spell": values >= WET}
    unusual = anomalies(record, values)
    return {"high_spell": unusual > quantiles(unusual, np.array([SPELL_LEVEL]))}


def spell_starts(record: Record, within: np.ndarray) -> np.ndarray:
    return within & ~np.pad(within[:-1] & record.follows()[:, None], ((1, 0), (0, 0)))


def _from_sums(record: Record, layout: Layout) -> Iterator[tuple[str, Statistic]]:
    ranks, reference = {}, layout.reference
    for name in layout.variables.names:
        values = layout.values(record, name)
        ranks[name] = rank_anomalies(record, values)
        yield f"mean/{name}", seasonal_means(record, layout, name)
        yield f"annual/{name}", _means(record, values, record.month, np.unique(reference.month), fewest=1)
        if len(hours := np.unique(reference.hour)) > 1:
            yield f"daily/{name}", _daily_cycle(record, values, hours)
        if layout.has_wet_steps(name):
            yield f"wet/{name}", _means(record, (values >= WET) + 0 * values, record.season, layout.seasons)
        if layout.cells.sum() > 1:
            yield f"space/{name}", _between_cells(record, ranks[name][:, layout.paired])
        if min(layout.cells.shape) > max(GRAIN_CELLS):
            yield f"grain/{name}", _variogram(record, anomalies(record, values), layout.cells)
        yield f"lag/{name}", lag_correlation(record, ranks[name])
        for kind, within in spells(record, layout, name).items():
            yield f"{kind}/{name}", _spell_length(record, within)
    if pairs := [correlation(record, first, second) for first, second in combinations(ranks.values(), 2)]:
        yield "cross", lambda weights: np.stack([pair(weights) for pair in pairs])
    if layout.compound:
        yield "compound", _compound_share(record, layout, *layout.compound)


def seasonal_means(record: Record, layout: Layout, name: str) -> Statistic:
    return _means(record, layout.values(record, name), record.season, layout.seasons)


def _quotient(totals: np.ndarray, counts: np.ndarray, fewest: int = 1) -> Statistic:
    def statistic(weights: np.ndarray) -> np.ndarray:
        count = np.tensordot(weights, counts, 1)
        return ratio(np.tensordot(weights, totals, 1), np.where(count >= fewest, count, 0))

    return statistic


def _means(
    record: Record, values: np.ndarray, group: np.ndarray, groups: np.ndarray, fewest: int = FEWEST_VALUES
) -> Statistic:
    totals, counts = np.zeros((2, len(record.years), len(groups), values.shape[1]))
    for y, g in np.ndindex(totals.shape[:2]):
        part = values[(record.year == record.years[y]) & (group == groups[g])]
        totals[y, g], counts[y, g] = np.nansum(part, axis=0, dtype="f8"), np.isfinite(part).sum(axis=0)
    return _quotient(totals, counts, fewest)


def _daily_cycle(record: Record, values: np.ndarray, hours: np.ndarray) -> Statistic:
    """About the mean of the day. A step counts for the nearest of the reference's hours."""
    nearest = np.abs((record.hour[:, None] - hours + 12) % 24 - 12).argmin(axis=1)
    by_hour = _means(record, values, hours[nearest], hours)
    return lambda weights: (means := by_hour(weights)) - means.mean(axis=0)


def _between_cells(record: Record, ranks: np.ndarray) -> Statistic:
    def products(values: np.ndarray) -> np.ndarray:
        return np.stack([(part := values[record.year == year]).T @ part for year in record.years])

    covariance = _quotient(products(np.nan_to_num(ranks)), products(np.isfinite(ranks).astype("f8")), FEWEST_VALUES)

    def statistic(weights: np.ndarray) -> np.ndarray:
        spreads = np.sqrt(np.diag(matrix := covariance(weights)))
        return ratio(matrix, np.outer(*[np.where(spreads > 1e-9, spreads, 0)] * 2)).clip(-1, 1)

    return statistic


def _variogram(record: Record, unusual: np.ndarray, cells: np.ndarray) -> Statistic:
    """Its logarithm, along y and x at each of GRAIN_CELLS."""
    maps = np.full((len(unusual), *cells.shape), np.nan, dtype="f4")
    maps[:, cells] = unusual
    totals, counts = [], []
    for turned in (maps, maps.swapaxes(1, 2)):
        for apart in GRAIN_CELLS:
            squares = (turned[:, apart:] - turned[:, :-apart]) ** 2
            totals.append(record.by_year(np.nansum(squares, axis=(1, 2))))
            counts.append(record.by_year(np.isfinite(squares).sum(axis=(1, 2))))
    mean = _quotient(np.stack(totals, axis=1), np.stack(counts, axis=1))
    return lambda weights: np.log(mean(weights).clip(min=1e-30))


def _spell_length(record: Record, within: np.ndarray) -> Statistic:
    steps, starts = record.by_year(within), record.by_year(spell_starts(record, within))
    return lambda weights: weights @ steps / (weights @ starts).clip(min=1)


def _compound_share(record: Record, layout: Layout, first: str, second: str) -> Statistic:
    """High is above the upper quartile of the reference, in that cell and season."""

    def is_high(name: str) -> np.ndarray:
        observed, level = layout.values(layout.reference, name), np.array([COMPOUND_LEVEL])
        limits = np.concatenate([quantiles(observed[layout.reference.season == s], level) for s in range(4)])
        return layout.values(record, name) > limits[record.season]

    both = is_high(first) & (layout.values(record, second) < WET if layout.has_wet_steps(second) else is_high(second))
    known = np.isfinite(layout.values(record, first) + layout.values(record, second))
    return _quotient(record.by_year(both), record.by_year(known), FEWEST_VALUES)
