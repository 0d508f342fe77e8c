"""Distributions by cell, season and hour, and when they are pooled instead."""

import logging

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import pipeline
from pipeline.cli import main
from pipeline.config.quantities import CLOUD
from pipeline.datasets.places import points
from pipeline.datasets.source import Timeline
from pipeline.datasets.splits import SPLITS, whole_years
from pipeline.datasets.store import Store
from pipeline.models.model_file import read_model
from pipeline.models.translation.local.quantity import Channel
from pipeline.models.translation.local.seasons import Smoothing
from pipeline.models.translation.local.shapes import fit_distribution
from tests.regions import Region, fitted, rms, train

BOTH = pytest.mark.parametrize("family", ["quantile", "cyclegan"])


def seasonal_pair(**sim_region):
    a, b = Region(0, **sim_region), Region(1)
    sim = a.fields(tas=283 - 7 * a.winter + 2 * a.east + 3 * a.weather())
    return sim, b.fields(tas=283 - 10 * b.winter + (1 + b.east) * b.weather())


def by_month(field, statistic="mean"):
    return getattr(field.groupby("time.month"), statistic)().values


@pytest.fixture(scope="module")
def seasonal(tmp_path_factory):
    sim, obs = seasonal_pair()
    return sim, obs, train(tmp_path_factory.mktemp("seasonal"), sim, obs)


@BOTH
@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_every_cell_gets_its_observed_mean_and_spread_in_every_month(tmp_path, family, calendar):
    sim, obs = seasonal_pair(calendar=calendar)
    adapted = fitted(tmp_path, sim, obs, family).adjust(sim).tas
    assert rms(by_month(adapted) - by_month(obs.tas)) < 0.3 < 2 < rms(by_month(sim.tas) - by_month(obs.tas))
    assert rms(by_month(adapted, "std") / by_month(obs.tas, "std") - 1) < 0.1
    assert rms(adapted.values.mean(axis=0, dtype="f8") - obs.tas.values.mean(axis=0, dtype="f8")) < 0.01


def test_pooling_leaves_the_seasonal_bias(tmp_path):
    sim, obs = seasonal_pair()
    assert rms(by_month(fitted(tmp_path, sim, obs, by_place="no").adjust(sim).tas) - by_month(obs.tas)) > 0.8


def test_the_correction_has_no_jump_at_the_end_of_a_month(seasonal):
    task = seasonal[2]
    steady = Region(2, years=1)
    adapted = pipeline.load(task.model_path).adjust(
        steady.fields(tas=283 - 7 * steady.winter + 2 * steady.east + np.zeros((5, 1))), keep_signal=False
    )
    # The observed cycle itself moves by up to 0.17 K a day.
    assert np.abs(np.diff(adapted.tas.values, axis=0)).max() < 0.25


def test_a_model_shows_its_bias_by_place_month_and_quantile(seasonal):
    bias = pipeline.load(seasonal[2].model_path).bias.tas
    assert (bias.dims, bias.units) == (("month", "quantile", "lat", "lon"), "K")
    east, winter = bias.lon / 5, np.cos(2 * np.pi * (bias.month - 0.5) / 12)
    expected = 3 * winter + 2 * east + (2 - east) * bias["quantile"].copy(data=stats.norm.ppf(bias["quantile"]))
    assert rms((bias - expected).values) < 0.45


def test_the_bias_of_stations_has_their_names(tmp_path):
    assert main(["example", str(tmp_path)]) == 0
    sim, obs = (xr.load_dataset(tmp_path / f"{side}.nc") for side in ("sim", "obs"))
    bias = pipeline.fit(sim, obs, family="quantile").bias
    assert bias.pr.dims == ("month", "quantile", "station")
    assert len(set(bias.station.values)) == 16
    assert sorted(bias.lat.values) == pytest.approx(sorted(obs.lat.values), abs=1e-3)


def test_the_way_back_gives_the_simulated_climate(seasonal):
    sim, obs, task = seasonal
    back = pipeline.load(task.model_path).adjust(obs, direction="obs2sim").tas
    assert rms(by_month(back) - by_month(sim.tas)) < 0.4


def test_each_hour_has_its_own_distribution(tmp_path):
    a, b = (Region(seed, years=2, shape=(3, 3), freq="3h") for seed in (0, 1))
    sim = a.fields(tas=285 + 2 * np.cos(2 * np.pi * (a.hour - 12) / 24) + a.weather())
    obs = b.fields(tas=283 + 5 * np.cos(2 * np.pi * (b.hour - 15) / 24) + b.weather())
    adapted = fitted(tmp_path, sim, obs).adjust(sim)
    assert rms((adapted - obs).tas.groupby("time.hour").mean().values) < 0.1


