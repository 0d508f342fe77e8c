"""Intervals from resampling whole blocks of time, since neighbouring steps and cells are not independent."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.special import stdtrit

from pipeline.config.evaluation import EvaluationConfig
from pipeline.evaluation.results import Estimate, Estimates
from pipeline.metrics.distances import ratio

FEWEST_BLOCKS = 3
MOST_BLOCKS = 16  # sums are kept for each
ORIGINAL = 0  # the number of the resample in which every block counts once
UNBOUNDED = -np.inf, np.inf

SeriesScores = dict[str, dict[str, float]]  # by series, then by score. NaN where a score is not defined.


def merged_blocks(blocks: np.ndarray, most: int = MOST_BLOCKS) -> np.ndarray:
    """Each step's block, counted from zero, with neighbours merged so that there are no more than `most`."""
    index = np.concatenate([[0], np.cumsum(np.diff(blocks) != 0)])
    count = index[-1] + 1
    return index * min(most, count) // count


@lru_cache
def block_weights(resample: int, blocks: int) -> np.ndarray:
    """How often a resample draws each block. Series of equally many blocks share it, which keeps them matched."""
    if resample == ORIGINAL:
        return np.ones(blocks, dtype=int)
    return np.bincount(np.random.default_rng([resample, blocks]).integers(blocks, size=blocks), minlength=blocks)


def resampled_sum(by_block: np.ndarray, resample: int) -> np.ndarray:
    """The sum over the first axis, with each block counted as often as the resample draws it."""
    return (block_weights(resample, len(by_block)) @ by_block.reshape(len(by_block), -1)).reshape(by_block.shape[1:])


def difference(scores: SeriesScores, series: str, other: str) -> SeriesScores:
    """The series "`series` - `other`". Both see the same blocks, so its interval can be narrower than theirs."""
    theirs = scores[other]
    return {f"{series} - {other}": {key: ours - theirs[key] for key, ours in scores[series].items() if key in theirs}}


def bootstrap(
    score: Callable[[int], SeriesScores],
    blocks: int,
    config: EvaluationConfig,
    bounds: Callable[[str], tuple[float, float]] = lambda key: UNBOUNDED,
) -> Estimates:
    """Each score with its interval, whose ends are NaN if the blocks are too few. `score` takes a resample's number."""
    values = score(ORIGINAL)
    keys = [(series, key) for series, own in values.items() for key in own]
    widths = np.full(len(keys), np.nan)
    if blocks >= FEWEST_BLOCKS:
        replicates = map(score, range(1, config.resamples + 1))
        table = np.array([[each[series][key] for series, key in keys] for each in replicates])
        widths = half_width(table, blocks, config.confidence)
    found: Estimates = {}
    for (series, key), width in zip(keys, widths, strict=True):
        value = float(values[series][key])
        ends = np.clip([value - width, value + width], *(UNBOUNDED if " - " in series else bounds(key)))
        found.setdefault(series, {})[key] = Estimate(value, *ends.tolist())
    return found


def half_width(replicates: np.ndarray, blocks: int, confidence: float) -> np.ndarray:
    """Half the width of the interval of each column of (resamples, statistics).

    Resampling adds noise, which inflates a distance, so percentiles of the replicates need not even contain the
    estimate. Their spread is used instead, with Student's t because blocks are few.
    """
    defined = np.isfinite(replicates).sum(axis=0)
    mean = ratio(np.nansum(replicates, axis=0), defined)
    variance = ratio(np.nansum((replicates - mean) ** 2, axis=0), defined - 1) * blocks / (blocks - 1)
    width = stdtrit(blocks - 1, (1 + confidence) / 2) * np.sqrt(variance)
    return np.where(2 * defined > len(replicates), width, np.nan)
