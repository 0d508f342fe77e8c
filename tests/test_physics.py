import logging

import numpy as np
import pytest
from scipy import stats

from pipeline import ConfigError, DataError
from pipeline.models.translation.totals import fit_rounds
from tests.arrays import fit, rain, source, translate

SHAPE = (40, 16, 16)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("sim_dry", "obs_dry"), [(0.7, 0.3), (0.3, 0.7)])
def test_the_share_of_zeros_becomes_the_observed_one(rng, sim_dry, obs_dry):
    adapted = translate(fit({"pr": rain(rng, sim_dry)}, {"pr": rain(rng, obs_dry, 3)}), {"pr": rain(rng, sim_dry)})[
        "pr"
    ]
    assert np.mean(adapted == 0) == pytest.approx(obs_dry, abs=0.02)
    assert adapted.min() == 0


def test_quantile_mapping_between_gaussians_is_linear_both_ways(rng):
    translator = fit({"t": rng.normal(0, 1, (200, 16, 16))}, {"t": rng.normal(5, 2, (200, 16, 16))})
    values = np.linspace(-2, 2, 16).reshape(1, 4, 4)
    np.testing.assert_allclose(translate(translator, {"t": values}, keep_signal=False)["t"], 5 + 2 * values, atol=0.08)
    back = translate(translator, {"t": 5 + 2 * values}, keep_signal=False, direction="obs2sim")["t"]
    np.testing.assert_allclose(back, values, atol=0.04)


def test_tiny_cloud_cover_stays_a_fraction(rng):
    translator = fit({"clt": 1e-9 * rng.random(SHAPE)}, {"clt": rng.beta(1, 4, SHAPE)}, units="1")
    adapted = translate(translator, {"clt": np.r_[1e-9 * rng.random(SHAPE), np.full((1, 16, 16), 1e-6)]})["clt"]
    assert 0 <= adapted.min() <= adapted.max() <= 1
    assert adapted[:-1].mean() == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize("name", ["pr", "t"])
def test_values_beyond_the_training_range_stay_ordered_and_are_counted(rng, caplog, name):
    sim = rng.uniform(100, 500, SHAPE)
    sim[0, 0, 0], sim[0, 0, 1] = 500, 100
    values = sim.copy()
    values[1, 0, :6] = 10, 50, 100, 500, 600, 900
    with caplog.at_level(logging.WARNING):
        adapted = translate(fit({name: sim}, {name: rng.uniform(50, 200, SHAPE)}), {name: values})[name][1, 0, :6]
    assert np.isfinite(adapted).all()
    assert (np.diff(adapted) > 0).all()
    assert f"range: 4 of {name}, out of {values.size:,} each" in caplog.text


@pytest.mark.parametrize("seed", range(6))
def test_declared_sums_and_bounds_hold_together(seed):
    rng = np.random.default_rng(seed)

    def domain(scale):
        return {name: rng.normal(1, scale, SHAPE) for name in ("total", "a", "b", "c")}

    bounds = {"total": (1.1, 3.3), "a": (0.1, 2), "b": (0, None), "c": (None, 1.7) if seed % 2 else (-1, 1)}
    translator = fit(domain(1), domain(2), sums={"total": ["a", "b", "c"]}, bounds=bounds)
    adapted = translate(translator, domain(3))
    np.testing.assert_allclose(adapted["total"], adapted["a"] + adapted["b"] + adapted["c"], atol=1e-5)
    for name, (low, high) in bounds.items():
        assert low is None or float(adapted[name].min()) >= low
        assert high is None or float(adapted[name].max()) <= high


def test_sums_may_nest_and_a_built_in_one_can_be_removed(rng):
    def domain():
        return {name: rain(rng, 0.2) for name in ("all", "cwp", "lwp", "iwp", "rwp")}

    nested = translate(fit(domain(), domain(), sums={"all": "cwp,rwp"}), domain())
    np.testing.assert_array_equal(nested["cwp"], nested["lwp"] + nested["iwp"])
    np.testing.assert_allclose(nested["all"], nested["cwp"] + nested["rwp"], rtol=1e-6)
    free = translate(fit(domain(), domain(), sums={"cwp": None}), domain())
    assert np.abs(free["cwp"] - free["lwp"] - free["iwp"]).mean() > 0.1


def liquid(rng, dry, radius, when_clear, name="cerl"):
    lwp = rain(rng, dry, 50)
    return {"lwp": lwp, name: np.where(lwp > 0, rng.uniform(radius, radius + 3, SHAPE), when_clear)}


@pytest.mark.parametrize("sim_clear", [0, np.nan])
@pytest.mark.parametrize("obs_clear", [0, np.nan])
def test_clear_sky_is_a_state_however_the_files_write_it(rng, sim_clear, obs_clear):
    translator = fit(liquid(rng, 0.6, 5, sim_clear), liquid(rng, 0.3, 10, obs_clear))
    values = liquid(rng, 0.6, 5, sim_clear)
    values["lwp"][:, 3, 4] = values["cerl"][:, 3, 4] = np.nan
    adapted = translate(translator, values)
    np.testing.assert_array_equal(np.isnan(adapted["cerl"]), np.isnan(values["lwp"]))
    assert (adapted["cerl"][adapted["lwp"] == 0] == 0).all()
    assert adapted["cerl"][adapted["lwp"] > 0].min() >= 10


def test_a_declared_clear_sky_rule_takes_its_value_from_the_data_or_the_user(rng):
    sim, obs = liquid(rng, 0.6, 5, -1, "top"), liquid(rng, 0.3, 10, 99, "top")
    for rule, expected in (({"needs": "lwp"}, 99), ({"needs": "lwp", "value": 7}, 7)):
        adapted = translate(fit(sim, obs, clear_sky={"top": rule}), sim)
        np.testing.assert_array_equal(adapted["top"] == expected, adapted["lwp"] == 0)