def test_monthly_means_are_fitted_by_place_too(tmp_path):
    a, b = (Region(seed, years=30, freq="MS") for seed in (0, 1))
    sim, obs = a.fields(tas=285 + 3 * a.east + a.weather(0)), b.fields(tas=283 - 8 * b.winter + b.weather(0))
    assert rms(by_month(fitted(tmp_path, sim, obs, "cyclegan").adjust(sim).tas) - by_month(obs.tas)) < 0.35


@pytest.mark.parametrize("seed", range(6))
def test_scores_and_values_are_inverse_and_rise_together(seed):
    rng, days = np.random.default_rng(seed), np.arange(1100.0)
    quantity, values = [
        (Channel(name="free"), rng.normal(5, 3, (1100, 1, 2, 3))),
        (Channel(name="amount", bounds=(0, None)), np.maximum(rng.gamma(0.8, 4, (1100, 1, 2, 3)) - 1, 0)),
        (Channel(name="fraction", bounds=(0, 1)), rng.normal(0.6, 0.3, (1100, 1, 2, 3)).clip(0, 1)),
    ][seed % 3]
    given, times = values[:, 0].astype("f4"), Timeline(days, days % 365 / 365)
    quantiles = fit_distribution(given, times, quantity, 1, Smoothing(40, 40, 40, cells=seed % 2)).at(times)
    scores = quantiles.scores(given, rng.normal(size=given.shape))
    assert stats.kstest(scores.ravel(), "norm").statistic < 0.02
    assert np.quantile(np.abs(quantiles.values(scores) - given), 0.995) < 2e-3
    assert (quantiles.values(scores + rng.random(given.shape).astype("f4")) >= quantiles.values(scores)).all()


@pytest.mark.parametrize("index", [0.0, 0.2])
def test_rain_has_the_return_levels_of_its_true_tail(tmp_path, index):
    a, b = (Region(seed, years=50, shape=(8, 8)) for seed in (0, 1))
    truth = stats.genpareto(index, scale=5)
    observed = truth.rvs((len(b.time), 8, 8), random_state=1) * (b.rng.random((len(b.time), 8, 8)) < 0.3)
    task = train(tmp_path, a.fields(pr=a.rain(0.8, 2)), b.fields(pr=observed))
    (table,) = read_model(task.model_path).translator.tables.whole("obs")
    times = Timeline(np.arange(12) * 30.0, np.arange(12) / 12)
    for years in (1, 10, 100):  # the last is twice as long as the record, since each cell has a tail of its own
        chance = 1 / (365 * years)
        levels = table.at(times).values(np.full((12, 8, 8), stats.norm.isf(chance), dtype="f4")).mean(axis=0)
        assert rms(levels / truth.isf(chance / 0.3) - 1) < 0.12


def test_a_desert_keeps_its_little_rain(tmp_path):
    a, b = Region(0), Region(1)
    sim, obs = a.fields(pr=a.rain(0.3, 1)), b.fields(pr=b.rain(0.005, 5, b.weather(0)))
    adapted = fitted(tmp_path, sim, obs).adjust(sim)
    # A cell has some twenty wet days, so the correction of its mean sometimes reaches its limit.
    assert float(adapted.pr.mean()) == pytest.approx(float(obs.pr.mean()), rel=0.1)


def test_tiles_whose_latitude_moves_are_pooled_however_long_the_record(tmp_path):
    def tiles(region):
        fields = region.fields(tas=285 + region.weather()).rename(lat="y", lon="x").drop_vars(["y", "x"])
        latitude = region.rng.uniform(-30, 30, (len(region.time), 1, 1)) + np.indices(region.shape)[0]
        return fields.assign_coords(lat=(fields.tas.dims, latitude, {"units": "degrees_north"}))

    assert "not a record of a fixed region" in train(tmp_path, tiles(Region(0)), tiles(Region(1))).data.summary()


def test_an_annual_cycle_is_as_sharp_as_it_recurs_in_each_cell(tmp_path):
    a, b = Region(0), Region(1)
    has_onset = b.east > 0.5
    sim, obs = a.fields(tas=280 + a.weather()), b.fields(tas=280 + b.weather() + 3 * has_onset * np.sign(b.winter))
    errors = {}
    for days in (None, 15, 45):
        (table,) = read_model(train(tmp_path, sim, obs, smooth_days=days).model_path).translator.tables.whole("obs")
        winter = np.cos(2 * np.pi * (np.arange(36) + 0.5) / 36)[:, None, None]
        error = table.mean[:, 0] - 280 - 3 * has_onset * np.sign(winter)
        errors[days] = rms(error[..., has_onset]), rms(error[..., ~has_onset])
    assert errors[None][0] < 1.05 * errors[15][0] < 0.8 * errors[45][0]
    assert errors[None][1] < 0.85 * errors[15][1]


