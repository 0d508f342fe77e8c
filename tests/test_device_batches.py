"""Batches that are cut on the device are those that numpy cuts on the host."""

import numpy as np
import pytest
import torch

from pipeline import PrepareData
from pipeline.datasets import patches
from pipeline.datasets.clips import clip_patches, clip_shape
from pipeline.datasets.store import Store
from pipeline.models.shared import augmentation, one_domain
from pipeline.models.shared.coding import Coding
from pipeline.models.shared.network_inputs import fill_missing
from pipeline.models.shared.one_domain import ClipBatches
from pipeline.models.supervised import examples
from pipeline.models.supervised.config import SupervisedConfig
from pipeline.models.supervised.encoding import fit_encoding
from pipeline.models.supervised.examples import ExampleBatches, ExampleTiles
from pipeline.models.supervised.problem import find_problem
from pipeline.training import device_patches
from pipeline.training.recipe import Setup
from tests.arrays import write_netcdf
from tests.devices import DEVICES
from tests.helpers import build

EVERY_CHANGE = "flip,turn,crop,cutout,colour"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """With land that is always missing, holes that move, and a map without any value."""
    folder, rng, files = tmp_path_factory.mktemp("gappy"), np.random.default_rng(0), {}
    for domain in ("sim", "obs"):
        values = rng.normal(size=(3, 48, 12, 20))
        values[..., :9], values[0, ::5] = np.nan, np.nan
        values[rng.random(values.shape) < 0.05] = np.nan
        files[domain] = write_netcdf(folder / f"{domain}.nc", dict(zip("aby", values, strict=True)), "m")
    with Store(build(PrepareData(folder=folder, split_blocks=4, **files)).store_path) as opened:
        yield opened


def clip_batches(store, device):
    return ClipBatches(Setup(store, torch.device(device)), "train", clip_shape(store, 2, 6), Coding.of(store, False))


def examples_of(store, device, **settings):
    config = SupervisedConfig.parse({"targets": "y", "patch_size": 8} | settings)
    problem = find_problem(config, store)
    tiling, encoding = ExampleTiles(config, store, problem, "train"), fit_encoding(problem, (), store)
    return ExampleBatches(config, tiling, encoding, torch.device(device)), tiling, encoding


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("fits", [True, False])
def test_clips_are_chosen_moved_and_filled_as_on_the_host(store, monkeypatch, device, fits):
    rng = np.random.default_rng(0)
    clips, _ = clip_patches(store, "train", clip_shape(store, 2, 6), Coding.of(store, False).encode).draw(rng, 24)
    flipped = (clip[..., ::-1] if rng.integers(2) else clip for clip in clips)
    clips = np.stack([np.rot90(clip, rng.integers(4), axes=(2, 3)) for clip in flipped])
    assert np.isnan(clips).all(axis=(3, 4)).any()
    if not fits:
        monkeypatch.setattr(device_patches, "room", lambda _: 0)
    batch = clip_batches(store, device).draw(np.random.default_rng(0), 24, ["flip", "turn"])
    np.testing.assert_array_equal(batch.values.cpu(), fill_missing(clips))
    np.testing.assert_array_equal(batch.mask.cpu(), ~np.isnan(clips))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("granularity", ["pixel", "field"])
@pytest.mark.parametrize("edges", [(), (-0.1, 0.1)])
def test_examples_of_two_domains_have_the_truth_that_scoring_takes(store, device, granularity, edges):
    made, tiling, encoding = examples_of(store, device, granularity=granularity, class_edges=edges)
    places = [tiling.place(example) for example in np.random.default_rng(0).permutation(len(tiling))[:60]]
    found = made._batch(places, (), np.random.default_rng(0))
    read = [tiling.sources[d].read(t, t + 1, slice(y, y + 8), slice(x, x + 8)) for d, t, y, x in places]
    cut = np.concatenate([made._prepare(encoding.domains[p[0]], each) for p, each in zip(places, read, strict=True)])
    truth = np.where(encoding.unpredictable(cut[:, :2]), np.float32("nan"), encoding.targets.truth(cut[:, -1:]))
    np.testing.assert_array_equal(found[0].cpu(), cut[:, :-1])
    np.testing.assert_allclose(found[1].cpu(), encoding.target_scaling.apply(truth), rtol=1e-6)


def test_data_that_fit_are_neither_read_nor_sent_again_and_nothing_comes_back(store, monkeypatch):
    """A tensor on the meta device has no values, so whatever asks for them fails."""
    sent = []

    def upload(array, device):
        sent.append(array.dtype)
        return torch.from_numpy(array).to(device)

    for module in (device_patches, one_domain, augmentation, examples):
        monkeypatch.setattr(module, "upload", upload)
    clips, (labelled, _, _) = clip_batches(store, "meta"), examples_of(store, "meta", augment=EVERY_CHANGE)
    assert "f4" in sent
    sent.clear()
    monkeypatch.delattr(patches.Patches, "_frame")
    batch = clips.draw(rng := np.random.default_rng(0), 16, ["flip", "turn"])
    assert all(each.is_meta for each in (batch.values, batch.mask, batch.classes, *labelled.training(0, 16, rng)))
    assert "f4" not in sent
