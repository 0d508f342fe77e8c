"""The compiled loops of the local tables, against SciPy and NumPy."""

import numpy as np
import pytest
from scipy.special import ndtr, ndtri

from pipeline.models.translation.local import kernels
from pipeline.models.translation.local.compression import compressed, decompressed
from pipeline.models.translation.local.distribution import KNOTS
from pipeline.models.translation.local.quantity import FRACTION, Channel
from pipeline.models.translation.local.seasons import sorted_by_cell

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


@pytest.mark.parametrize("size", [0, 1, 2, 500])
def test_quantiles_with_equal_weights_are_those_of_numpy(size):
    samples, levels = np.random.default_rng(size).normal(size=(1, 500)).astype("f4"), ndtr(KNOTS)
    samples[0, size:] = np.nan
    keys = sorted_by_cell(samples.T, np.arange(500) % 2)
    found, counts = kernels.weighted_quantiles(keys, np.ones((2, 2)), levels)
    expected = np.quantile(samples[0, :size], levels, method="hazen") if size else 0 * levels
    assert found[1, 0] == pytest.approx(expected, abs=1e-5)
    assert counts.ravel().tolist() == [(size + 1) // 2, size // 2]


def test_a_month_counts_by_its_weight():
    keys = sorted_by_cell(np.linspace(0, 2, 2000)[:, None], np.arange(2000) // 1000)
    found, _ = kernels.weighted_quantiles(keys, np.array([[3, 1], [1, 3.0]]), np.array([0.75]))
    assert found.ravel() == pytest.approx([1, 5 / 3], abs=2e-3)


def test_a_curve_is_that_of_numpy():
    knots, heights = np.array([[-2, -1, -1, 3], [5, 0, 0, 1]], "f4")
    found = kernels.piecewise_linear(SCORES[:, None].copy(), knots[:, None].copy(), heights[:, None].copy())
    assert found[:, 0] == pytest.approx(np.interp(SCORES, knots, heights), abs=1e-5)


def test_knots_are_interpolated_both_ways():
    knots, values = np.sinh(KNOTS).astype("f4"), np.sinh(SCORES)[:, None].copy()
    tables = knots.reshape(1, -1, 1), np.zeros((len(SCORES), 2), int), NONE
    kernels.onto_knots(scores := values.copy(), *tables)
    assert scores == pytest.approx(np.interp(values, knots, KNOTS), abs=1e-5)
    kernels.from_knots(scores, *tables)
    assert scores == pytest.approx(values.clip(knots[0], knots[-1]), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "bounds", "relative", "absolute"),
    [("mean", (None, None), 0, 0), ("shape", (None, None), 2.5e-4, 5e-4), ("shape", (0, None), 2.5e-4, 0)],
)
def test_stored_tables_keep_their_digits_and_their_order(name, bounds, relative, absolute):
    rng = np.random.default_rng(0)
    table = np.sort(rng.normal(size=(12, 1, 3, 4, 29)) * 10.0 ** rng.integers(-12, 12, (12, 1, 3, 4, 1))).astype("f4")
    table[0, 0, 0] = 0
    found = decompressed(compressed(table, name, Channel(name="x", bounds=bounds)))
    np.testing.assert_allclose(found, table, relative, absolute)
    assert (np.diff(found) >= 0).all()
    assert not found[0, 0, 0].any()
