"""Adjust an input by place as a dask graph with a task for each tile, which writes no files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed, delayed

from pipeline.datasets.io.blocks import unique
from pipeline.datasets.source import Fields, Provenance, Source, Timeline, batches, provenance_of
from pipeline.datasets.tiling import Window, sides_of, spans_of
from pipeline.models.translation.local.adjustment import NETWORK_STEPS, Adjustment, Tile
from pipeline.models.translation.local.climate import Climate
from pipeline.parallel.workers import current_workers

HELD_COPIES = 4  # of the input, while dask turns maps into tiles and back


def suits_a_graph(given: da.Array) -> bool:
    """Whether the scheduler can hold the input. A dask.distributed cluster spills to disk, and threads do not."""
    is_distributed = "distributed" in str(dask.config.get("scheduler", ""))
    return is_distributed or HELD_COPIES * 4 * given.size <= current_workers().budget


def adjusted_graph(members: Sequence[Adjustment], given: da.Array, like: Source) -> da.Array:
    """(members, steps, variables, y, x), in chunks of a tile. `given` are the values of `like`."""
    tiles, results = members[0].tiles, []
    shared = [delayed(each, name=unique("adjustment"), traverse=False) for each in members]
    inputs = _by_tile(given.astype("f4"), tiles)
    climates = [delayed(_climates)(shared[0], number, tile) for number, tile in enumerate(inputs)]
    for member, adjustment in zip(members, shared, strict=True):
        arguments = [(adjustment, number, *each) for number, each in enumerate(zip(inputs, climates, strict=True))]
        ordered: Sequence[Delayed | None] = [None] * len(tiles)
        if member.network:
            sizes = given.shape[0], len(member.regridders)
            scores = _joined([delayed(_scores)(*each) for each in arguments], tiles, sizes)
            ordered = _by_tile(_through_network(member, adjustment, scores, like), tiles)
        values = [delayed(_values)(*each, own) for each, own in zip(arguments, ordered, strict=True)]
        results.append(_joined(values, tiles, given.shape[:2]))
    return da.stack(results)


def _climates(adjustment: Adjustment, number: int, given: np.ndarray) -> list[Climate]:
    return Tile(adjustment, number, given).climates()


def _scores(adjustment: Adjustment, number: int, given: np.ndarray, climates: list[Climate]) -> np.ndarray:
    return Tile(adjustment, number, given, climates).scores()


def _values(
    adjustment: Adjustment, number: int, given: np.ndarray, climates: list[Climate], ordered: np.ndarray | None
) -> np.ndarray:
    return Tile(adjustment, number, given, climates).values(ordered)


def _by_tile(maps: da.Array, tiles: Sequence[Window]) -> list[Delayed]:
    heights = tuple(sides_of(tile)[0] for tile in tiles if tile[1].start == 0)
    widths = tuple(sides_of(tile)[1] for tile in tiles if tile[0].start == 0)
    return list(maps.rechunk((-1, -1, heights, widths)).to_delayed(optimize_graph=False).ravel())


def _joined(parts: Sequence[Delayed], tiles: Sequence[Window], sizes: tuple[int, ...]) -> da.Array:
    """The reverse of `_by_tile`. `sizes` are those of the first two axes."""
    rows: dict[int, list[da.Array]] = {}
    for part, tile in zip(parts, tiles, strict=True):
        rows.setdefault(tile[0].start, []).append(da.from_delayed(part, (*sizes, *sides_of(tile)), "f4"))
    return da.block(list(rows.values()))


def _through_network(member: Adjustment, shared: Delayed, scores: da.Array, like: Source) -> da.Array:
    """A network takes whole maps, span by span, each with the steps around it."""
    spans, days = spans_of(scores.shape), member.times.days
    reach, parts = (NETWORK_STEPS + 0.5) * member.tables.time_step, []
    maps = scores.rechunk((tuple(span.stop - span.start for span in spans), -1, -1, -1))
    blank = _Steps(scores.shape, member.times, like.periodic, provenance_of(like))
    about = delayed(blank, name=unique("steps"), traverse=False)
    for span in spans:
        near = np.flatnonzero((days > days[span].min() - reach) & (days < days[span].max() + reach))
        (around,) = maps[near[0] : near[-1] + 1].rechunk(-1).to_delayed(optimize_graph=False).ravel()
        made = delayed(_ordered)(shared, about, around, int(near[0]), span.start, span.stop)
        parts.append(da.from_delayed(made, (span.stop - span.start, *scores.shape[1:]), "f4"))
    return da.concatenate(parts)


@dataclass(frozen=True)
class _Steps:
    """A source of which only the steps from `first` on are at hand."""

    shape: tuple[int, int, int, int]
    timeline: Timeline
    periodic: bool
    provenance: Provenance
    values: np.ndarray | None = None
    first: int = 0

    def read(self, start: int, stop: int) -> Fields:
        assert self.values is not None
        assert self.first <= start <= stop <= self.first + len(self.values)
        return Fields(
            self.values[start - self.first : stop - self.first], None, self.timeline.season[start:stop], start
        )


def _ordered(
    adjustment: Adjustment, about: _Steps, scores: np.ndarray, first: int, start: int, stop: int
) -> np.ndarray:
    assert adjustment.network
    made = adjustment.network.forward(replace(about, values=scores, first=first), adjustment.job)
    return np.concatenate([fields.values for fields in batches(made, slice(start, stop))], dtype="f4")
