"""Carry one variable's simulated change over to the observed distribution, quantile by quantile.

`past` is the simulation in the training years, `now` the input, and `goal` the observations. Values are (steps, y, x).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.datasets.source import Timeline
from pipeline.models.translation.local.climate import Climate
from pipeline.models.translation.local.distribution import Distribution
from pipeline.models.translation.local.quantity import Channel
from pipeline.models.translation.local.seasons import TINY, read_table
from pipeline.models.translation.local.trend import moved

MOST_GROWTH = 4.0  # a greater ratio comes from a mean near zero, and the rest of the change is added
MOST_STRETCH = 2.0  # of one quantile, beyond the growth of the mean
LIGHT = 0.03  # of the mean wet amount; it keeps the ratio of two traces from counting
DRY_SEASON = 0.03  # share of wet steps below which a ratio has nothing to multiply
SIGNIFICANT = 2.5  # standard errors; a wetting counts in full from one more


@dataclass(frozen=True)
class Change:
    """The three distributions of one variable from which its adjusted values follow."""

    past: Distribution
    now: Climate
    goal: Distribution
    samples: float  # how many independent values a season's mean rests on

    @property
    def quantity(self) -> Channel:
        return self.past.quantity

    def values(self, scores: np.ndarray, times: Timeline) -> np.ndarray:
        """The observed quantiles at `scores`, changed as the simulated ones have."""
        values = np.empty_like(scores)
        for steps, now in self.now.runs(times):
            values[steps] = self._values(scores[steps], now, times.take(steps))
        return self.below_clear_sky(values, times)

    def excess(self, given: np.ndarray, times: Timeline) -> np.ndarray:
        """How far each value lies beyond the input's own table. That part is a single event, and stays as it is."""
        excess = np.zeros_like(given)
        for steps, now in self.now.runs(times) if self.quantity.kind != "fraction" else ():
            quantiles, trend = now.at(own := times.take(steps)), self.now.trend.at(own)
            bottom, top = (
                moved(np.asarray(end, "f4"), self.quantity, trend) for end in (quantiles.bottom, quantiles.top)
            )
            excess[steps] = np.fmax(given[steps] - top, 0) + np.fmin(given[steps] - bottom, 0)
        return excess

    def below_clear_sky(self, values: np.ndarray, times: Timeline) -> np.ndarray:
        """Sunlight limited to the top of the observed table, since no climate lets more through than a clear sky."""
        return np.minimum(values, self.goal.at(times).top) if self.quantity.is_sunlight else values

    def _values(self, scores: np.ndarray, distribution: Distribution, times: Timeline) -> np.ndarray:
        observed, simulated, current = (each.at(times) for each in (self.goal, self.past, distribution))
        (goal, past, now), trend = observed.values_with(scores, simulated, current), self.now.trend.at(times)
        now = moved(now, self.quantity, trend)
        if not self.is_rain_like:
            return carried(self.quantity, goal, past, now)
        growth = _growth(simulated.mean, mean := moved(current.mean, self.quantity, trend))
        ours, theirs = LIGHT * observed.spread, LIGHT * simulated.spread
        stretch = np.minimum((now / np.maximum(growth, TINY) + theirs) / (past + theirs + TINY), MOST_STRETCH)
        scaled = (goal > 0) * growth * np.maximum((goal + ours) * stretch - ours, 0)
        # New rain: in a season that has none, or on days that were dry on both sides.
        is_new = (goal <= 0) & (past <= 0)
        is_new = np.maximum(self._dryness(times), is_new) if self._has_dry_season else is_new
        return scaled + is_new * self._wetting(mean, times) * np.maximum(now - past, 0)

    @property
    def is_rain_like(self) -> bool:
        return self.quantity.kind == "amount" and self.quantity.signal == "relative"

    def added_mean(self, times: Timeline) -> np.ndarray | None:
        """What the wetting of a dry season adds to the mean, beside the ratio."""
        if not (self.is_rain_like and self._has_dry_season):
            return None
        mean = np.concatenate([read_table(now.mean, times.take(steps)) for steps, now in self.now.runs(times)])
        mean = moved(mean, self.quantity, self.now.trend.at(times))
        return self._dryness(times) * self._wetting(mean, times) * (mean - read_table(self.past.mean, times))

    def _wetting(self, mean: np.ndarray, times: Timeline) -> np.ndarray:
        """From 0 to 1, how sure it is that the input's `mean` lies above that of the training years."""
        error = read_table(self.past.deviation, times) * np.float32((2 / self.samples) ** 0.5)
        return ((mean - read_table(self.past.mean, times)) / (error + TINY) - SIGNIFICANT).clip(0, 1)

    @cached_property
    def _has_dry_season(self) -> bool:
        """Whether some cell has a season in which new rain may fall. No climate brings sun to the night."""
        assert self.goal.share_low is not None
        return bool((1 - self.goal.share_low < DRY_SEASON).any()) and not self.quantity.is_sunlight

    def _dryness(self, times: Timeline) -> np.ndarray:
        """From 0 to 1, how nearly the observed season is without rain."""
        assert self.goal.share_low is not None
        return (1 - (1 - read_table(self.goal.share_low, times)) / DRY_SEASON).clip(0, 1)


def carried(quantity: Channel, goal: np.ndarray, past: np.ndarray, now: np.ndarray) -> np.ndarray:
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


def _growth(past: np.ndarray, now: np.ndarray) -> np.ndarray:
    return np.where(past > 0, np.minimum(now, MOST_GROWTH * past) / np.maximum(past, TINY), 1)
