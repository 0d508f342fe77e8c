"""Fit the filter that corrects how much means over days, weeks and years vary. Series are (steps, variables, cells).

A record has few years, so each bias is shrunk toward none by its own uncertainty (James and Stein, 1961).
"""

from collections.abc import Callable

import numpy as np

from pipeline.datasets.source import Timeline
from pipeline.models.cyclegan.by_place.dependence import WINDOW
from pipeline.models.translation.local.variability import filtered, running_sums

LENGTHS = np.array([1.0, 5.0, 30.0, 365.0])  # days
FEWEST_MEANS = 6  # that do not overlap, for a length to be corrected
COMPLETE = 0.8  # of the fullest window's values, for another to count
BLOCKS = 10  # of years, each of which is left out in turn to measure the uncertainty
CAUTION = 2  # on that uncertainty, which comes out too small because means reach into the next block
ROUNDS, STRIDE = 3, 1.8  # of the search for the gains. A ratio of spreads answers to about half of a change of gain
GAINS = 0.6, 1.7
AT_ONCE = 2**20  # values


def lengths_for(time_step: float, *times: Timeline) -> np.ndarray:
    """The lengths of the means that the records are fine and long enough for."""
    lengths = LENGTHS[(WINDOW + 0.5) * time_step < LENGTHS]  # the generator sees to shorter ones
    means = [min(len(np.unique(each.days // length)) for each in times) for length in lengths]
    return lengths[np.array(means, int) >= FEWEST_MEANS]


def fitted_weights(
    scores: np.ndarray,
    anomalies_of: Callable[[np.ndarray, np.ndarray], np.ndarray],  # the scores of some cells, and those cells
    times: Timeline,
    goal: np.ndarray,
    goal_times: Timeline,
    lengths: np.ndarray,
) -> np.ndarray:
    """The filter's weights (lengths, variables, cells) at which the filtered `scores` vary as `goal` does."""
    years, cells = np.union1d(times.years(), goal_times.years()), scores.shape[2]
    parts = np.array_split(np.arange(cells), min(cells, 1 + max(scores.size, goal.size) // AT_ONCE))

    def ratios_with(weights: np.ndarray) -> np.ndarray:
        def of_part(part: np.ndarray) -> np.ndarray:
            made = filtered(scores[..., part], times.days, lengths, weights[..., part])
            return _ratios(anomalies_of(made, part), times, lengths, years)

        return np.concatenate([of_part(part) for part in parts], axis=-1)

    found = ratios_with(weights := np.zeros((len(lengths), *scores.shape[1:]), "f4"))
    observed = np.concatenate([_ratios(goal[..., part], goal_times, lengths, years) for part in parts], axis=-1)
    wanted = found[0] + _shrunk(observed - found)
    lacking, steps = wanted - found[0], np.zeros_like(wanted)
    for left in range(ROUNDS - 1, -1, -1):
        steps += STRIDE * np.nan_to_num(lacking)
        weights = np.diff(np.exp(steps.cumsum(axis=0)).clip(*GAINS), axis=0, prepend=1).astype("f4")
        if left and weights.any():
            lacking = wanted - ratios_with(weights)[0]
    return weights


def _ratios(anomalies: np.ndarray, times: Timeline, lengths: np.ndarray, years: np.ndarray) -> np.ndarray:
    """(1 + blocks, lengths, variables, cells): the log of the spread of each length's means over that of the last's.

    The first is of all years, and each of the others leaves one block of `years` out.
    """
    blocks = min(BLOCKS, len(years))
    block = years.searchsorted(times.years()) * blocks // len(years)
    samples = np.vstack([np.ones(len(block)), block != np.arange(blocks)[:, None]]).astype("f4")

    def variance(means: np.ndarray, counts: np.ndarray) -> np.ndarray:
        squares, number = (np.tensordot(samples, each, 1) for each in (np.where(counts, means**2, 0), counts))
        return np.where(squares > 0, squares, np.nan) / number.clip(min=1)

    variances = [variance(anomalies, np.isfinite(anomalies).astype("f4"))]
    for sums, counts in running_sums(anomalies, times.days, lengths):
        variances.append(variance(sums / counts.clip(min=1), (counts > COMPLETE * counts.max(axis=0)).astype("f4")))
    return np.diff(np.log(np.stack(variances, axis=1)), axis=1) / 2


def _shrunk(biases: np.ndarray) -> np.ndarray:
    """Shrink biases toward zero by their uncertainty. The first axis of `biases` is that of `_ratios`."""
    is_known = np.isfinite(biases).all(axis=0)
    biases, cells = np.where(is_known, biases, 0), is_known.sum(axis=-1, keepdims=True).clip(min=1)
    regional = biases.sum(axis=-1, keepdims=True) / cells
    shrunk = np.zeros_like(biases[0])
    for part in (regional, (biases - regional) * is_known):
        noise = ((len(part) - 2) * part[1:].var(axis=0)).sum(axis=-1, keepdims=True)  # the jackknife's variance
        shrunk += part[0] * (1 - CAUTION * noise / ((part[0] ** 2).sum(axis=-1, keepdims=True) + 1e-12)).clip(min=0)
    return shrunk * is_known
