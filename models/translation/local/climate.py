"""The climate of one record: a variable's distribution by cell, season and year. Values are (steps, y, x)."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from pipeline.datasets.io.blocks import as_index
from pipeline.datasets.source import Timeline
from pipeline.models.translation.local.distribution import KNOTS, Distribution
from pipeline.models.translation.local.moments import fit_moments, sums_of
from pipeline.models.translation.local.quantity import RAREST, Channel
from pipeline.models.translation.local.seasons import MONTHS, TINY, Smoothing, kernels, listed, rows_of, sums_and_counts
from pipeline.models.translation.local.shapes import with_shape
from pipeline.models.translation.local.trend import Trend

OVERLAP = 3  # periods that a year is in
LONGEST_GAP = 10  # years; a past and a future that lie further apart are measured apart
FEWEST_VALUES = 20  # for a cell to have a distribution of its own in a period
STEPS_AT_ONCE = 512  # so that the work on a tile stays in the processor's cache
WILD = {"free": 2.5, "amount": 5.0}  # times a cell's 99.9th percentile, of its anomalies or of its amounts
GROUPS = 256


@dataclass(frozen=True)
class Periods:
    """Overlapping periods in which a record's distribution is measured. Tables are blended between them by year."""

    first_year: int
    windows: np.ndarray  # (periods, years): whether a year is measured in a period
    shares: np.ndarray  # (years, periods): the share of each period in a year's tables

    @classmethod
    def of(cls, years: np.ndarray, length: float) -> "Periods":
        """Periods of so many years, moved inward at the ends. `years` are those of the record's steps."""
        every, windows, shares = np.arange(years.min(), years.max() + 1), [], []
        for stretch in stretches(years):
            first, last, span = stretch[0], stretch[-1], max(length - 1, 0)
            spare = max(last - first - span, 0)
            starts = first + np.linspace(0, spare, 1 + math.ceil(spare * OVERLAP / max(length, OVERLAP)))
            is_there = np.isin(every, stretch)
            for i, start in enumerate(starts):
                share = is_there * np.interp(every, starts + span / 2, np.arange(len(starts)) == i)
                if share.any():
                    windows.append(is_there & (np.abs(every - start - span / 2) <= span / 2 + 0.5) | (share > 0))
                    shares.append(share)
        return cls(int(every[0]), np.array(windows), np.array(shares, dtype="f4").T)

    @classmethod
    def single(cls) -> "Periods":
        return cls(0, np.ones((1, 1), bool), np.ones((1, 1), "f4"))

    def rows(self, times: Timeline) -> np.ndarray:
        """For each step, the index of its year."""
        return (times.years() - self.first_year).clip(0, len(self.shares) - 1)

    def steps(self, times: Timeline) -> list[np.ndarray | slice]:
        """For each period, an index of its steps."""
        return [as_index(np.flatnonzero(each)) for each in self.windows[:, self.rows(times)]]

    def runs(self, times: Timeline) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of steps that have the same shares of the periods, each with those shares."""
        shares = self.shares[self.rows(times)]
        starts = [0, *np.flatnonzero(np.diff(shares, axis=0).any(axis=1)) + 1]
        for start, stop in zip(starts, [*starts[1:], len(shares)], strict=True):
            for first in range(start, stop, STEPS_AT_ONCE):
                yield slice(first, min(first + STEPS_AT_ONCE, stop)), shares[start]


@dataclass(frozen=True)
class Climate:
    """One variable's trend, and its distribution about that trend in each period of a record."""

    periods: Periods
    distributions: Sequence[Distribution]  # of each period, without the trend
    trend: Trend
    overshoot: np.ndarray  # (1, 1, y, x): by how much values exceed the upper bound on average, if they do

    @classmethod
    def measure(cls, values: np.ndarray, times: Timeline, like: "Climate", how: Smoothing, years: float) -> "Climate":
        """Fit periods of so many `years`. A cell with too few values in a period keeps the tables of `like`."""
        quantity, learned, periods = like.quantity, like.distributions[0], Periods.of(times.years(), years)
        usual = without_wild_values(values, times, quantity)
        trend = Trend.fit(
            usual, times, quantity, range(periods.first_year, periods.first_year + len(periods.shares)), years
        )
        detrended, distributions = trend.removed(usual, times), []
        for steps in periods.steps(times):
            own, own_times = detrended[steps], times.take(steps)
            sums = sums_of(own, own_times, quantity, learned.mean.shape[1])
            found = with_shape(fit_moments(sums, quantity, how), own, own_times, how, None)
            has_enough = sums[0].sum(axis=(0, 1, 2)) >= FEWEST_VALUES
            distributions.append(found.combined(learned, partial(_where, has_enough)))
        return cls(periods, distributions, trend, overshoot_of(values, quantity))

    @classmethod
    def normal(cls, quantity: Channel, like: "Climate") -> "Climate":
        """The standard normal distribution, on the cells and hours of `like`."""
        mean, shape = like.distributions[0].mean, like.distributions[0].shape
        tables = np.zeros_like(mean), np.ones_like(mean), np.broadcast_to(KNOTS.astype("f4"), shape.shape)
        return cls(
            Periods.single(), [Distribution(quantity, *tables)], Trend.none(quantity, mean.shape[2:]), like.overshoot
        )

    @property
    def quantity(self) -> Channel:
        return self.distributions[0].quantity

    def without_trend(self) -> "Climate":
        return replace(self, trend=Trend.none(self.quantity, self.overshoot.shape[2:]))

    def runs(self, times: Timeline) -> Iterator[tuple[slice, Distribution]]:
        """Runs of steps, each with the distribution of its years."""
        for steps, shares in self.periods.runs(times):
            first, last = np.flatnonzero(shares)[[0, -1]]
            early, late = self.distributions[first], self.distributions[last]
            yield steps, early if first == last else early.combined(late, partial(_blended, shares[last]))

    def scores(self, values: np.ndarray, times: Timeline, ties: np.ndarray | None = None) -> np.ndarray:
        """Normal scores. `ties` are standard normal, and rank the values that lie on a bound."""
        quantity, scores = self.quantity, np.empty_like(values)
        if ties is not None and quantity.high < np.inf and (is_over := values > quantity.high).any():
            # A simulated humidity of 104% stays above one of 101%.
            rarity = np.exp((quantity.high - np.fmax(values, quantity.high)) / self.overshoot[0].clip(min=1e-3))
            ties = np.where(is_over, ndtri(rarity.clip(RAREST, 1 - RAREST)), ties)
        for steps, distribution in self.runs(times):
            detrended = self.trend.removed(quantity.clipped(values[steps]), own := times.take(steps))
            scores[steps] = distribution.at(own).scores(detrended, None if ties is None else ties[steps])
        return scores

    def arrays(self) -> dict[str, np.ndarray]:
        """Its tables by name, with the periods on the first axis of those of the distributions."""
        names, periods = self.distributions[0].tables, self.periods
        return {name: np.array([each.tables[name] for each in self.distributions]) for name in names} | {
            "years": np.array([periods.first_year, self.trend.first_year]),
            "windows": periods.windows,
            "shares": periods.shares,
            "trend": self.trend.table,
            "overshoot": self.overshoot,
        }

    def with_arrays(self, arrays: Mapping[str, np.ndarray]) -> "Climate":
        """The climate of the same quantity that has these `arrays`."""
        (first, first_of_trend), like = arrays["years"].tolist(), self.distributions[0]
        periods = Periods(first, arrays["windows"], arrays["shares"])
        by_period: list[Any] = [{name: arrays[name][i] for name in like.tables} for i in range(len(periods.windows))]
        trend = Trend(self.quantity, first_of_trend, arrays["trend"])
        return Climate(periods, [replace(like, **tables) for tables in by_period], trend, arrays["overshoot"])


