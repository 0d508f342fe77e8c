"""Each variable's distribution as a table of quantiles, and the way to normal scores and back.

A value's normal score is Φ⁻¹(F(value)). Quantile mapping is: to scores through one table, back through another.
Arrays have the variables on axis 1.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import ndtr, ndtri

KNOTS = 2049
MAX_SCORE = 4.5
SCORES = np.linspace(-MAX_SCORE, MAX_SCORE, KNOTS)  # even in score, so that the tails are resolved
KNOTS_PER_SCORE = (KNOTS - 1) / (2 * MAX_SCORE)
SMOOTHING = 0.08 * KNOTS_PER_SCORE  # wide enough to bridge the steps of rounded data


@dataclass(frozen=True)
class Marginals:
    quantiles: np.ndarray  # (variables, KNOTS), float32; the ends are the least and greatest values seen

    @classmethod
    def fit(cls, sample: np.ndarray) -> "Marginals":
        """`sample` is (cells, variables). NaN is left out; a variable with no value gets zeros."""
        rows = []
        for column in sample.T:
            ordered = np.sort(column[np.isfinite(column)]) if np.isfinite(column).any() else np.zeros(1)
            rank = (ndtr(SCORES) * len(ordered) - 0.5).clip(0, len(ordered) - 1)
            # Interpolating is for the tails, where the knots are denser than the sample. Elsewhere it could fill a gap.
            rank = np.where(np.gradient(rank) >= 1, rank.round(), rank)
            row = np.interp(rank, np.arange(len(ordered)), ordered)
            row[0], row[-1] = ordered[0], ordered[-1]
            rows.append(row)
        return cls(np.array(rows, dtype="f4"))

    def with_range(self, low: np.ndarray, high: np.ndarray) -> "Marginals":
        """Take in extremes that the sample missed."""
        quantiles = self.quantiles.copy()
        quantiles[:, 0], quantiles[:, -1] = np.fmin(low, self.low), np.fmax(high, self.high)
        return Marginals(quantiles)

    @property
    def low(self) -> np.ndarray:
        return self.quantiles[:, 0]

    @property
    def high(self) -> np.ndarray:
        return self.quantiles[:, -1]

    def of(self, channels: Iterable[int]) -> "Marginals":
        return Marginals(self.quantiles[list(channels)])

    def above_zero(self, scores: np.ndarray) -> np.ndarray:
        """From normal scores among the positive values to scores among all."""
        onsets = SCORES[(self.quantiles <= 0).sum(axis=1).clip(max=KNOTS - 1)].astype("f4")
        onsets = onsets.reshape(-1, *[1] * (scores.ndim - 2))
        return np.maximum(-ndtri(ndtr(-onsets) * ndtr(-scores)), onsets)

    def to_scores(self, values: np.ndarray, uniform: np.ndarray | None = None) -> np.ndarray:
        """Tied values, such as zeros, get their middle rank, or one picked by `uniform` numbers in [0, 1]."""
        scores = np.empty(values.shape, dtype="f4")
        for c, (levels, first, last) in enumerate(self._ranks):
            if uniform is None:
                scores[:, c] = np.interp(values[:, c], levels, ndtri((first + last) / 2))
            else:
                # Between two levels both interpolations would smear the ties, so only exact hits are spread.
                nearest = np.searchsorted(levels, values[:, c]).clip(max=len(levels) - 1)
                hit = levels[nearest] == values[:, c]
                between = np.interp(values[:, c], levels, (first + last) / 2)
                within = first[nearest] + uniform[:, c] * (last - first)[nearest]
                scores[:, c] = ndtri(np.where(hit, within, between))
        scores[np.isnan(values)] = np.nan  # np.interp drops NaN if the table has one level
        return scores

    def from_scores(self, scores: np.ndarray, factor: np.ndarray | None = None) -> np.ndarray:
        """`factor`, which broadcasts against `scores`, multiplies the values."""
        values = np.empty(scores.shape, dtype="f4")
        for c in range(len(self.quantiles)):
            values[:, c] = self._look_up(c, scores[:, c])
            if factor is not None and (factor[:, c] != 1).any():
                values[:, c] = self._multiply(c, scores[:, c], values[:, c], factor[:, c])
        values[np.isnan(scores)] = np.nan
        return values

    def _look_up(self, c: int, scores: np.ndarray) -> np.ndarray:
        row = self.quantiles[c]
        position = (np.nan_to_num(scores).clip(-MAX_SCORE, MAX_SCORE) + MAX_SCORE) * KNOTS_PER_SCORE
        knot = np.minimum(position.astype(np.intp), KNOTS - 2)
        share = (position - knot).astype("f4")
        share = np.where(self._jumps[c][knot], share.round(), share)
        return np.where(share < 1, row[knot] + share * np.diff(row)[knot], row[knot + 1])

    def _multiply(self, c: int, scores: np.ndarray, values: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """Multiply along a smoothed table and look the result up again: a gauge that reads in tenths still does."""
        positive = self.quantiles[c] > 0
        if not positive.any():
            return values * factor
        smooth = gaussian_filter1d(np.log(self.quantiles[c, positive], dtype="f8"), SMOOTHING, mode="nearest")
        wanted = np.interp(scores, SCORES[positive], smooth) + np.log(factor)
        off_table = np.exp(wanted - wanted.clip(smooth[0], smooth[-1]))
        moved = self._look_up(c, np.interp(wanted, smooth, SCORES[positive])) * off_table
        return np.where((values > 0) & (factor != 1), moved, values * factor)

    @cached_property
    def _ranks(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Per variable: its distinct quantiles, and the probabilities at which each begins and ends."""
        ranks = []
        for row in self.quantiles:
            levels, first, count = np.unique(row, return_index=True, return_counts=True)
            ranks.append((levels, ndtr(SCORES[first]), ndtr(SCORES[first + count - 1])))
        return ranks

    @cached_property
    def _jumps(self) -> np.ndarray:
        """Intervals beside a point mass. Interpolating there would invent values, as between zero and a threshold."""
        flat = np.pad(np.diff(self.quantiles) == 0, ((0, 0), (1, 1)))
        return flat[:, :-2] | flat[:, 2:]
