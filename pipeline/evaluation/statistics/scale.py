"""The scale on which fields are compared. Fields are (steps, variables, y, x), and NaN is missing."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

_GAP_VALUES = 2**24  # bounds the memory of the sample of masks
_GAP_STEPS = 64


@dataclass(frozen=True)
class Extent:
    """The range and the gaps of a series, which have to be known before it is tallied."""

    low: np.ndarray  # (variables,), NaN for one that is never present
    high: np.ndarray
    seen: np.ndarray  # (variables, y, x): cells that are present at least once
    gaps: np.ndarray  # (some steps, variables, y, x): masks from all over the series


def extent_of(batches: Iterable[np.ndarray], shape: tuple[int, int, int, int]) -> Extent:
    steps, variables, height, width = shape
    count = int(np.clip(_GAP_VALUES // (variables * height * width), 1, min(steps, _GAP_STEPS)))
    sampled = np.isin(np.arange(steps), (np.arange(count) + 0.5) * steps // count)
    low, high = np.full((2, variables), np.nan)
    seen = np.zeros(shape[1:], bool)
    gaps, start = [], 0
    for values in batches:
        low = np.fmin(low, np.fmin.reduce(values, axis=(0, 2, 3)))
        high = np.fmax(high, np.fmax.reduce(values, axis=(0, 2, 3)))
        missing = np.isnan(values)
        seen |= ~missing.all(axis=0)
        if (masks := missing[sampled[start : start + len(values)]]).size:
            # A map that is missing altogether is left out of the spectra, so it has no gaps to share.
            gaps.append(masks & ~masks.all(axis=(2, 3), keepdims=True))
        start += len(values)
    return Extent(low, high, seen, np.concatenate(gaps))


@dataclass(frozen=True)
class UnitScale:
    """Maps the range of each variable onto [0, 1]; through log1p if it is never negative."""

    logarithmic: np.ndarray  # (variables,)
    origin: np.ndarray
    span: np.ndarray

    @classmethod
    def covering(cls, first: Extent, second: Extent) -> "UnitScale":
        ends = np.nan_to_num([np.fmin(first.low, second.low), np.fmax(first.high, second.high)])
        logarithmic = ends[0] >= 0
        low, high = np.where(logarithmic, np.log1p(np.abs(ends)), ends)
        return cls(logarithmic, low, np.where(high > low, high - low, 1))

    def position(self, values: np.ndarray) -> np.ndarray:
        """Where `values` lie on the scale. Those beyond its range lie outside [0, 1]."""
        position = np.empty(values.shape, "f4")
        for i, logarithmic in enumerate(self.logarithmic):
            field = values[:, i].astype("f8")
            field = np.log1p(np.maximum(field, 0)) if logarithmic else field
            position[:, i] = (field - self.origin[i]) / self.span[i]
        return position

    def edges(self, bins: int) -> np.ndarray:
        """(variables, bins + 1): the edges of equal bins, in the variables' own units."""
        edges = self.origin[:, None] + self.span[:, None] * np.linspace(0, 1, bins + 1)
        edges[self.logarithmic] = np.expm1(edges[self.logarithmic])
        return edges
