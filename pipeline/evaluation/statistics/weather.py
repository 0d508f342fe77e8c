"""Each cell's distributions and cycles, and the dependence in space, in time and between variables."""

from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from pipeline.evaluation.bootstrap import ORIGINAL, resampled_sum
from pipeline.evaluation.excerpts import spread_over
from pipeline.evaluation.statistics.record import (
    FEWEST_VALUES,
    TAS,
    TASMAX,
    WET,
    Measure,
    PlaceRecord,
    ScoredCells,
    Statistics,
    Variables,
    mean_of_steps,
)
from pipeline.metrics.distances import ratio

LOW, HIGH = 0.02, 0.98
LEVELS = np.r_[LOW, HIGH, (np.arange(200) + 0.5) / 200]
MOST_PAIRED_CELLS = 400
SPELL_LEVEL, COMPOUND_LEVEL = 0.9, 0.75
VARIOGRAM_CELLS = (1, 2, 4)
RESAMPLED_VALUES = 2**18  # of a variable. Quantiles cannot be summed by year, so a resample takes only some cells.
DRY_CLIMATE = 0.01  # mm, below which a change in % means nothing

Statistic = Callable[[int], np.ndarray]  # takes the number of a resample of years


def weather_statistics(record: PlaceRecord, cells: ScoredCells) -> Measure:
    values = {name: cells.values(record, name) for name in cells.variables.names}
    from_sums = dict(_from_yearly_sums(record, cells))

    def measure(resample: int) -> Statistics:
        found = {key: statistic(resample) for key, statistic in from_sums.items()}
        steps, some = record.resampled_steps(resample), _resampled_cells(cells.reference, cells, resample)
        seasons = [steps[record.season[steps] == season] for season in cells.seasons]
        for name, own in values.items():
            levels = np.stack([quantiles(own[each, some], LEVELS) for each in seasons])
            found |= {f"cell/{name}": levels[:, 2:], f"high/{name}": levels[:, 1]}
            if not cells.variables.is_rain(name):
                found[f"low/{name}"] = levels[:, 0]
        return found

    return measure


def training_means(record: PlaceRecord, cells: ScoredCells) -> Measure:
    names = cells.variables.names
    means = {name: _group_means(record, cells.values(record, name), record.season, cells.seasons) for name in names}
    return lambda resample: {f"training/{name}": mean(resample) for name, mean in means.items()}


def kept_weather(given: PlaceRecord, adjusted: PlaceRecord, cells: ScoredCells) -> Measure:
    """The correlation of an adjusted record with its input: of their area means, and in single cells."""
    statistics = {}
    for name in cells.variables.names:
        both = [cells.values(each, name) for each in (given, adjusted)]
        area_means = (mean_of_steps(anomalies(given, values).T)[:, None] for values in both)
        statistics[f"kept/{name}"] = correlation(given, *area_means)
        statistics[f"local/{name}"] = correlation(given, *(rank_anomalies(given, values) for values in both))
    return lambda resample: {key: statistic(resample) for key, statistic in statistics.items()}


def climate_change(past: PlaceRecord, future: PlaceRecord, cells: ScoredCells) -> Measure:
    """The change of each cell's mean and 98th percentile. That of rain is in %."""

    def climate(record: PlaceRecord, name: str, resample: int) -> np.ndarray:
        rows, columns = (index[_resampled_cells(future, cells, resample)] for index in np.nonzero(cells.mask))
        values = record.maps[:, cells.variables.names.index(name), rows, columns][record.resampled_steps(resample)]
        return np.stack([mean_of_steps(values), quantiles(values, np.array([HIGH]))[0]])

    def measure(resample: int) -> Statistics:
        found: Statistics = {}
        for name in cells.variables.names:
            before, after = climate(past, name, resample), climate(future, name, resample)
            relative = 100 * (ratio(after, np.where(before > DRY_CLIMATE, before, 0)) - 1)
            change = relative if cells.variables.is_rain(name) else after - before
            found |= {f"signal/{name}": change[0], f"signal_high/{name}": change[1]}
        return found

    return measure


