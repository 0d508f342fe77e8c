"""Make the change of a sample's means and quantiles exact. Smooth tables leave it a little off, which is measured.

Values are (steps, y, x). A correction is measured in each period of the input's climate, and blended between them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.special import ndtr, ndtri

from pipeline.datasets.source import Timeline
from pipeline.models.translation.local.change import Change, carried
from pipeline.models.translation.local.seasons import (
    MONTHS,
    TINY,
    kernels,
    listed,
    read_table,
    rows_of,
    smoothed,
    sorted_by_cell,
    summed,
    sums_and_counts,
)
from pipeline.parallel.cache import Arrays

MOST_CORRECTION = 0.8  # of an amount
HEAVY = 2.5  # times the mean of the amounts above zero
LEVELS = ndtr(np.linspace(-3, 3, 61))
WEAK_TREND = 0.15  # of the variance of the weather. So much may be chance, and is scaled by under 2%
LATTICE = 2584, 1597  # two Fibonacci numbers, whose lattice covers the seasons and the levels evenly


@dataclass(frozen=True)
class Correction:
    """Measures and removes what one variable's adjusted values lack. Its tables have the periods first."""

    change: Change
    times: Timeline
    days: float  # over which the correction of the seasons is smoothed
    measured: Callable[[str, Callable[[], Arrays]], Arrays]  # measures the tables of this name, or has them already

    def applied(self, adjusted: np.ndarray, given: np.ndarray) -> np.ndarray:
        """Correct `adjusted` in place: the seasons' means, then the quantiles of all seasons, and last the year's mean.

        If the bias varies with the season, the ratios of an amount's seasons do not add up to that of its year. The
        year's is then the one that is kept.
        """
        seasons = self.measured("seasons", partial(self._of_seasons, given, adjusted))
        for steps, now in self._runs(seasons, "seasons", "heavy"):
            own, times = adjusted[steps], self.times.take(steps)
            own += read_table(now["seasons"], times) * self._lever(own, now, times)
        if self.change.quantity.signal == "additive":
            quantiles = self.measured("quantiles", partial(self._of_quantiles, given, adjusted, seasons["count"]))
            for steps, now in self._runs(quantiles, "centres", "found", "shifts"):
                anomalies = listed(adjusted[steps] - np.concatenate(now["centres"])[self._rows[steps]])
                shifts = kernels().piecewise_linear(anomalies, listed(now["found"]), listed(now["shifts"]))
                adjusted[steps] += shifts.reshape(-1, *adjusted.shape[1:])
        year = self.measured("year", partial(self._of_year, given, adjusted, seasons))
        for steps, now in self._runs(seasons | year, "year", "heavy"):
            adjusted[steps] += now["year"][0] * self._lever(adjusted[steps], now, self.times.take(steps))
        return adjusted

    def _of_seasons(self, given: np.ndarray, adjusted: np.ndarray) -> Arrays:
        """The correction of each month, and what is wanted of the year's total."""
        change, blank = self.change, _blank(given, adjusted)

        def around(values: np.ndarray) -> np.ndarray:
            return smoothed(values.swapaxes(0, 1), self.days).swapaxes(0, 1)

        found, count = self._totals_and_counts(adjusted, blank)
        count, added = count + TINY, change.added_mean(self.times)
        added = np.zeros_like(count) if added is None else self._totals(added, blank)
        of_tables = (read_table(each.mean, self.times) for each in (change.goal, change.past))
        totals = np.array([self._totals(each, blank) for each in (*of_tables, given)])
        lacking = count * carried(change.quantity, *totals / count) + added - found
        wanted = _year(count) * carried(change.quantity, *_year(totals) / _year(count))
        tables = {"count": count, "wanted": np.where(_year(added) > 0, np.maximum(wanted, _year(added)), wanted)}
        if change.is_rain_like:
            tables["heavy"] = (HEAVY * around(found) / (around(self._totals(adjusted > 0, blank)) + TINY)).astype("f4")
        levers = self._total_levers(adjusted, tables, blank)
        return tables | {"seasons": self._limited(around(lacking) / (around(levers) + TINY))}

    def _of_year(self, given: np.ndarray, adjusted: np.ndarray, seasons: Arrays) -> Arrays:
        blank = _blank(given, adjusted)
        lacking = seasons["wanted"] - _year(self._totals(adjusted, blank))
        return {"year": self._limited(lacking / (_year(self._total_levers(adjusted, seasons, blank)) + TINY))}

    def _runs(self, tables: Arrays, *names: str) -> Iterator[tuple[slice, Arrays]]:
        """Runs of steps, each with those of the named tables that there are, blended for its years."""
        for steps, shares in self.change.now.periods.runs(self.times):
            used = shares > 0
            yield steps, {name: np.tensordot(shares[used], tables[name][used], 1) for name in names if name in tables}

    def _total_levers(self, values: np.ndarray, tables: Arrays, blank: np.ndarray | None) -> np.ndarray:
        if self.change.quantity.signal == "additive":
            return tables["count"]
        levers = [self._lever(values[run], now, self.times.take(run)) for run, now in self._runs(tables, "heavy")]
        return self._totals(np.concatenate(levers), blank)

    def _lever(self, values: np.ndarray, now: Arrays, times: Timeline) -> np.ndarray | float:
        """How far a correction of 1 moves each value. One on a bound stays, and so does heavy rain."""
        quantity = self.change.quantity
        if quantity.signal == "additive":
            return 1.0
        if quantity.kind == "fraction":
            return (values - quantity.low) * (quantity.high - values) / (quantity.high - quantity.low)
        if "heavy" in now:
            heaviness = np.minimum(values / np.maximum(read_table(now["heavy"], times), 1e-20), 100)
            return values / (1 + np.square(np.square(heaviness)))
        return np.abs(values - next((bound for bound in quantity.bounds if bound is not None), 0))

    def _of_quantiles(self, given: np.ndarray, adjusted: np.ndarray, count: np.ndarray) -> Arrays:
        """Shifts after which the anomalies have the input's quantiles plus the bias of the tables' quantiles."""
        centres = [self._totals(each, None) / count for each in (given, adjusted)]
        samples = list(self._samples_of_tables(np.asarray(count.sum(axis=0) > 0.5)))
        periods, found, shifts = self.change.now.periods, [], []
        for i, steps in enumerate(periods.steps(self.times)):
            size = count[i].sum(axis=(0, 1)).clip(min=2)
            levels = LEVELS[:, None, None].clip(1 / size, 1 - 1 / size)
            now, made = (
                _quantiles(_sorted(values[steps] - np.concatenate(own[i]).astype("f4")[self._rows[steps]]), levels)
                for values, own in zip((given, adjusted), centres, strict=True)
            )
            widening = _widening(samples, self.change.now.trend.at(self.times.take(steps)).var(axis=0))
            goal, past = (_quantiles(each, levels) * by for each, by in zip(samples, widening, strict=True))
            shifts.append(np.sort(now + goal - past, axis=0) - made)
            found.append(made)
        tables = {"centres": centres[1], "found": found, "shifts": shifts}
        return {name: np.nan_to_num(np.array(each, "f4")) for name, each in tables.items()}

    def _samples_of_tables(self, has_rows: np.ndarray) -> Iterator[np.ndarray]:
        """Sorted anomalies of the goal and of the past, as many in each month and hour as the input has."""
        (size, turn), order = LATTICE, np.lexsort((self.times.season, self._rows))
        steps = order[np.arange(size) * len(order) // size]
        scores = ndtri((np.arange(size) * turn % size + 0.5) / size).astype("f4")[:, None, None]
        times, rows, hours = self.times.take(steps), self._rows[steps], has_rows.shape[1]
        for each in (self.change.goal, self.change.past):
            quantiles = each.at(times)
            values = quantiles.values(np.broadcast_to(scores, (size, *has_rows.shape[2:])))
            means = summed(quantiles.mean, rows, MONTHS * hours)[rows] / np.bincount(rows)[rows, None, None]
            values -= means.astype("f4")
            yield _sorted(np.where(np.concatenate(has_rows)[rows], values, np.float32("nan")))

    @cached_property
    def _rows(self) -> np.ndarray:
        """The calendar month and the hour of each step."""
        hours = self.change.past.mean.shape[1]
        return (self.times.months() - 1) * hours + rows_of(self.times, 1, hours)

    def _totals(self, values: np.ndarray, blank: np.ndarray | None) -> np.ndarray:
        """Sums by (periods, MONTHS, hours, y, x), without the values that are missing here or in `blank`."""
        return self._totals_and_counts(values, blank)[0]

    def _totals_and_counts(self, values: np.ndarray, blank: np.ndarray | None) -> list[np.ndarray]:
        periods, hours = self.change.now.periods, self.change.past.mean.shape[1]
        rows = periods.rows(self.times) * MONTHS * hours + self._rows
        by_year = sums_and_counts(values if blank is None else values + blank, rows, len(periods.shares), MONTHS, hours)
        return [np.tensordot(periods.windows.astype("f8"), each, 1) for each in by_year]

    def _limited(self, correction: np.ndarray) -> np.ndarray:
        most = np.inf if self.change.quantity.signal == "additive" else MOST_CORRECTION
        return correction.clip(-most, most).astype("f4")


def _blank(given: np.ndarray, adjusted: np.ndarray) -> np.ndarray | None:
    """NaN where either is missing, and zero elsewhere. None if nothing is missing."""
    return (given + adjusted) * 0 if np.isnan(given.min() + adjusted.min()) else None


def _year(totals: np.ndarray) -> np.ndarray:
    """The sum over the months and hours."""
    return totals.sum(axis=(-4, -3), keepdims=True)


def _widening(samples: list[np.ndarray], trend: np.ndarray) -> list[np.ndarray]:
    """By how much a trend of this variance widens each sample. Left out, the trend would be scaled like weather."""
    variances = [(np.diff(_quantiles(each, ndtr([-1, 1])[:, None, None]), axis=0) / 2) ** 2 for each in samples]
    strong = np.maximum(trend - WEAK_TREND * np.minimum(*variances), 0)
    return [np.sqrt(1 + strong / (each + TINY)) for each in variances]


def _sorted(values: np.ndarray) -> np.ndarray:
    """(y, x, steps): each cell's values in order, with infinity in place of NaN."""
    return sorted_by_cell(values, np.zeros(len(values))).reshape(*values.shape[1:], -1)


def _quantiles(ordered: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The quantiles (levels, y, x) of sorted cells. They are zero in a cell without values."""
    last = (np.isfinite(ordered).sum(axis=-1) - 1).clip(min=0)
    below, share = np.divmod(np.moveaxis(levels * last, 0, -1), 1)
    low, high = (
        np.nan_to_num(np.take_along_axis(ordered, np.minimum(below.astype(int) + k, last[..., None]), -1), posinf=0)
        for k in (0, 1)
    )
    return np.moveaxis(low + share * (high - low), -1, 0)
