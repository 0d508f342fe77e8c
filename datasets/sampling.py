"""Random patches of a split, from memory if it fits and from the store if not."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pipeline.datasets.source import Fields, batches
from pipeline.datasets.store import StoredSplit

RESIDENT_BYTES = 256 * 2**20  # for each domain


class Patches:
    """Square windows, each with a halo around it. Cells beyond the grid are missing.

    `prepare` turns fields into the (steps, channels, y, x) array that a model trains on.
    """

    def __init__(self, split: StoredSplit, size: int, halo: int, prepare: Callable[[Fields], np.ndarray]) -> None:
        self._split, self._halo, self._side, self._prepare = split, halo, size + 2 * halo, prepare
        steps, _, height, width = split.shape
        self._origins = np.array([steps, max(height - size, 0) + 1, max(width - size, 0) + 1])
        self._resident: np.ndarray | None = None

        shape = (steps, len(self._from_store(0, 0, 0)), max(height, size) + 2 * halo, max(width, size) + 2 * halo)
        if 4 * np.prod(shape) <= RESIDENT_BYTES:
            self._resident = np.empty(shape, dtype="f4")
            for fields in batches(split):
                padded = _placed(fields, halo, halo, shape[2:])
                self._resident[fields.start : fields.start + len(fields.values)] = prepare(padded)

    def at(self, places: np.ndarray) -> np.ndarray:
        """(patches, channels, side, side) for `places`: rows of step, y and x, each as a share in [0, 1)."""
        origins = (places * self._origins).astype(int).tolist()
        if self._resident is None:
            return np.stack([self._from_store(*origin) for origin in origins])
        return np.stack([self._resident[t, :, y : y + self._side, x : x + self._side] for t, y, x in origins])

    def _from_store(self, step: int, y: int, x: int) -> np.ndarray:
        top, left = y - self._halo, x - self._halo
        window = slice(max(top, 0), top + self._side), slice(max(left, 0), left + self._side)
        fields = self._split.read(step, step + 1, *window)
        return self._prepare(_placed(fields, max(-top, 0), max(-left, 0), (self._side, self._side)))[0]


def _placed(fields: Fields, top: int, left: int, shape: tuple[int, ...]) -> Fields:
    """`fields` on a larger grid of `shape`."""
    height, width = fields.values.shape[2:]
    margins = (top, shape[0] - top - height), (left, shape[1] - left - width)
    values = np.pad(fields.values, ((0, 0), (0, 0), *margins), constant_values=np.nan)
    latitude = None if fields.latitude is None else np.pad(fields.latitude, ((0, 0), *margins), mode="edge")
    return replace(fields, values=values, latitude=latitude)
