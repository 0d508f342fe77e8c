"""CF as it is found: packing, fill values, dimensions, levels, members and time."""

import itertools
import os

import cftime
import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from pipeline.config.data import DataConfig
from pipeline.datasets.inputs import open_inputs
from pipeline.datasets.io import files
from pipeline.datasets.io.times import decode
from tests.fields import maps, read, read_sides, refusal, save

NAN = np.nan


def stored(tmp_path, numbers, dtype, **attrs):
    """A file whose every row holds `numbers` as they are."""
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        for dim, size in {"time": 3, "y": 2, "x": len(numbers)}.items():
            file.createDimension(dim, size)
        variable = file.createVariable("q", dtype, ("time", "y", "x"), fill_value=attrs.pop("_FillValue", None))
        variable.setncatts(attrs)
        variable.set_auto_maskandscale(False)
        variable[:] = np.broadcast_to(np.array(numbers, dtype), variable.shape)
    return tmp_path / "a.nc"


@pytest.mark.parametrize(
    ("numbers", "dtype", "attrs", "expected"),
    [
        ([-32767, 0, 100], "i2", {"_FillValue": -32767, "scale_factor": 0.5, "add_offset": 10.0}, [NAN, 10, 60]),
        ([-32767, 0, 100], "i2", {"scale_factor": 0.5}, [NAN, 0, 50]),
        ([-127, -1, 5], "i1", {"_FillValue": -127, "missing_value": np.int8(-1)}, [NAN, NAN, 5]),
        ([-1, -56, 5], "i1", {"_FillValue": -1, "_Unsigned": "true"}, [NAN, 200, 5]),
        ([-1, 100, 101], "i2", {"scale_factor": 0.1, "valid_range": np.array([0, 100], "i2")}, [NAN, 10, NAN]),
        ([-1, 100, 101], "i2", {"scale_factor": 0.1, "valid_range": np.array([0, 10], "f4")}, [NAN, 10, NAN]),
        ([-1.8, 35, 35.1], "f4", {"valid_min": -1.8, "valid_max": 35.0}, [-1.8, 35, NAN]),
        ([-99.9, 1, 2], "f4", {"missing_value": -99.9}, [NAN, 1, 2]),
        ([-5, 1, 2], "f4", {"missing_value": "-5.f"}, [NAN, 1, 2]),
        ([1e20, -9e33, 9.96921e36, -999, 2], "f4", {}, [NAN, NAN, NAN, NAN, 2]),
        ([-999, -998, -1200], "f4", {}, [-999, -998, -1200]),
    ],
)
def test_stored_numbers(tmp_path, numbers, dtype, attrs, expected):
    assert_allclose(read(stored(tmp_path, numbers, dtype, **attrs))["q"][0, 0], expected, rtol=1e-6)


def test_infinities_and_missing_values_of_the_user(tmp_path):
    path = stored(tmp_path, [-np.inf, -1, 2], "f4")
    assert f"{path}: 'q' holds infinite values" in refusal(path)
    assert_array_equal(read(path, missing_values="inf, -1")["q"][0, 0], [NAN, NAN, 2])


@pytest.mark.parametrize("dims", list(itertools.permutations(["time", "lat", "lon", "height"]))[::5])
def test_any_order_of_dimensions_and_a_singleton_level(tmp_path, dims):
    data = maps()
    assert_array_equal(
        read(save(data.expand_dims(height=[2.0]).transpose(*dims), tmp_path / "a.nc"))["tas"], data["tas"]
    )


def test_levels(tmp_path):
    data = maps()
    levels = xr.concat([data, data + 1, data + 2], xr.DataArray([1e5, 85e3, 5e4], dims="plev", attrs={"units": "Pa"}))
    path = save(levels, tmp_path / "a.nc")
    assert "3 levels along 'plev' (100000, 85000, 50000 Pa)" in refusal(path)
    assert "none of which is 850" in refusal(path, level="850")
    for level in (85000, "850 hPa", "plev=85000"):
        assert_array_equal(read(path, level=level)["tas"], data["tas"] + 1)
    assert_array_equal(read(save(levels.drop_vars("plev"), tmp_path / "b.nc"), level=2)["tas"], data["tas"] + 2)


