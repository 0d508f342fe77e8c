"""Clips: windows of consecutive steps that cross neither a gap nor a split. A single field is a clip of length 1."""

from collections.abc import Callable

import numpy as np

from pipeline.datasets.patches import Patches
from pipeline.datasets.schema import ClipShape
from pipeline.datasets.store import Store
from pipeline.datasets.succession import clip_steps
from pipeline.datasets.targets import MOST_CLASSES, found_labels, label_numbers
from pipeline.datasets.views import Converted, Converter
from pipeline.errors import DataError


def clip_shape(store: Store, length: int, side: int, conditional: bool = False) -> ClipShape:
    """The shape of the main domain's training clips, with patches no larger than its maps."""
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


def with_context(clips: np.ndarray, successors: np.ndarray, count: int) -> np.ndarray:
    """The steps of (clips, length), with `count` more on each side. They are -1 beyond a gap or a split's end."""
    after, before = np.append(successors, -1), np.full(len(successors) + 1, -1)
    before[successors[successors >= 0]] = np.flatnonzero(successors >= 0)
    for _ in range(count):
        clips = np.column_stack([before[clips[:, 0]], clips, after[clips[:, -1]]])
    return clips


def patches_in_a_pass(store: Store, shape: ClipShape) -> int:
    """How many clips cover the training split once."""
    tiles = np.maximum(1, np.array(store.source(shape.domain, "train").shape[2:]) // shape.size)
    return len(find_clips(store, "train", shape)[0]) * int(tiles.prod())


def clip_patches(
    store: Store, split: str, shape: ClipShape, encode: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> Patches:
    """The sampler of a split's clips. `encode` turns (steps, variables, y, x) into what a model trains on."""
    source, clips = store.source(shape.domain, split), find_clips(store, split, shape)
    return Patches(source, shape.size, 0, lambda fields: encode(fields.values), clips)


def converted_patches(store: Store, split: str, shape: ClipShape, convert: Converter) -> Patches:
    """The sampler of a split's clips, whose values are converted by place and time before they are cut."""
    source = Converted(store.source(shape.domain, split), convert)
    return Patches(source, shape.size, 0, lambda fields: fields.values, find_clips(store, split, shape))
