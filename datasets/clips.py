"""Clips: windows of consecutive steps that cross neither a gap nor a split. A single field is a clip of length 1."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

import numpy as np

from pipeline.datasets.patches import DRAWS, ENOUGH_VALID, Patches
from pipeline.datasets.schema import ClipShape
from pipeline.datasets.store import Store
from pipeline.datasets.succession import clip_steps
from pipeline.datasets.targets import MOST_CLASSES, found_labels, label_numbers
from pipeline.errors import DataError

MOST_VALUES = 2**24  # in the clips that stand for a split,
FEWEST_CLIPS = 4  # unless so few have more


def clip_shape(store: Store, length: int, side: int, conditional: bool = False) -> ClipShape:
    """Of the main domain, with patches no larger than its maps."""
    domain = store.main_domain
    (height, width), time_step = store.source(domain, "train").shape[2:], store.time_step(domain)
    classes = found_labels(store, [domain]) if conditional else []
    if conditional and not 2 <= len(classes) <= MOST_CLASSES:
        raise DataError(
            f"{store.files[domain]}: a conditional model needs 2 to {MOST_CLASSES:,} classes, and the labels have"
            f" {len(classes):,}. Give --labels, or images in a folder per class."
        )
    return ClipShape(
        domain=domain,
        length=length,
        size=(min(side, height), min(side, width)),
        time_step=None if np.isnan(time_step) else time_step,
        classes=tuple(classes),
    )


def find_clips(store: Store, split: str, shape: ClipShape) -> tuple[np.ndarray, np.ndarray]:
    """The steps of every clip, (clips, length), and each one's class: that of its first step, or 0."""
    steps = clip_steps(store.source(shape.domain, split).successors, shape.length)
    if not len(steps):
        raise DataError(
            f"{store.files[shape.domain]}: the {split} split has no {shape.length} consecutive steps. Lower"
            " --clip-length or --split-blocks, or give a longer series without gaps. Tiles are not a series, and"
            " images are one only under --image-folders clips."
        )
    if not shape.classes:
        return steps, np.zeros(len(steps), dtype=int)
    classes = label_numbers(store, shape.domain, split, shape.classes)[steps[:, 0]]
    if np.isnan(classes).all():
        raise DataError(f"{store.files[shape.domain]}: no {split} step has a label. Label more of the period.")
    return steps[~np.isnan(classes)], classes[~np.isnan(classes)].astype(int)


def patches_in_a_pass(store: Store, shape: ClipShape) -> int:
    tiles = np.maximum(1, np.array(store.source(shape.domain, "train").shape[2:]) // shape.size)
    return len(find_clips(store, "train", shape)[0]) * int(tiles.prod())


@dataclass(frozen=True)
class Spread:
    values: np.ndarray  # (clips, frames, variables, y, x)
    classes: np.ndarray
    starts: np.ndarray  # each clip's first step


class ClipPatches:
    """`encode` turns (steps, variables, y, x) into what a model trains on."""

    def __init__(
        self,
        store: Store,
        split: str,
        shape: ClipShape,
        encode: Callable[[np.ndarray], np.ndarray] = np.asarray,
        resident: bool | None = None,
    ) -> None:
        self.steps, self.classes = find_clips(store, split, shape)
        self._patches = Patches(
            store.source(shape.domain, split), shape.size, 0, lambda fields: encode(fields.values), resident
        )
        self._size, self._frame_values = shape.size, self._patches.channels * prod(shape.size)

    def draw(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """(clips, frames, variables, y, x) from anywhere, and their classes. One that is mostly missing is redrawn."""
        clips, classes = self._anywhere(rng, count)
        for _ in range(1, DRAWS):
            valid = _valid_share(clips)
            if not len(poor := np.flatnonzero(valid < ENOUGH_VALID)):
                break
            again, their_classes = self._anywhere(rng, len(poor))
            better = _valid_share(again) > valid[poor]
            clips[poor[better]], classes[poor[better]] = again[better], their_classes[better]
        return clips, classes

    def spread(self, count: int) -> Spread:
        """Up to `count` different clips, always the same, in order of time. Neighbours overlap by about half."""
        corners = [
            np.unique(np.linspace(0, last - 1, 1 + 2 * (last - 1) // side).round().astype(int))
            for last, side in zip(self._patches.origins[1:], self._size, strict=True)
        ]
        grid = len(self.steps), *map(len, corners)
        count = min(count, prod(grid), max(FEWEST_CLIPS, MOST_VALUES // (self.steps.shape[1] * self._frame_values)))
        clip, row, column = np.unravel_index(np.sort(np.random.default_rng(0).choice(prod(grid), count, False)), grid)
        values, classes = self._at(np.column_stack([clip, corners[0][row], corners[1][column]]))
        kept = (valid := _valid_share(values)) >= min(ENOUGH_VALID, valid.max())
        return Spread(values[kept], classes[kept], self.steps[clip[kept], 0])

    def _anywhere(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        return self._at(rng.integers([len(self.steps), *self._patches.origins[1:]], size=(count, 3)))

    def _at(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each place is a clip, and the row and column of a corner."""
        frames = self._patches.from_origins([(t, y, x) for i, y, x in places.tolist() for t in self.steps[i].tolist()])
        return frames.reshape(len(places), -1, *frames.shape[1:]), self.classes[places[:, 0]]


def _valid_share(clips: np.ndarray) -> np.ndarray:
    """Of each clip's poorest frame."""
    return np.isfinite(clips).mean(axis=(2, 3, 4)).min(axis=1)