def test_members_along_a_dimension_or_in_files(tmp_path):
    members = [maps(seed=seed, steps=3) for seed in range(2)]
    expected = np.stack([member["tas"] for member in members], axis=1).reshape(6, 6, 8)
    seen = read(save(xr.concat(members, "realization"), tmp_path / "a.nc"))
    assert_array_equal(seen["tas"], expected)
    assert_array_equal(np.diff(seen.timeline.days), [0, 1, 0, 1, 0])
    for number, member in enumerate(members, 1):
        save(member, tmp_path / "cmip" / f"tas_r{number}i1p1f1.nc")
    assert_array_equal(read(tmp_path / "cmip")["tas"], expected)


@pytest.mark.parametrize("seed", range(4))
def test_files_split_by_time_and_variable_in_any_order(tmp_path, seed):
    rng = np.random.default_rng(seed)
    data = maps(steps=12).assign(psl=maps("psl", "Pa", mean=1e5, steps=12, seed=1)["psl"])
    for name in data.data_vars:
        for steps in np.split(np.arange(12), np.sort(rng.choice(np.arange(1, 12), 3, replace=False))):
            part = data[[name]].isel(time=rng.permutation(steps), lat=slice(None, None, rng.choice([1, -1])))
            part["time"] = (
                "time",
                (part["time"].values - steps[0]) * 24,
                {"units": f"hours since 2001-1-{steps[0] + 1}"},
            )
            save(part, tmp_path / f"{rng.integers(10**9)}.nc")
    seen = read(tmp_path)
    for name in data.data_vars:
        assert_array_equal(seen[name], data[name])
    assert_array_equal(seen.timeline.days, 11323 + np.arange(12))


def test_many_files_need_few_handles(tmp_path):
    data = maps(steps=30)
    for step in range(30):
        save(data.isel(time=step), tmp_path / f"{step}.nc")
    before = len(os.listdir("/proc/self/fd"))
    inputs = open_inputs(DataConfig(sim=tmp_path))
    assert_array_equal(inputs.sources["sim"].read(0, 30).values[:, 0], data["tas"])
    assert len(os.listdir("/proc/self/fd")) <= before


def test_a_chunk_that_spans_many_steps_is_read_once(tmp_path, monkeypatch):
    data, blocks, pick = maps(steps=20), [], files.pick
    path = save(data, tmp_path / "a.nc", encoding={"tas": {"zlib": True, "chunksizes": (7, 3, 4)}})
    monkeypatch.setattr(files, "pick", lambda block, **rest: blocks.append(len(block)) or pick(block, **rest))
    monkeypatch.setattr("pipeline.datasets.io.blocks.BATCH_VALUES", 2 * 6 * 8)
    assert_array_equal(read(path)["tas"], data["tas"])
    assert blocks[-3:] == [7, 7, 6]


def test_duplicate_times(tmp_path):
    early, late = maps(), maps(start=4, seed=1)
    first, second = save(early, tmp_path / "a.nc"), save(late, tmp_path / "b.nc")
    assert f"{first} and {second}: duplicate times: 2 steps" in refusal(tmp_path)
    assert "2001-01-05 to 2001-01-06" in refusal(tmp_path)
    assert_array_equal(read(tmp_path, duplicate_times="first")["tas"], np.concatenate([early["tas"], late["tas"][2:]]))
    assert len(read(tmp_path, duplicate_times="all")["tas"]) == 12
    save(maps(start=3.5), second)
    assert "overlap" in refusal(tmp_path)


def test_variables_with_different_steps(tmp_path):
    tas, psl = maps(), maps("psl", "Pa", mean=1e5, start=2, steps=7)
    save(tas, tmp_path / "tas.nc"), save(psl, tmp_path / "psl.nc")
    seen = read(tmp_path)
    assert_array_equal(seen["tas"], tas["tas"][2:])
    assert_array_equal(seen["psl"], psl["psl"][:4])
    assert "only 4 steps have all variables" in seen.notes
    save(maps("psl", "Pa", mean=1e5, start=0.5), tmp_path / "psl.nc")
    assert len(read(tmp_path).values) == 6
    save(maps("psl", "Pa", mean=1e5, start=100), tmp_path / "psl.nc")
    assert "share no steps" in refusal(tmp_path)


def test_files_of_one_side_must_agree(tmp_path):
    save(maps(), tmp_path / "a.nc")
    later = maps(start=6)
    assert "must share a grid" in refusal(save(later.assign_coords(lon=later["lon"] + 1), tmp_path / "b.nc").parent)
    later["time"].attrs["calendar"] = "360_day"
    assert "must share a calendar" in refusal(save(later, tmp_path / "b.nc").parent)


