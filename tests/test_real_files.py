"""Public files that nobody here wrote. They are not part of the project: SIM2OBS_SHARED names their folder."""

import os
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import pipeline
from tests.conformance import cf_problems, nco
from tests.fields import load, read, read_sides, refusal
from tests.helpers import build

pytestmark = pytest.mark.skipif("SIM2OBS_SHARED" not in os.environ, reason="SIM2OBS_SHARED is not set")


def found(pattern):
    return Path(os.environ["SIM2OBS_SHARED"], "data", pattern)


def adapted(tmp_path, sim, obs, **settings):
    output = tmp_path / "out.nc"
    files = {"sim": found(sim), "obs": found(obs), "input_path": found(sim), "output_path": output}
    build(pipeline.ApplyModel(family="quantile", folder=tmp_path, threads=1, **files, **settings))
    nco("ncks", output, tmp_path / "copy.nc")
    return output


def as_the_library_reads(pattern, name):
    with netCDF4.Dataset(next(found("").glob(pattern))) as file:
        return np.ma.masked_invalid(file[name][:].astype("f8")).filled(np.nan), file[name].dimensions


@pytest.mark.parametrize(
    ("sim", "obs", "name", "factor", "common"),
    [
        ("precip_climate/pr_Nor*", "precip_climate/pr_GPCP*", "pr", 86400, (72, 144)),
        ("precip_forecast/*forecast.nc", "precip_forecast/*analysis.nc", "pr", 1, (49, 79)),
        ("cloud_cover/cloud_icon*", "cloud_cover/cloud_modis*", "clt", 1, (180, 45)),
        ("cloud_cover/clt.nc", "cloud_cover/cloud_modis*", "clt", 1, (46, 18)),
        ("daily_two_models/pr*CanESM2*", "daily_two_models/pr*HadGEM2*", "pr", 86400, (36, 36)),
    ],
)
def test_pairs(tmp_path, sim, obs, name, factor, common):
    (given, dims), (observed, _) = as_the_library_reads(sim, name), as_the_library_reads(obs, name)
    seen = read_sides(sim=found(sim), obs=found(obs))["obs"]
    assert seen.values.shape[2:] == common
    assert_allclose(np.nanmean(seen[name]), np.nanmean(observed) * factor, rtol=0.02)
    result = load(adapted(tmp_path, sim, obs))[name]
    assert result.dims == dims
    assert_array_equal(result.isnull(), np.isnan(given))
    assert_allclose(result.mean(), np.nanmean(observed), rtol=0.15)


def test_a_file_for_each_variable(tmp_path):
    output = adapted(tmp_path, "daily_two_models/*CanESM2*", "daily_two_models/*HadGEM2*")
    assert dict(load(output).sizes) == {"time": 365, "lat": 36, "lon": 36}
    assert set(load(output).data_vars) == {"pr", "tasmax", "tasmin"}
    assert cf_problems(output) == []


@pytest.mark.parametrize(
    ("pattern", "name", "inherited"),
    [
        ("era5*", "t2m", 0),
        ("era5*", "u10", 0),
        ("Tstorm.cdf", "t", 0),
        ("sst30e*", "sst", None),
        ("cone.nc", "u", None),
        ("small_rotPole*", "pr", 0),
        ("tmean*", "tmean", 0),
        ("cloud_input.nc", "low_and_medium_type_cloud_area_fraction", 0),
        ("2000*", "ANG550-670_mean", 1),
        ("tas_Amon*", "tas", 0),
    ],
)
def test_formats_mapped_onto_themselves_come_back_as_they_were(tmp_path, pattern, name, inherited):
    """`inherited` counts the CF problems that lie in the names of the input. None: it follows no convention."""
    given, dims = as_the_library_reads(f"formats/{pattern}", name)
    output = adapted(tmp_path, f"formats/{pattern}", f"formats/{pattern}", variables=name, keep_signal=False)
    assert load(output)[name].dims == dims
    assert_allclose(load(output)[name], given, atol=0.02 * (np.nanmax(given) - np.nanmin(given)))
    assert inherited is None or len(cf_problems(output)) == inherited, cf_problems(output)


def test_levels():
    path = found("formats/cosp_input_um_2d.nc")
    assert "38 levels" in refusal(path, variables="tca")
    expected = as_the_library_reads("formats/cosp*", "tca")[0][10]
    assert_allclose(np.nansum(read(path, variables="tca", level=10).values), expected.sum(), rtol=1e-5)


def test_unstructured_grids(tmp_path):
    cam = "formats/camse_unstructured_grid.nc"
    assert "--grid" in refusal(found(cam))
    given = as_the_library_reads(cam, "T850")[0]
    assert np.corrcoef(load(adapted(tmp_path, cam, cam, grid=2))["T850"], given)[0, 1] > 0.99
    assert "--cell-positions" in refusal(found("cloud_cover/atm_phy*"), variables="clt", grid=2)


@pytest.mark.parametrize(("file", "name"), [("icon_atm_2d.nc", "cllvi"), ("icon_xpp_atm_2d.nc", "tqc_dia")])
def test_icon(file, name):
    seen = read(found(f"formats/{file}"), variables="lwp,rsut", grid=45)
    assert_allclose(np.nanmean(seen["lwp"]), 1000 * as_the_library_reads(f"formats/{file}", name)[0].mean(), rtol=1e-3)
    assert "1999-12-16" in seen.notes


@pytest.mark.parametrize(("obs", "grid"), [("eobs", "obs"), ("stations", "auto")])
def test_a_rotated_grid_goes_to_the_observed_places(tmp_path, obs, grid):
    output = adapted(tmp_path, "iberia_winters/racmo_historical.nc", f"iberia_winters/{obs}.nc", grid=grid)
    result, observed = load(output), load(found(f"iberia_winters/{obs}.nc"))
    assert_array_equal(result["lat"], observed["lat"])
    assert_array_equal(result["lon"], observed["lon"])
    for name in ("tas", "pr"):
        errors = (result[name].mean("time") - observed[name].mean("time")).values
        assert np.isfinite(errors).sum() >= observed[name].notnull().any("time").sum() - 2  # islands beyond RACMO
        assert np.sqrt(np.nanmean(errors**2)) < 0.1
    assert cf_problems(output) == []


def test_grib(tmp_path):
    path = next(found("sequences").glob("*.grib"))
    given = xr.load_dataset(path, engine="cfgrib", indexpath="")["t2m"]
    assert_allclose(read(path)["t2m"], given.sortby("latitude"), rtol=1e-6)


def test_a_swath():
    assert "holds no grid" in refusal(found("formats/MLS-Aura*"))