def stretches(years: np.ndarray) -> list[np.ndarray]:
    """The distinct years, cut at each long gap."""
    distinct = np.unique(years)
    return np.split(distinct, np.flatnonzero(np.diff(distinct) > LONGEST_GAP + 1) + 1)


def without_wild_values(values: np.ndarray, times: Timeline, quantity: Channel) -> np.ndarray:
    """The values within their bounds, and NaN for those far beyond all others, which are no part of a climate."""
    values = quantity.clipped(values)
    if quantity.kind == "fraction":
        return values
    is_free, rows = quantity.kind == "free", rows_of(times, MONTHS, 1)
    sums, counts = sums_and_counts(listed(values if is_free else values > 0), rows, MONTHS)
    centres, count = (is_free * sums / (counts + TINY)).astype("f4"), (counts if is_free else sums).sum(axis=0)
    # The rarest values nearly all fall in different groups, so the groups' extremes give a high percentile.
    least, greatest = kernels().group_extremes(listed(values), centres, rows, (GROUPS + len(values) // 50) | 1)
    ranked = np.sort([-least, greatest], axis=1)[:, ::-1]
    usual = np.take_along_axis(ranked, 2 + count.astype(int)[None, None] // 1000, axis=1)[:, 0]
    below, above = limits = np.where((count >= FEWEST_VALUES) & (usual > 0), WILD[quantity.kind] * usual, np.inf)
    if (ranked[:, 0] <= limits).all():
        return values
    anomalies = listed(values) - centres[rows]
    return np.where(((anomalies < -below) | (anomalies > above)).reshape(values.shape), np.float32("nan"), values)


def overshoot_of(values: np.ndarray, quantity: Channel) -> np.ndarray:
    excess = np.fmax(values[: None if quantity.high < np.inf else 1] - np.float32(quantity.high), 0)
    return (excess.sum(axis=0) / np.count_nonzero(excess, axis=0).clip(min=1)).astype("f4")[None, None]


def _blended(share: np.float32, early: np.ndarray, late: np.ndarray) -> np.ndarray:
    return early + share * (late - early)


def _where(cells: np.ndarray, table: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.where(cells.reshape(*cells.shape, *[1] * (table.ndim - 4)), table, other)
