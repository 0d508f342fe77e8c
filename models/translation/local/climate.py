"""The climate of one record: a variable's distribution by cell, season and year. Values are (steps, y, x)."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from pipeline.datasets.source import Timeline
from pipeline.models.translation.local.distribution import KNOTS, Distribution
from pipeline.models.translation.local.quantity import RAREST, Quantity
from pipeline.models.translation.local.seasons import MONTHS, TINY, Smoothing, listed, rows_of, summed
from pipeline.models.translation.local.shapes import fit_distribution
from pipeline.models.translation.local.trend import Trend

OVERLAP = 3  # periods that a year is in
LONGEST_GAP = 10  # years; a past and a future that lie further apart are measured apart
FEWEST_VALUES = 20  # for a cell to have a distribution of its own in a period
STEPS_AT_ONCE = 512  # so that the work on a tile stays in the processor's cache
WILD = {"free": 1.5, "amount": 4.0}  # how far beyond a cell's 99.9th percentile, in its distances from the middle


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

    def runs(self, times: Timeline) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of steps that have the same shares of the periods, each with those shares."""
        shares = self.shares[self.rows(times)]
        starts = [0, *np.flatnonzero(np.diff(shares, axis=0).any(axis=1)) + 1]
        for start, stop in zip(starts, [*starts[1:], len(shares)], strict=True):
            for first in range(start, stop, STEPS_AT_ONCE):
                yield slice(first, min(first + STEPS_AT_ONCE, stop)), shares[start]


@dataclass(frozen=True)
class Climate:
    periods: Periods
    distributions: Sequence[Distribution]  # of each period, without the trend
    trend: Trend
    overshoot: np.ndarray  # (1, 1, y, x): by how much values exceed the upper bound on average, if they do

    @classmethod
    def measure(cls, values: np.ndarray, times: Timeline, like: "Climate", how: Smoothing, years: float) -> "Climate":
        """In periods of so many `years`. A cell that has too few values in a period keeps the tables of `like`."""
        quantity, learned, periods = like.quantity, like.distributions[0], Periods.of(times.years(), years)
        usual = without_wild_values(values, times, quantity)
        trend = Trend.fit(
            usual, times, quantity, range(periods.first_year, periods.first_year + len(periods.shares)), years
        )
        detrended, distributions = trend.removed(usual, times), []
        for steps in periods.windows[:, periods.rows(times)]:
            found = fit_distribution(own := detrended[steps], times.take(steps), quantity, learned.mean.shape[1], how)
            has_enough = np.isfinite(own).sum(axis=0) >= FEWEST_VALUES
            distributions.append(found.combined(learned, partial(_where, has_enough)))
        return cls(periods, distributions, trend, overshoot_of(values, quantity))

    @classmethod
    def normal(cls, quantity: Quantity, like: "Climate") -> "Climate":
        """The standard normal distribution, on the cells and hours of `like`."""
        mean, shape = like.distributions[0].mean, like.distributions[0].shape
        tables = np.zeros_like(mean), np.ones_like(mean), np.broadcast_to(KNOTS.astype("f4"), shape.shape)
        return cls(
            Periods.single(), [Distribution(quantity, *tables)], Trend.none(quantity, mean.shape[2:]), like.overshoot
        )

    @property
    def quantity(self) -> Quantity:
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
        if ties is not None and (is_over := values > quantity.high).any():
            # A simulated humidity of 104% stays above one of 101%.
            rarity = np.exp((quantity.high - np.fmax(values, quantity.high)) / self.overshoot[0].clip(min=1e-3))
            ties = np.where(is_over, ndtri(rarity.clip(RAREST, 1 - RAREST)), ties)
        for steps, distribution in self.runs(times):
            detrended = self.trend.removed(values[steps].clip(quantity.low, quantity.high), own := times.take(steps))
            scores[steps] = distribution.at(own).scores(detrended, None if ties is None else ties[steps])
        return scores

    def plain(self) -> dict[str, Any]:
        return {
            "periods": vars(self.periods),
            "distributions": {str(i): each.plain() for i, each in enumerate(self.distributions)},
            "trend": {"first_year": self.trend.first_year, "table": self.trend.table},
            "overshoot": self.overshoot,
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Climate":
        distributions = [Distribution.from_plain(each) for each in plain["distributions"].values()]
        first_year, windows, shares = plain["periods"].values()
        trend = Trend(distributions[0].quantity, plain["trend"]["first_year"], np.asarray(plain["trend"]["table"]))
        periods = Periods(first_year, np.asarray(windows), np.asarray(shares))
        return cls(periods, distributions, trend, np.asarray(plain["overshoot"]))


def stretches(years: np.ndarray) -> list[np.ndarray]:
    """The distinct years, cut at each long gap."""
    distinct = np.unique(years)
    return np.split(distinct, np.flatnonzero(np.diff(distinct) > LONGEST_GAP + 1) + 1)


def without_wild_values(values: np.ndarray, times: Timeline, quantity: Quantity) -> np.ndarray:
    """The values within their bounds, and NaN for those far beyond all others, which are no part of a climate."""
    values = values.clip(quantity.low, quantity.high)
    if quantity.kind == "fraction":
        return values
    anomalies, known = values, values > 0 if quantity.kind == "amount" else np.isfinite(values)
    if quantity.kind == "free":
        rows = rows_of(times, MONTHS, 1)
        means = summed(np.where(known, values, 0), rows, MONTHS) / (summed(known, rows, MONTHS) + TINY)
        anomalies = values - means.astype("f4")[rows]
    ranked, count = (
        np.sort(np.ascontiguousarray(listed(np.where(known, anomalies, np.inf)).T)),
        known.sum(axis=0).ravel(),
    )
    spare = 2 + count // 1000
    low, middle, high = (
        np.where(count >= FEWEST_VALUES, ranked[np.arange(len(count)), rank.clip(0, len(values) - 1)], np.nan).reshape(
            values.shape[1:]
        )
        for rank in (spare, count // 2, count - 1 - spare)
    )
    is_wild = anomalies > high + WILD[quantity.kind] * (high - (middle if quantity.kind == "free" else 0))
    if quantity.kind == "free":
        is_wild |= anomalies < low - WILD["free"] * (middle - low)
    values[is_wild] = np.nan
    return values


def overshoot_of(values: np.ndarray, quantity: Quantity) -> np.ndarray:
    excess = np.fmax(values - np.float32(quantity.high), 0)
    return (excess.sum(axis=0) / np.count_nonzero(excess, axis=0).clip(min=1)).astype("f4")[None, None]


def _blended(share: np.float32, early: np.ndarray, late: np.ndarray) -> np.ndarray:
    return early + share * (late - early)


def _where(cells: np.ndarray, table: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.where(cells.reshape(*cells.shape, *[1] * (table.ndim - 4)), table, other)
