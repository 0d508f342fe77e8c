"""A translation by place as rounds of pieces: the tables work on all times of a tile, a network on whole maps."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
import torch

from pipeline.datasets.source import Fields, Source
from pipeline.datasets.tiling import tiles_of
from pipeline.datasets.views import Selection, View
from pipeline.models.translation.chain import Job, Stage, run_stages
from pipeline.models.translation.local.climates import Climates, described
from pipeline.models.translation.local.planned import Planned, tied_channels
from pipeline.models.translation.local.ranges import Ranges
from pipeline.models.translation.local.scores import LocalScores
from pipeline.models.translation.local.tables import Interpolation, bytes_for_tile
from pipeline.models.translation.noise import blurred
from pipeline.models.translation.rules import Rules
from pipeline.parallel.pieces import Pieces, Spill
from pipeline.parallel.scratch import NETWORK_COPIES, PLAIN_COPIES, Scratch, bytes_for_maps

TIE_CELLS, TIE_MEMORY = 2.0, np.array([0.3])  # dry days that become wet do so in patches and spells


@dataclass(frozen=True)
class Tiled:
    """One member of one input. The workers get a copy."""

    ranges: Ranges
    tables: LocalScores
    ways: Sequence[Interpolation]
    job: Job
    given: Pieces  # with rims
    ties: Pieces | None = None
    device: torch.device | None = None  # for the look-ups, if not the CPU

    @classmethod
    def of(
        cls,
        ranges: Ranges,
        tables: LocalScores,
        ways: Sequence[Interpolation],
        job: Job,
        source: Source,
        scratch: Scratch,
        has_network: bool = False,
    ) -> "Tiled":
        given = scratch.planned("input", source, tiles_of(source.shape[2:]), has_rims=True)
        tiled = cls(ranges, tables, ways, job, given)
        for_maps = bytes_for_maps(source, NETWORK_COPIES if has_network else PLAIN_COPIES)
        scratch.workers.at_once(max(tiled._bytes_for_tile, for_maps))  # too small a budget shows before the reading
        scratch.make("Reading", given, lambda _: copy(source), bytes_for_maps(source))
        return tiled

    def scores(self, scratch: Scratch, steps: np.ndarray | None = None) -> Pieces:
        """Of all steps, or of these."""
        like = self.given if steps is None else Selection(self.given, steps)
        scores = self._planned(scratch, "scores", like, by_tile=True)
        if not scratch.is_finished("Ranking", scores):
            scratch.make("Ranking", scores, partial(self._with_ties(scratch)._scores, steps), self._bytes_for_tile)
        return scores

    def translation(self, scratch: Scratch, rules: Rules, network: Stage | None) -> Pieces:
        result = scratch.planned(f"result-{self.job.member}", self.given, self.given.tiles, by_tile=True)
        if scratch.is_finished("Translating", result):
            return result
        scores = self._planned(scratch, "scores", self.given, by_tile=True)
        changed = self._planned(scratch, "network", self.given) if network else None
        if network and changed and not scratch.is_finished("The network", changed):
            needed = bytes_for_maps(self.scores(scratch), NETWORK_COPIES)
            scratch.make("The network", changed, partial(_through, network, scores, self.job), needed)
            scratch.drop(scores)
        work = self if network else self._with_ties(scratch)
        scratch.make("Translating", result, partial(work._values, rules, changed), self._bytes_for_tile)
        for pieces in filter(None, [changed, self._planned(scratch, "ties", self.given)]):
            scratch.drop(pieces)
        return result

    @property
    def _bytes_for_tile(self) -> int:
        return bytes_for_tile(self.given.tiles, len(self.ways), self.tables.hours)

    def _planned(self, scratch: Scratch, name: str, like: Source, by_tile: bool = False, channels: int = 0) -> Pieces:
        channels = channels or len(self.ways)
        return scratch.planned(f"{name}-{self.job.member}", like, self.given.tiles, by_tile, channels=channels)

    def _with_ties(self, scratch: Scratch) -> "Tiled":
        """They are drawn on whole maps, so that their patches do not end at a tile's edge."""
        if not (tied := tied_channels(self.ranges.quantities, self.ranges.physics)):
            return self
        ties = self._planned(scratch, "ties", self.given, channels=len(tied))
        draw = partial(_Ties, ties, self.job, len(self.ways), tied)
        return replace(self, ties=scratch.make("Drawing noise", ties, draw, bytes_for_maps(self.given)))

    def _stage(self, number: int) -> Planned:
        tile, job, tables, physics = self.given.tiles[number], self.job, self.tables, self.ranges.physics
        past, goal = (
            tables.atlases[domain].at([way.window(window) for way in self.ways])
            for domain, window in ((job.origin, tile.wide), (job.goal, tile.own))
        )
        seen = described(self.ranges.forward(self.given.tile(number, wide=True)), physics, job.origin)
        goal = [replace(each, device=self.device) for each in goal]
        climates = Climates(seen, past, goal, tile.within_wide, tables.borrowing, tables.time_step, job)
        return Planned(physics, climates, self.ties and self.ties.tile(number), Spill(self.given.folder))

    def _scores(self, steps: np.ndarray | None, number: int) -> Source:
        scores = self._stage(number).forward(self.ranges.forward(View(self.given.tile(number))), self.job)
        return scores if steps is None else Selection(scores, steps)

    def _values(self, rules: Rules, changed: Pieces | None, number: int) -> Source:
        stages = [rules, self.ranges, self._stage(number), *([_Done(changed.tile(number))] if changed else [])]
        return run_stages(stages, View(self.given.tile(number)), self.job)


@dataclass(frozen=True)
class _Done(Stage):
    """Stands for stages whose result is there."""

    result: Source

    def forward(self, given: Source, job: Job) -> Source:
        return self.result


class _Ties:
    def __init__(self, like: Source, job: Job, channels: int, tied: Sequence[int], _piece: int) -> None:
        self.shape, self.timeline, self.periodic = like.shape, like.timeline, like.periodic
        self._noise = job.noises.of(like.timeline, stream=1, observed_memory=TIE_MEMORY)
        self._drawn, self._tied = (channels, *like.shape[2:]), tied

    def read(self, start: int, stop: int) -> Fields:
        # All channels are drawn, so a batch of the tied ones is made in parts.
        ends = np.unique(np.linspace(start, stop, 1 + -(-self._drawn[0] // len(self._tied))).astype(int))
        values = np.concatenate([self._blurred(first, last) for first, last in pairwise(ends.tolist())])
        return Fields(values, None, self.timeline.season[start:stop], start)

    def _blurred(self, start: int, stop: int) -> np.ndarray:
        steps = Fields(np.empty((stop - start, 0)), None, self.timeline.season[start:stop], start)
        return blurred(self._noise.draw(steps, self._drawn)[:, self._tied], TIE_CELLS, self.periodic)


def _through(network: Stage, scores: Source, job: Job, _piece: int) -> Source:
    return network.forward(scores, job)
