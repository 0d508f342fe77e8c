"""Each variable's distribution as a table of quantiles, and the way to normal scores and back.

A value's normal score is Φ⁻¹(F(value)). Quantile mapping is: to scores through one table, back through another.
Arrays have the variables on axis 1.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

KNOTS = 2049
MAX_SCORE = 4.5
SCORES = np.linspace(-MAX_SCORE, MAX_SCORE, KNOTS)  # even in score, so that the tails are resolved
KNOTS_PER_SCORE = (KNOTS - 1) / (2 * MAX_SCORE)


@dataclass(frozen=True)
class Marginals:
    quantiles: np.ndarray  # (variables, KNOTS), float32; the ends are the least and greatest values seen

    @classmethod
    def fit(cls, sample: np.ndarray) -> "Marginals":
        """`sample` is (cells, variables). NaN is left out; a variable with no value gets zeros."""
        rows = []
        for column in sample.T:
            ordered = np.sort(column[np.isfinite(column)]) if np.isfinite(column).any() else np.zeros(1)
            row = np.interp(ndtr(SCORES) * len(ordered) - 0.5, np.arange(len(ordered)), ordered)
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

    def from_scores(self, scores: np.ndarray) -> np.ndarray:
        values = np.empty(scores.shape, dtype="f4")
        for c, row in enumerate(self.quantiles):
            position = (np.nan_to_num(scores[:, c]).clip(-MAX_SCORE, MAX_SCORE) + MAX_SCORE) * KNOTS_PER_SCORE
            knot = np.minimum(position.astype(np.intp), KNOTS - 2)
            share = (position - knot).astype("f4")
            share = np.where(self._jumps[c][knot], share.round(), share)
            values[:, c] = np.where(share < 1, row[knot] + share * np.diff(row)[knot], row[knot + 1])
        values[np.isnan(scores)] = np.nan
        return values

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
