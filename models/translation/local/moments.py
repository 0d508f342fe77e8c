"""The annual cycle of a variable's mean, its spread and its shares on its bounds. Values are (steps, y, x)."""

from dataclasses import replace
from typing import Any

import numpy as np

from pipeline.datasets.source import Timeline
from pipeline.models.translation.local.distribution import NONE, Distribution
from pipeline.models.translation.local.quantity import Channel
from pipeline.models.translation.local.seasons import (
    DAYS,
    NO_SMOOTHING,
    TINY,
    Smoothing,
    annual_cycle,
    kernels,
    listed,
    rows_of,
)

SUMS = "count", "total", "squares", "inside", "high", "odds", "odds squared"
SUMS_KEPT = {"free": 3, "amount": 4, "fraction": 7}
DRY_NODES = 1  # on either side, so about a month in all
MISSED_STEPS = 8  # that would be wet at the year's rate; if none of them is, that is no accident
SPREAD_DAYS = 25  # at least, since a spread is harder to measure than a mean


def sums_of(values: np.ndarray, times: Timeline, quantity: Channel, hours: int) -> np.ndarray:
    """(SUMS, 2, DAYS, hours, y, x): all that the moments follow from, for every other year and for the rest."""
    sums = np.zeros((SUMS_KEPT[quantity.kind], 2, DAYS, hours, *values.shape[1:]))
    rows = is_odd_year(times) * DAYS * hours + rows_of(times, DAYS, hours)
    kernels().add_sums(sums.reshape(len(sums), 2 * DAYS * hours, -1), rows, listed(values), quantity.numbers)
    return sums


def fit_moments(by_half: np.ndarray, quantity: Channel, how: Smoothing) -> Distribution:
    """A distribution that has all its tables but the shape, from what `sums_of` gives."""
    sums = dict(zip(SUMS, by_half.sum(axis=1), strict=False))
    count, total, squares = sums["count"], sums["total"], sums["squares"]
    of_spread = how if how.narrow_days == NO_SMOOTHING else replace(how, narrow_days=max(how.narrow_days, SPREAD_DAYS))

    def share(hits: np.ndarray, among: np.ndarray) -> np.ndarray:
        return how.cycle(hits, among, is_positive=True).clip(0, 1)

    mean = how.cycle(total, count, is_positive=quantity.kind == "amount").clip(quantity.low, quantity.high)
    tables = {"mean": mean, "deviation": _deviation(total, squares, count, mean, of_spread)}
    if quantity.kind == "amount":
        is_wet = ~_is_dry_season(sums)
        tables["mean"] = how.cycle(total, count * is_wet, is_positive=True) * is_wet
        tables["share_low"] = 1 - share(sums["inside"], count * is_wet) * is_wet
        tables["spread"] = how.cycle(total, sums["inside"], is_positive=True)
        if quantity.is_sunlight:  # its distribution ends at a clear sky, whose cycle is not that of the mean
            tables["spread"] += 2 * _deviation(total, squares, sums["inside"], tables["spread"], how)
    elif quantity.kind == "fraction":
        tables["share_low"] = low = share(count - sums["inside"] - sums["high"], count)
        tables["share_high"] = np.minimum(share(sums["high"], count), 1 - low)
        tables["centre"] = centre = how.cycle(sums["odds"], sums["inside"], is_positive=False)
        tables["spread"] = _deviation(sums["odds"], sums["odds squared"], sums["inside"], centre, of_spread)
    single: dict[str, Any] = {name: table.astype("f4") for name, table in tables.items()}
    return Distribution(quantity, shape=NONE, **single)


def cycle_detail(by_half: np.ndarray, quantity: Channel, how: Smoothing) -> np.ndarray:
    """(y, x): the share of what narrow smoothing adds to the annual cycle that recurs in odd and in even years.

    A monsoon's onset recurs, and the weather of a few years does not.
    """
    counts, totals = by_half[:2]
    one, other = (
        annual_cycle(*half, how.narrow_days, quantity.kind == "amount")
        - annual_cycle(*half, how.wide_days, quantity.kind == "amount")
        for half in zip(totals, counts, strict=True)
    )
    return recurring_share(one, other, np.sqrt(counts.prod(axis=0)), axis=(0, 1))


def is_odd_year(times: Timeline) -> np.ndarray:
    """A mask of the steps of the record's second, fourth and later years."""
    return np.unique(times.years(), return_inverse=True)[1] % 2 == 1


def recurring_share(one: np.ndarray, other: np.ndarray, weights: np.ndarray, axis: tuple[int, ...]) -> np.ndarray:
    """Of the mean of two independent estimates of a pattern, the share of the variance that is not chance."""
    recurring, found = ((weights * each).sum(axis=axis) for each in (one * other, (one + other) ** 2 / 4))
    return (recurring / (found + TINY)).clip(0, 1)


def _deviation(
    total: np.ndarray, squares: np.ndarray, count: np.ndarray, mean: np.ndarray, how: Smoothing
) -> np.ndarray:
    about_mean = np.maximum(squares - 2 * mean * total + count * mean**2, 0)
    return np.sqrt(how.cycle(about_mean, count, is_positive=True) + TINY)


def _is_dry_season(sums: dict[str, np.ndarray]) -> np.ndarray:
    """Which nodes have no value above zero. Smoothing would spill the rains, or the sun, into them."""
    shifts = range(-DRY_NODES, DRY_NODES + 1)
    wet, count = (sum(np.roll(sums[name], shift, axis=0) for shift in shifts) for name in ("inside", "count"))
    rate = sums["inside"].sum(axis=0) / (sums["count"].sum(axis=0) + TINY)
    return np.asarray((wet == 0) & (count * rate >= MISSED_STEPS))
