"""Frames to learn from: known ones, hidden as gaps and holes hide them, with the inputs that are left."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import torch
from scipy.ndimage import uniform_filter
from torch import Tensor

from pipeline.datasets.clips import find_clips, with_context
from pipeline.datasets.schema import ClipShape
from pipeline.datasets.store import Store, StoredSplit
from pipeline.datasets.tiling import Window, sides_of
from pipeline.errors import DataError
from pipeline.models.frames.motion.inputs import MAPS, network_inputs
from pipeline.models.shared.anomalies import Anomalies
from pipeline.models.shared.augmentation import draw_moves, moved
from pipeline.training.device import upload

LARGEST_SIDE = 128  # of the windows in which the motion is found
FEWEST_CELLS = 2048  # that an example counts for, since a small one takes as long to make
MOST_VALUES = 2**26  # in the examples that are held
HOLES, LONGEST, WITHOUT_CONTEXT = 0.25, 0.5, 0.25  # shares of the examples
SWATH = 0.08, 0.35  # its width, as a share of the map's
CALM = 0.1  # of the mean error: even a patch without any is drawn at times


@dataclass(frozen=True)
class GapBatch:
    maps: Tensor
    scalars: Tensor
    truth: Tensor  # (frames, variables, y, x)
    weights: Tensor  # likewise: 0 where the truth is unknown or was given

    def __getitem__(self, part: slice) -> "GapBatch":
        return GapBatch(self.maps[part], self.scalars[part], self.truth[part], self.weights[part])


@dataclass(frozen=True)
class GapExamples:
    maps: np.ndarray  # (examples, variables, MAPS + 1, y, x). The last is the truth, and NaN where it does not count
    scalars: np.ndarray

    @classmethod
    def drawn(
        cls,
        store: Store,
        split: str,
        shape: ClipShape,
        anomalies: Anomalies,
        cells: int,
        rng: np.random.Generator,
        holes: float = HOLES,
    ) -> "GapExamples":
        """Draw random examples with about `cells` cells in all, or as many as fit into memory."""
        source, clips = store.source(shape.domain, split), find_clips(store, split, shape)[0]
        size = [min(side, LARGEST_SIDE) for side in source.shape[2:]]
        count = max(2, min(cells, MOST_VALUES // (source.shape[1] * (MAPS + 1))) // max(prod(size), FEWEST_CELLS))
        found = []
        for steps in with_context(clips[rng.integers(len(clips), size=count)], source.successors, shape.length - 1):
            y, x = (
                slice(first := rng.integers(whole - side + 1), first + side)
                for whole, side in zip(source.shape[2:], size, strict=True)
            )
            here = replace(anomalies, climate=anomalies.climate and anomalies.climate.window((y, x)))
            if example := _example(source, steps, (y, x), shape.length, here, rng.random() < holes, rng):
                found.append(example)
        if not found:
            raise DataError(
                f"{store.files[shape.domain]}: its {split} clips are almost empty. Give a --region with data."
            )
        return cls(*map(np.stack, zip(*found, strict=True)))

    def batches(self, device: torch.device) -> Iterator[GapBatch]:
        count = max(1, LARGEST_SIDE**2 // prod(self.maps.shape[3:]))
        for some in (slice(first, first + count) for first in range(0, len(self.maps), count)):
            yield _batch(upload(self.maps[some], device), self.scalars[some], np.ones(1))


class GapPatches:
    """Drawn more often where the first guess is poor, as in a storm, and weighted so that all cells count the same."""

    def __init__(self, examples: GapExamples, side: int, device: torch.device) -> None:
        self._examples, self._device = examples, device
        self._size = rows, columns = [min(side, whole) for whole in examples.maps.shape[3:]]
        errors = np.nan_to_num(examples.maps[:, :, -1] - examples.maps[:, :, 0]) ** 2
        errors = np.sqrt(uniform_filter(errors.mean(axis=1), (1, rows, columns), mode="constant").clip(min=0))
        chances = errors.astype("f8") + CALM * errors.mean() + 1e-9
        self._chances, self._cumulative = chances / chances.mean(), np.cumsum(chances / chances.sum())

    def draw(self, rng: np.random.Generator, count: int, augment: Collection[str]) -> GapBatch:
        chosen = self._cumulative[:-1].searchsorted(rng.random(count))
        numbers, *centres = np.unravel_index(chosen, self._chances.shape)
        (rows, columns), grid = self._size, self._chances.shape[1:]
        tops, lefts = (
            (c - side // 2).clip(0, whole - side) for c, side, whole in zip(centres, self._size, grid, strict=True)
        )
        cut = [
            self._examples.maps[n, ..., y : y + rows, x : x + columns]
            for n, y, x in zip(numbers, tops, lefts, strict=True)
        ]
        maps = moved(upload(np.stack(cut), self._device), draw_moves(count, self._size, augment, rng))
        return _batch(maps, self._examples.scalars[numbers], 1 / self._chances.take(chosen))


def _batch(maps: Tensor, scalars: np.ndarray, weights: np.ndarray) -> GapBatch:
    truth, factors = maps[:, :, -1], upload(weights.astype("f4"), maps.device)[:, None, None, None]
    return GapBatch(maps[:, :, :-1], upload(scalars, maps.device), truth.nan_to_num(), truth.isfinite() * factors)


def _example(
    source: StoredSplit,
    steps: np.ndarray,
    window: Window,
    length: int,
    anomalies: Anomalies,
    has_hole: bool,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray] | None:
    """One example's maps and scalars. `steps` are a clip of `length` and its context, with -1 for a lacking step."""
    span = length - 1 if rng.random() < LONGEST else int(rng.integers(2, length))
    span = 2 if has_hole and rng.random() < 0.7 else span
    first = length - 1 + int(rng.integers(length - span))
    at, shown = first + int(rng.integers(1, span)), [first, first + span]
    beyond = rng.choice([1, span, 0], p=[1 - WITHOUT_CONTEXT, WITHOUT_CONTEXT / 2, WITHOUT_CONTEXT / 2])
    shown += [first - beyond, first + span + beyond]
    if has_hole and rng.random() < 0.1:  # as at an end of the series
        shown = shown[int(rng.integers(2)) :: 2]
    times = source.timeline.take(np.where(steps < 0, steps[at], steps))
    frames = np.full((len(steps), source.shape[1], *sides_of(window)), np.nan, dtype="f4")
    for i in {i for i in (at, *shown) if steps[i] >= 0}:
        frames[i] = anomalies.of(source.read(steps[i], steps[i] + 1, *window).values, times.take(slice(i, i + 1)))[0]
    hidden, truth = _swath(frames.shape[2:], rng) if has_hole else True, frames[at].copy()
    frames[at] = np.where(hidden, np.nan, truth)
    if not (found := network_inputs(frames, anomalies.usual(times) / anomalies.spread, anomalies.hour(times, at), at)):
        return None
    return np.concatenate([found[0], np.where(hidden, truth, np.float32("nan"))[:, None]], axis=1), found[1]


def _swath(size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """A stripe in any direction."""
    angle, (y, x) = rng.uniform(0, np.pi), np.indices(size)
    across = y * np.cos(angle) + x * np.sin(angle)
    return np.asarray(np.abs(across - rng.choice(across.ravel())) <= rng.uniform(*SWATH) * np.ptp(across) / 2)