def test_a_built_in_rule_that_the_observations_contradict_is_dropped(rng):
    def domain():
        return {"cwp": rain(rng, 0.5), "clt": rng.random(SHAPE)}

    assert fit(domain(), domain()).transforms.physics.needs == {}


@pytest.mark.parametrize("steps", [4, 40])
def test_a_warming_and_a_relative_change_come_through(rng, steps):
    def climate(spread, skew, steps=40):
        return {"tsurf": rng.normal(285, spread, (steps, 16, 16)), "pr": rain(rng, 0.4, 2, (steps, 16, 16), skew)}

    translator, today = fit(climate(5, 2), climate(9, 0.5)), climate(5, 2, steps)
    future = {"tsurf": today["tsurf"] + 6, "pr": today["pr"] * 1.3}

    def change(**settings):
        before, after = translate(translator, today, **settings), translate(translator, future, **settings)
        return after["tsurf"].mean() - before["tsurf"].mean(), after["pr"].mean() / before["pr"].mean() - 1

    assert change() == pytest.approx((6, 0.3), rel=0.1)
    warming, wetting = change(keep_signal=False)
    assert warming > 9
    assert wetting > 0.4


def test_the_kind_of_signal_can_be_declared(rng):
    sim, obs = {"pr": rng.uniform(5, 9, SHAPE)}, {"pr": rng.uniform(20, 40, SHAPE)}
    translator = fit(sim, obs, signals={"pr": "additive"})
    change = translate(translator, {"pr": sim["pr"] + 2})["pr"] - translate(translator, sim)["pr"]
    assert change.mean() == pytest.approx(2, abs=0.01)


def test_a_trend_within_a_long_input_comes_through(rng):
    days, shape = np.arange(200) * 365.25, (200, 16, 16)
    translator = fit({"t": rng.normal(0, 2, shape)}, {"t": rng.normal(0, 4, shape)})
    warming = source({"t": rng.normal(0, 2, shape) + np.linspace(0, 4, 200)[:, None, None]}, days)

    def trend(**settings):
        return np.polyfit(np.linspace(0, 1, 200), translate(translator, warming, **settings)["t"].mean(axis=(1, 2)), 1)[
            0
        ]

    assert trend() == pytest.approx(4, rel=0.1)
    assert trend(signal_years=500) == pytest.approx(8, rel=0.1)


def test_one_season_is_not_mistaken_for_a_signal(rng):
    days = np.arange(730.0)
    cycle = 10 * np.cos(2 * np.pi * days / 365)[:, None, None]
    sim = cycle + rng.normal(0, 1, (730, 8, 8))
    translator = fit({"t": sim}, {"t": 2 * sim}, days=days)
    winter = translate(translator, source({"t": sim[:60]}, days[:60]))["t"]
    assert winter.mean() == pytest.approx(2 * sim[:60].mean(), abs=0.3)


@pytest.mark.parametrize(
    ("physics", "message"),
    [
        ({"sums": {"a": ["b", "cc"]}}, "Did you mean 'c'"),
        ({"sums": {"a": ["b"], "b": ["a"]}}, "its own sum"),
        ({"sums": {"a": ["b", "b"]}}, "named once"),
        ({"bounds": {"a": [2, 1]}}, "not below"),
        ({"sums": {"a": ["b", "c"]}, "bounds": {"a": [5, 6], "b": [0, 1], "c": [0, 1]}}, "cannot add up"),
        ({"sums": {"a": ["b", "c"]}, "clear_sky": {"b": {"needs": "c"}}}, "cannot be in a sum"),
        ({"sums": {"a": ["b", "c"]}, "signals": {"a": "additive"}}, "follows its parts"),
    ],
)
def test_impossible_rules_are_refused(rng, physics, message):
    fields = {name: rng.normal(size=SHAPE) for name in "abc"}
    with pytest.raises(ConfigError, match=message):
        fit(fields, fields, **physics)


@pytest.mark.parametrize(("value", "message"), [(3.0, "constant"), (np.nan, "missing everywhere")])
def test_a_variable_with_nothing_to_learn_is_refused(rng, value, message):
    with pytest.raises(DataError, match=f"o.nc: 'a' is {message}"):
        fit({"a": rng.normal(size=SHAPE)}, {"a": np.full(SHAPE, value)})


def test_calibration_gives_a_total_its_distribution_and_leaves_the_parts_theirs():
    rng = np.random.default_rng(0)
    first, own = rng.normal(size=(2, 40, 40, 40))
    a, b = (np.exp(x) * (x > -1) for x in (first, 0.5 * first + 0.75**0.5 * own))
    observed = {"total": a + b, "a": a, "b": b}
    transforms = fit(observed, observed, sums={"total": ["a", "b"]}).transforms
    independent = rng.normal(size=(100_000, 3)).astype("f4")
    before, scores = transforms.marginals["obs"].from_scores(independent), independent.copy()
    for adjust in fit_rounds(rng.normal(size=(100_000, 3)).astype("f4"), transforms, "obs"):
        adjust(scores)
    after = transforms.marginals["obs"].from_scores(scores)
    totals = [values[:, 1] + values[:, 2] for values in (before, after)]
    errors = [stats.wasserstein_distance(np.log(x[x > 0]), np.log((a + b)[a + b > 0])) for x in totals]
    assert errors[1] < 0.7 * errors[0]
    assert stats.ks_2samp(after[:, 1], before[:, 1]).statistic < 0.01
    np.testing.assert_array_equal(after == 0, before == 0)
