"""Each variable's distribution as a table of quantiles, and the way to normal scores and back.

A value's normal score is Φ⁻¹(F(value)). Quantile mapping is: to scores through one table, back through another.
Arrays have the variables on axis 1.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import ndtr, ndtri

from pipeline.datasets.interpolation import Interpolation
from pipeline.threads import for_each_channel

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
        """Fit to a `sample` of (cells, variables). NaN is left out, and a variable with no value gets zeros."""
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
        """The tables, widened to extremes that the sample missed."""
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

    def above_zero(self, c: int, scores: np.ndarray) -> np.ndarray:
        """Turn normal scores among a variable's positive values into scores among all its values."""
        onset = SCORES[min((self.quantiles[c] <= 0).sum(), KNOTS - 1)]
        return np.maximum(-ndtri(ndtr(-onset) * ndtr(-scores)), onset)

    def to_scores(self, values: np.ndarray, uniform: np.ndarray | None = None) -> np.ndarray:
        """Normal scores. Ties, such as zeros, get their middle rank, or one picked by `uniform` numbers in [0, 1]."""
        scores = np.empty(values.shape, dtype="f4")

        def convert(c: int) -> None:
            scores[:, c] = (
                self._to_scores[c](values[:, c]) if uniform is None else self._spread(c, values[:, c], uniform[:, c])
            )

        for_each_channel(convert, values.shape)
        return scores

    def from_scores(self, scores: np.ndarray, factor: np.ndarray | None = None) -> np.ndarray:
        """The values of normal scores, multiplied by a `factor` that broadcasts against them."""
        values = np.empty(scores.shape, dtype="f4")

        def convert(c: int) -> None:
            values[:, c] = self._look_up(c, scores[:, c])
            if factor is not None and (factor[:, c] != 1).any():
                values[:, c] = self._multiply(c, scores[:, c], values[:, c], factor[:, c])

        for_each_channel(convert, scores.shape)
        return values

    def mapped(self, c: int, result_of: Callable[[np.ndarray], np.ndarray]) -> Interpolation:
        """A fast function from a variable's values to `result_of` their scores."""
        levels, first, last = self._ranks[c]
        return Interpolation(levels, result_of(ndtri((first + last) / 2)))

    def _spread(self, c: int, values: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        levels, first, last = self._ranks[c]
        # Between two levels both interpolations would smear the ties, so only exact hits are spread.
        nearest = np.searchsorted(levels, values).clip(max=len(levels) - 1)
        between = np.interp(values, levels, (first + last) / 2)
        within = first[nearest] + uniform * (last - first)[nearest]
        return np.where(np.isnan(values), np.nan, ndtri(np.where(levels[nearest] == values, within, between)))

    def _look_up(self, c: int, scores: np.ndarray) -> np.ndarray:
        starts, slopes = self._half_steps[c]
        position = scores.astype("f4").clip(-MAX_SCORE, MAX_SCORE)
        position += np.float32(MAX_SCORE)
        position *= np.float32(2 * KNOTS_PER_SCORE)
        whole = np.floor(position)
        position -= whole
        index = np.fmax(whole, 0, out=whole).astype(np.intp)
        position *= slopes.take(index, mode="clip")
        return position + starts.take(index, mode="clip")

    def _multiply(self, c: int, scores: np.ndarray, values: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """Multiply values along a smoothed table and look the result up again, so that tenths stay tenths."""
        positive = self.quantiles[c] > 0
        if not positive.any():
            return values * factor
        smooth = gaussian_filter1d(np.log(self.quantiles[c, positive], dtype="f8"), SMOOTHING, mode="nearest")
        if c not in self._smooth_tables:
            levels, first = np.unique(smooth.astype("f4"), return_index=True)
            self._smooth_tables[c] = (
                Interpolation(SCORES[positive], smooth),
                Interpolation(levels, SCORES[positive][first]),
            )
        to_logarithm, to_score = self._smooth_tables[c]
        wanted = to_logarithm(scores) + np.log(factor, dtype="f4")
        off_table = np.exp(wanted - wanted.clip(*smooth[[0, -1]].astype("f4")))
        moved = self._look_up(c, to_score(wanted)) * off_table
        return np.where((values > 0) & (factor != 1), moved, values * factor)

    @cached_property
    def _smooth_tables(self) -> dict[int, tuple[Interpolation, Interpolation]]:
        return {}

    @cached_property
    def _to_scores(self) -> list[Interpolation]:
        return [self.mapped(c, lambda scores: scores) for c in range(len(self.quantiles))]

    @cached_property
    def _ranks(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Per variable: its distinct quantiles, and the probabilities at which each begins and ends."""
        ranks = []
        for row in self.quantiles:
            levels, first, count = np.unique(row, return_index=True, return_counts=True)
            ranks.append((levels, ndtr(SCORES[first]), ndtr(SCORES[first + count - 1])))
        return ranks

    @cached_property
    def _half_steps(self) -> np.ndarray:
        """(variables, 2, half intervals): the value at the start of each, and its rise.

        Beside a point mass the value jumps half way. Interpolating would invent values, as between 0 and a threshold.
        """
        start, end = self.quantiles[:, :-1], self.quantiles[:, 1:]
        flat = np.pad(start == end, ((0, 0), (1, 1)))
        jumps = flat[:, :-2] | flat[:, 2:]
        rise = np.where(jumps, 0, (end - start) / 2)
        halves = np.stack([(start, rise), (np.where(jumps, end, start + rise), rise)], axis=-1)
        last = np.stack([self.high, np.zeros_like(self.high)])[..., None]
        return np.concatenate([halves.reshape(2, len(start), -1), last], axis=-1).swapaxes(0, 1).copy()
