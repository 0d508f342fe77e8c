"""The local tables at work on one tile of an input: from its values to scores, and from scores to new values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.datasets.physics import Physics
from pipeline.datasets.source import Fields, Source, Timeline, batches
from pipeline.datasets.views import View, alongside
from pipeline.models.translation.chain import Job, Stage
from pipeline.models.translation.local.change import below_clear_sky
from pipeline.models.translation.local.climates import Climates, described, usual
from pipeline.models.translation.local.closing import Closing, corrected
from pipeline.models.translation.local.quantity import Quantity
from pipeline.parallel.pieces import Spill

Index = np.ndarray | slice


def tied_channels(quantities: Sequence[Quantity], physics: Physics) -> list[int]:
    """Those whose values may be tied, on a bound or under a clear sky."""
    return [c for c, each in enumerate(quantities) if each.kind != "free" or each.name in physics.needs]


@dataclass
class Planned(Stage):
    physics: Physics
    climates: Climates
    ties: Source | None  # standard normal noise for the tied channels
    spill: Spill

    def forward(self, given: Source, job: Job) -> Source:
        climates, self._seen = self.climates, described(given, self.physics, job.origin)
        self._usual = usual(self._seen, climates.past)  # both ways read these, and so compute them once
        tied = tied_channels([each.quantity for each in climates.past], self.physics)

        def scores(fields: Fields) -> np.ndarray:
            ties = dict(zip(tied, alongside(fields, self.ties).values.swapaxes(0, 1), strict=True)) if self.ties else {}
            result = np.zeros_like(fields.values)
            for period, steps, times, weights in self._parts(fields.start, len(result), given.timeline):
                for c, change in enumerate(climates.changes(period)):
                    own_ties = ties[c][steps] if c in ties else None
                    result[steps, c] += weights * change.ranking.at(times).scores(fields.values[steps, c], own_ties)
            if self.physics.needs:  # under a clear sky a variable has no value, and so any rank
                is_clear = self.physics.clear_cells(alongside(fields, given).values, job.origin)
                for c, noise in ties.items():
                    np.copyto(result[:, c], noise, where=is_clear[:, c])
            return result

        return View(self._usual, scores)

    def inverse(self, result: Source, given: Source, job: Job) -> Source:
        """A first pass translates each period and finds its correction. What is read then is their blend."""
        periods, goal = self.climates.periods, self.climates.goal
        # Where in the spill each step's translation by each period is.
        counts = [np.count_nonzero(each.weights) for each in periods]
        rows = [
            first + np.cumsum(each.weights > 0) - 1
            for first, each in zip(np.cumsum([0, *counts]), periods, strict=False)
        ]
        corrections = self._translate(result, rows)

        def values(fields: Fields) -> np.ndarray:
            total = np.zeros_like(fields.values)
            for period, steps, times, weights in self._parts(fields.start, len(total), given.timeline):
                parts = self.spill.read(rows[period][fields.start :][steps][0], (len(weights), 2, *total.shape[1:]))
                for c, each in enumerate(goal):
                    part, beyond = parts[:, 0, c], parts[:, 1, c]
                    if (period, c) in corrections:
                        part = corrected(part, each.quantity, corrections[period, c], times)
                    total[steps, c] += weights * below_clear_sky(part + beyond, each, times)
            return total

        return View(given, values)

    def _translate(self, result: Source, rows: Sequence[np.ndarray]) -> dict[tuple[int, int], np.ndarray]:
        """Spill the translations and what lies beyond the input's table. Returns corrections by period and variable."""
        closings: dict[tuple[int, int], Closing] = {}
        corrections = {}
        for scores in batches(result, small=True):
            seen, given = (alongside(scores, each).values for each in (self._seen, self._usual))
            span = slice(scores.start, scores.start + len(seen))
            for i, period in enumerate(self.climates.periods):
                is_closed, has_share = self.climates.is_climate[i], period.weights[span] > 0
                if not (is_used := period.steps[span] if is_closed else has_share).any():
                    continue
                steps, times = _as_index(is_used), result.timeline.take(span).take(is_used)
                parts = np.empty((len(times.days), 2, *seen.shape[1:]), dtype="f4")
                for c, change in enumerate(self.climates.changes(i)):
                    parts[:, 0, c] = translated = change.values(scores.values[steps, c], given[steps, c], times)
                    within = change.within_table(given[steps, c], times)
                    parts[:, 1, c] = np.where(np.isnan(within), 0, seen[steps, c] - within)
                    if is_closed and change.quantity.signal:
                        closings.setdefault((i, c), Closing(change)).add(within, translated, times)
                        if not period.steps[span.stop :].any():
                            corrections[i, c] = closings.pop((i, c)).correction()
                if has_share.any():
                    self.spill.write(rows[i][span][has_share][0], parts[_as_index(has_share[is_used])])
        return corrections

    def _parts(self, start: int, count: int, timeline: Timeline) -> Iterator[tuple[int, Index, Timeline, np.ndarray]]:
        """Each period that has a share in some of these steps: its number, those steps, their times and its weights."""
        span = slice(start, start + count)
        for i, period in enumerate(self.climates.periods):
            if (has_share := period.weights[span] > 0).any():
                steps = _as_index(has_share)
                yield i, steps, timeline.take(span).take(steps), period.weights[span][steps, None, None]


def _as_index(mask: np.ndarray) -> Index:
    """A slice copies nothing."""
    return slice(0, len(mask)) if mask.all() else np.flatnonzero(mask)
