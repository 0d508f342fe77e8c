"""`--grid obs` from grids of any shape, against CDO and against fields that are known everywhere."""

import numpy as np
import pyproj
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from pipeline import DataError
from tests.conformance import cdo, cf_problems
from tests.fields import apply, fit, load, maps, read_sides, save

ROTATED = {
    "grid_mapping_name": "rotated_latitude_longitude",
    "grid_north_pole_latitude": 39.25,
    "grid_north_pole_longitude": -162.0,
}
LAMBERT = {
    "grid_mapping_name": "lambert_conformal_conic",
    "standard_parallel": [40.0, 50.0],
    "longitude_of_central_meridian": 10.0,
    "latitude_of_projection_origin": 44.0,
    "earth_radius": 6371229.0,
}


def model_grid(kind, fineness=1.0, positions=True):
    """Rain on a grid that covers the observed cells of `maps`, with the corners that CDO needs."""
    mapping, (middle, size) = (LAMBERT, ((3e5, -1e5), 4e4)) if kind == "projected" else (ROTATED, ((-3, -7.6), 0.36))
    count, crs = round(30 * fineness), pyproj.CRS.from_cf(mapping)
    to_degrees = pyproj.Transformer.from_crs(crs, crs.source_crs or crs.geodetic_crs, always_xy=True).transform
    x, y = (centre + (np.arange(count) - count / 2) * size / fineness for centre in middle)
    lon, lat = to_degrees(*np.meshgrid(x, y))
    half = size / fineness / 2
    offsets = (-half, -half), (half, -half), (half, half), (-half, half)
    lon_bnds, lat_bnds = np.stack([to_degrees(*np.meshgrid(x + dx, y + dy)) for dx, dy in offsets], -1)
    rain = np.random.default_rng(0).gamma(1, 3, (6, count, count)).astype("f4")
    names = (
        ("projection_y_coordinate", "projection_x_coordinate")
        if kind == "projected"
        else ("grid_latitude", "grid_longitude")
    )
    units = "m" if kind == "projected" else "degrees"
    data = xr.Dataset(
        {"pr": (("time", "y", "x"), rain, {"units": "mm day-1", "grid_mapping": "crs"}), "crs": ((), 0, mapping)},
        {
            "time": maps()["time"],
            "y": ("y", y, {"standard_name": names[0], "units": units}),
            "x": ("x", x, {"standard_name": names[1], "units": units}),
        },
    )
    if not positions:
        return data
    data.coords["lat"] = ("y", "x"), lat, {"units": "degrees_north", "standard_name": "latitude", "bounds": "lat_bnds"}
    data.coords["lon"] = ("y", "x"), lon, {"units": "degrees_east", "standard_name": "longitude", "bounds": "lon_bnds"}
    data = data.assign(lat_bnds=(("y", "x", "nv"), lat_bnds), lon_bnds=(("y", "x", "nv"), lon_bnds))
    if kind in ("curvilinear", "unstructured"):
        data = data.drop_vars(["crs", "x", "y"])
        del data["pr"].attrs["grid_mapping"]
    if kind == "unstructured":
        data = data.stack(ncells=("y", "x"), create_index=False).transpose("time", "ncells", "nv")
    return data


def observed():
    return maps("pr", "mm day-1", mean=5, spread=1)


def on_observed_cells(folder, sim, obs=None):
    paths = {"sim": save(sim, folder / "sim.nc"), "obs": save(observed() if obs is None else obs, folder / "obs.nc")}
    return read_sides(**paths, grid="obs")["sim"]


@pytest.mark.parametrize("kind", ["rotated", "projected", "curvilinear", "unstructured"])
def test_coarsening_is_conservative_as_in_cdo(tmp_path, kind):
    seen = on_observed_cells(tmp_path, model_grid(kind))
    cdo(f"remapcon,{tmp_path / 'obs.nc'}", tmp_path / "sim.nc", tmp_path / "cdo.nc")
    assert seen["pr"].shape == (6, 6, 8)
    assert_allclose(seen["pr"], load(tmp_path / "cdo.nc")["pr"], rtol=5e-3)
    assert "area-weighted means" in seen.notes


@pytest.mark.parametrize("kind", ["rotated", "projected"])
def test_a_grid_mapping_stands_in_for_positions(tmp_path, kind):
    with_positions = on_observed_cells(tmp_path / "a", model_grid(kind))
    assert_allclose(
        on_observed_cells(tmp_path / "b", model_grid(kind, positions=False))["pr"], with_positions["pr"], 1e-5
    )


@pytest.mark.parametrize("kind", ["rotated", "unstructured"])
def test_refining_is_linear(tmp_path, kind):
    sim, obs = model_grid(kind, fineness=0.3), observed()
    sim["pr"].values[:] = (2 * sim["lat"] - sim["lon"]).values
    seen = on_observed_cells(tmp_path, sim)
    assert_allclose(seen["pr"][0], 2 * obs["lat"] - obs["lon"], atol=0.02)
    assert "linear interpolation" in seen.notes


@pytest.mark.parametrize("fineness", [0.3, 1])
def test_no_value_leaks_from_or_into_masked_cells(tmp_path, fineness):
    sim, obs = model_grid("rotated", fineness), observed()
    sim["pr"].values[:] = np.where(sim["lon"] < 13.2, np.nan, 7)
    obs["pr"][:, :2] = np.nan
    rain = on_observed_cells(tmp_path, sim, obs)["pr"]
    assert np.isnan(rain[:, :2]).all()
    assert np.isnan(rain[:, :, :2]).all()
    assert_allclose(rain[:, 2:, 4:], 7, rtol=1e-6)
    assert_allclose(rain[np.isfinite(rain)], 7, rtol=1e-6)


def test_the_output_has_the_observed_coordinates_and_mask(tmp_path):
    sim, obs = model_grid("rotated"), observed().isel(lat=slice(None, None, -1))
    obs["pr"][:, 0, :3] = np.nan
    model = fit(tmp_path, sim, obs, grid="obs")
    apply(model, tmp_path / "sim.nc", tmp_path / "out.nc")
    out = load(tmp_path / "out.nc")
    assert set(out.variables) == {"pr", "time", "lat", "lon"}
    xr.testing.assert_equal(out["pr"].isnull(), obs["pr"].isnull())
    assert not cf_problems(tmp_path / "out.nc")
    apply(model, tmp_path / "sim.nc", tmp_path / "kept.nc", keep_grid=True)
    assert_array_equal(load(tmp_path / "kept.nc")["lat"], sim["lat"])


def test_observations_on_a_rotated_grid_are_the_goal_too(tmp_path):
    obs, sim = model_grid("rotated", 0.5).isel(x=slice(5, 10), y=slice(5, 10)), observed()
    apply(fit(tmp_path, sim, obs, grid="obs"), tmp_path / "sim.nc", tmp_path / "out.nc")
    out = load(tmp_path / "out.nc")
    assert_array_equal(out["lon"], obs["lon"])
    assert out[out["pr"].attrs["grid_mapping"]].attrs["grid_north_pole_latitude"] == 39.25
    assert out["pr"].notnull().all()


def test_grids_of_different_areas_are_refused(tmp_path):
    far = observed().assign_coords(lon=observed()["lon"].copy(data=np.arange(8.0) + 100))
    with pytest.raises(DataError, match=r"sim.nc: .* nothing in common with the observed"):
        on_observed_cells(tmp_path, model_grid("rotated"), far)
