"""The compiled loops of the local tables, against SciPy and NumPy."""

import numpy as np
import pytest
from scipy.special import ndtr, ndtri

from pipeline.models.translation.local import kernels
from pipeline.models.translation.local.distribution import KNOTS
from pipeline.models.translation.local.quantity import FRACTION

SCORES = np.linspace(-5, 5, 20_001, dtype="f4")
NONE = np.zeros_like(SCORES)


def test_levels_and_scores_are_those_of_the_normal_distribution():
    assert ndtri(kernels.levels_of(SCORES)) == pytest.approx(SCORES, abs=1e-5)
    assert kernels.among_inside(ndtr(SCORES.astype("f8")), NONE, NONE) == pytest.approx(SCORES, abs=1e-5)
    odd = kernels.levels_of(np.array([-np.inf, np.nan, np.inf], "f4"))
    assert odd == pytest.approx([0, np.nan, 1], abs=1e-8, nan_ok=True)


def test_values_on_a_bound_are_ranked_by_their_ties():
    values, scores, ties = np.array([[0, 0.4, 1, np.nan], [np.nan, 1, np.nan, np.nan], [-1, 2, 0.5, 0]], "f4")
    low, high = np.full(4, 0.3, "f4"), np.full(4, 0.1, "f4")
    kernels.among_all(scores, values, ties, low, high, (FRACTION, 0.0, 1.0))
    levels = [0.3 * ndtr(-1), 0.3 + 0.6 * ndtr(1), 1 - 0.1 * ndtr(0.5), np.nan]
    assert scores == pytest.approx(ndtri(levels), abs=1e-5, nan_ok=True)
    assert kernels.among_inside(np.array(levels), low, high) == pytest.approx(
        [-np.inf, 1, np.inf, np.nan], abs=1e-5, nan_ok=True
    )


@pytest.mark.parametrize("bins", [1, 2, 7, 8, 55])
def test_counts_are_those_of_a_histogram(bins):
    edges, counts = np.linspace(-6, 6, bins + 1, dtype="f4") + np.float32(1e-4), np.zeros((1, 1, bins), "f4")
    kernels.count_in_bins(counts, np.zeros(len(SCORES), int), SCORES[:, None].copy(), edges[1:-1])
    assert np.array_equal(counts[0, 0], np.histogram(SCORES, edges)[0])


def test_knots_are_interpolated_both_ways():
    knots, values = np.sinh(KNOTS).astype("f4"), np.sinh(SCORES)[:, None].copy()
    tables = knots.reshape(1, -1, 1), np.zeros((len(SCORES), 2), int), NONE
    kernels.onto_knots(scores := values.copy(), *tables)
    assert scores == pytest.approx(np.interp(values, knots, KNOTS), abs=1e-5)
    kernels.from_knots(scores, *tables)
    assert scores == pytest.approx(values.clip(knots[0], knots[-1]), abs=1e-4)
