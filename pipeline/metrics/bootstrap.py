"""Intervals from resampling blocks of time, since neighbouring steps and cells are not independent."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from scipy.special import stdtrit

from pipeline.metrics.distances import ratio

FEWEST_BLOCKS = 3
MOST_BLOCKS = 16  # sums are kept for each


def merged_blocks(blocks: np.ndarray, most: int = MOST_BLOCKS) -> np.ndarray:
    """Each step's block, counted from zero, with neighbours merged so that there are no more than `most`."""
    index = np.concatenate([[0], np.cumsum(np.diff(blocks) != 0)])
    count = index[-1] + 1
    return index * min(most, count) // count


def resamples(block_counts: Sequence[int], count: int) -> Iterator[dict[int, np.ndarray]]:
    """How often each block is drawn, by number of blocks.

    Series with equally many blocks share a draw, which keeps their seasons, or their weather, matched.
    """
    rng = np.random.default_rng(0)
    for _ in range(count):
        yield {n: np.bincount(rng.integers(n, size=n), minlength=n) for n in sorted(set(block_counts))}


def estimates_by_block(
    sums: Sequence[np.ndarray], score: Callable[[list[np.ndarray]], Mapping[str, float]], count: int, confidence: float
) -> dict[str, list[float]]:
    """Each score's value and interval. Each of `sums` has blocks on its first axis, and `score` takes their totals."""
    values = score([each.sum(axis=0) for each in sums])
    half, blocks = np.full(len(values), np.nan), min(map(len, sums))
    if blocks >= FEWEST_BLOCKS:
        draws = resamples([len(each) for each in sums], count)
        replicates = [list(score([np.tensordot(draw[len(each)], each, 1) for each in sums]).values()) for draw in draws]
        half = half_width(np.array(replicates), blocks, confidence)
    return {key: [x, x - h, x + h] for (key, x), h in zip(values.items(), half.tolist(), strict=True)}


def half_width(replicates: np.ndarray, blocks: int, confidence: float) -> np.ndarray:
    """Half the width of the interval of each column of (resamples, statistics).

    Resampling adds noise, which inflates a distance, so percentiles of the replicates need not even contain the
    estimate. Their spread is used instead, with Student's t because blocks are few.
    """
    defined = np.isfinite(replicates).sum(axis=0)
    mean = ratio(np.nansum(replicates, axis=0), defined)
    variance = ratio(np.nansum((replicates - mean) ** 2, axis=0), defined - 1) * blocks / (blocks - 1)
    return np.where(
        2 * defined > len(replicates), stdtrit(blocks - 1, (1 + confidence) / 2) * np.sqrt(variance), np.nan
    )