@pytest.mark.parametrize(
    "calendar", ["standard", "gregorian", "proleptic_gregorian", "julian", "noleap", "365_day", "all_leap", "360_day"]
)
@pytest.mark.parametrize(
    "units",
    [
        "days since 1850-1-1",
        "hours since 1-1-1 00:00:0.0",
        "seconds since 2000-02-28T06:30:00Z",
        "minutes since 1990-03-01 12:00 -06:00",
    ],
)
def test_dates_agree_with_cftime(calendar, units):
    values = np.random.default_rng(0).integers(0, 10**6, 20).astype("f8")
    times = decode(xr.Variable("time", values, {"units": units, "calendar": calendar}))
    expected = cftime.num2date(values, units, calendar)
    assert [str(date) for date in times.dates()] == [str(date) for date in expected]
    days_in_year = np.array(
        [(d.replace(month=1, day=1, year=d.year + 1) - d.replace(month=1, day=1)).days for d in expected]
    )
    assert_array_equal(np.floor(times.timeline().season * days_in_year + 1e-6) + 1, [date.dayofyr for date in expected])


@pytest.mark.parametrize(
    ("units", "values", "months"),
    [
        ("days since 0", [15.5, 45.5, 350.5], [1, 2, 12]),
        ("months since 1979-1-1 0", [0.5, 13.5, 119.5], [1, 2, 12]),
        ("years since 2000-07-10", [0, 1, 2], [7, 7, 7]),
        ("Month", [1, 2, 12], [1, 2, 12]),
        ("day as %Y%m%d.%f", [20200201.0, 20200301.0, 20200401.0], [1, 2, 3]),
        ("day as %Y%m%d.%f", [20200130.0, 20200131.0, 20200201.0], [1, 1, 1]),
    ],
)
def test_time_that_xarray_cannot_decode(tmp_path, units, values, months):
    seen = read(save(maps(steps=3).assign_coords(time=("time", values, {"units": units})), tmp_path / "a.nc"))
    assert_array_equal(np.floor(seen.timeline.season * 12 - 0.02) + 1, months)


def test_an_icon_monthly_mean_stamped_20200201_is_january(tmp_path):
    data = maps(steps=1, shape=(6, 16)).assign_coords(time=("time", [20200201.0], {"units": "day as %Y%m%d.%f"}))
    path = save(data, tmp_path / "a.nc")
    assert_allclose(read(path, period="2020-01").timeline.season, 15.5 / 366)
    assert "It covers 2020-01-16" in refusal(path, period="2020-02")


def test_a_mean_stamped_at_the_end_of_its_bounds(tmp_path):
    data = maps(steps=3).assign_coords(time=("time", [31.0, 59, 90], {"units": "days since 2001-01-01", "bounds": "b"}))
    data["b"] = ("time", "two"), [[0.0, 31], [31, 59], [59, 90]]
    assert_allclose(read(save(data, tmp_path / "a.nc")).timeline.season * 365, [15.5, 45, 74.5])


def test_without_dates_the_stored_numbers_order_the_files(tmp_path):
    data = maps()
    data["time"].attrs["units"] = "model steps"
    save(data.isel(time=slice(3, 6)), tmp_path / "a.nc"), save(data.isel(time=slice(3)), tmp_path / "b.nc")
    seen = read(tmp_path)
    assert_array_equal(seen["tas"], data["tas"])
    assert np.isnan(seen.timeline.days).all()
    assert "no dates" in refusal(tmp_path, period="2001")


def test_periods(tmp_path):
    data = maps(steps=70)
    path = save(data, tmp_path / "a.nc")
    for period, steps in {
        "2001-02": np.s_[31:59],
        "/2001-01-05": np.s_[:5],
        "2001-03-02/": np.s_[60:],
        2001: np.s_[:],
    }.items():
        assert_array_equal(read(path, period=period)["tas"], data["tas"][steps])
    for own, lengths in {"sim_period": [28, 31], "obs_period": [31, 28]}.items():
        seen = read_sides(sim=path, obs=path, period="2001-01", **{own: "2001-02"})
        assert [len(side.values) for side in seen.values()] == lengths


def test_an_oddly_named_dimension_in_metres_is_not_taken_for_time(tmp_path):
    data = maps().rename(time="lv_GPML8").assign_coords(lv_GPML8=("lv_GPML8", np.arange(6) * 500, {"units": "m"}))
    assert "6 levels along 'lv_GPML8'" in refusal(save(data, tmp_path / "a.nc"))
    assert_array_equal(read(save(data.drop_vars("lv_GPML8"), tmp_path / "a.nc"))["tas"], data["tas"])
