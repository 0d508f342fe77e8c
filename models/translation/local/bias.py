"""Fit the distributions of the two sides together, so that they differ by what recurs and not by chance."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pipeline.datasets.source import Timeline
from pipeline.models.translation.local.distribution import Distribution
from pipeline.models.translation.local.moments import cycle_detail, halves, recurring_share
from pipeline.models.translation.local.quantity import Quantity
from pipeline.models.translation.local.seasons import MONTHS, Smoothing, rows_of, summed
from pipeline.models.translation.local.shapes import BODY, fit_distribution


def fit_pair(
    values: Sequence[np.ndarray],
    times: Sequence[Timeline],
    quantity: Quantity,
    hours: int,
    how: Smoothing,
    points: np.ndarray | None,
) -> list[Distribution]:
    """`values` are each side's (steps, y, x), and `points` are as `fit_distribution` takes them."""
    sides = list(zip(values, times, strict=True))
    # Both are smoothed alike, so that what is blurred in the one is blurred in the other too.
    how = replace(how, detail=np.maximum(*(cycle_detail(*side, quantity, hours, how) for side in sides)))
    fit = partial(fit_distribution, quantity=quantity, hours=hours, how=how, points=points)
    one, other = (fit(*side) for side in sides)
    if quantity.kind != "free" or not all(map(halves, times)):
        return [one, other]
    ours, theirs = (np.array([fit(x[half], own.take(half)).shape for half in halves(own)]) for x, own in sides)
    weights = summed(np.isfinite(values[0]), rows_of(times[0], MONTHS, hours), MONTHS, hours)[..., None]
    first, second = (theirs - ours)[..., BODY]
    chance = 1 - recurring_share(first, second, weights, axis=(0, 1, 4)).astype("f4")
    step = chance[..., None] * (other.shape - one.shape) / 2
    return [replace(one, shape=one.shape + step), replace(other, shape=other.shape - step)]
