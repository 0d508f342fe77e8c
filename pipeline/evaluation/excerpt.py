"""A part of a split that still covers its whole period."""

from dataclasses import dataclass

import numpy as np

from pipeline.datasets.source import Fields, Source, Timeline


@dataclass(frozen=True)
class Excerpt:
    """Some steps of a source, as a source."""

    whole: Source
    steps: np.ndarray
    blocks: np.ndarray  # each step's block of time

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.steps), *self.whole.shape[1:]

    @property
    def timeline(self) -> Timeline:
        timeline = self.whole.timeline
        return Timeline(timeline.days[self.steps], timeline.season[self.steps])

    @property
    def periodic(self) -> bool:
        return self.whole.periodic

    def read(self, start: int, stop: int) -> Fields:
        wanted = self.steps[start:stop]
        runs = np.split(wanted, np.flatnonzero(np.diff(wanted) != 1) + 1)
        parts = [self.whole.read(int(run[0]), int(run[-1]) + 1) for run in runs]
        latitudes = [part.latitude for part in parts if part.latitude is not None]
        return Fields(
            np.concatenate([part.values for part in parts]),
            np.concatenate(latitudes) if latitudes else None,
            np.concatenate([part.season for part in parts]),
            start,
        )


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
