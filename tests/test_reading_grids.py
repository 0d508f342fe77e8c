"""Orientation, regions, regridding and single maps."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from tests.fields import holding, maps, read, read_sides, refusal, save


def smooth(lat, lon):
    return 280 + 20 * np.sin(np.radians(lat)) + 10 * np.cos(np.radians(lat)) * np.cos(np.radians(lon))


def unstructured(cells=6000, steps=3):
    """Points spread evenly over the sphere, in ICON's manner."""
    index = np.arange(cells) + 0.5
    lat, lon = np.arcsin(1 - 2 * index / cells), index * np.pi * (1 + 5**0.5) % (2 * np.pi) - np.pi
    values = smooth(np.degrees(lat), np.degrees(lon)) + np.arange(steps)[:, None]
    return xr.Dataset(
        {"tas": (("time", "ncells"), values, {"units": "K"})},
        {name: ("ncells", angle, {"units": "radian"}) for name, angle in (("clat", lat), ("clon", lon))},
    )


def projected(size, km, seed=0):
    axis = (np.arange(size) + 0.5) * km
    data = maps(shape=(size, size), seed=seed).rename(lat="y", lon="x")
    return data.assign_coords({dim: (dim, axis * 1000, {"units": "m"}) for dim in "yx"})


def both(tmp_path, sim, obs, **settings):
    return read_sides(sim=save(sim, tmp_path / "sim.nc"), obs=save(obs, tmp_path / "obs.nc"), **settings)


def test_orientation_and_longitude_convention_change_nothing(tmp_path):
    data = maps(world=True)
    turned = data.assign_coords(lon=(data["lon"] + 180) % 360 - 180).sortby("lon")
    cyclic = xr.concat([turned, turned.isel(lon=[0]).assign_coords(lon=turned["lon"][:1].values + 360)], "lon")
    renamed = data.rename_dims(lat="j", lon="i")
    flat = renamed.assign_coords(dict(zip(("lat", "lon"), xr.broadcast(renamed["lat"], renamed["lon"]), strict=True)))
    for variant in (
        data,
        turned,
        cyclic,
        data.isel(lat=np.s_[::-1], lon=np.s_[::-1]),
        flat.transpose("time", "i", "j"),
    ):
        seen = read(save(variant, tmp_path / "a.nc"))
        assert_array_equal(seen["tas"], data["tas"])
        assert_array_equal(seen.latitude[0, :, 0], data["lat"])
        assert seen.periodic


@pytest.mark.parametrize("west", [-4, 176])
def test_a_region_across_the_jump_in_longitude_stays_in_one_piece(tmp_path, west):
    data = maps().assign_coords(lon=west + np.arange(8.0))
    for lon in (data["lon"] % 360, (data["lon"] + 180) % 360 - 180):
        seen = read(save(data.assign_coords(lon=lon).sortby("lon"), tmp_path / "a.nc"))
        assert_array_equal(seen["tas"], data["tas"])
        assert not seen.periodic


def test_regions(tmp_path):
    data = maps(shape=(18, 36), world=True)
    path = save(data.isel(lat=np.s_[::-1]), tmp_path / "a.nc")
    for region in ("0,30,-20,20", "0, 30, 340, 20"):
        assert_array_equal(read(path, region=region)["tas"], data["tas"].sel(lat=slice(0, 30), lon=[345, 355, 5, 15]))
    pacific = read(path, region="-90,90,160,-160")
    assert_array_equal(pacific["tas"], data["tas"].sel(lon=[165, 175, 185, 195]))
    assert not pacific.periodic
    assert read(path, region="-30,30,-180,180").periodic
    assert "none of it is in the region" in refusal(save(maps(), tmp_path / "b.nc"), region="-10,0,0,10")
    assert "no latitudes" in refusal(save(projected(4, 1), tmp_path / "c.nc"), region="-10,0,0,10")


def test_a_rotated_grid_gets_true_latitudes_and_a_masked_region(tmp_path):
    data = maps(shape=(21, 21)).rename(lat="rlat", lon="rlon")
    data = data.assign_coords({dim: (dim, np.arange(-10.0, 11), {"units": "degrees"}) for dim in ("rlat", "rlon")})
    data["pole"] = (), 0, {"grid_north_pole_latitude": 40.0, "grid_north_pole_longitude": -170.0}
    data["tas"].attrs["grid_mapping"] = "pole"
    path = save(data, tmp_path / "a.nc")
    assert_allclose(read(path).latitude[0, :, 10], np.arange(40, 61), atol=1e-4)
    seen = read(path, region="45,55,-30,9.99")
    assert_array_equal(np.isfinite(seen["tas"]), (seen.latitude >= 44.999) & (seen.latitude <= 55.001))
    assert np.isnan(seen["tas"]).any()
    assert np.isin(seen["tas"][np.isfinite(seen["tas"])], data["tas"].sel(rlon=slice(-10, -1))).all()


@pytest.mark.parametrize("fine", ["sim", "obs"])
def test_coarsening_is_weighted_by_area_and_leaves_missing_cells_out(tmp_path, fine):
    data = maps(shape=(12, 24), world=True)
    data["tas"][:, 6, 0] = data["tas"][:, :2, 2:4] = np.nan
    sides = {"sim": maps(shape=(6, 12), world=True), "obs": maps(shape=(6, 12), world=True), fine: data}
    weights = np.cos(np.radians(data["lat"])) * data["tas"].notnull()
    expected = (data["tas"] * weights).coarsen(lat=2, lon=2).sum() / weights.coarsen(lat=2, lon=2).sum()
    seen = both(tmp_path, **sides)[fine]
    assert_allclose(seen["tas"], expected.transpose("time", ...), rtol=1e-6)
    assert f"{fine}: regridded to 6 x 12 cells of 30 x 30 degrees" in seen.notes
    assert seen.periodic
    assert both(tmp_path, **sides, grid="native")[fine].values.shape[2:] == (12, 24)


