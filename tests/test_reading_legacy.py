"""The legacy tile file, the two daily formats, and the daylight filter."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pipeline
from pipeline.config.quantities import CLOUD
from tests.fields import apply, load, maps, read, read_sides, refusal, save
from tests.helpers import build

PTOP = list(CLOUD).index("ptop")


def write_tiles(path, tiles=8, size=10):
    rng, arrays = np.random.default_rng(0), {}
    for key in ("source", "target"):
        arrays[key] = (
            rng.uniform(0.1, 0.9, (tiles, 9, size, size))
            * np.array([200, 100, 100, 20, 50, 9, 900, 20, 1])[:, None, None]
        )
        arrays[key][:, 7] += 280
        arrays[key][:, 0] = arrays[key][:, 1] + arrays[key][:, 2]
        arrays[f"{key[0]}_toa"] = rng.uniform(1, 400, (tiles, 5, size, size))
        tile, y, x = np.indices((tiles, size, size))
        arrays[f"{key[0]}_locs"] = np.stack([10 * tile - 40 + y, x, tile], axis=1)
    arrays["source"][0, PTOP, 0, :2] = 1100, 1500
    arrays["t_toa"][1, 2, :2] = arrays["t_toa"][2, 2, :1] = 0  # lit in 80% and in 90% of their cells
    with h5py.File(path, "w") as file:
        for key, values in arrays.items():
            file.create_dataset(key, data=values.astype("f4"), compression="gzip")
    return {key: values.astype("f4") for key, values in arrays.items()}


@pytest.mark.parametrize("name", ["ESAvsICON.hdf5", "ESAvsICON_small.hdf5", "mine.hdf5"])
def test_in_tiles_source_is_the_satellite(tmp_path, name):
    arrays = write_tiles(tmp_path / name)
    arrays["source"][0, PTOP, 0, 1] = 1100
    seen = read_sides(dataset_folder=tmp_path)
    for domain, key in {"obs": "source", "sim": "target"}.items():
        assert_array_equal(seen[domain].values, arrays[key])
        assert_array_equal(seen[domain].fluxes, arrays[f"{key[0]}_toa"])
        assert_array_equal(seen[domain].latitude, arrays[f"{key[0]}_locs"][:, 0])
        assert seen[domain].units == CLOUD


def test_tiles_by_daylight_and_by_region(tmp_path):
    arrays = write_tiles(tmp_path / "tiles.h5")
    seen = read_sides(dataset_folder=tmp_path / "tiles.h5", daylight=True)
    assert_array_equal(seen["sim"].values, np.delete(arrays["target"], 1, axis=0))
    assert_array_equal(seen["sim"].fluxes, np.delete(arrays["t_toa"], 1, axis=0))
    assert len(seen["obs"].values) == 8
    assert_array_equal(
        read_sides(dataset_folder=tmp_path / "tiles.h5", region="0,90,0,20")["sim"].values, arrays["target"][4:]
    )


def test_a_tile_file_is_learned_from_and_adapted(tmp_path):
    arrays = write_tiles(tmp_path / "ESAvsICON.hdf5")
    model = build(pipeline.FitQuantileMapping(dataset_folder=tmp_path, folder=tmp_path / "runs", threads=1)).model_path
    apply(model, tmp_path / "ESAvsICON.hdf5", tmp_path / "out.nc")
    adapted = load(tmp_path / "out.nc")
    assert_array_equal(adapted["lat"], arrays["t_locs"][:, 0])
    assert np.corrcoef(adapted["tsurf"].values.ravel(), arrays["target"][:, 7].ravel())[0, 1] > 0.99


def test_a_wrong_tile_file(tmp_path):
    with pytest.raises(pipeline.DataError, match="found none of ESAvsICON"):
        read_sides(dataset_folder=tmp_path)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["source"] = file["target"] = np.ones((4, 8, 6, 6))
    assert "(tiles, 9, y, x)" in refusal(tmp_path / "a.h5")


def test_satellite_days_are_coarsened_twenty_times(tmp_path):
    lat, lon = np.meshgrid(11.975 - 0.05 * np.arange(40), 0.025 + 0.05 * np.arange(60), indexing="ij")
    for day in (3, 1, 2):
        props = np.broadcast_to(np.arange(1.0, 18)[:, None, None], (17, 40, 60)).copy()
        props[6], props[10], props[16] = 500 + day, 290, 1
        clouds = [*range(10), 16]
        props[clouds, :20, :15] = -999  # three quarters of the north-western box are clear,
        props[clouds, :20, 20:40] = -99  # and all of the next
        np.savez_compressed(tmp_path / f"cci_2010070{day}_v3.npz", props=props, locs=np.stack([lat, lon, lat * 0]))
    seen = read(tmp_path)
    assert seen.units == CLOUD
    assert_allclose(seen.latitude[0, :, 0], [10.5, 11.5], rtol=1e-6)
    assert_allclose(seen.values[0, :, 1, 0], [0.25, 0.5, 0.75, 1, 1.25, 1.5, 501, 290, 0.25])
    assert_allclose(seen.values[0, :, 1, 1], [0, 0, 0, 0, 0, 0, 1100, 290, 0])
    assert_allclose(seen["ptop"][:, 0, 0], [501, 502, 503])
    assert_allclose(seen.fluxes[0, :, 0, 0], [12, 13, 14, 15, 16])
    assert_allclose(seen.timeline.season * 365, [181.5, 182.5, 183.5])


def test_icon_days_with_the_night_side_left_out(tmp_path):
    lat, lon = np.meshgrid(np.arange(4.0), np.arange(128.0), indexing="ij")
    for day in range(4):
        channels = [0.1, 0.03, 12, 40, 7e4, 290, 9, -1, 1, 2, 3, 4, 5, 0.6]
        properties = np.broadcast_to(np.array(channels)[:, None, None], (14, 4, 128)).copy()
        properties[10, :, 0 if day == 3 else 64 :] = 0
        np.savez(tmp_path / f"r360x180_{day}.npz", properties=properties, locations=np.stack([lat, lon]))
    assert_allclose(read(tmp_path).values[0, :, 0, 0], [130, 100, 30, 12, 40, 9, 700, 290, 0.6], rtol=1e-6)
    lit = read(tmp_path, daylight=True)
    assert len(lit.values) == 3
    assert np.isfinite(lit.values[..., :64]).all()
    assert np.isnan(lit.values[..., 64:]).all()


def test_daylight_needs_fluxes(tmp_path):
    assert "needs a shortwave flux" in refusal(save(maps(), tmp_path / "a.nc"), daylight=True)
