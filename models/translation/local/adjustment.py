"""Adjust one input by place. The tables work on all steps of a tile at once, and a network on whole maps between them.

values → the input's climate → scores → network → ranks → the input's climate + bias → rules
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from pipeline.datasets.source import ArraySource, Source
from pipeline.datasets.tiling import Window, tiles_of
from pipeline.files import content_digest, digest, write_text
from pipeline.models.translation.chain import Job, Stage
from pipeline.models.translation.local.change import Change
from pipeline.models.translation.local.climate import Climate
from pipeline.models.translation.local.correction import Correction
from pipeline.models.translation.local.quantity import Quantity
from pipeline.models.translation.local.regridding import Regridder
from pipeline.models.translation.local.seasons import NO_SMOOTHING, Smoothing
from pipeline.models.translation.local.tables import LocalTables
from pipeline.models.translation.local.ties import lattice_points, tie_noise
from pipeline.models.translation.local.variability import Variability, filtered
from pipeline.models.translation.rules import Rules
from pipeline.parallel.cache import Arrays, cached, read_arrays
from pipeline.parallel.pieces import Pieces
from pipeline.parallel.scratch import NETWORK_COPIES, PLAIN_COPIES, Scratch, bytes_for_maps, bytes_for_tile
from pipeline.parallel.workers import raise_if_abandoned

# The input's climate is given, not estimated, so its tables follow the sample closely and out to its extremes.
OWN_SAMPLE = Smoothing(narrow_days=25, wide_days=25, shape_days=45, tail_values=0.5)
CORRECTION_DAYS = 25
SEASON_DAYS, WEATHER_DAYS = 75, 3  # that a season's mean rests on, and between values that are independent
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

    def are_whole(self) -> bool:
        assert self.member
        return (self.member / SEAL).exists() and (self.member / SEAL).read_text() == self._digest()

    def _digest(self) -> str:
        folders = filter(None, [self.climate, self.member])
        return digest([content_digest(path) for folder in folders for path in sorted(folder.glob("*.npz"))])


@dataclass(frozen=True)
class Adjustment:
    """One member of one input. The workers get a copy."""

    tables: LocalTables
    regridders: Sequence[Regridder]
    job: Job
    given: Pieces
    measurements: Measurements | None  # None if the input is taken to have the climate of the training years

    @classmethod
    def of(
        cls,
        tables: LocalTables,
        source: Source,
        job: Job,
        scratch: Scratch,
        measurements: Measurements | None,
        tiles: list[Window] | None = None,
        has_network: bool = False,
    ) -> "Adjustment":
        """Reads the input into pieces."""
        regridders = tables.regridders(source)
        assert regridders
        given = scratch.planned("input", source, tiles or tiles_of(source.shape))
        adjustment = cls(
            tables, regridders, job, replace(given, timeline=tables.timeline(source.timeline)), measurements
        )
        for_maps = bytes_for_maps(source, NETWORK_COPIES if has_network else PLAIN_COPIES)
        scratch.workers.at_once(max(adjustment._bytes, for_maps))  # too small a budget shows before the reading
        scratch.make("Reading", given, lambda _: copy(source), bytes_for_maps(source))
        return adjustment

    def scores(self, scratch: Scratch) -> Pieces:
        scores = self._planned(scratch, "scores", by_tile=True)
        return scratch.make("Ranking", scores, lambda number: _Tile(self, number).scores(), self._bytes)

    def values(self, scratch: Scratch, rules: Rules, network: Stage | None) -> Pieces:
        result = scratch.planned(f"result-{self.job.member}", self.given, self.given.tiles, by_tile=True)
        if scratch.is_finished("Adjusting", result):
            return result
        ordered = self._planned(scratch, "network") if network else None
        if network and ordered and not scratch.is_finished("The network", ordered):
            scores = self.scores(scratch)
            needed = bytes_for_maps(scores, NETWORK_COPIES)
            scratch.make("The network", ordered, lambda _: network.forward(scores, self.job), needed)
            scratch.drop(scores.folder.name)
        slow = network.variability(self.job) if network and self.measurements else None
        scratch.make("Adjusting", result, lambda n: _Tile(self, n).values(rules, ordered, slow), self._bytes)
        if ordered:
            scratch.drop(ordered.folder.name)
        return result

    @property
    def _bytes(self) -> int:
        shape = self.given.shape[0], len(self.regridders), *self.given.shape[2:]
        return bytes_for_tile(shape, self.given.tiles, self.tables.hours)

    def _planned(self, scratch: Scratch, name: str, by_tile: bool = False) -> Pieces:
        return scratch.planned(f"{name}-{self.job.member}", self.given, self.given.tiles, by_tile, len(self.regridders))


class _Tile:
    """All steps of some cells of an input, in memory. A channel's values are (steps, y, x)."""

    def __init__(self, whole: Adjustment, number: int) -> None:
        self.tables, self.job, self.measurements = whole.tables, whole.job, whole.measurements
        self.number, self.times, window = number, whole.given.timeline, whole.given.tiles[number]
        self.regridders = [each.window(window) for each in whole.regridders]
        positions, grid = whole.given.provenance.positions, whole.given.shape[2:]
        self.lattice_points = lattice_points(positions, grid)[window]
        self.channels = self.tables.ranges.added(whole.given.of_tile(number))
        self.channels[~self.tables.learned_at(self.regridders)[self.times.months() - 1]] = np.nan
        self.is_empty = bool(np.isnan(self.channels).all())
        self.seen = self.tables.ranges.without_clear(self.channels, self.job.origin)

    def scores(self) -> Source:
        """The input's normal scores in its own climate."""
        scores = np.full_like(self.channels, np.nan)
        for c in range(0 if self.is_empty else scores.shape[1]):
            scores[:, c] = self._scores(c, self._climate(c))
        return ArraySource(scores, self.times)

    def values(self, rules: Rules, ordered: Pieces | None, slow: Variability | None) -> Source:
        """The adjusted values. `ordered` are a network's scores, which decide which step gets which value."""
        ranges, variables = self.tables.ranges, len(self.tables.ranges.physics.names)
        if self.is_empty:
            return ArraySource(self.channels[:, :variables], self.times)
        result = ordered.of_tile(self.number) if ordered else np.empty_like(self.channels)
        for c, goal in enumerate(self.tables.at(self.job.goal, self.regridders)):
            change = Change(self._past[c].distributions[0], self._climate(c), goal.distributions[0], self._samples)
            if slow:
                result[:, c] = filtered(
                    result[:, c], self.times.days, slow.lengths, self.regridders[c](slow.weights[:, c])
                )
            result[:, c] = self._values(c, change, result[:, c] if ordered else None)
        return ArraySource(
            rules.imposed(ranges.with_ends_moved(result), self.channels[:, :variables], self.job), self.times
        )

    @cached_property
    def _past(self) -> list[Climate]:
        return self.tables.at(self.job.origin, self.regridders)

    @property
    def _samples(self) -> float:
        return max(self.tables.record_years, 1) * max(SEASON_DAYS / max(self.tables.time_step, WEATHER_DAYS), 1)

    def _climate(self, c: int) -> Climate:
        raise_if_abandoned()
        past = self._past[c]
        if not (self.measurements and past.quantity.signal):
            return past if self.job.config.keep_signal else past.without_trend()
        return self._measured(self.measurements.climate, f"{self.number}-{c}", self.seen[:, c], past)

    def _scores(self, c: int, climate: Climate) -> np.ndarray:
        quantity, seen = climate.quantity, self.seen[:, c]
        if quantity.kind == "free" and quantity.name not in self.tables.ranges.physics.needs:
            return climate.scores(seen, self.times)
        ties = tie_noise(self.job.noises, self.times, self.lattice_points, c)
        # Under a clear sky a variable has no value, and so any rank.
        return np.where(np.isnan(seen) & ~np.isnan(self.channels[:, c]), ties, climate.scores(seen, self.times, ties))

    def _ranked(self, c: int, scores: np.ndarray, is_single_event: np.ndarray) -> np.ndarray:
        """A network's scores, ranked among themselves, so that it can move neither a distribution nor a signal."""
        if not (self.measurements and self.job.config.calibrate):
            return scores
        usual, normal = (
            np.where(is_single_event, np.nan, scores),
            Climate.normal(Quantity(name="scores"), self._past[c]),
        )
        ranks = self._measured(self.measurements.member, f"{self.number}-{c}-ranks", usual, normal)
        return ranks.scores(scores, self.times)

    def _values(self, c: int, change: Change, ordered: np.ndarray | None) -> np.ndarray:
        seen = change.quantity.clipped(self.seen[:, c])
        excess = change.excess(seen, self.times)
        scores = self._scores(c, change.now) if ordered is None else self._ranked(c, ordered, excess != 0)
        values = change.values(scores, self.times)
        if self.measurements and change.quantity.signal:
            days = NO_SMOOTHING if self.tables.by_month else CORRECTION_DAYS
            kept = partial(self._of_member, c)
            values = Correction(change, self.times, days, kept).applied(values, seen - excess)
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
