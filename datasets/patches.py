"""Random patches of a split, from memory if it fits and from the store if not."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from pipeline.datasets.source import Fields, Windowed, batches

RESIDENT_BYTES = 256 * 2**20  # for each domain
ENOUGH_VALID = 0.25  # a patch with a smaller share of valid cells is drawn again
DRAWS = 8


class Patches:
    """Windows of `size` rows and columns, each with a halo around it. Cells beyond the grid are missing.

    `prepare` turns fields into the (steps, channels, y, x) array that a model trains on.
    """

    def __init__(
        self,
        split: Windowed,
        size: tuple[int, int],
        halo: int,
        prepare: Callable[[Fields], np.ndarray],
        resident: bool | None = None,
    ) -> None:
        self._split, self._halo, self._prepare = split, halo, prepare
        (steps, _, height, width), (rows, columns) = split.shape, size
        self._shape = rows + 2 * halo, columns + 2 * halo
        self._whole_shape = max(height, rows) + 2 * halo, max(width, columns) + 2 * halo
        self.origins = np.array([steps, max(height - rows, 0) + 1, max(width - columns, 0) + 1])  # how many there are
        self.channels = len(self._from_store(0, 0, 0))
        self.bytes = 4 * steps * self.channels * prod(self._whole_shape)  # if all were in memory
        self._resident: np.ndarray | None = None
        if self.bytes <= RESIDENT_BYTES if resident is None else resident:
            self._resident = np.empty((steps, self.channels, *self._whole_shape), dtype="f4")
            for start, maps in self.whole():
                self._resident[start : start + len(maps)] = maps

    def whole(self) -> Iterator[tuple[int, np.ndarray]]:
        """All maps, prepared and with their halo, in batches. Each comes with its first step."""
        for fields in batches(self._split):
            yield fields.start, self._prepare(_placed(fields, self._halo, self._halo, self._whole_shape))

    def at(self, places: np.ndarray) -> np.ndarray:
        """(patches, channels, y, x) for `places`: rows of step, y and x, each as a share in [0, 1)."""
        return self.from_origins((places * self.origins).astype(int).tolist())

    def from_origins(self, origins: Sequence[Sequence[int]]) -> np.ndarray:
        """Each origin is a step, and the row and column of a patch's corner."""
        if self._resident is None:
            return np.stack([self._from_store(*origin) for origin in origins])
        rows, columns = self._shape
        return np.stack([self._resident[t, :, y : y + rows, x : x + columns] for t, y, x in origins])

    def _from_store(self, step: int, y: int, x: int) -> np.ndarray:
        top, left = y - self._halo, x - self._halo
        window = slice(max(top, 0), top + self._shape[0]), slice(max(left, 0), left + self._shape[1])
        fields = self._split.read(step, step + 1, *window)
        return self._prepare(_placed(fields, max(-top, 0), max(-left, 0), self._shape))[0]


def _placed(fields: Fields, top: int, left: int, shape: tuple[int, ...]) -> Fields:
    """`fields` on a larger grid of `shape`."""
    height, width = fields.values.shape[2:]
    margins = (top, shape[0] - top - height), (left, shape[1] - left - width)
    values = np.pad(fields.values, ((0, 0), (0, 0), *margins), constant_values=np.nan)
    latitude = None if fields.latitude is None else np.pad(fields.latitude, ((0, 0), *margins), mode="edge")
    return replace(fields, values=values, latitude=latitude)
