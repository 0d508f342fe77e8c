"""The sampler that cuts tiles and clips from a split."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from pipeline.datasets.source import Fields, Windowed, batches

RESIDENT_BYTES = 256 * 2**20  # of each domain, that training on a CPU holds in memory
ENOUGH_VALID = 0.25  # a patch with a smaller share of valid cells is drawn again
DRAWS = 8
MOST_VALUES = 2**24  # in the clips that stand for a split,
FEWEST_CLIPS = 4  # unless so few have more


@dataclass(frozen=True)
class Spread:
    """Clips that stand for a split, and where each was cut."""

    values: np.ndarray  # (clips, frames, variables, y, x)
    classes: np.ndarray
    starts: np.ndarray  # each clip's first step
    corners: np.ndarray  # (clips, 2): its first row and column


class Patches:
    """Windows of `size` rows and columns, each with a halo around it. Cells beyond the grid are missing.

    `prepare` turns fields into the (steps, channels, y, x) array that a model trains on. `clips` holds the steps
    of every clip, (clips, frames), and each one's class. Without it, each step is a clip of one frame: a tile.
    """

    def __init__(
        self,
        split: Windowed,
        size: tuple[int, int],
        halo: int,
        prepare: Callable[[Fields], np.ndarray],
        clips: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        self._split, self._size, self._halo, self._prepare = split, size, halo, prepare
        (steps, _, height, width), (rows, columns) = split.shape, size
        self.shape = rows + 2 * halo, columns + 2 * halo
        grid = max(height, rows) + 2 * halo, max(width, columns) + 2 * halo
        self.steps = clips[0] if clips else np.arange(steps)[:, None]
        self.classes = clips[1] if clips else np.zeros(steps, dtype=int)
        # How many clips there are, and how many rows and columns for a corner.
        self.origins = np.array([len(self.steps), max(height - rows, 0) + 1, max(width - columns, 0) + 1])
        self.channels = len(self._frame(0, 0, 0))
        self.whole_shape = steps, self.channels, *grid
        self.bytes = 4 * prod(self.whole_shape)  # if all were in memory

    def whole(self) -> Iterator[tuple[int, np.ndarray]]:
        """All maps, prepared and with their halo, in batches. Each comes with its first step."""
        for fields in batches(self._split):
            yield fields.start, self._prepare(_placed(fields, self._halo, self._halo, self.whole_shape[2:]))

    def at(self, places: np.ndarray) -> np.ndarray:
        """Tiles of (channels, y, x) for `places`: rows of step, y and x, each as a share in [0, 1)."""
        return self.cut((places * self.origins).astype(int).tolist())[:, 0]

    def cut(self, origins: Sequence[Sequence[int]]) -> np.ndarray:
        """(clips, frames, channels, y, x). Each origin is a clip, and the row and column of its corner."""
        frames = np.stack([self._frame(t, y, x) for clip, y, x in origins for t in self.steps[clip].tolist()])
        return frames.reshape(len(origins), -1, *frames.shape[1:])

    def draw(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Random clips, and their classes."""

        def look(origins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            clips = self.cut(origins.tolist())
            return valid_share(np.isfinite(clips)), clips

        origins, clips = self.choose(rng, count, look)
        return clips, self.classes[origins[:, 0]]

    def choose(
        self, rng: np.random.Generator, count: int, look: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    ) -> list[np.ndarray]:
        """Random origins of mostly valid clips. `look` gives each clip's valid share and an array to return too."""

        def anywhere(count: int, _: int) -> tuple[np.ndarray, ...]:
            valid, seen = look(origins := rng.integers(self.origins, size=(count, 3)))
            return valid, origins, seen

        return mostly_valid(anywhere, count, ENOUGH_VALID)

    def spread(self, count: int) -> Spread:
        """Up to `count` different clips, always the same, in order of time. Neighbours overlap by about half."""
        corners = [
            np.unique(np.linspace(0, last - 1, 1 + 2 * (last - 1) // side).round().astype(int))
            for last, side in zip(self.origins[1:], self._size, strict=True)
        ]
        grid = len(self.steps), *map(len, corners)
        fitting = MOST_VALUES // (self.steps.shape[1] * self.channels * prod(self._size))
        count = min(count, prod(grid), max(FEWEST_CLIPS, fitting))
        clip, row, column = np.unravel_index(np.sort(np.random.default_rng(0).choice(prod(grid), count, False)), grid)
        values = self.cut((origins := np.column_stack([clip, corners[0][row], corners[1][column]])).tolist())
        kept = (valid := valid_share(np.isfinite(values))) >= min(ENOUGH_VALID, valid.max())
        return Spread(values[kept], self.classes[clip[kept]], self.steps[clip[kept], 0], origins[kept, 1:])

    def _frame(self, step: int, y: int, x: int) -> np.ndarray:
        top, left = y - self._halo, x - self._halo
        window = slice(max(top, 0), top + self.shape[0]), slice(max(left, 0), left + self.shape[1])
        fields = self._split.read(step, step + 1, *window)
        return self._prepare(_placed(fields, max(-top, 0), max(-left, 0), self.shape))[0]


def mostly_valid(draw: Callable[[int, int], tuple[np.ndarray, ...]], count: int, enough: float) -> list[np.ndarray]:
    """Draw `count` patches, and again those with less than `enough` valid cells. The better of two draws stands.

    `draw` takes a count and the number of the attempt. It gives how much of each patch is valid, and then the arrays
    that are wanted, with a row for each patch.
    """
    valid, *wanted = drawn = draw(count, 0)
    for attempt in range(1, DRAWS):
        if not len(poor := np.flatnonzero(valid < enough)):
            break
        again = draw(len(poor), attempt)
        better = again[0] > valid[poor]
        for old, new in zip(drawn, again, strict=True):
            old[poor[better]] = new[better]
    return wanted


def valid_share(is_valid: np.ndarray) -> np.ndarray:
    """The share of valid cells in each clip's poorest frame."""
    return is_valid.mean(axis=(2, 3, 4)).min(axis=1)


def _placed(fields: Fields, top: int, left: int, shape: tuple[int, ...]) -> Fields:
    """`fields` on a larger grid of `shape`, with missing cells around them."""
    height, width = fields.values.shape[2:]
    margins = (top, shape[0] - top - height), (left, shape[1] - left - width)
    values = np.pad(fields.values, ((0, 0), (0, 0), *margins), constant_values=np.nan)
    latitude = None if fields.latitude is None else np.pad(fields.latitude, ((0, 0), *margins), mode="edge")
    return replace(fields, values=values, latitude=latitude)
