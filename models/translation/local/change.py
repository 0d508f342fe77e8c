"""Carry one variable's simulated change over to the observed distribution, quantile by quantile.

`past` is the simulation as it was trained on, `now` the input, and `goal` the observations. Physics comes first, then
the mean, which `closing.py` makes exact, and then the quantiles.
"""

from dataclasses import dataclass

import numpy as np

from pipeline.datasets.source import Timeline
from pipeline.models.translation.local.distribution import Distribution
from pipeline.models.translation.local.moments import Sums
from pipeline.models.translation.local.quantity import Quantity
from pipeline.models.translation.local.seasons import TINY, Reach, read_table

MOST_GROWTH = 4.0  # a greater ratio comes from a mean near zero, and the rest of the change is added
MOST_STRETCH = 2.0  # of one quantile, beyond the growth of the mean
LIGHT = 0.03  # of the mean wet amount; it keeps the ratio of two traces from counting
OUTLIER = 3.0  # times the top of a table; what lies above is a single event, and no part of the climate
DRY_SEASON = 0.03  # share of wet steps below which a ratio has nothing to multiply
WEATHER_DAYS = 3.0  # between values that are independent
SIGNIFICANT = 2.5  # standard errors; a change counts in full from one more
ALL_YEAR, SEASON = Reach(np.inf), Reach(30)


@dataclass(frozen=True)
class Change:
    past: Distribution
    now: Distribution
    goal: Distribution
    ranking: Distribution  # `now` without borrowing from neighbours, so that each cell's scores are standard normal
    wetting: np.ndarray | None = None  # a table: from 0 to 1, how sure it is that the mean has risen

    @classmethod
    def none(cls, past: Distribution, goal: Distribution) -> "Change":
        return cls(past, past, goal, past)

    @property
    def quantity(self) -> Quantity:
        return self.past.quantity

    def values(self, scores: np.ndarray, given: np.ndarray, times: Timeline) -> np.ndarray:
        """The observed quantiles at `scores`, changed as the simulated ones have. `given` are the input's values."""
        return below_clear_sky(self._changed(scores, given, times), self.goal, times)

    def within_table(self, given: np.ndarray, times: Timeline) -> np.ndarray:
        """What lies beyond the input's table is added to the translation as it is."""
        if self.quantity.kind == "fraction":
            return given
        quantiles = self.ranking.at(times)
        return given.clip(quantiles.bottom, quantiles.top)

    def _changed(self, scores: np.ndarray, given: np.ndarray, times: Timeline) -> np.ndarray:
        if self.now is self.past:
            return self.goal.at(times).values(scores)
        observed, simulated, current = (each.at(times) for each in (self.goal, self.past, self.now))
        if self.quantity.signal == "relative":
            goal, past, now = observed.values_with(scores, simulated, current)
        else:
            # At the input's own rank, or a change in the spread would also stretch the texture that a network adds.
            own = self.ranking.at(times).scores(given)
            own[np.isnan(own)] = 0
            goal, past, now = observed.values(scores), *simulated.values_with(own, current)
        if self.quantity.signal != "relative" or self.wetting is None:
            return carried(self.quantity, goal, past, now)
        growth = _growth(read_table(self.past.mean, times), read_table(self.now.mean, times))
        ours, theirs = LIGHT * observed.spread, LIGHT * simulated.spread
        stretch = np.minimum((now / np.maximum(growth, TINY) + theirs) / (past + theirs + TINY), MOST_STRETCH)
        scaled = (goal > 0) * growth * np.maximum((goal + ours) * stretch - ours, 0)
        # New rain: in a season that has none, or on days that were dry on both sides.
        is_new = np.maximum(self._dryness(times), (goal <= 0) & (past <= 0))
        return scaled + is_new * read_table(self.wetting, times) * np.maximum(now - past, 0)

    def added_mean(self, times: Timeline) -> np.ndarray | float:
        """What the wetting of a dry season adds to the mean, beside the ratio."""
        if self.wetting is None:
            return 0.0
        rise = np.maximum(read_table(self.now.mean - self.past.mean, times), 0)
        return self._dryness(times) * read_table(self.wetting, times) * rise

    def _dryness(self, times: Timeline) -> np.ndarray:
        assert self.goal.share_low is not None
        is_lit = self.quantity.is_sunlight  # no climate brings sun to the night
        return (1 - (1 - read_table(self.goal.share_low, times)) / DRY_SEASON).clip(0, 0 if is_lit else 1)


def carried(quantity: Quantity, goal: np.ndarray, past: np.ndarray, now: np.ndarray) -> np.ndarray:
    """`goal` after the change from `past` to `now`, for means or for quantiles."""
    change = now - past
    if quantity.signal == "relative":
        return goal * (growth := _growth(past, now)) + (goal > 0) * np.maximum(now - past * growth, 0)
    if quantity.signal == "bounded":
        # Toward a bound that the observations are nearer to, the same share of the way is gone.
        for bound, moves in ((quantity.low, change < 0), (quantity.high, change > 0)):
            if np.isfinite(bound):
                room = np.abs(goal - bound) / np.maximum(np.abs(past - bound), np.abs(goal - bound) + TINY)
                change = np.where(moves, change * room, change)
    return goal + change


def below_clear_sky(values: np.ndarray, goal: Distribution, times: Timeline) -> np.ndarray:
    """No climate brings more sunlight than a cloudless sky lets through."""
    return np.minimum(values, goal.at(times).top) if goal.quantity.is_sunlight else values


def without_outliers(values: np.ndarray, past: Distribution, times: Timeline) -> np.ndarray:
    return np.minimum(values, OUTLIER * past.at(times).top) if past.quantity.kind == "amount" else values


def significant_mean(sums: Sums, past: Distribution, time_step: float) -> np.ndarray:
    """The training mean, moved by what weather cannot explain: first over the whole year, and then by season."""
    mean = past.mean.astype("f8")
    for reach in (ALL_YEAR, SEASON):
        change, sureness = _departure(sums, mean, past.deviation, reach, time_step)
        if past.quantity.kind == "amount":
            change = change * mean * reach(sums["count"]) / (reach(sums["count"] * mean) + TINY)
        mean = mean + sureness * change
    return mean.clip(past.quantity.low, past.quantity.high).astype("f4")


def sureness_of_wetting(sums: Sums, past: Distribution, time_step: float) -> np.ndarray | None:
    if past.quantity.kind != "amount" or past.quantity.signal != "relative":
        return None
    # The training mean is as uncertain as the input's.
    change, sureness = _departure(sums, past.mean, past.deviation * 2**0.5, SEASON, time_step)
    return (sureness * (change > 0)).astype("f4")


def _departure(
    sums: Sums, mean: np.ndarray, deviation: np.ndarray, reach: Reach, time_step: float
) -> tuple[np.ndarray, np.ndarray]:
    count = reach(sums["count"]) + TINY
    change = reach(sums["total"] - sums["count"] * mean) / count
    independent = np.maximum(count * min(max(time_step, 1) / WEATHER_DAYS, 1), 1)  # each hour has its own sums
    error = np.sqrt(reach(sums["count"] * deviation**2) / count / independent)
    return change, (np.abs(change) / (error + TINY) - SIGNIFICANT).clip(0, 1)


def _growth(past: np.ndarray, now: np.ndarray) -> np.ndarray:
    return np.where(past > 0, np.minimum(now, MOST_GROWTH * past) / np.maximum(past, TINY), 1)
