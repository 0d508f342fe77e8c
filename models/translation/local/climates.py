"""An input's climate on one tile, in each of its periods, and how that differs from the simulation that was learned."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pipeline.datasets.physics import Physics
from pipeline.datasets.places import is_a_climate
from pipeline.datasets.source import Fields, Source
from pipeline.datasets.tiling import Window
from pipeline.datasets.views import Selection, View, times_of
from pipeline.models.translation.chain import Job
from pipeline.models.translation.local.borrowing import Borrowing
from pipeline.models.translation.local.change import Change, significant_mean, sureness_of_wetting, without_outliers
from pipeline.models.translation.local.distribution import Distribution
from pipeline.models.translation.local.moments import collect_sums
from pipeline.models.translation.local.seasons import Reach
from pipeline.models.translation.local.shapes import Sampled
from pipeline.models.translation.local.tables import cut_to, second_pass

OVERLAP = 3  # periods that a step is in
BREAK = 1.5 * 365.25  # days; no shorter gap ends a stretch, so that a record of winters is one
HELD_PERIODS = OVERLAP + 2  # as many as a batch can touch


@dataclass(frozen=True)
class Period:
    """In which an input's climate is measured. Periods overlap, and follow from its dates, not from its files."""

    steps: np.ndarray  # whether each step of the input is measured in it
    weights: np.ndarray  # its share in each step's result


def running_periods(days: np.ndarray, years: float) -> list[Period]:
    """Periods of so many years, moved inward at the ends. A past and a future with a gap between them stay apart."""
    length, periods = years * 365.25, []
    dates = np.unique(days)
    for stretch in np.split(dates, np.flatnonzero(np.diff(dates) > max(length / OVERLAP, BREAK)) + 1):
        first, last = stretch[0], stretch[-1]
        spare = max(last - first - length, 0)
        starts = first + np.linspace(0, spare, 1 + math.ceil(spare * OVERLAP / length - 0.01))
        within = (days >= first) & (days <= last)
        for i, start in enumerate(starts):
            weights = within * np.interp(days, starts + length / 2, np.arange(len(starts)) == i)
            steps = within & (days >= start) & (days <= start + length) | (weights > 0)
            periods += [Period(steps, weights.astype("f4"))] * bool(weights.any())
    return periods


def described(source: Source, physics: Physics, domain: str) -> View:
    """The values that the distributions describe."""
    return View(source, lambda fields: physics.without_clear(fields.values, domain))


def usual(seen: Source, past: Sequence[Distribution]) -> View:
    """Without the single events that are no part of a climate."""

    def limited(fields: Fields) -> np.ndarray:
        times = times_of(fields, seen)
        return np.stack([without_outliers(fields.values[:, c], each, times) for c, each in enumerate(past)], 1)

    return View(seen, limited)


class Climates:
    """`seen` and `past` cover the tile with its rim. `goal` and the results cover the window `own` in that."""

    def __init__(
        self,
        seen: Source,
        past: Sequence[Distribution],
        goal: Sequence[Distribution],
        own: Window,
        borrowing: Sequence[Borrowing],
        time_step: float,
        job: Job,
    ) -> None:
        self._usual, self.goal, self._cut = usual(seen, past), goal, partial(cut_to, own)
        self._borrowing, self._time_step, self._keeps_signal = borrowing, time_step, job.config.keep_signal
        self.past = [self._ready(each) for each in past]
        self.periods = running_periods(seen.timeline.days, job.config.signal_years if self._keeps_signal else 1e6)
        self.is_climate = [self._keeps_signal and is_a_climate(seen.timeline.take(p.steps)) for p in self.periods]
        self._held: dict[int, list[Change]] = {}

    def changes(self, period: int) -> list[Change]:
        """For each variable."""
        found = self._held.pop(period, None) or self._measure(period)
        self._held = dict([*self._held.items(), (period, found)][-HELD_PERIODS:])
        return found

    def _ready(self, wide: Distribution) -> Distribution:
        return replace(wide.mapped(self._cut), device=self.goal[0].device)

    def _measure(self, period: int) -> list[Change]:
        changes = [Change.none(past, goal) for past, goal in zip(self.past, self.goal, strict=True)]
        if not self._keeps_signal:
            return changes
        source = Sampled(Selection(self._usual, np.flatnonzero(self.periods[period].steps)))
        quantities, borrowing, time_step = [c.quantity for c in changes], self._borrowing, self._time_step
        sums = collect_sums(source, quantities, self.past[0].mean.shape[1])
        samples = second_pass(source, sums, quantities, borrowing) if self.is_climate[period] else None
        for c in (c for c, quantity in enumerate(quantities) if quantity.signal):
            past, reach = self.past[c], borrowing[c].shape
            own_sums = {name: self._cut(table) for name, table in sums[c].items()}
            if samples:
                now = self._ready(samples[c].distribution(reach))
                ranking = self._ready(samples[c].distribution(Reach(reach.days))) if reach.cells else now
            else:
                now = ranking = past.with_mean(significant_mean(own_sums, past, time_step))
            changes[c] = Change(past, now, self.goal[c], ranking, sureness_of_wetting(own_sums, past, time_step))
        return changes
