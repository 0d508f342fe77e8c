import numpy as np
import pytest
from scipy import stats

from pipeline.datasets.marginals import Marginals
from pipeline.datasets.scaling import Scaling
from pipeline.datasets.splits import split_steps


def column(values):
    return np.asarray(values, dtype="f4")[:, None]


def test_scores_of_a_known_distribution_are_its_normal_scores():
    marginals = Marginals.fit(column(stats.expon.ppf((np.arange(100_000) + 0.5) / 100_000)))
    values = np.array([0.01, 0.5, 2, 6])
    np.testing.assert_allclose(
        marginals.to_scores(column(values))[:, 0], stats.norm.ppf(stats.expon.cdf(values)), atol=2e-3
    )


def test_ties_take_their_middle_rank_or_are_spread_evenly():
    rng = np.random.default_rng(0)
    values = column(np.r_[np.zeros(6000), 1 + rng.random(4000)])
    marginals = Marginals.fit(values)
    assert marginals.to_scores(values[:1])[0, 0] == pytest.approx(stats.norm.ppf(0.3), abs=0.01)
    spread = marginals.to_scores(values, rng.random(values.shape))
    assert stats.kstest(spread[:, 0], "norm").statistic < 0.015


def test_nothing_is_invented_between_a_point_mass_and_a_threshold():
    rng = np.random.default_rng(0)
    marginals = Marginals.fit(column(np.r_[np.zeros(50_000), 1.5 + rng.random(50_000)]))
    values = marginals.from_scores(column(np.linspace(-0.1, 0.1, 5000)))
    assert values.min() == 0
    assert values[values > 0].min() >= 1.5


@pytest.mark.parametrize("seed", range(8))
def test_round_trip_is_close_and_keeps_order(seed):
    rng = np.random.default_rng(seed)
    values = np.sort(
        rng.gamma(rng.uniform(0.5, 5), 10 ** rng.uniform(-6, 3), 20_000) * (rng.random(20_000) > seed / 10)
    )
    marginals = Marginals.fit(column(values))
    back = marginals.from_scores(marginals.to_scores(column(values)))[:, 0]
    assert (np.diff(back) >= 0).all()
    assert (back[values == 0] == 0).all()
    # The table resolves probabilities to 0.002, so that share may snap to a point mass.
    assert np.isclose(back, values, rtol=1e-3, atol=2e-3 * values.std()).mean() > 0.998


@pytest.mark.parametrize("factor", [0.6, 1.3])
def test_a_factor_scales_the_mean_and_the_tail_but_keeps_the_gauge_resolution(factor):
    rng = np.random.default_rng(0)
    marginals = Marginals.fit(column((rng.gamma(0.6, 2, 200_000) * (rng.random(200_000) > 0.6)).round(1)))
    scores = column(rng.normal(size=100_000))
    plain, scaled = marginals.from_scores(scores), marginals.from_scores(scores, np.full((1, 1), factor))
    assert scaled.mean() / plain.mean() == pytest.approx(factor, rel=0.01)
    assert np.quantile(scaled, 0.99) / np.quantile(plain, 0.99) == pytest.approx(factor, rel=0.02)
    np.testing.assert_array_equal(scaled == 0, plain == 0)
    assert np.isclose(scaled, scaled.round(1), atol=1e-4).mean() > 0.9


@pytest.mark.parametrize("unit", [1, 1e-5])
def test_scaling_inverts_without_clipping_in_any_unit(unit):
    rain = np.random.default_rng(0).gamma(0.5, 4, 5000)
    scaling = Scaling.fit(column(rain * unit))
    values = column(np.array([-10, 0, 0.001, 3000]) * unit).astype("f8")
    assert scaling.knee[0] > 0
    np.testing.assert_allclose(scaling.invert(scaling.apply(values)), values, rtol=1e-9, atol=1e-12 * unit)
    np.testing.assert_allclose(scaling.apply(values), Scaling.fit(column(rain)).apply(values / unit), rtol=1e-4)


@pytest.mark.parametrize("steps", [3, 4, 12, 40, 365, 3650])
def test_splits_are_whole_blocks_and_none_is_empty(steps):
    block, split = split_steps(steps, 64, 0.125, 0.125)
    assert set(split) == {0, 1, 2}
    assert (np.diff(block) >= 0).all()
    assert all(len(set(split[block == each])) == 1 for each in set(block))


@pytest.mark.parametrize("years", [1, 4, 8, 10, 30])
def test_each_split_spans_the_period_and_the_seasons(years):
    _, split = split_steps(360 * years, 64, 0.25, 0.125)
    assert [np.mean(split == each) for each in (1, 2)] == pytest.approx([0.25, 0.125], abs=0.02)
    for each in range(3):
        days = np.flatnonzero(split == each)
        assert len(set(days * 4 // (360 * years))) == 4
        assert len(set(days % 360 // 90)) >= 3
