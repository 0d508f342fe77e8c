"""Measure each side alone, and then fit the two together, so that they differ by what recurs and not by chance."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from pipeline.config.translation import TranslationConfig
from pipeline.datasets.source import Timeline
from pipeline.datasets.tiling import Window
from pipeline.files import result_digest
from pipeline.models.translation.local.climate import overshoot_of, without_wild_values
from pipeline.models.translation.local.moments import cycle_detail, fit_moments, is_odd_year, recurring_share, sums_of
from pipeline.models.translation.local.quantity import Channel
from pipeline.models.translation.local.seasons import MONTHS, Smoothing
from pipeline.models.translation.local.shapes import BODY, with_shape
from pipeline.models.translation.local.trend import Trend
from pipeline.parallel.cache import Arrays

TREND_YEARS = TranslationConfig().signal_years


@dataclass(frozen=True)
class TrainingSeries:
    """One variable of one side, in a tile with its rim."""

    values: np.ndarray  # (steps, y, x)
    times: Timeline
    quantity: Channel
    hours: int
    how: Smoothing
    points: np.ndarray | None  # as `fit_distribution` takes them
    tile: Window  # the cells without the rim
    years: range  # of the trend
    meeting: np.ndarray | None  # if the sides have no years in common, the year in which each cell's trend is zero

    def digest(self) -> str:
        """A name for all that `measure` depends on."""
        found = hashlib.sha256(result_digest(self.quantity, self.hours, self.how, self.tile, self.years).encode())
        for array in (self.values, self.times.days, self.times.season, self.points, self.meeting):
            found.update(b"" if array is None else np.ascontiguousarray(array).data)
        return found.hexdigest()[:32]

    def measure(self) -> Arrays:
        """All that a fit needs of this side, which does not depend on the other."""
        quantity, times = self.quantity, self.times
        values = without_wild_values(self.values, times, quantity)
        trend = Trend.none(quantity, values.shape[1:])
        # The trend of an amount is mostly chance, and taking it out would move the means of its months.
        if quantity.signal and (quantity.kind != "amount" or self.meeting is not None):
            trend = Trend.fit(values, times, quantity, self.years, TREND_YEARS)
            trend = trend if self.meeting is None else trend.about(self.meeting)
        values = trend.removed(values, times)
        sums, is_odd = sums_of(values, times, quantity, self.hours), is_odd_year(times)
        how = replace(self.how, detail=(detail := cycle_detail(sums, quantity, self.how)))

        def shape_of(steps: np.ndarray | slice, own_sums: np.ndarray) -> np.ndarray:
            moments = fit_moments(own_sums, quantity, how)
            return with_shape(moments, values[steps], times.take(steps), how, self.points).shape[:, :, *self.tile]

        maps = {"sums": sums, "detail": detail, "trend": trend.table, "overshoot": overshoot_of(self.values, quantity)}
        found = {name: each[..., *self.tile] for name, each in maps.items()} | {"shape": shape_of(slice(None), sums)}
        if quantity.kind == "free" and is_odd.any():
            found["halves"] = np.array([shape_of(is_odd == odd, sums[:, [odd]])[..., BODY] for odd in (0, 1)])
        return found


def fit_pair(sides: Mapping[str, Arrays], quantity: Channel, how: Smoothing) -> dict[str, Arrays]:
    """Each side's tables by name, from what `TrainingSeries.measure` found. Their third and fourth axes are y and x."""
    one, other = sides.values()
    # Both are smoothed alike, so that what is blurred in the one is blurred in the other too.
    how = replace(how, detail=np.maximum(one["detail"], other["detail"]))
    step = np.zeros(1, "f4")
    if "halves" in one and "halves" in other:
        counts = one["sums"][0].sum(axis=0)
        by_month = counts.reshape(MONTHS, -1, *counts.shape[1:]).sum(axis=1)[..., None]
        first, second = other["halves"] - one["halves"]
        chance = 1 - recurring_share(first, second, by_month, axis=(0, 1, 4)).astype("f4")
        step = chance[..., None] * (other["shape"] - one["shape"]) / 2
    return {
        domain: fit_moments(side["sums"], quantity, how).tables
        | {"shape": side["shape"] + sign * step}
        | {name: side[name] for name in ("trend", "overshoot") if side[name].any()}
        for (domain, side), sign in zip(sides.items(), (1, -1), strict=True)
    }
