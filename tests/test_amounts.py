"""Time and amounts as their producers define them."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import pipeline
from pipeline.datasets.io.times import decode
from tests.fields import fit, maps, read, read_sides, refusal, save

ERA5 = {"GRIB_stepType": "accum"}


def series(name, units, freq, values, start="2001-01-01", **attrs):
    data = maps(name, units, steps=len(values), shape=(3, 4))
    data[name][:], data[name].attrs = values, data[name].attrs | attrs
    return data.assign_coords(time=pd.date_range(start, periods=len(values), freq=freq))


def showers(steps):
    random = np.random.default_rng(0)
    return random.exponential(1, (steps, 3, 4)) * (random.random((steps, 3, 4)) < 0.3)


def days_in_months(count):
    return pd.date_range("2001-01-01", periods=count, freq="MS").days_in_month.to_numpy()[:, None, None]


@pytest.mark.parametrize(("freq", "per_day"), [("D", 1), ("3h", 8), ("10min", 144)])
def test_a_depth_in_each_step_is_a_rate(tmp_path, freq, per_day):
    seen = read(save(series("rr", "mm", freq, showers(300)), tmp_path / "a.nc"))
    assert seen.units == {"rr": "mm day-1"}
    assert_allclose(seen["rr"], showers(300) * per_day, rtol=1e-6)


def test_bounds_say_over_how_long_an_amount_gathered(tmp_path):
    data = series("pr", "mm", "D", showers(9)).assign_coords(time=maps(steps=9)["time"].assign_attrs(bounds="b"))
    data["b"] = ("time", "end"), np.arange(9)[:, None] + [0, 0.25]
    assert_allclose(read(save(data, tmp_path / "a.nc"))["pr"], showers(9) * 4, rtol=1e-6)


def test_an_amount_without_dates_is_asked_for_its_step(tmp_path):
    undated = save(series("pr", "mm", "D", showers(9)).drop_vars("time"), tmp_path / "obs.nc")
    message = refusal(save(series("pr", "mm/day", "D", showers(9)), tmp_path / "sim.nc"), obs=undated)
    assert message.startswith(f"{undated}: ")
    assert "--obs-units '{pr: mm/day}'" in message


@pytest.mark.parametrize(
    ("units", "values", "attrs"),
    [
        ("mm/month", 3 * days_in_months(48), {}),
        ("mm", 3 * days_in_months(48), {}),
        ("m", np.full((48, 1, 1), 3e-3), ERA5),
        ("m", 3e-3 * days_in_months(48), ERA5 | {"cell_methods": "time: sum"}),
    ],
)
def test_months_have_their_own_lengths(tmp_path, units, values, attrs):
    assert_allclose(read(save(series("tp", units, "MS", values, **attrs), tmp_path / "a.nc"))["tp"], 3, rtol=1e-6)


def test_an_output_in_monthly_totals_has_them_by_calendar_month(tmp_path):
    rates = 3 + showers(48) / 100
    sim, obs = series("pr", "mm/day", "MS", rates), series("pr", "mm/month", "MS", rates * days_in_months(48))
    assert_allclose(pipeline.load(fit(tmp_path, sim, obs)).adjust(sim)["pr"], obs["pr"], rtol=0.02)


def test_sums_of_another_step_than_the_training_data_are_refused(tmp_path):
    daily = series("pr", "mm", "D", showers(40))
    model = pipeline.load(fit(tmp_path, daily, daily))
    assert model.adjust(daily.isel(time=[3]))["pr"].units == "mm"
    with pytest.raises(pipeline.DataError, match="steps of 2 days"):
        model.adjust(daily.isel(time=slice(None, None, 2)))


def test_era5_accumulations_end_at_their_stamp(tmp_path):
    sunshine = np.maximum(0, -800 * np.cos(2 * np.pi * (np.arange(240) + 0.5) / 24))[:, None, None]
    middle = series("rsds", "W m-2", "h", sunshine, "2001-01-01 00:30")
    end = series("ssrd", "J m**-2", "h", 3600 * sunshine, "2001-01-01 01:00", **ERA5)
    seen = read_sides(sim=save(middle, tmp_path / "sim.nc"), obs=save(end, tmp_path / "obs.nc"))
    assert_allclose(seen["obs"].timeline.days, seen["sim"].timeline.days, rtol=0, atol=1e-6)
    assert_allclose(seen["obs"]["rsds"], seen["sim"]["rsds"], rtol=1e-6)


@pytest.mark.parametrize("hours", [1, 3])
def test_era5_land_runs_from_midnight(tmp_path, hours):
    amounts = showers(240)
    totals = amounts.reshape(-1, 24 // hours, 3, 4).cumsum(axis=1).reshape(amounts.shape)
    data = series("tp", "m", f"{hours}h", totals / 1000, f"2001-01-01 0{hours}:00", **ERA5)
    save(data.isel(time=slice(1, 100)), tmp_path / "a.nc"), save(data.isel(time=slice(100, None)), tmp_path / "b.nc")
    seen = read(tmp_path)["tp"]
    assert np.isnan(seen[0]).all()  # the total before it is unknown
    assert_allclose(seen[1:], amounts[2:] * 24 / hours, atol=1e-3)


def test_accumulations_that_cannot_be_told_are_refused(tmp_path):
    assert "running totals" in refusal(save(series("pr", "mm", "h", showers(99).cumsum(axis=0)), tmp_path / "a.nc"))
    sampled = save(series("tp", "m", "6h", showers(99) / 1000, **ERA5), tmp_path / "b.nc")
    assert "--sim-units '{tp: m/h}'" in refusal(sampled)
    assert_allclose(read(sampled, sim_units="{tp: m/h}")["tp"], showers(99) * 24, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "attrs"),
    [("dtr", {}), ("x", {"units_metadata": "temperature: difference"}), ("tas", {"long_name": "Temperature anomaly"})],
)
def test_a_temperature_difference_takes_no_offset(tmp_path, name, attrs):
    sim, obs = series(name, "K", "D", 5 + showers(9), **attrs), series(name, "degF", "D", 9 + showers(9))
    seen = read_sides(sim=save(sim, tmp_path / "sim.nc"), obs=save(obs, tmp_path / "obs.nc"))
    assert_allclose(seen["sim"][name], 1.8 * sim[name], rtol=1e-6)


def test_each_group_has_its_own_dates_and_places(tmp_path):
    past, future = maps(), maps(start=1000, seed=1)
    future["lat"] = future["lat"].copy(data=future["lat"] + 10)
    for mode, group, data in (("w", "past", past), ("a", "future", future), ("a", "again", past)):
        data.to_netcdf(tmp_path / "a.nc", mode, group=group)
    for name, data in (("past_tas", past), ("future_tas", future), ("again_tas", past)):
        seen, alone = read(tmp_path / "a.nc", variables=name), read(save(data, tmp_path / "alone.nc"))
        assert_array_equal(seen.timeline.days, alone.timeline.days)
        assert_array_equal(seen.latitude, alone.latitude)
        assert_array_equal(seen.values, alone.values)


@pytest.mark.parametrize("steps", [1, 2])
def test_each_grib_message_has_its_own_date(tmp_path, steps):
    eccodes = pytest.importorskip("eccodes")
    with (tmp_path / "a.grib").open("wb") as file:
        for name, first in (("2t", 20010101), ("2d", 20050101)):
            for day in range(steps):
                message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
                eccodes.codes_set_key_vals(message, {"shortName": name, "dataDate": first + day})
                eccodes.codes_write(message, file)
                eccodes.codes_release(message)
    assert "2001-01-01" in read(tmp_path / "a.grib", variables="t2m").notes
    assert "2005-01-01" in read(tmp_path / "a.grib", variables="d2m").notes


@pytest.mark.parametrize(("freq", "hours_earlier"), [("D", 0), ("h", 9)])
@pytest.mark.parametrize("form", ["table", "netcdf", "memory"])
def test_a_day_keeps_its_local_date_and_an_hour_goes_to_utc(tmp_path, form, freq, hours_earlier):
    stamps = pd.date_range("2001-01-01", periods=6, freq=freq, tz="+09:00")
    if form == "table":
        pd.DataFrame({"date": stamps, "lat": 35, "lon": 139, "tas (K)": 280}).to_csv(tmp_path / "a.csv", index=False)
        days = read_sides(obs=tmp_path / "a.csv")["obs"].timeline.days
    elif form == "netcdf":
        data = maps()
        data["time"].attrs["units"] = f"{'days' if freq == 'D' else 'hours'} since 2001-01-01 00:00 +09:00"
        days = read(save(data, tmp_path / "a.nc")).timeline.days
    else:
        days = decode(xr.Dataset(coords={"time": stamps}).variables["time"]).days
    assert days[0] == pytest.approx(11323 - hours_earlier / 24, abs=1e-6)
