"""Batches of clips on the training device, for the families that learn one domain."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from pipeline.config.training import OneDomainConfig
from pipeline.datasets.clips import ClipPatches, clip_shape, patches_in_a_pass
from pipeline.datasets.schema import ClipShape
from pipeline.datasets.store import Store
from pipeline.models.shared.augmentation import moved
from pipeline.models.shared.coding import Coding
from pipeline.models.shared.network_inputs import fill_missing
from pipeline.training.device import upload
from pipeline.training.recipe import Setup

VALIDATION_BATCHES, VALIDATION_BATCH = 16, 16


@dataclass(frozen=True)
class ClipBatch:
    values: Tensor  # (clips, frames, variables, y, x), coded and without holes
    mask: Tensor  # the same shape: 1 where a value is real
    classes: Tensor

    def __getitem__(self, part: slice) -> "ClipBatch":
        return ClipBatch(self.values[part], self.mask[part], self.classes[part])


class ClipBatches:
    def __init__(self, setup: Setup, split: str, shape: ClipShape, coding: Coding) -> None:
        self._patches, self._device = ClipPatches(setup.store, split, shape, coding.encode), setup.device

    def draw(self, rng: np.random.Generator, count: int, augment: Collection[str] = ()) -> ClipBatch:
        clips, classes = self._patches.draw(rng, count)
        clips = moved(clips.reshape(count, -1, *clips.shape[3:]), augment, rng).reshape(clips.shape)
        valid = ~np.isnan(clips)
        parts = clips if valid.all() else fill_missing(clips), valid.astype("f4"), classes
        return ClipBatch(*(upload(part, self._device) for part in parts))


def validation_batches(batches: ClipBatches) -> Iterator[ClipBatch]:
    """Always the same."""
    rng = np.random.default_rng(0)
    return (batches.draw(rng, VALIDATION_BATCH) for _ in range(VALIDATION_BATCHES))


def shape_for(config: OneDomainConfig, store: Store) -> ClipShape:
    return clip_shape(store, config.frames_in_a_clip, config.patch_size, config.has_classes)


def clips_in_a_pass(config: OneDomainConfig, store: Store) -> int:
    return patches_in_a_pass(store, shape_for(config, store))


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Over the valid cells of each sample."""
    return (values * mask).flatten(1).sum(dim=1) / mask.flatten(1).sum(dim=1).clamp(min=1)
