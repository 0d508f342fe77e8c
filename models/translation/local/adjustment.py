"""Adjust one input by place. The tables work on all steps of a tile at once, and a network on whole maps between them.

values → scores in the input's climate → network → ranks → values in the changed observed climate → rules
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from pipeline.datasets.source import Source, Timeline, provenance_of
from pipeline.datasets.tiling import Window, tiles_of
from pipeline.files import content_digest, digest, write_text
from pipeline.models.translation.chain import Job, Stage
from pipeline.models.translation.local.change import Change
from pipeline.models.translation.local.climate import Climate
from pipeline.models.translation.local.correction import Correction
from pipeline.models.translation.local.quantity import Channel
from pipeline.models.translation.local.regridding import Regridder
from pipeline.models.translation.local.seasons import NO_SMOOTHING, Smoothing
from pipeline.models.translation.local.tables import LocalTables
from pipeline.models.translation.local.ties import lattice_points, tie_noise
from pipeline.models.translation.local.variability import filtered
from pipeline.models.translation.rules import Rules
from pipeline.parallel.cache import Arrays, cached, read_arrays
from pipeline.parallel.workers import raise_if_abandoned

# The input's climate is given, not estimated, so its tables follow the sample closely and out to its extremes.
OWN_SAMPLE = Smoothing(narrow_days=25, wide_days=25, shape_days=45, tail_values=0.5)
CORRECTION_DAYS = 25
SEASON_DAYS, WEATHER_DAYS = 75, 3  # that a season's mean rests on, and between values that are independent
NETWORK_STEPS = 2  # that a network sees on either side of a step
SEAL = "complete"


@dataclass(frozen=True)
class Measurements:
    """The files that keep what is measured of a whole input, tile by tile, for its other members and for its parts."""

    climate: Path | None = None  # a folder, like the next
    member: Path | None = None  # for what depends on the noise, if that is kept
    is_complete: bool = False  # then the input is a part, and nothing is measured on it

    def of(self, folder: Path | None, name: str, measure: Callable[[], Arrays]) -> Arrays:
        path = folder and folder / f"{name}.npz"
        return read_arrays(path) if path and self.is_complete else cached(path, measure)

    def seal(self) -> None:
        """Record that the whole input has been measured, with a digest of each file."""
        assert self.member
        write_text(self.member / SEAL, self._digest())

    def are_sealed(self) -> bool:
        assert self.member
        return (self.member / SEAL).exists() and (self.member / SEAL).read_text() == self._digest()

    def _digest(self) -> str:
        folders = filter(None, [self.climate, self.member])
        return digest([content_digest(path) for folder in folders for path in sorted(folder.glob("*.npz"))])


@dataclass(frozen=True)
class Adjustment:
    """What is needed to adjust one member of one input, whether through files (rounds.py) or dask (graph.py)."""

    tables: LocalTables
    rules: Rules
    network: Stage | None
    job: Job
    measurements: Measurements | None  # None if the input is taken to have the climate of the training years
    regridders: Sequence[Regridder]
    times: Timeline
    tiles: list[Window]
    lattice: np.ndarray  # the cells' places for the noise that orders ties

    @classmethod
    def of(
        cls,
        tables: LocalTables,
        rules: Rules,
        network: Stage | None,
        job: Job,
        measurements: Measurements | None,
        source: Source,
    ) -> "Adjustment":
        regridders = tables.regridders(source)
        assert regridders
        lattice = lattice_points(provenance_of(source).positions, source.shape[2:])
        times, tiles = tables.timeline(source.timeline), tiles_of(source.shape)
        return cls(tables, rules, network, job, measurements, regridders, times, tiles, lattice)


class Tile:
    """All steps of some cells of an input, in memory. Arrays are (steps, channels, y, x)."""

    def __init__(
        self, whole: Adjustment, number: int, given: np.ndarray, climates: Sequence[Climate] | None = None
    ) -> None:
        self.whole, self.tables, self.job, self.measurements = whole, whole.tables, whole.job, whole.measurements
        self.number, self.times, window = number, whole.times, whole.tiles[number]
        self.regridders, self.lattice = [each.window(window) for each in whole.regridders], whole.lattice[window]
        self.channels, learned = self.tables.ranges.added(given), self.tables.learned_at(self.regridders)
        if not learned.all():
            self.channels = np.where(learned[self.times.months() - 1], self.channels, np.float32("nan"))
        self.is_empty = all(np.isnan(each).all() for each in (self.channels[0], self.channels))
        self._without_clear, self._climates = self.tables.ranges.without_clear(self.channels, self.job.origin), climates

    def climates(self) -> list[Climate]:
        """The input's own climate in each channel. It is the same for all members."""
        return [] if self.is_empty else [self._climate(c, self._seen(c)) for c in range(len(self.regridders))]

    def scores(self) -> np.ndarray:
        """The input's normal scores in its own climate."""
        scores = np.full_like(self.channels, np.nan)
        for c in range(0 if self.is_empty else scores.shape[1]):
            scores[:, c] = self._scores(c, seen := self._seen(c), self._climate(c, seen))
        return scores

    def values(self, ordered: np.ndarray | None) -> np.ndarray:
        """The adjusted variables. `ordered` are a network's scores, which decide which step gets which value."""
        ranges, given = self.tables.ranges, self.channels[:, : len(self.tables.ranges.physics.names)]
        if self.is_empty:
            return given
        result = np.empty_like(self.channels)
        for c, goal in enumerate(self.tables.at(self.job.goal, self.regridders)):
            now = self._climate(c, seen := self._seen(c))
            change = Change(self._past[c].distributions[0], now, goal.distributions[0], self._samples)
            result[:, c] = self._values(c, seen, change, None if ordered is None else self._filtered(c, ordered[:, c]))
        return self.whole.rules.imposed(ranges.with_ends_moved(result), given, self.job)

    def _seen(self, c: int) -> np.ndarray:
        """(steps, y, x): a channel, with NaN where it has no value because the sky is clear."""
        return np.ascontiguousarray(self._without_clear[:, c])

    @cached_property
    def _past(self) -> list[Climate]:
        return self.tables.at(self.job.origin, self.regridders)

    @property
    def _samples(self) -> float:
        return max(self.tables.record_years, 1) * max(SEASON_DAYS / max(self.tables.time_step, WEATHER_DAYS), 1)

    def _climate(self, c: int, seen: np.ndarray) -> Climate:
        raise_if_abandoned()
        if self._climates:
            return self._climates[c]
        past = self._past[c]
        if not (self.measurements and past.quantity.signal):
            return past if self.job.config.keep_signal else past.without_trend()
        return self._measured(self.measurements.climate, f"{self.number}-{c}", seen, past)

    def _scores(self, c: int, seen: np.ndarray, climate: Climate) -> np.ndarray:
        quantity = climate.quantity
        if quantity.kind == "free" and quantity.name not in self.tables.ranges.physics.needs:
            return climate.scores(seen, self.times)
        ties = tie_noise(self.job.noises, self.times, self.lattice, c)
        scores = climate.scores(seen, self.times, ties)
        if quantity.name in self.tables.ranges.physics.needs:  # under a clear sky it has no value, and so any rank
            np.copyto(scores, ties, where=np.isnan(seen) & ~np.isnan(self.channels[:, c]))
        return scores

    def _filtered(self, c: int, scores: np.ndarray) -> np.ndarray:
        """A network's scores after its filter over time, if it has one and the input shows its own climate."""
        network = self.whole.network
        if not (network and self.measurements and (slow := network.variability(self.job))):
            return scores
        return filtered(scores, self.times.days, slow.lengths, self.regridders[c](slow.weights[:, c]))

    def _ranked(self, c: int, scores: np.ndarray, is_single_event: np.ndarray) -> np.ndarray:
        """A network's scores, ranked among themselves, so that it can move neither a distribution nor a signal."""
        if not (self.measurements and self.job.config.calibrate):
            return scores
        usual = np.where(is_single_event, np.nan, scores)
        normal = Climate.normal(Channel(name="scores"), self._past[c])
        ranks = self._measured(self.measurements.member, f"{self.number}-{c}-ranks", usual, normal)
        return ranks.scores(scores, self.times)

    def _values(self, c: int, seen: np.ndarray, change: Change, ordered: np.ndarray | None) -> np.ndarray:
        clipped = change.quantity.clipped(seen)
        excess = change.excess(clipped, self.times)
        scores = self._scores(c, seen, change.now) if ordered is None else self._ranked(c, ordered, excess != 0)
        values = change.values(scores, self.times)
        if self.measurements and change.quantity.signal:
            days = NO_SMOOTHING if self.tables.by_month else CORRECTION_DAYS
            kept = partial(self._of_member, c)
            values = Correction(change, self.times, days, kept).applied(values, clipped - excess)
        return change.below_clear_sky(values + excess, self.times)

    def _of_member(self, c: int, name: str, measure: Callable[[], Arrays]) -> Arrays:
        assert self.measurements
        return self.measurements.of(self.measurements.member, f"{self.number}-{c}-{name}", measure)

    def _measured(self, folder: Path | None, name: str, values: np.ndarray, like: Climate) -> Climate:
        assert self.measurements
        how = (
            replace(OWN_SAMPLE, narrow_days=NO_SMOOTHING, wide_days=NO_SMOOTHING)
            if self.tables.by_month
            else OWN_SAMPLE
        )
        measure = partial(Climate.measure, values, self.times, like, how, self.job.config.signal_years)
        return like.with_arrays(self.measurements.of(folder, name, lambda: measure().arrays()))
