"""A fast np.interp for float32. A float's leading bits rise with it, so a table of them says where its knots are."""

import numpy as np

BUCKETS = 2**16
BLOCK = 2**18  # values at a time: fewer leave threads waiting for the interpreter, and more cost memory


class Interpolation:
    def __init__(self, knots: np.ndarray, results: np.ndarray) -> None:
        """`knots` rise strictly. Beyond them the result is that of the nearest, and NaN stays NaN."""
        self._knots, self._results = knots.astype("f4") + np.float32(0), results.astype("f4")
        self._next = np.r_[self._knots[1:], np.float32("inf")]
        # Across a gap too narrow for its slope to be a float32, there is hardly a value to interpolate.
        self._slopes = np.r_[np.diff(results) / np.diff(knots.astype("f8")), 0].clip(-1e38, 1e38).astype("f4")
        ranks = _ranks(self._knots).astype("i8")
        self._shift = int((ranks[-1] - ranks[0]) // BUCKETS).bit_length()
        self._first = int(ranks[0] >> self._shift)
        starts = np.arange(self._first, (ranks[-1] >> self._shift) + 2) << self._shift
        below = (np.searchsorted(ranks, starts, side="right") - 1).clip(min=0)
        self._below = np.where(np.diff(below) > 1, -1, below[:-1]).astype("i2")  # -1: too many knots to step over

    def __call__(self, values: np.ndarray) -> np.ndarray:
        flat = np.ascontiguousarray(values, dtype="f4").ravel()
        results = np.empty_like(flat)
        for start in range(0, len(flat), BLOCK):
            results[start : start + BLOCK] = self._of_block(flat[start : start + BLOCK])
        return results.reshape(values.shape)

    def _of_block(self, values: np.ndarray) -> np.ndarray:
        x = values.clip(self._knots[0], self._knots[-1]) + np.float32(0)  # adding turns −0 into 0
        knot = self._below.take((_ranks(x) >> self._shift) - self._first, mode="clip").astype(np.intp)
        crowded = np.flatnonzero(knot < 0)
        knot += x >= self._next.take(knot, mode="clip")
        knot[crowded] = np.searchsorted(self._knots, x[crowded], side="right") - 1
        x -= self._knots.take(knot, mode="clip")
        return self._results.take(knot, mode="clip") + x * self._slopes.take(knot, mode="clip")


def _ranks(values: np.ndarray) -> np.ndarray:
    """Integers in the order of the floats."""
    bits = values.view("i4")
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)
