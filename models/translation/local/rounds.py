"""Adjust an input by place in rounds of pieces on disk, so that the memory does not grow with the input."""

from copy import copy
from dataclasses import dataclass, replace

from pipeline.datasets.source import ArraySource, Source
from pipeline.models.translation.local.adjustment import Adjustment, Tile
from pipeline.parallel.pieces import Pieces
from pipeline.parallel.progress import ADJUSTING, NETWORK, RANKING, READING
from pipeline.parallel.scratch import (
    ADJUSTING_COPIES,
    NETWORK_COPIES,
    PLAIN_COPIES,
    Scratch,
    bytes_for_maps,
    bytes_for_tile,
)


@dataclass(frozen=True)
class Rounds:
    """An adjustment whose input lies in pieces. The workers get a copy."""

    adjustment: Adjustment
    given: Pieces

    @classmethod
    def of(cls, adjustment: Adjustment, source: Source, scratch: Scratch) -> "Rounds":
        """Read the input into pieces, unless another member has done so."""
        given = scratch.planned("input", source, adjustment.tiles)
        rounds = cls(adjustment, replace(given, timeline=adjustment.times))
        for_maps = bytes_for_maps(source, NETWORK_COPIES if adjustment.network else PLAIN_COPIES)
        scratch.workers.at_once(max(rounds._bytes, for_maps))  # too small a budget shows before the reading
        scratch.make(READING, given, lambda _: copy(source), bytes_for_maps(source))
        return rounds

    def scores(self, scratch: Scratch) -> Pieces:
        """The input's normal scores in its own climate."""
        scores = self._planned(scratch, "scores", by_tile=True)
        return scratch.make(RANKING, scores, self._scores_of, self._bytes)

    def values(self, scratch: Scratch) -> Pieces:
        """The adjusted values."""
        network, job = self.adjustment.network, self.adjustment.job
        result = scratch.planned(f"result-{job.member}", self.given, self.given.tiles, by_tile=True)
        if scratch.is_finished(ADJUSTING, result):
            return result
        ordered = self._planned(scratch, "network") if network else None
        if network and ordered and not scratch.is_finished(NETWORK, ordered):
            scores = self.scores(scratch)
            scratch.make(
                NETWORK, ordered, lambda _: network.forward(scores, job), bytes_for_maps(scores, NETWORK_COPIES)
            )
        scratch.drop(f"scores-{job.member}")
        scratch.make(ADJUSTING, result, lambda number: self._values_of(number, ordered), self._bytes)
        scratch.drop(f"network-{job.member}")
        return result

    def _scores_of(self, number: int) -> Source:
        return ArraySource(Tile(self.adjustment, number, self.given.of_tile(number)).scores(), self.given.timeline)

    def _values_of(self, number: int, ordered: Pieces | None) -> Source:
        tile = Tile(self.adjustment, number, self.given.of_tile(number))
        return ArraySource(tile.values(ordered.of_tile(number) if ordered else None), self.given.timeline)

    @property
    def _bytes(self) -> int:
        shape = self.given.shape[0], len(self.adjustment.regridders), *self.given.shape[2:]
        return bytes_for_tile(shape, self.given.tiles, self.adjustment.tables.hours, ADJUSTING_COPIES)

    def _planned(self, scratch: Scratch, name: str, by_tile: bool = False) -> Pieces:
        name, channels = f"{name}-{self.adjustment.job.member}", len(self.adjustment.regridders)
        return scratch.planned(name, self.given, self.given.tiles, by_tile, channels)
