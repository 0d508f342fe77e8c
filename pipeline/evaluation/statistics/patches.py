"""A bounded sample of patches, taken from a series as it streams by."""

from collections.abc import Iterator
from math import prod

import numpy as np

from pipeline.datasets.patches import ENOUGH_VALID
from pipeline.datasets.source import Fields
from pipeline.evaluation.excerpts import Excerpt, FieldStream

MOST_CELLS = 2**19
FEWEST_PATCHES = 64  # even if they are large


class PatchSample:
    """Patches do not overlap. Every series of one source gives those of the same places."""

    def __init__(self, source: Excerpt, size: tuple[int, int]) -> None:
        (steps, variables, height, width), self._size, self._all_blocks = source.shape, size, source.blocks
        grid = steps, height // size[0], width // size[1]
        count = min(prod(grid), max(FEWEST_PATCHES, MOST_CELLS // prod(size)))
        chosen = np.sort(np.random.default_rng(0).choice(prod(grid), count, replace=False))
        self._places = np.transpose(np.unravel_index(chosen, grid)) * (1, *size)
        self._values = np.empty((count, variables, *size), dtype="f4")
        self._latitude = np.full((count, *size), np.nan, dtype="f4")
        self._season = source.timeline.season[self._places[:, 0]]

    def watch(self, series: FieldStream) -> Iterator[tuple[Fields, np.ndarray]]:
        for fields, values in series:
            for i in range(*np.searchsorted(self._places[:, 0], [fields.start, fields.start + len(values)])):
                step, y, x = self._places[i]
                window = step - fields.start, ..., slice(y, y + self._size[0]), slice(x, x + self._size[1])
                self._values[i] = values[window]
                if fields.latitude is not None:
                    self._latitude[i] = fields.latitude[window]
            yield fields, values

    @property
    def patches(self) -> Fields:
        kept = self._kept()
        latitude = None if np.isnan(self._latitude).all() else self._latitude[kept]
        return Fields(self._values[kept], latitude, self._season[kept], 0)

    @property
    def blocks(self) -> np.ndarray:
        return self._all_blocks[self._places[self._kept(), 0]]

    def _kept(self) -> np.ndarray:
        valid = np.isfinite(self._values).mean(axis=(1, 2, 3))
        return valid >= min(ENOUGH_VALID, valid.max())


def common_size(side: int, *sources: Excerpt) -> tuple[int, int]:
    height, width = np.min([(side, side), *(source.shape[2:] for source in sources)], axis=0)
    return int(height), int(width)