@pytest.mark.parametrize(("degrees", "power", "borrows"), [(0.1, 1, True), (5, 1, False), (0.1, 3, False)])
def test_a_shape_borrows_only_from_cells_that_are_near_and_alike(degrees, power, borrows):
    days, rng = np.arange(3650.0), np.random.default_rng(0)
    values, times = (rng.exponential(size=(3650, 1, 2)) ** [1, power]).astype("f4"), Timeline(days, days % 365 / 365)
    cells, rain = points(np.array([[[0, 0]], [[0, degrees]]]), (1, 2)), Channel(name="pr", bounds=(0, None))
    own, lent = (fit_distribution(values, times, rain, 1, Smoothing(45, 45, 45, cells=n), cells).shape for n in (0, 3))
    assert (np.abs(own - lent)[..., 0, :].max() > 0.05) == borrows


@BOTH
def test_a_missing_observation_removes_only_itself(tmp_path, family):
    sim, obs = seasonal_pair()
    gappy = obs.where(np.random.default_rng(0).random(obs.tas.shape) > 0.4)
    holed = sim.where(np.random.default_rng(1).random(sim.tas.shape) > 0.01)
    adapted = fitted(tmp_path, sim, gappy, family).adjust(holed).tas
    np.testing.assert_array_equal(np.isnan(adapted), np.isnan(holed.tas))
    assert rms(by_month(adapted) - by_month(obs.tas)) < 0.35


def test_whole_years_are_held_out_and_the_delivered_model_has_learned_from_them(tmp_path):
    sim, obs = seasonal_pair()
    with Store(train(tmp_path / "plain", sim, obs).data.store_path) as store:
        years = {split: set(obs.time.dt.year.values[store.source("obs", split).steps]) for split in SPLITS}
    assert [len(each) for each in years.values()] == [8, 1, 1]
    warmer = obs + 10.0 * obs.time.dt.year.isin(list(years["test"]))
    path = train(tmp_path / "warmer", sim, warmer.assign(tas=warmer.tas.assign_attrs(units="K"))).model_path
    assert read_model(path).translator.tables.whole("obs")[0].mean.mean() == pytest.approx(284, abs=0.1)


@pytest.mark.parametrize("is_dated", [True, False])
def test_a_pooled_model_is_refitted_if_its_data_have_dates(tmp_path, is_dated):
    sim, obs = (each if is_dated else each.drop_vars("time") for each in seasonal_pair())
    path = train(tmp_path, sim, obs, by_place="no").model_path
    scored, delivered = (read_model(path, held_out=held).translator.transforms.marginals for held in (True, False))
    assert np.array_equal(scored["obs"].quantiles, delivered["obs"].quantiles) != is_dated


def test_a_winter_is_one_year():
    time = xr.date_range("1990-12-01", "2000-12-05", freq="D")
    time = time[time.month.isin([12, 1, 2])]
    days = np.asarray((time - time[0]).days, dtype="f8")
    years = whole_years(Timeline(days, np.asarray((time.day_of_year - 1) / (365 + time.is_leap_year))))
    np.testing.assert_array_equal(years, np.minimum(time.year + (time.month == 12) - 1991, 9))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda d: d.isel(time=slice(400)), "obs has under 2 years"),
        (lambda d: d.drop_vars("time"), "obs has no dates"),
        (lambda d: d.assign_coords(lon=d.lon.copy(data=d.lon.values + 90)), "cover different areas"),
    ],
)
def test_the_log_says_why_distributions_are_pooled_and_yes_is_refused(tmp_path, caplog, change, reason):
    sim, obs = seasonal_pair(years=3)
    with caplog.at_level(logging.INFO, "pipeline"):
        task = train(tmp_path, sim, change(obs))
    assert reason in caplog.text
    assert reason in task.data.summary()
    if "years" in reason:
        assert "by cell and season" in train(tmp_path, sim, obs, by_place="yes").data.summary()
    else:
        with pytest.raises(pipeline.DataError, match=f"obs.nc: they cannot be fitted by place.*{reason}"):
            train(tmp_path, sim, obs, by_place="yes")


