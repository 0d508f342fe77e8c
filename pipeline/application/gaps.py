"""A user's series with missing steps, on its way through a filler."""

import logging
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from pipeline.application.intake import FromWorking, Intake, Result
from pipeline.config.generation import FillingConfig, GapConfig
from pipeline.config.section import seconds
from pipeline.datasets.reading.catalogue import Catalogue
from pipeline.datasets.reading.times import day_text
from pipeline.datasets.source import batches
from pipeline.datasets.succession import SLACK, usual_gap
from pipeline.errors import ConfigError, DataError
from pipeline.models.protocols import Filler

log = logging.getLogger(__name__)

FLAGS = ("given", "filled", "left_missing")
MOST_STEPS = 10_000_000


class GapFilling(Intake):
    """A step is missing if the time axis skips it, or if it has no value at all."""

    def __init__(self, filler: Filler, catalogue: Catalogue, filling: FillingConfig, config: GapConfig) -> None:
        if config.members > 1 and filling.decoding != "top_k":
            raise ConfigError("Members would all be the same. Give --decoding top_k, or leave out --members.")
        super().__init__(filler.schema, catalogue, keep_grid=True)
        self.filler, self.filling, self.members, self.goals = filler, filling, config.members, self.found
        if self.domain.grid.kind in ("cells", "moving") or len(self.domain.first.pieces[0].members) > 1:
            raise DataError(
                f"{self.domain.label}: gaps are filled in one series on one grid. Give one member, as maps."
            )
        self.positions = self._positions(config)  # of the input's steps in the output
        has_values = np.concatenate([np.isfinite(fields.values).any(axis=(1, 2, 3)) for fields in batches(self.source)])
        longest = config.longest_gap or filler.clips.length - 2
        self.gaps = [
            pair for pair in pairwise(np.flatnonzero(has_values).tolist()) if 0 < self._missing(*pair) <= longest
        ]
        self.flags = np.full(self.positions[-1] + 1, FLAGS.index("left_missing"), dtype="i1")
        self.flags[self.positions[has_values]] = FLAGS.index("given")
        for before, after in self.gaps:
            self.flags[self.positions[before] + 1 : self.positions[after]] = FLAGS.index("filled")
        self._report(longest)

    def __iter__(self) -> Iterator[Result]:
        from_working, given = FromWorking(self.schema, self.goals), self.flags[self.positions] == FLAGS.index("given")
        for steps in self.domain.portions(np.flatnonzero(given)):
            maps = {name: self.domain.read(name, steps) for name in self.goals}  # as they are, in no other units
            for run in np.split(np.arange(len(steps)), np.flatnonzero(np.diff(self.positions[steps]) != 1) + 1):
                for member in range(self.members):
                    yield Result(member, self.positions[steps[run]], {name: each[run] for name, each in maps.items()})
        for before, after in self.gaps:
            ends = np.stack([self.source.read(step, step + 1).values for step in (before, after)], axis=1)
            between = np.arange(self.positions[before] + 1, self.positions[after])
            for member in range(self.members):
                rng = np.random.default_rng([self.filling.noise_seed, member, between[0]])
                filled = self.filler.fill(ends, len(between), self.filling, rng, self.source.periodic)[0]
                yield Result(member, between, from_working(filled))

    def _missing(self, before: int, after: int) -> int:
        return int(self.positions[after] - self.positions[before] - 1)

    def _positions(self, config: GapConfig) -> np.ndarray:
        times, learned, label = self.domain.times, self.filler.clips.time_step, self.domain.label
        if not times.known and config.time_step:
            raise DataError(f"{label}: it has no dates that can be decoded. Leave out --time-step.")
        if not times.known or len(times.days) == 1:
            return np.arange(len(times.days))
        gaps = np.diff(times.days)
        step = seconds(config.time_step) / 86400 if config.time_step else learned or usual_gap(gaps)
        if learned and abs(step - learned) > SLACK * learned:
            log.warning("The model learned steps of %g h, and is used for steps of %g h.", 24 * learned, 24 * step)
        counts = np.round(gaps / step)
        if (odd := (counts < 1) | ~(np.abs(gaps - counts * step) < SLACK * step)).any() or counts.sum() > MOST_STEPS:
            first = int(odd.argmax())
            raise DataError(
                f"{label}: after {day_text(times.dates()[first])} comes a step of {24 * gaps[first]:g} h, which"
                f" steps of {24 * step:g} h do not fit. Give a --time-step that fits, or train on data like these."
            )
        return np.r_[0, np.cumsum(counts)].astype(int)

    def _report(self, longest: int) -> None:
        given, filled, left = np.bincount(self.flags, minlength=len(FLAGS))
        log.info("Filling %d steps in %d gaps, between %d given steps.", filled, len(self.gaps), given)
        if left:
            log.warning(
                "%d steps stay missing: at an end, or in gaps of over %d steps. For longer ones, train with a larger"
                " --clip-length, or raise --longest-gap.",
                left,
                longest,
            )
        if any(self._missing(*gap) > self.filler.clips.length - 2 for gap in self.gaps):
            log.warning("Some gaps are longer than the %d steps that the model learned.", self.filler.clips.length - 2)
