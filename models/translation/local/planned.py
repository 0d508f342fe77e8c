"""The local tables at work on one input: its climate in each period, and from that its scores and their values."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import ndtr

from pipeline.datasets.physics import Physics
from pipeline.datasets.places import is_a_climate
from pipeline.datasets.source import Fields, Source, Timeline, batches
from pipeline.datasets.views import Selection, View, alongside, times_of
from pipeline.models.translation.chain import Job, Stage
from pipeline.models.translation.local.borrowing import Borrowing
from pipeline.models.translation.local.change import Change, significant_mean, sureness_of_wetting, without_outliers
from pipeline.models.translation.local.closing import Closing, corrected
from pipeline.models.translation.local.distribution import Distribution
from pipeline.models.translation.local.moments import collect_sums
from pipeline.models.translation.local.seasons import Reach
from pipeline.models.translation.local.tables import second_pass
from pipeline.models.translation.noise import blurred

OVERLAP = 3  # periods that a step is in
BREAK = 1.5 * 365.25  # days; no shorter gap ends a stretch, so that a record of winters is one

TIE_CELLS, TIE_MEMORY = 2.0, np.array([0.3])  # dry days that become wet do so in patches and spells
HELD_BYTES = 2**30  # of the tables of an input's periods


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


class Planned(Stage):
    """On the cells of one input, with its climate in each of its periods."""

    def __init__(
        self,
        physics: Physics,
        past: Sequence[Distribution],
        goal: Sequence[Distribution],
        borrowing: Sequence[Borrowing],
        time_step: float,
        given: Source,
        job: Job,
    ) -> None:
        self._physics, self._past, self._goal = physics, past, goal
        self._borrowing, self._time_step = borrowing, time_step
        self._given = View(given).hold() if job.config.keep_signal else given
        self._seen = described(self._given, physics, job.origin)
        self._usual = View(self._seen, self._without_outliers)
        self._keeps_signal, self._timeline = job.config.keep_signal, given.timeline
        self._periods = running_periods(given.timeline.days, job.config.signal_years if self._keeps_signal else 1e6)
        size = sum(table.nbytes for each in past for table in each.tables.values())
        self._changes = lru_cache(max(5, HELD_BYTES // size))(self._measure)

    def forward(self, given: Source, job: Job) -> Source:
        noise = job.noises.of(given.timeline, stream=1, observed_memory=TIE_MEMORY)

        def scores(fields: Fields) -> np.ndarray:
            ties = blurred(noise.draw(fields, fields.values.shape[1:]), TIE_CELLS, given.periodic)
            result = np.zeros_like(fields.values)
            for period, steps, times, weights in self._parts(fields):
                for c, change in enumerate(self._changes(period)):
                    result[steps, c] += weights * change.ranking.at(times).scores(
                        fields.values[steps, c], ndtr(ties[steps, c])
                    )
            # Under a clear sky a variable has no value, and so any rank.
            is_clear = self._physics.clear_cells(alongside(fields, self._given).values, job.origin)
            return np.where(is_clear, ties, result)

        return View(self._usual, scores)

    def inverse(self, result: Source, given: Source, job: Job) -> Source:
        climates = [i for i in range(len(self._periods)) if self._is_climate[i]]
        result = View(result).hold() if climates else result
        corrections = self._corrections(result) if climates else {}

        def values(scores: Fields) -> np.ndarray:
            seen, usual = (alongside(scores, source).values for source in (self._seen, self._usual))
            total = np.zeros_like(scores.values)
            for period, steps, times, weights in self._parts(scores):
                for c, change in enumerate(self._changes(period)):
                    part = change.values(scores.values[steps, c], usual[steps, c], times)
                    if (period, c) in corrections:
                        part = corrected(part, change.quantity, corrections[period, c], times)
                    part += np.nan_to_num(seen[steps, c] - change.within_table(usual[steps, c], times))
                    total[steps, c] += weights * change.below_clear_sky(part, times)
            return total

        return View(result, values)

    @cached_property
    def _is_climate(self) -> list[bool]:
        return [self._keeps_signal and is_a_climate(self._timeline.take(each.steps)) for each in self._periods]

    def _without_outliers(self, fields: Fields) -> np.ndarray:
        times = times_of(fields, self._seen)
        return np.stack([without_outliers(fields.values[:, c], past, times) for c, past in enumerate(self._past)], 1)

    def _parts(self, fields: Fields) -> Iterator[tuple[int, np.ndarray, Timeline, np.ndarray]]:
        """Each period that has a share in some of these steps: its number, those steps, their times and its weights."""
        span = slice(fields.start, fields.start + len(fields.values))
        for i, period in enumerate(self._periods):
            if (steps := np.flatnonzero(period.weights[span])).size:
                yield i, steps, self._timeline.take(fields.start + steps), period.weights[span][steps, None, None]

    def _measure(self, period: int) -> list[Change]:
        changes = [Change.none(past, goal) for past, goal in zip(self._past, self._goal, strict=True)]
        if not self._keeps_signal:
            return changes
        source = Selection(self._usual, np.flatnonzero(self._periods[period].steps))
        quantities, borrowing, time_step = [c.quantity for c in changes], self._borrowing, self._time_step
        sums = collect_sums(source, quantities, self._past[0].mean.shape[1])
        samples = second_pass(source, sums, quantities, borrowing) if self._is_climate[period] else None
        for c in (c for c, quantity in enumerate(quantities) if quantity.signal):
            past, reach = self._past[c], borrowing[c].shape
            if samples:
                now, ranking = (samples[c].distribution(each) for each in (reach, Reach(reach.days)))
            else:
                now = ranking = past.with_mean(significant_mean(sums[c], past, time_step))
            changes[c] = Change(past, now, self._goal[c], ranking, sureness_of_wetting(sums[c], past, time_step))
        return changes

    def _corrections(self, result: Source) -> dict[tuple[int, int], np.ndarray]:
        """By period and variable, from one pass over the scores that came back."""
        closings: dict[tuple[int, int], Closing] = {}
        corrections = {}
        for scores in batches(result):
            usual, stop = alongside(scores, self._usual).values, scores.start + len(scores.values)
            for i, period in enumerate(self._periods):
                if not (self._is_climate[i] and (steps := np.flatnonzero(period.steps[scores.start : stop])).size):
                    continue
                times = self._timeline.take(scores.start + steps)
                for c, change in enumerate(self._changes(i)):
                    if change.quantity.signal:
                        translated = change.values(scores.values[steps, c], usual[steps, c], times)
                        closing = closings.setdefault((i, c), Closing(change))
                        closing.add(change.within_table(usual[steps, c], times), translated, times)
                        if not period.steps[stop:].any():
                            corrections[i, c] = closings.pop((i, c)).correction()
        return corrections
