"""A filter that makes a series of normal scores vary more, or less, over days, weeks and years.

It adds a multiple of each of several running means. The scores have no trend, so the input's stays as it is.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.datasets.succession import members

APART = 1e7  # days that are put between the members of an ensemble, so that no mean spans two


@dataclass(frozen=True)
class Variability:
    """The weights by which running means are added to the scores of each cell."""

    lengths: np.ndarray  # of the running means, in days
    weights: np.ndarray  # (lengths, channels, y, x)

    @property
    def reach(self) -> float:
        """The days on either side of a step that its result depends on."""
        return float(self.lengths.max(initial=0)) / 2

    def plain(self) -> dict[str, Any]:
        return vars(self)

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Variability":
        return cls(np.asarray(plain["lengths"]), np.asarray(plain["weights"]))


def filtered(scores: np.ndarray, days: np.ndarray, lengths: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`scores` (steps, ...), plus their running means times `weights` (lengths, ...)."""
    used = weights.reshape(len(lengths), -1).any(axis=1) if len(lengths) else np.zeros(0, bool)
    result = scores.copy() if used.any() else scores
    for weight, (sums, counts) in zip(weights[used], running_sums(scores, days, lengths[used]), strict=False):
        result += sums * (weight / counts.clip(min=1))
    return result


def running_sums(
    series: np.ndarray, days: np.ndarray, lengths: np.ndarray, steps: np.ndarray | slice = slice(None)
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each length, the sum and the number of the values within so many days, centred on each of `steps`."""
    dates = days + APART * members(days)
    order = np.argsort(dates, kind="stable")
    is_known = np.isfinite(ordered := series[order])
    if is_known.all():
        is_known = is_known[(slice(None), *[slice(1)] * (series.ndim - 1))]
    totals = [np.zeros((len(each) + 1, *each.shape[1:]), "f4") for each in (ordered, is_known)]
    for total, each in zip(totals, (np.nan_to_num(ordered, copy=False), is_known), strict=True):
        np.cumsum(each, axis=0, out=total[1:])
    for length in lengths:
        first, end = (dates[order].searchsorted(dates[steps] + side * length / 2 + 1e-3) for side in (-1, 1))
        yield totals[0][end] - totals[0][first], totals[1][end] - totals[1][first]
