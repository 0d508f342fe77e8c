"""The two sides' records as a network learns from them: normal scores, in a number of steps that memory can hold."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from pipeline.config.translation import TranslationConfig
from pipeline.datasets.places import Places
from pipeline.datasets.source import BATCH_VALUES, Provenance, Timeline
from pipeline.datasets.splits import FOLDS
from pipeline.datasets.store import Store
from pipeline.datasets.succession import members
from pipeline.datasets.tiling import Window, tiles_of
from pipeline.datasets.views import Cells, Selection
from pipeline.models.cyclegan.by_place.groups import MOST_CELLS
from pipeline.models.cyclegan.by_place.inputs import steps_around
from pipeline.models.translation.chain import Chain
from pipeline.models.translation.local.climate import Climate
from pipeline.models.translation.local.regridding import NEAREST, Regridder
from pipeline.models.translation.local.seasons import read_table
from pipeline.models.translation.local.tables import LocalTables
from pipeline.models.translation.local.ties import lattice_points, tie_noise

IN_MEMORY, ON_DISK = 2**23, 2**27  # values at most: of the training cells, and of whole maps
FEWEST_STEPS, STRETCHES = 1024, 8
SHORT_BLOCK = 16  # steps; a record of one year is dealt to the folds in such blocks


@dataclass(frozen=True)
class Series:
    """A record in some cells. Arrays are (steps, channels, y, x), with NaN in gaps."""

    scores: np.ndarray
    anomalies: np.ndarray  # in the variables' own units, about the annual cycle and the trend
    climates: list[Climate]


class Record:
    """One side in the years that are learned from. Of a large record, stretches that are spread over those years."""

    def __init__(self, store: Store, places: Places, tables: LocalTables, domain: str) -> None:
        self.store, self.places, self.tables, self.domain = store, places, tables, domain
        self._source = store.source(domain, store.learned)
        self._channels, times = len(tables.ranges.quantities), self._source.timeline
        most = min(IN_MEMORY // min(prod(places.grid), MOST_CELLS), ON_DISK // prod(places.grid)) // self._channels
        self._steps = _stretches(times, tables.years[domain], max(most, FEWEST_STEPS))
        self.times = tables.timeline(times).take(self._steps)
        self.around = steps_around(self.times.days, places.time_step)
        self.in_order = np.lexsort((self.times.days, members(self.times.days)))  # one ensemble member after the other

    @cached_property
    def folds(self) -> np.ndarray:
        """For each step, the index of its fold."""
        folds = np.isin(self._source.steps[self._steps], self.store.source(self.domain, FOLDS[1]).steps).astype(int)
        return folds if folds.min() < folds.max() else np.arange(len(folds)) // min(SHORT_BLOCK, len(folds) // 2) % 2

    def climates(self, cells: np.ndarray) -> list[Climate]:
        """Each variable's fitted climate in `cells`, which is a map of flat indices into the model's grid."""
        weights = self.tables.cells.reshape(self._channels, -1)[:, cells, None] & (np.arange(NEAREST) == 0)
        nearest = cells[..., None].repeat(NEAREST, axis=-1)
        return self.tables.at(self.domain, [Regridder(nearest, each.astype("f4")) for each in weights])

    def series(self, cells: np.ndarray) -> Series:
        """The scores and anomalies in `cells`, which is a map of flat indices into the model's grid."""
        tables, times, climates = self.tables, self.times, self.climates(cells)
        source = Cells(self._source, self.places.cells[self.domain].ravel()[cells], Provenance(True), False)
        channels = tables.ranges.added(Selection(source, self._steps).read(0, len(self._steps)).values)
        is_learned = tables.learned.reshape(*tables.learned.shape[:2], -1)[..., cells][times.months() - 1]
        channels = np.where(is_learned, channels, np.float32("nan"))
        seen = tables.ranges.without_clear(channels, self.domain)
        noises = Chain(self.store.transforms, ()).job(source, TranslationConfig(), 1, tables.time_step).noises
        lattice = lattice_points(tables.positions, self.places.grid).reshape(-1, 3)[cells]
        scores, anomalies = np.empty((2, *seen.shape), "f4")
        for c, climate in enumerate(climates):
            has_ties = climate.quantity.kind != "free"
            scores[:, c] = climate.scores(seen[:, c], times, tie_noise(noises, times, lattice, c) if has_ties else None)
            anomalies[:, c] = climate.trend.removed(seen[:, c], times) - read_table(
                climate.distributions[0].mean, times
            )
        return Series(scores, anomalies, climates)

    def tiles(self) -> list[Window]:
        """Windows that together cover all cells that have tables."""
        tiles = tiles_of((len(self._steps), self._channels, *self.places.grid))
        return [tile for tile in tiles if self.tables.cells[:, *tile].any()]

    def cells_of(self, tile: Window) -> np.ndarray:
        return np.arange(prod(self.places.grid)).reshape(self.places.grid)[tile]

    @cached_property
    def maps(self) -> np.ndarray:
        """(steps, channels, y, x): the scores of all cells."""
        maps = self.on_disk(len(self._steps))
        for tile in self.tiles():
            maps[..., *tile] = self.series(self.cells_of(tile)).scores
        return maps

    def on_disk(self, steps: int) -> np.ndarray:
        """Empty maps of scores, in a file that is gone when they are."""
        with tempfile.TemporaryFile(dir=self.store.path.parent) as file:
            maps = np.memmap(file, "f2", "w+", shape=(steps, self._channels, *self.places.grid))
        maps[:] = np.nan
        return maps

    def spans(self) -> list[slice]:
        """The steps, in parts whose maps are small enough to work on at once."""
        size = max(1, BATCH_VALUES // (self._channels * prod(self.places.grid)))
        return [slice(start, start + size) for start in range(0, len(self._steps), size)]


def _stretches(times: Timeline, years: Sequence[int], most: int) -> np.ndarray:
    """The steps from the first of `years` to the last, or about `most` of them, in stretches."""
    steps = np.flatnonzero((times.years() >= years[0]) & (times.years() <= years[1]))
    if len(steps) <= most:
        return steps
    blocks = np.argsort(np.argsort(times.days[steps], kind="stable")) // (most // STRETCHES)
    # Evenly spaced stretches could all fall in one season.
    shares = (np.arange(STRETCHES) + np.random.default_rng(0).random(STRETCHES)) / STRETCHES
    return steps[np.isin(blocks, (shares * (blocks.max() + 1)).astype(int))]
