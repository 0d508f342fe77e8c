"""Parts of a split that still cover its whole period, and the streams of fields that are scored from them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from pipeline.console import silenced
from pipeline.datasets.source import Fields, Source, batches
from pipeline.datasets.views import Selection

FieldStream = Iterable[tuple[Fields, np.ndarray]]  # each batch of a source, with its values as adjusted or as they are


@dataclass(frozen=True)
class Excerpt(Selection):
    blocks: np.ndarray  # each step's block of time


def excerpt(source: Source, blocks: np.ndarray, steps: int | None = None, runs: int | None = None) -> Excerpt:
    """No more than `steps` steps, from the start of evenly spread blocks: of `runs` blocks if those hold enough."""
    if steps is None or steps >= len(blocks):
        return Excerpt(source, np.arange(len(blocks)), blocks)
    _, starts, lengths = np.unique(blocks, return_index=True, return_counts=True)
    for count in range(min(runs or len(starts), len(starts), steps), len(starts) + 1):
        chosen = spread_over(np.arange(len(starts)), count)
        if lengths[chosen].sum() >= steps:
            break
    depth = np.concatenate([np.arange(length) for length in lengths[chosen]])
    candidates = np.repeat(starts[chosen], lengths[chosen]) + depth
    taken = np.sort(candidates[np.argsort(depth, kind="stable")[:steps]])
    return Excerpt(source, taken, blocks[taken])


def spread_over(items: np.ndarray, count: int) -> np.ndarray:
    """No more than `count` of the items, evenly spread."""
    return items if count >= len(items) else items[((np.arange(count) + 0.5) * len(items) / count).astype(int)]


def unadjusted(source: Source) -> FieldStream:
    return ((fields, fields.values) for fields in batches(source))


def quietly(series: FieldStream) -> Iterator[tuple[Fields, np.ndarray]]:
    """A stream without the model's warnings, for an input that has been adjusted before."""
    with silenced("pipeline.models"):
        yield from series
