"""A part of a split that still covers its whole period."""

from dataclasses import dataclass

import numpy as np

from pipeline.datasets.source import Source
from pipeline.datasets.views import Selection


@dataclass(frozen=True)
class Excerpt(Selection):
    blocks: np.ndarray  # each step's block of time


def excerpt(source: Source, blocks: np.ndarray, steps: int | None = None, runs: int | None = None) -> Excerpt:
    """No more than `steps` steps, from the start of evenly spread blocks: of `runs` blocks if those hold enough."""
    every = np.arange(len(blocks))
    if steps is None or steps >= len(blocks):
        return Excerpt(source, every, blocks)
    _, starts, lengths = np.unique(blocks, return_index=True, return_counts=True)
    for count in range(min(runs or len(starts), len(starts), steps), len(starts) + 1):
        chosen = ((np.arange(count) + 0.5) * len(starts) / count).astype(int)
        if lengths[chosen].sum() >= steps:
            break
    depth = np.concatenate([np.arange(length) for length in lengths[chosen]])
    candidates = np.repeat(starts[chosen], lengths[chosen]) + depth
    taken = np.sort(candidates[np.argsort(depth, kind="stable")[:steps]])
    return Excerpt(source, taken, blocks[taken])
