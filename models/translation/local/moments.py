"""The annual cycle of a variable's mean, spread and shares on its bounds, from sums that one pass collects."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.datasets.source import Source, batches
from pipeline.datasets.views import times_of
from pipeline.models.translation.local.distribution import NONE, Distribution
from pipeline.models.translation.local.quantity import Quantity
from pipeline.models.translation.local.seasons import DAYS, TINY, Reach, annual_cycle, kernels, listed, rows_of

Sums = dict[str, np.ndarray]  # each is (DAYS, hours, y, x)
SUMS = "count", "total", "squares", "inside", "high", "odds", "odds squared"
SUMS_KEPT = {"free": 3, "amount": 4, "fraction": 7}
DRY_NODES = 1  # on either side, so about a month in all
MISSED_STEPS = 8  # that would be wet at the year's rate; if none of them is, that is no accident


def collect_sums(source: Source, quantities: Sequence[Quantity], hours: int) -> list[Sums]:
    collected = [np.zeros((SUMS_KEPT[each.kind], DAYS, hours, *source.shape[2:])) for each in quantities]
    for fields in batches(source, small=True):
        rows = rows_of(times_of(fields, source), DAYS, hours)
        for quantity, sums, values in zip(quantities, collected, fields.values.swapaxes(0, 1), strict=True):
            kernels().add_sums(sums.reshape(len(sums), DAYS * hours, -1), rows, listed(values), quantity.numbers)
    return [dict(zip(SUMS, sums, strict=False)) for sums in collected]


def mean_cycle(sums: Sums, quantity: Quantity, reach: Reach) -> np.ndarray:
    mean = annual_cycle(sums["total"], sums["count"], reach, is_positive=quantity.kind == "amount")
    return mean.clip(quantity.low, quantity.high)


def without_shape(sums: Sums, quantity: Quantity, reach: Reach, spread_reach: Reach) -> Distribution:
    count, mean = sums["count"], mean_cycle(sums, quantity, reach)
    tables = {"mean": mean, "deviation": _deviation(sums["total"], sums["squares"], count, mean, spread_reach)}
    if quantity.kind == "amount":
        is_wet = ~_is_dry_season(sums)
        tables["mean"] = annual_cycle(sums["total"], count * is_wet, reach, is_positive=True) * is_wet
        tables["share_low"] = 1 - _share(sums["inside"], count * is_wet, reach) * is_wet
        tables["spread"] = annual_cycle(sums["total"], sums["inside"], reach, is_positive=True)
        if quantity.is_sunlight:  # its distribution ends at a clear sky, whose cycle is not that of the mean
            tables["spread"] += 2 * _deviation(sums["total"], sums["squares"], sums["inside"], tables["spread"], reach)
    elif quantity.kind == "fraction":
        tables["share_low"] = low = _share(count - sums["inside"] - sums["high"], count, reach)
        tables["share_high"] = np.minimum(_share(sums["high"], count, reach), 1 - low)
        tables["centre"] = centre = annual_cycle(sums["odds"], sums["inside"], reach, is_positive=False)
        tables["spread"] = _deviation(sums["odds"], sums["odds squared"], sums["inside"], centre, spread_reach)
    single: dict[str, Any] = {name: table.astype("f4") for name, table in tables.items()}
    return Distribution(quantity, shape=NONE, **single)


def _share(hits: np.ndarray, count: np.ndarray, reach: Reach) -> np.ndarray:
    return annual_cycle(hits, count, reach, is_positive=True).clip(0, 1)


def _deviation(total: np.ndarray, squares: np.ndarray, count: np.ndarray, mean: np.ndarray, reach: Reach) -> np.ndarray:
    about_mean = np.maximum(squares - 2 * mean * total + count * mean**2, 0)
    return np.sqrt(annual_cycle(about_mean, count, reach, is_positive=True) + TINY)


def _is_dry_season(sums: Sums) -> np.ndarray:
    """Smoothing would spill the rains, or the sun, into a season that has none."""
    shifts = range(-DRY_NODES, DRY_NODES + 1)
    wet, count = (sum(np.roll(sums[name], shift, axis=0) for shift in shifts) for name in ("inside", "count"))
    rate = sums["inside"].sum(axis=0) / (sums["count"].sum(axis=0) + TINY)
    return np.asarray((wet == 0) & (count * rate >= MISSED_STEPS))
