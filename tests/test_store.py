import numpy as np
import pytest

from pipeline import PrepareData
from pipeline.config.quantities import CLOUD, FLUXES
from pipeline.datasets import patches
from pipeline.datasets.scenes import Scenes
from pipeline.datasets.splits import SPLITS
from pipeline.datasets.store import Store
from tests.arrays import write_netcdf
from tests.helpers import TINY_DATA, build


def prepared(folder, **settings):
    return Store(build(PrepareData(folder=folder, **settings)).store_path)


def everything(source):
    return source.read(0, source.shape[0])


def test_the_splits_hold_every_step_once_with_its_fluxes_and_latitude(tmp_path):
    original = everything(Scenes("obs", (*CLOUD, *FLUXES), 32, 16))
    with prepared(tmp_path, **TINY_DATA) as store:
        splits = {name: store.source("obs", name) for name in SPLITS}
        assert sorted(np.concatenate([split.steps for split in splits.values()])) == list(range(32))
        for name, split in splits.items():
            np.testing.assert_array_equal(everything(split).values, original.values[split.steps, :9])
            np.testing.assert_array_equal(everything(split).latitude, original.latitude[split.steps])
            np.testing.assert_array_equal(
                everything(store.fluxes("obs", name)).values, original.values[split.steps, 9:]
            )


def test_size_share_and_block_settings_shape_the_store(tmp_path):
    settings = {"scene_steps": 40, "scene_size": 8, "validation_share": 0.3, "test_share": 0.2, "split_blocks": 10}
    with prepared(tmp_path, variables="lwp", **settings) as store:
        assert [store.source("sim", name).shape for name in SPLITS] == [(20, 1, 8, 8), (12, 1, 8, 8), (8, 1, 8, 8)]
        assert len(set(store.source("sim", "validation").blocks)) == 3


def test_transforms_see_only_the_training_steps_and_masks_are_kept(tmp_path):
    values = np.random.default_rng(0).normal(size=(24, 8, 8))
    values[:, 2, 3] = np.nan
    path = write_netcdf(tmp_path / "a.nc", {"h": values}, "m")
    with prepared(tmp_path, sim=path, obs=path) as store:
        train, before = store.source("sim", "train"), store.transforms.plain()
        np.testing.assert_array_equal(everything(train).values[:, 0], values[train.steps].astype("f4"))
    values[np.setdiff1d(np.arange(24), train.steps)] += 1000
    path = write_netcdf(tmp_path / "b.nc", {"h": values}, "m")
    with prepared(tmp_path, sim=path, obs=path) as store:
        assert np.nanmin(everything(store.source("sim", "test")).values) > 900
        for part in ("marginals", "scaling", "climatology"):
            np.testing.assert_equal(store.transforms.plain()[part], before[part])


def test_patches_are_windows_of_the_maps_with_missing_cells_beyond_them(tmp_path):
    with prepared(tmp_path, **TINY_DATA) as store:
        train = store.source("sim", "train")
        first, last = patches.Patches(train, (8, 8), 2, lambda fields: fields.values).at(np.c_[[0, 0.999]].repeat(3, 1))
        np.testing.assert_array_equal(first[:, 2:, 2:], everything(train).values[0, :, :10, :10])
        np.testing.assert_array_equal(last[:, :-2, :-2], everything(train).values[-1, :, 6:, 6:])
        assert np.isnan(first[:, :2]).all()
        assert np.isnan(last[:, -2:]).all()


def test_scenes_evolve_within_an_episode_and_do_not_depend_on_how_they_are_read():
    scenes = Scenes("obs", ("cwp", "lwp", "iwp"), 32, 32)
    values = everything(scenes).values
    np.testing.assert_array_equal(scenes.read(5, 19).values, values[5:19])
    np.testing.assert_allclose(values[:, 0], values[:, 1] + values[:, 2], rtol=1e-6)
    cloud = np.log1p(values[:, 0]).reshape(32, -1)
    lagged = np.array([np.corrcoef(cloud[step], cloud[step + 1])[0, 1] for step in range(31)])
    consecutive = np.diff(scenes.timeline.days) < 1
    assert 0.5 < lagged[consecutive].mean() < 0.95
    assert lagged[~consecutive].mean() == pytest.approx(0, abs=0.3)