@pytest.mark.parametrize("seed", range(4))
def test_regridding_keeps_the_global_mean(tmp_path, seed):
    rng = np.random.default_rng(seed)
    data = maps(shape=(rng.integers(20, 40), rng.integers(30, 70)), world=True, spread=15)
    data["lon"] = data["lon"] + rng.uniform(0, 360)
    seen = read(save(data, tmp_path / "a.nc"), grid="15x20")
    assert seen.values.shape[2:] == (12, 18)
    expected = data["tas"].weighted(np.cos(np.radians(data["lat"]))).mean(["lat", "lon"])
    assert_allclose(np.average(seen["tas"], (1, 2), np.cos(np.radians(seen.latitude))), expected, rtol=1e-5)


def test_clear_sky_is_not_averaged_into_cloud_tops(tmp_path):
    ptop = np.full((4, 4), 1100.0)
    ptop[0, 0] = 300
    seen = read(save(holding(maps(shape=(4, 4)), ptop=(ptop, "hPa")), tmp_path / "a.nc"), grid=2)
    assert_allclose(seen["ptop"][0], [[300, 1100], [1100, 1100]])


def test_projected_grids_are_coarsened_along_their_own_axes(tmp_path):
    fine = projected(12, 4)
    seen = both(tmp_path, projected(5, 12), fine.isel(y=np.s_[::-1]))
    assert_allclose(seen["obs"]["tas"], fine["tas"].coarsen(y=3, x=3).mean(), rtol=1e-6)
    assert seen["sim"].values.shape[2:] == (5, 5)


def test_sides_that_cover_different_areas_are_remarked_on(tmp_path):
    seen = both(tmp_path, maps(shape=(90, 180), world=True), maps())
    assert "different areas" in seen["sim"].notes
    assert seen["obs"].values.shape[2:] == (3, 4)
    assert "different areas" not in both(tmp_path, maps(), maps())["sim"].notes


def test_unstructured_cells(tmp_path):
    path = save(unstructured(), tmp_path / "a.nc")
    assert "--grid 1" in refusal(path)
    target = maps(shape=(18, 36), world=True)
    fine = maps(shape=(180, 360), world=True)
    weights = np.cos(np.radians(fine["lat"])) * xr.ones_like(fine["lon"])
    means = (smooth(fine["lat"], fine["lon"]) * weights).coarsen(lat=10, lon=10).sum() / weights.coarsen(
        lat=10, lon=10
    ).sum()
    for seen in (read(path, grid=10), read(path, obs=save(target, tmp_path / "obs.nc"))):
        assert_allclose(seen["tas"][0], means, atol=0.2)
        assert seen.periodic
    assert np.isfinite(read(path, grid=1.5).values).all()  # finer than the cells, yet without holes
    regional = read(path, grid=10, region="0,40,-30,30")
    assert_allclose(regional["tas"][0], means[9:13, [33, 34, 35, 0, 1, 2]], atol=0.3)


def test_cell_positions_from_a_grid_file(tmp_path):
    data = unstructured()
    bare = save(data.drop_vars(["clat", "clon"]), tmp_path / "bare.nc")
    grid = save(data.drop_vars("tas").rename(ncells="cell"), tmp_path / "grid.nc")
    assert "--cell-positions" in refusal(bare, grid=10)
    assert_array_equal(
        read(bare, grid=10, cell_positions=grid).values, read(save(data, tmp_path / "a.nc"), grid=10).values
    )
    assert "no positions for the 6,000 cells" in refusal(bare, grid=10, cell_positions=save(unstructured(50), grid))


@pytest.mark.parametrize("width", [17, 100, 360])
def test_a_single_map_is_cut_into_regions_that_hold_each_value_once(tmp_path, width):
    data = maps(steps=1, shape=(9, width), world=True).isel(time=0, drop=True)
    data["tas"][:, : width // 3] = np.nan
    seen = read(save(data, tmp_path / "a.nc"))
    assert len(seen.values) >= 4
    assert_array_equal(np.sort(seen.values[np.isfinite(seen.values)]), np.sort(data["tas"][:, width // 3 :], None))
    assert_array_equal(seen.latitude[:, :, 0], np.tile(data["lat"], (len(seen.values), 1)))
    assert "split by region" in seen.notes


def test_positions_under_other_names_or_all_missing(tmp_path):
    data = maps()
    lat, lon = (degrees.values for degrees in xr.broadcast(data["lat"], data["lon"]))
    data = data.assign_coords(lat=np.arange(6.0), lon=np.arange(8.0))
    data["lat2d"], data["grid_center_lon"] = (("lat", "lon"), lat), (("lat", "lon"), lon)
    seen = read(save(data, tmp_path / "a.nc"))
    assert list(seen.units) == ["tas"]
    assert_array_equal(seen.latitude[0], lat)
    data["grid_center_lon"] = data["grid_center_lon"] * np.nan
    assert_array_equal(both(tmp_path, data, data)["obs"].latitude[0], lat)