def quantiles(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """As numpy's nanquantile over the first axis, which is a hundred times slower."""
    if len(values) < FEWEST_VALUES:
        return np.full((len(levels), values.shape[1]), np.nan)
    ordered = np.sort(np.ascontiguousarray(values.T))
    counts = np.isfinite(ordered).sum(axis=1)
    place, starts = np.outer(levels, np.maximum(counts - 1, 0)), len(values) * np.arange(len(ordered))
    index = place.astype(int)
    below, above = ordered.take(starts + index), ordered.take(starts + index + (place > index))
    return np.where(counts >= FEWEST_VALUES, below + (above - below) * (place - index), np.nan)


def anomalies(record: PlaceRecord, values: np.ndarray) -> np.ndarray:
    """The values less each cell's mean for the month and the hour."""
    table = pd.DataFrame(values, dtype="f8")
    return (table - table.groupby(record.month * 24 + record.hour).transform("mean")).to_numpy()


def rank_anomalies(record: PlaceRecord, values: np.ndarray) -> np.ndarray:
    return anomalies(record, pd.DataFrame(values).rank(pct=True).to_numpy())


def correlation(record: PlaceRecord, first: np.ndarray, second: np.ndarray) -> Statistic:
    """Pearson's correlation in each cell, over the steps that both arrays have."""
    x, y = first + 0 * second, second + 0 * first
    sums = np.stack([record.by_year(part) for part in (np.isfinite(x), x, y, x * x, y * y, x * y)], axis=1)

    def statistic(resample: int) -> np.ndarray:
        totals = resampled_sum(sums, resample)
        x, y, xx, yy, xy = ratio(totals[1:], totals[0])
        variances = np.maximum(xx - x * x, 0) * np.maximum(yy - y * y, 0)
        return ratio(xy - x * y, np.sqrt(np.where(variances > 1e-24, variances, 0)))

    return statistic


def lag_correlation(record: PlaceRecord, ranks: np.ndarray, lag: int = 1) -> Statistic:
    return correlation(record, np.where(record.follows(lag)[:, None], ranks[:-lag], np.nan), ranks[lag:])


def paired_cells(cells: ScoredCells) -> np.ndarray:
    """The indices of the cells whose correlations with each other are taken."""
    return spread_over(np.arange(cells.count), MOST_PAIRED_CELLS)


def spells(record: PlaceRecord, cells: ScoredCells, name: str) -> dict[str, np.ndarray]:
    """By kind of spell, whether each step and cell is in one. A missing value ends a spell, as a gap in time does."""
    values = cells.values(record, name)
    if cells.has_wet_steps(name):
        return {"dry": values < WET, "wet_spell": values >= WET}
    unusual = anomalies(record, values)
    return {"high_spell": unusual > quantiles(unusual, np.array([SPELL_LEVEL]))}


def spell_starts(record: PlaceRecord, within: np.ndarray) -> np.ndarray:
    return within & ~np.pad(within[:-1] & record.follows()[:, None], ((1, 0), (0, 0)))


def compound_pair(variables: Variables) -> tuple[str, str] | None:
    """The variables of the compound event: the first is high while the second is dry, or high too if it is no rain."""
    names, rain = variables.names, variables.rain
    first = variables.temperature(*TASMAX, *TAS) or next((name for name in names if name != rain), None)
    second = rain or next((name for name in names if name != first), None)
    return (first, second) if first and second else None


def _resampled_cells(longest: PlaceRecord, cells: ScoredCells, resample: int) -> slice:
    return slice(None, None, 1 if resample == ORIGINAL else -(-len(longest.days) * cells.count // RESAMPLED_VALUES))


def _from_yearly_sums(record: PlaceRecord, cells: ScoredCells) -> Iterator[tuple[str, Statistic]]:
    ranks, reference = {}, cells.reference
    for name in cells.variables.names:
        values = cells.values(record, name)
        ranks[name] = rank_anomalies(record, values)
        yield f"mean/{name}", _group_means(record, values, record.season, cells.seasons)
        yield f"annual/{name}", _group_means(record, values, record.month, np.unique(reference.month), fewest=1)
        if len(hours := np.unique(reference.hour)) > 1:
            yield f"daily/{name}", _daily_cycle(record, values, hours)
        if cells.has_wet_steps(name):
            yield f"wet/{name}", _group_means(record, (values >= WET) + 0 * values, record.season, cells.seasons)
        if cells.count > 1:
            yield f"space/{name}", _between_cells(record, ranks[name][:, paired_cells(cells)])
        if min(cells.mask.shape) > max(VARIOGRAM_CELLS):
            yield f"grain/{name}", _log_variogram(record, cells.as_maps(anomalies(record, values)))
        yield f"lag/{name}", lag_correlation(record, ranks[name])
        for kind, within in spells(record, cells, name).items():
            yield f"{kind}/{name}", _spell_length(record, within)
    if pairs := [correlation(record, first, second) for first, second in combinations(ranks.values(), 2)]:
        yield "cross", lambda resample: np.stack([pair(resample) for pair in pairs])
    if compound := compound_pair(cells.variables):
        yield "compound", _compound_share(record, cells, *compound)


def _mean(totals: np.ndarray, counts: np.ndarray, fewest: int = 1) -> Statistic:
    """The mean of sums by year. It is NaN where it has under `fewest` values."""

    def statistic(resample: int) -> np.ndarray:
        count = resampled_sum(counts, resample)
        return resampled_sum(totals, resample) / np.where(count >= fewest, count, np.nan)

    return statistic


def _group_means(
    record: PlaceRecord, values: np.ndarray, group: np.ndarray, groups: np.ndarray, fewest: int = FEWEST_VALUES
) -> Statistic:
    """(groups, cells), where `group` is each step's season, month or hour."""
    totals, counts = np.zeros((2, len(record.years), len(groups), values.shape[1]))
    for y, g in np.ndindex(totals.shape[:2]):
        part = values[(record.year == record.years[y]) & (group == groups[g])]
        totals[y, g], counts[y, g] = np.nansum(part, axis=0, dtype="f8"), np.isfinite(part).sum(axis=0)
    return _mean(totals, counts, fewest)


def _daily_cycle(record: PlaceRecord, values: np.ndarray, hours: np.ndarray) -> Statistic:
    """Each hour's mean less that of the day. A step counts for the nearest of the reference's hours."""
    nearest = np.abs((record.hour[:, None] - hours + 12) % 24 - 12).argmin(axis=1)
    by_hour = _group_means(record, values, hours[nearest], hours)
    return lambda resample: (means := by_hour(resample)) - means.mean(axis=0)


def _between_cells(record: PlaceRecord, ranks: np.ndarray) -> Statistic:
    def products(values: np.ndarray) -> np.ndarray:
        return np.stack([(part := values[record.year == year]).T @ part for year in record.years])

    covariance = _mean(products(np.nan_to_num(ranks)), products(np.isfinite(ranks).astype("f8")), FEWEST_VALUES)

    def statistic(resample: int) -> np.ndarray:
        spreads = np.sqrt(np.diag(matrix := covariance(resample)))
        spreads = np.where(spreads > 1e-9, spreads, np.nan)
        return (matrix / np.outer(spreads, spreads)).clip(-1, 1)

    return statistic


def _log_variogram(record: PlaceRecord, maps: np.ndarray) -> Statistic:
    """The logarithm of the mean squared difference along y and along x, at each of VARIOGRAM_CELLS."""
    totals, counts = [], []
    for turned in (maps, maps.swapaxes(1, 2)):
        for apart in VARIOGRAM_CELLS:
            squares = (turned[:, apart:] - turned[:, :-apart]) ** 2
            totals.append(record.by_year(np.nansum(squares, axis=(1, 2))))
            counts.append(record.by_year(np.isfinite(squares).sum(axis=(1, 2))))
    mean = _mean(np.stack(totals, axis=1), np.stack(counts, axis=1))
    return lambda resample: np.log(mean(resample).clip(min=1e-30))


def _spell_length(record: PlaceRecord, within: np.ndarray) -> Statistic:
    steps, starts = record.by_year(within), record.by_year(spell_starts(record, within))
    return lambda resample: resampled_sum(steps, resample) / np.maximum(resampled_sum(starts, resample), 1)


def _compound_share(record: PlaceRecord, cells: ScoredCells, first: str, second: str) -> Statistic:
    """The share of steps with the compound event. High is above the reference's upper quartile in that season."""

    def is_high(name: str) -> np.ndarray:
        observed, level = cells.values(cells.reference, name), np.array([COMPOUND_LEVEL])
        limits = np.concatenate([quantiles(observed[cells.reference.season == s], level) for s in range(4)])
        return cells.values(record, name) > limits[record.season]

    both = is_high(first) & (cells.values(record, second) < WET if cells.has_wet_steps(second) else is_high(second))
    known = np.isfinite(cells.values(record, first) + cells.values(record, second))
    return _mean(record.by_year(both), record.by_year(known), FEWEST_VALUES)
