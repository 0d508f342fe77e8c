"""Make the change of the mean exact. Tables and a network leave it a little off, which has to be measured."""

from collections import defaultdict

import numpy as np

from pipeline.datasets.source import Timeline
from pipeline.models.translation.local.change import Change, carried
from pipeline.models.translation.local.quantity import Quantity
from pipeline.models.translation.local.seasons import MONTHS, TINY, Reach, between, kernels, listed, read_table

SEASON = Reach(25)
# Ratios by season do not add up to the ratio of the year if the bias has a season too. The year's wins, up to this.
MOST_COMPROMISE = 0.03
MOST_CORRECTION = 0.5  # of an amount


class Closing:
    """Sums over a period, from which each cell gets a correction that is smooth through the year."""

    def __init__(self, change: Change) -> None:
        self._change = change
        self._sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((MONTHS, *change.past.mean.shape[1:])))

    def add(self, given: np.ndarray, translated: np.ndarray, times: Timeline) -> None:
        change, known = self._change, np.isfinite(given + translated)
        goal, past, now = (read_table(each.mean, times) for each in (change.goal, change.past, change.now))
        terms = {
            "count": known,
            "past": past,
            "goal": goal,
            "now": now,
            "carried": carried(change.quantity, goal, past, now),
            "given": given,
            "found": translated - change.added_mean(times),
            "lever": _lever(change.quantity, translated),
        }
        places, by_cell = between(times, MONTHS, change.past.mean.shape[1]), known.reshape(len(known), -1)
        for name, term in terms.items():
            kernels().add_between(self._sums[name].reshape(-1, by_cell.shape[1]), *places, listed(term), by_cell)

    def correction(self) -> np.ndarray:
        """A table for `corrected`."""
        quantity, sums = self._change.quantity, self._sums
        seasonal = {name: SEASON(table) for name, table in sums.items()}
        by_season = _lacking(quantity, seasonal, "carried", "now") / (seasonal["lever"] + TINY)
        yearly = {name: table.sum(axis=(0, 1)) for name, table in sums.items()}
        by_season = self._limited(by_season)
        yearly["found"] += (by_season * sums["lever"]).sum(axis=(0, 1))
        rest, of_seasons = (
            _lacking(quantity, yearly, *means) / (yearly["lever"] + TINY)
            for means in (("goal", "past"), ("carried", "now"))
        )
        if quantity.signal == "relative":
            rest = rest.clip(of_seasons - MOST_COMPROMISE, of_seasons + MOST_COMPROMISE)
        return self._limited(by_season + rest).astype("f4")

    def _limited(self, correction: np.ndarray) -> np.ndarray:
        is_additive = self._change.quantity.signal == "additive"
        return correction if is_additive else correction.clip(-MOST_CORRECTION, MOST_CORRECTION)


def corrected(values: np.ndarray, quantity: Quantity, correction: np.ndarray, times: Timeline) -> np.ndarray:
    return values + read_table(correction, times) * _lever(quantity, values)


def _lacking(quantity: Quantity, sums: dict[str, np.ndarray], goal: str, past: str) -> np.ndarray:
    """What the translation's sum lacks of the mean `goal`, changed as the input's mean has from `past`."""
    count = sums["count"] + TINY
    return count * carried(quantity, *(sums[name] / count for name in (goal, past, "given"))) - sums["found"]


def _lever(quantity: Quantity, values: np.ndarray) -> np.ndarray:
    """How far a correction of 1 moves each value. A value on a bound stays there."""
    if quantity.signal == "additive":
        return np.ones_like(values)
    if quantity.kind == "fraction":
        return (values - quantity.low) * (quantity.high - values) / (quantity.high - quantity.low)
    return np.abs(values - next((bound for bound in quantity.bounds if bound is not None), 0))
