"""Orders, bounds, night and extremes, in every output value of every kind of translator."""

import numpy as np
import pytest
from scipy.special import ndtr

import pipeline
from tests.regions import Region, fitted, rms, train

EVERY_WAY = pytest.mark.parametrize(
    "way", [{}, {"family": "cyclegan"}, {"by_place": "no"}, {"family": "cyclegan", "by_place": "no"}], ids=str
)


def weather(seed, bias):
    r = Region(seed, years=5, south=64)
    tas, rain = 270 + bias + (4 + bias) * r.weather(), r.rain(0.5 + 0.1 * bias, 3)
    sun = 400 * np.maximum(np.cos(np.radians(r.lat[:, None] + 3 + 23.4 * r.winter)), 0)
    return r.fields(
        tas=tas,
        tasmin=tas - (0.5 + bias) * np.exp(r.weather().clip(max=2.8)),
        tasmax=tas + (0.5 + bias) * np.exp(r.weather().clip(max=2.8)),
        pr=rain,
        prsn=rain * ndtr(2 * r.weather() + 1 - bias),
        hurs=(100 + 3 * bias) * ndtr(1.5 + 0.7 * r.weather()),
        rsds=sun * ndtr(r.weather() - 0.3 * bias),
        sfcWind=3 + np.abs(r.weather()) * (1 + bias),
    )


@EVERY_WAY
def test_the_rules_of_surface_weather_hold_without_being_declared(tmp_path, way):
    sim, future = weather(0, 2), weather(2, 2)
    future["sfcWind"] -= 3
    future["hurs"] += 3
    out = fitted(tmp_path, sim, weather(1, 0), **way).adjust(future)
    assert np.isfinite(out.to_dataarray()).all()
    assert ((out.tasmin <= out.tas) & (out.tas <= out.tasmax) & (out.prsn <= out.pr)).all()
    assert ((out.hurs >= 0) & (out.hurs <= 100) & (out.prsn >= 0) & (out.sfcWind >= 0) & (out.rsds >= 0)).all()
    assert (future.rsds == 0).mean() > 0.05
    assert (out.rsds.values[future.rsds.values == 0] == 0).all()


def test_a_narrow_range_has_its_observed_distribution_and_is_not_piled_up_at_zero(tmp_path):
    sim, obs = (weather(seed, bias)[["tasmin", "tasmax"]] for seed, bias in ((0, 2), (1, 0)))
    out = fitted(tmp_path, sim, obs).adjust(sim)
    found, wanted = (np.quantile(d.tasmax - d.tasmin, [0.02, 0.5, 0.98]) for d in (out, obs))
    np.testing.assert_allclose(found, wanted, rtol=0.1)
    assert rms((out.mean("time") - obs.mean("time")).to_dataarray()) < 0.05


def test_an_order_holds_where_the_variable_between_is_missing(tmp_path):
    sim, obs = (weather(seed, bias)[["tasmin", "tas", "tasmax"]] for seed, bias in ((0, 2), (1, 0)))
    given = sim.assign(tas=sim.tas.where(sim.time.dt.day > 10))
    out = fitted(tmp_path, sim, obs).adjust(given)
    assert (out.tasmin <= out.tasmax).all()


@EVERY_WAY
def test_a_storm_where_the_model_had_only_traces_stays_a_storm(tmp_path, way):
    a, b = Region(0), Region(1)
    sim, obs = a.fields(pr=a.rain(0.1, 0.05)), b.fields(pr=b.rain(0.05, 4))
    future = sim.copy(deep=True)
    future.pr[2000, 1:3, 1:3] = 20
    out = fitted(tmp_path, sim, obs, **way).adjust(future).pr
    assert out[2000, 1:3, 1:3].min() > 19
    assert out.max() <= 2 * obs.pr.max() + 20


def test_sunlight_does_not_pass_a_clear_sky(tmp_path):
    def sunlight(region, cloudiness):
        return region.fields(rsds=(200 - 120 * region.winter) * ndtr(1.5 * region.weather() - cloudiness))

    a = Region(0)
    out = fitted(tmp_path, sunlight(a, 1), sunlight(Region(1), -0.5)).adjust(sunlight(a, 0)).rsds
    assert (out.values / (200 - 120 * a.winter)).max() < 1.15


def test_users_declare_rules_for_other_names_and_remove_ours(tmp_path):
    names = {"tasmin": "low", "tasmax": "high", "rsds": "light"}
    sim, obs = (weather(seed, bias)[[*names]] for seed, bias in ((0, 2), (1, 0)))
    obs["rsds"] += 20 * (obs.time.dt.day == 1) * (obs.time.dt.hour == 0)

    def broken(folder, rename, **settings):
        given = sim.rename(rename)
        out = fitted(tmp_path / folder, given, obs.rename(rename), by_place="no", **settings).adjust(given)
        low, high, light = (out[rename.get(name, name)].values for name in names)
        return bool((low > high).any()), bool(light[sim.rsds.values == 0].any())

    assert broken("unknown", names) == (True, True)
    assert broken("unknown", names, orders="{low: high}", dark_at_night="{light: true}") == (False, False)
    assert broken("known", {}, orders="{tasmin: null}", dark_at_night="{rsds: false}") == (True, True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"orders": {"tasmax": "tasmin"}}, "would have to lie below itself"),
        ({"orders": {"tasmin": "tasmx"}}, "Did you mean 'tasmax'"),
        ({"orders": {"pr": "tasmin"}}, "same lower bound"),
        ({"dark_at_night": {"tasmin": True}}, "needs a lower bound of 0"),
    ],
)
def test_rules_that_cannot_hold_are_refused(tmp_path, settings, message):
    sim, obs = (weather(seed, 0)[["tasmin", "tasmax", "pr"]].isel(time=slice(50)) for seed in (0, 1))
    with pytest.raises(pipeline.ConfigError, match=message):
        train(tmp_path, sim, obs, **settings)
