"""The overlapping periods in which an input's climate is measured. They follow from its dates, not from its files."""

import math
from dataclasses import dataclass

import numpy as np

OVERLAP = 3  # periods that a step is in
BREAK = 1.5 * 365.25  # days; no shorter gap ends a stretch, so that a record of winters is one


@dataclass(frozen=True)
class Period:
    steps: np.ndarray  # whether each step of the input is measured in it
    weights: np.ndarray  # its share in each step's result


def running_periods(days: np.ndarray, years: float) -> list[Period]:
    """Periods of so many years, moved inward at the ends. A past and a future with a gap between them stay apart."""
    length, periods = years * 365.25, []
    dates = np.unique(days)
    for stretch in np.split(dates, np.flatnonzero(np.diff(dates) > max(length / OVERLAP, BREAK)) + 1):
        first, last = stretch[0], stretch[-1]
        spare = max(last - first - length, 0)
        starts = first + np.linspace(0, spare, 1 + math.ceil(spare * OVERLAP / length - 0.01))
        within = (days >= first) & (days <= last)
        for i, start in enumerate(starts):
            weights = within * np.interp(days, starts + length / 2, np.arange(len(starts)) == i)
            steps = within & (days >= start) & (days <= start + length) | (weights > 0)
            periods += [Period(steps, weights.astype("f4"))] * bool(weights.any())
    return periods