def test_different_time_steps_are_refused_with_both_named(tmp_path, seasonal):
    hourly = Region(0, years=2, freq="3h")
    with pytest.raises(pipeline.DataError, match="sim has steps of 3 hours and obs has steps of 1 day"):
        train(tmp_path, hourly.fields(tas=285 - 7 * hourly.winter + hourly.weather()), seasonal[1])
    model = pipeline.load(seasonal[2].model_path)
    with pytest.raises(pipeline.DataError, match=r"steps of 3 hours.*steps of 1 day"):
        model.adjust(xr.load_dataset(tmp_path / "sim.nc"))
    for frequency, step in (("MS", "1 month"), ("5D", "5 days")):
        with pytest.raises(pipeline.DataError, match=f"steps of {step}.*steps of 1 day"):
            model.adjust(seasonal[0].resample(time=frequency).mean(keep_attrs=True))


def test_observations_on_a_shifted_smaller_grid_meet_their_cells(tmp_path, caplog):
    a, b = Region(0, shape=(8, 8)), Region(1, shape=(4, 4), south=42.1)
    terrain = np.random.default_rng(0).normal(0, 5, (4, 4))
    sim, obs = a.fields(tas=285 + a.weather()), b.fields(tas=280 + terrain + b.weather())
    adapted = fitted(tmp_path, sim, obs, "cyclegan").adjust(sim).tas.mean("time").values
    np.testing.assert_allclose(adapted[2:6, :4], 280 + terrain, atol=0.15)
    assert np.isnan(adapted[:, 5:]).all()
    assert "have no observations near enough" in caplog.text


@BOTH
def test_tables_are_interpolated_to_a_finer_grid(tmp_path, family):
    a, b = Region(0), Region(1)
    sim, obs = a.fields(tas=285 + a.weather()), b.fields(tas=280 + 5 * b.east + b.weather())
    finer = sim.interp(lon=np.arange(0, 5.1, 0.5))
    adapted = fitted(tmp_path, sim, obs, family).adjust(finer).tas
    assert rms(adapted.mean(["time", "lat"]).values - 280 - finer.lon.values) < 0.1


def test_a_part_of_the_grid_gets_what_it_gets_in_the_whole(seasonal):
    model, sim = pipeline.load(seasonal[2].model_path), seasonal[0]
    part = {"lat": slice(1, 4), "lon": slice(2, 5)}
    whole, alone = model.adjust(sim, keep_signal=False).isel(part), model.adjust(sim.isel(part), keep_signal=False)
    np.testing.assert_allclose(alone.tas, whole.tas, atol=1e-3)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda d: d.drop_vars("time"), "has no dates"),
        (lambda d: d.assign_coords(lat=d.lat.copy(data=-d.lat.values)), "lies outside"),
    ],
)
def test_an_input_without_our_places_is_refused(seasonal, change, reason):
    with pytest.raises(pipeline.DataError, match=reason):
        pipeline.load(seasonal[2].model_path).adjust(change(seasonal[0]))


def test_a_season_that_was_never_seen_is_missing_and_alone_is_refused(tmp_path):
    sim, obs = seasonal_pair()
    is_winter = sim.time.dt.season == "DJF"
    model = fitted(tmp_path, sim, obs.sel(time=is_winter))
    assert (model.adjust(sim).tas.notnull() == is_winter).all()
    with pytest.raises(pipeline.DataError, match=r"none of its months \(Jun, Jul, Aug\)"):
        model.adjust(sim.sel(time=sim.time.dt.season == "JJA"))


@pytest.mark.parametrize("shape", [(1, 1), (1, 4)])
def test_a_single_cell_or_row_and_a_single_step_will_do(tmp_path, shape):
    a, b = Region(0, 3, shape), Region(1, 3, shape)
    sim, obs = a.fields(tas=285 + a.weather()), b.fields(tas=280 - 5 * b.winter + b.weather())
    model = fitted(tmp_path, sim, obs, "cyclegan")
    assert rms(by_month(model.adjust(sim).tas) - by_month(obs.tas)) < 0.4
    assert np.abs(model.adjust(sim.isel(time=[0])).tas - 275).max() < 3


def test_cloud_rules_hold_by_place(tmp_path):
    def clouds(region, wet):
        lwp, iwp = region.rain(wet, 80), region.rain(0.5, 30)
        fields = region.fields(cwp=lwp + iwp, lwp=lwp, iwp=iwp, cerl=(lwp > 0) * (10 + region.weather() - wet))
        return fields.assign({name: fields[name].assign_attrs(units=CLOUD[name]) for name in fields})

    sim, obs = clouds(Region(0, 3), 0.4), clouds(Region(1, 3), 0.7)
    out = fitted(tmp_path, sim, obs, "cyclegan").adjust(sim)
    np.testing.assert_allclose(out.cwp, out.lwp + out.iwp, rtol=1e-5)
    np.testing.assert_array_equal(out.cerl > 0, out.lwp > 0)
    assert float(out.cerl.mean()) == pytest.approx(float(obs.cerl.mean()), rel=0.03)
