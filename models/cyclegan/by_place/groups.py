"""The cells that a step learns from, and a record in those cells."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pipeline.datasets.source import Timeline
from pipeline.models.cyclegan.by_place.dependence import Means, Rendered, products, statistics
from pipeline.models.cyclegan.by_place.inputs import Area, Inputs, Surroundings, steps_last
from pipeline.models.cyclegan.by_place.records import CLIP, Record
from pipeline.models.translation.local.seasons import DAYS, rows_of

MOST_CELLS, TILE = 400, 10  # in a group; on a larger map, a group is some tiles
PAIRS = [(0, 1), (1, 0), (0, 2), (2, 0), (0, 4), (4, 0)]
FEWEST_PAIRS = 30  # of values, for a statistic to count
MOST_MEASURED = 2**22  # values from which a season's statistics are taken


@dataclass(frozen=True)
class Group:
    cells: np.ndarray
    pairs: Tensor  # (PAIRS, cells): places within the group


def group_of(area: Area, rng: np.random.Generator, device: torch.device) -> Group:
    """All cells if they are few. Otherwise some tiles, which hold both close pairs and distant ones."""
    is_in = np.full(area.size, area.size <= MOST_CELLS)
    for centre in rng.permutation(area.size)[: 4 * MOST_CELLS // TILE**2] if not is_in.all() else ():
        offsets = area.cells - area.cells[:, [centre]] + TILE // 2
        wider = is_in | ((offsets >= 0) & (offsets < TILE)).all(axis=0)
        is_in = wider if wider.sum() <= MOST_CELLS else is_in
    cells, places = np.flatnonzero(is_in), np.cumsum(is_in) - 1
    others = np.stack([area.shifted(*offset)[cells] for offset in PAIRS])
    pairs = places[np.where(is_in[others], others, cells)]
    return Group(cells, torch.from_numpy(pairs).to(device))


class Part:
    """A record in the cells of one group. Tensors of clips are (variables, cells, CLIP, clips)."""

    def __init__(self, record: Record, group: Group) -> None:
        self.record, self.group, self._cells = record, group, record.upload(group.cells)
        self._surroundings = Surroundings(record.area, record.layers, record.districts, record.around, group.cells)
        self._scores, self._is_known, self._onsets, self._noise = (
            each.index_select(-1, self._cells)
            for each in (record.layers[:, :, 0], record.is_known, record.onsets, record.noise)
        )
        # Not functools.cache: its cycle of references would keep each past group until a full garbage collection.
        self._measured: dict[int, Means] = {}

    def statistics(self, season: int) -> Means:
        if season not in self._measured:
            self._measured[season] = self._statistics(season)
        return self._measured[season]

    def inputs(self, clips: np.ndarray, noise: Tensor) -> Inputs:
        season = self.record.upload(self.record.timeline.season[clips.ravel()].astype("f4"))
        return self._surroundings.inputs(self.record.upload(clips.ravel()), season, noise)

    def noise(self, count: int, rng: np.random.Generator) -> Tensor:
        steps = np.arange(CLIP)[:, None] + rng.integers(len(self._noise) - CLIP, size=count)
        return steps_last(self._noise, self.record.upload(steps.ravel()))

    def scores(self, clips: np.ndarray) -> tuple[Tensor, Tensor]:
        """With gaps filled, and where there were none."""
        return self._at(self._scores, clips), self._at(self._is_known, clips)

    def onsets(self, clips: np.ndarray, timeline: Timeline) -> Tensor:
        """The scores at which this domain's variables leave their lower bound, at the steps of any timeline."""
        return self._at(self._onsets, rows_of(timeline.take(clips), DAYS, self.record.hours))

    def render(self, scores: Tensor, onsets: Tensor, season: int) -> Rendered:
        return Rendered.of(scores, onsets, self.record.tables(season)[:, self._cells])

    def _at(self, values: Tensor, clips: np.ndarray) -> Tensor:
        return steps_last(values, self.record.upload(clips.ravel())).unflatten(-1, clips.shape)

    def _statistics(self, season: int) -> Means:
        """Each mean is taken over the values that are there."""
        clips, pairs = self.record.clips[season], self.group.pairs
        clips = clips[:: max(CLIP // 2, -(-clips.size * len(self._cells) // MOST_MEASURED))].T
        scores, is_known = self.scores(clips)
        # The tables borrow from neighbours, so they would make the real fields look smoother than they are.
        amounts = self._at(self.record.anomalies[..., self._cells], clips)
        rendered = Rendered.with_amounts(scores, self.onsets(clips, self.record.timeline), amounts)
        if is_known.all():
            return statistics(products(rendered, pairs), pairs)
        sums = products(rendered.masked(is_known), pairs)
        shares = products(Rendered(is_known, is_known, is_known), pairs)
        enough = min(FEWEST_PAIRS / len(np.unique(clips)), 0.5)
        return statistics({k: (sums[k] / shares[k]).where(shares[k] >= enough, torch.nan) for k in sums}, pairs)
