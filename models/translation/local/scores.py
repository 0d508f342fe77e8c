"""The stage that takes each value to a normal score by its place, season and hour, and back by the other domain's."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy.special import ndtr

from pipeline.datasets.physics import Physics
from pipeline.datasets.places import is_a_climate
from pipeline.datasets.source import Fields, Source, Timeline, batches, provenance_of
from pipeline.datasets.views import Selection, View, alongside, times_of
from pipeline.errors import DataError
from pipeline.models.translation.local.borrowing import Borrowing
from pipeline.models.translation.local.change import Change, significant_mean, sureness_of_wetting, without_outliers
from pipeline.models.translation.local.closing import Closing, corrected
from pipeline.models.translation.local.distribution import Distribution
from pipeline.models.translation.local.moments import collect_sums
from pipeline.models.translation.local.periods import running_periods
from pipeline.models.translation.local.quantity import Quantity
from pipeline.models.translation.local.seasons import DAYS, Reach, rows_of
from pipeline.models.translation.local.tables import Interpolation, grids_of, second_pass
from pipeline.models.translation.noise import blurred
from pipeline.models.translation.stage import Job, Stage

log = logging.getLogger(__name__)

FEWEST_VALUES = 20  # on each side, for a cell to have tables of its own
TIE_CELLS, TIE_MEMORY = 2.0, np.array([0.3])  # dry days that become wet do so in patches and spells
HELD_BYTES = 2**30  # of the tables of an input's periods


@dataclass(frozen=True)
class LocalScores(Stage):
    physics: Physics
    distributions: Mapping[str, Sequence[Distribution]]  # by domain, then by variable
    borrowing: Sequence[Borrowing]
    known: np.ndarray  # (variables, y, x): the cells that have tables
    covered: np.ndarray  # (DAYS,): the parts of the year that both domains have data for
    positions: np.ndarray | None
    time_step: float

    @classmethod
    def fit(
        cls,
        sources: Mapping[str, Source],
        physics: Physics,
        quantities: Sequence[Quantity],
        borrowing: Sequence[Borrowing],
        hours: int,
        time_step: float,
    ) -> "LocalScores":
        """`sources` are on the same cells, and as `described` gives them."""
        distributions, counts = {}, []
        for domain, source in sources.items():
            sums = collect_sums(source, quantities, hours)
            samples = zip(second_pass(source, sums, quantities, borrowing), borrowing, strict=True)
            distributions[domain] = [sample.distribution(reach.shape) for sample, reach in samples]
            counts.append(np.stack([each["count"].sum(axis=1) for each in sums]))
        by_cell = np.sum(counts, axis=2).min(axis=0)
        known = by_cell >= np.clip(by_cell.max(axis=(1, 2), keepdims=True), 1, FEWEST_VALUES)
        for quantity in (quantity for quantity, mask in zip(quantities, known, strict=True) if not mask.any()):
            raise DataError(
                f"No cell has '{quantity.name}' in both sim and obs. Check the masks, or give --by-place no."
            )
        covered = np.any(counts, axis=(1, 3, 4)).all(axis=0)
        positions = provenance_of(sources["sim"]).positions
        return cls(physics, distributions, borrowing, known, covered, positions, time_step)

    @property
    def hours(self) -> int:
        return self.distributions["sim"][0].mean.shape[1]

    def plain(self) -> dict[str, Any]:
        return {
            "distributions": {
                domain: {str(c): each.plain() for c, each in enumerate(own)}
                for domain, own in self.distributions.items()
            },
            "borrowing": [asdict(each) for each in self.borrowing],
            "known": self.known,
            "covered": self.covered,
            "positions": self.positions,
            "time_step": self.time_step,
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any], physics: Physics) -> "LocalScores":
        return cls(
            physics,
            {d: [Distribution.from_plain(each) for each in own.values()] for d, own in plain["distributions"].items()},
            [Borrowing(Reach(**each["cycle"]), Reach(**each["shape"])) for each in plain["borrowing"]],
            np.asarray(plain["known"]),
            np.asarray(plain["covered"]),
            None if plain["positions"] is None else np.asarray(plain["positions"]),
            plain["time_step"],
        )

    def interpolations(self, source: Source) -> list[Interpolation] | None:
        """For each variable, to the cells of `source`."""
        grids = grids_of(self.positions, self.known.shape[1:], source)
        return grids and [Interpolation.between(grids[0], known, grids[1]) for known in self.known]

    def planned(self, given: Source, job: Job) -> Stage:
        ways = self.interpolations(given)
        assert ways
        past, goal = (
            [each.mapped(way) for each, way in zip(self.distributions[domain], ways, strict=True)]
            for domain in (job.origin, job.goal)
        )
        if job.warns:
            self._warn_of_the_unseen(given, ways)
        return _Planned(self, past, goal, given, job)

    def _warn_of_the_unseen(self, given: Source, ways: Sequence[Interpolation]) -> None:
        has_values = np.isfinite(next(batches(given)).values).any(axis=0)
        if outside := int((has_values & ~np.stack([way.is_reached for way in ways])).any(axis=0).sum()):
            log.warning(
                "%s of the input's %s cells have no observed cell nearby. They are adjusted by the tables of the whole"
                " region, pooled.",
                f"{outside:,}",
                f"{has_values.any(axis=0).sum():,}",
            )
        nearly = self.covered | np.roll(self.covered, 1) | np.roll(self.covered, -1)
        if self.time_step < 10 and (unseen := int((~nearly[rows_of(given.timeline, DAYS, 1)]).sum())):
            log.warning(
                "%s of the input's steps are in seasons that the model was not trained on. They get the correction of"
                " the seasons that it knows.",
                f"{unseen:,}",
            )


def described(source: Source, physics: Physics, domain: str) -> View:
    """The values that the distributions describe."""
    return View(source, lambda fields: physics.without_clear(fields.values, domain))


class _Planned(Stage):
    """On the cells of one input, with its climate in each of its periods."""

    def __init__(
        self, fitted: LocalScores, past: Sequence[Distribution], goal: Sequence[Distribution], given: Source, job: Job
    ) -> None:
        self._fitted, self._past, self._goal = fitted, past, goal
        self._given = View(given).hold() if job.config.keep_signal else given
        self._seen = described(self._given, fitted.physics, job.origin)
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
            is_clear = self._fitted.physics.clear_cells(alongside(fields, self._given).values, job.origin)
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
                    part = _below_clear_sky(
                        change, change.values(scores.values[steps, c], usual[steps, c], times), times
                    )
                    if (period, c) in corrections:
                        part = corrected(part, change.quantity, corrections[period, c], times)
                    part += np.nan_to_num(seen[steps, c] - _within_table(change, usual[steps, c], times))
                    total[steps, c] += weights * _below_clear_sky(change, part, times)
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
        quantities, borrowing, time_step = [c.quantity for c in changes], self._fitted.borrowing, self._fitted.time_step
        sums = collect_sums(source, quantities, self._fitted.hours)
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
                        translated = _below_clear_sky(
                            change, change.values(scores.values[steps, c], usual[steps, c], times), times
                        )
                        closing = closings.setdefault((i, c), Closing(change))
                        closing.add(_within_table(change, usual[steps, c], times), translated, times)
                        if not period.steps[stop:].any():
                            corrections[i, c] = closings.pop((i, c)).correction()
        return corrections


def _within_table(change: Change, values: np.ndarray, times: Timeline) -> np.ndarray:
    """What lies beyond a table is added to the translation as it is."""
    if change.quantity.kind == "fraction":
        return values
    quantiles = change.ranking.at(times)
    return values.clip(quantiles.bottom, quantiles.top)


def _below_clear_sky(change: Change, values: np.ndarray, times: Timeline) -> np.ndarray:
    """No climate brings more sunlight than a cloudless sky lets through."""
    return np.minimum(values, change.goal.at(times).top) if change.quantity.is_sunlight else values
