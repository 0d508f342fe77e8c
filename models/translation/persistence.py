"""How long the fine structure of a domain lasts. Added noise stands for that structure, and should last as long."""

from collections.abc import Callable

import numpy as np
from scipy.ndimage import uniform_filter

from pipeline.datasets.source import Source
from pipeline.datasets.succession import adjacent_steps, regular_step
from pipeline.datasets.views import Selection

SMOOTH_CELLS = 5
MOST_VALUES, MOST_PAIRS, FEWEST_PAIRS = 2**22, 512, 8
LONGEST_MEMORY = 0.9


def residual_memory(source: Source, standardise: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
    """For each variable, the correlation from step to step of what a running mean over a few cells leaves."""
    days, variables = source.timeline.days, source.shape[1]
    if not source.timeline.is_dated:
        return np.zeros(variables, dtype="f4")
    after = adjacent_steps(days, regular_step(days))[1]
    if len(firsts := np.flatnonzero(after != np.arange(len(days)))) < FEWEST_PAIRS:
        return np.zeros(variables, dtype="f4")
    count = min(len(firsts), np.clip(MOST_VALUES // np.prod(source.shape[1:]), FEWEST_PAIRS, MOST_PAIRS))
    firsts = firsts[np.arange(count) * len(firsts) // count]
    early, late = (_residual(standardise(Selection(source, s).read(0, count).values)) for s in (firsts, after[firsts]))
    both = np.isfinite(early + late)
    early, late = (np.where(both, each, 0) for each in (early, late))
    early, late = (both * (each - each.sum(axis=0) / np.maximum(both.sum(axis=0), 1)) for each in (early, late))
    product, power = ((each).sum(axis=(0, 2, 3)) for each in (early * late, (early**2 + late**2) / 2))
    return (product / np.maximum(power, 1e-20)).clip(0, LONGEST_MEMORY).astype("f4")


def _residual(maps: np.ndarray) -> np.ndarray:
    total, count = (
        uniform_filter(each, SMOOTH_CELLS, mode="constant", axes=(2, 3))
        for each in (np.nan_to_num(maps), np.isfinite(maps).astype("f4"))
    )
    return maps - total / np.maximum(count, 1e-6)
