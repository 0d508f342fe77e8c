"""Clips from every kind of input, and the scores of clips."""

import numpy as np
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter

from pipeline import DataError, PrepareData
from pipeline.datasets.clips import clip_patches, clip_shape, find_clips
from pipeline.datasets.io.grids import Grid
from pipeline.datasets.io.regrid import interpolation, resizing
from pipeline.datasets.splits import SPLITS
from pipeline.datasets.store import Store
from pipeline.evaluation.comparisons.features import random_features
from pipeline.metrics.features import precision_and_recall
from pipeline.metrics.reconstruction import (
    codebook_scores,
    nearest_distances,
    peak_signal_to_noise,
    structural_similarity,
)
from tests.helpers import build
from tests.images import write_image

TEXTURE = np.random.default_rng(0).random((6, 6)) / 10


def clips_of(folder, length, conditional=False, **settings):
    """By split: the corner values of each clip's frames, and its class."""
    with Store(build(PrepareData(folder=folder, **settings)).store_path) as store:
        shape, found = clip_shape(store, length, 6, conditional), {}
        for split in SPLITS:
            (steps, classes), source = find_clips(store, split, shape), store.source("obs", split)
            found[split] = source.read(0, source.shape[0]).values[:, 0, 0, 0][steps], classes
    return shape, found


@pytest.mark.parametrize("members", [1, 3])
@pytest.mark.parametrize("seed", range(3))
def test_clips_are_all_the_windows_that_cross_no_gap_split_or_member(tmp_path, seed, members):
    days = np.flatnonzero(np.random.default_rng(seed).random(200) < 0.85)
    values = days[:, None, None, None] + 1000 * np.arange(members)[:, None, None] + TEXTURE - TEXTURE[0, 0]
    values[::17] = np.nan
    time = ("time", days, {"units": "days since 2001-01-01"})
    xr.Dataset({"a": (("time", "realization", "y", "x"), values)}, {"time": time}).to_netcdf(tmp_path / "a.nc")
    shape, found = clips_of(tmp_path, 3, obs=tmp_path / "a.nc", split_blocks=8)
    assert shape.time_step == 1
    with Store(next(tmp_path.glob("data/*/store.h5"))) as store:
        for split, (clips, _) in found.items():
            held = set(store.source("obs", split).read(0, 999).values[:, 0, 0, 0].tolist())
            held = {value for value in held if not np.isnan(value)}
            assert sorted(clips.tolist()) == [[a, a + 1, a + 2] for a in sorted(held) if {a + 1, a + 2} <= held]


def test_folders_of_frames_are_clips_in_natural_order_with_their_class(tmp_path):
    for clip in range(12):
        for frame in range(11):
            pixels = np.full((6, 6), 20 * clip + frame, dtype="u1")
            write_image(tmp_path / "videos" / ("odd" if clip % 2 else "even") / f"clip{clip}" / f"{frame}.png", pixels)
    shape, found = clips_of(tmp_path, 11, conditional=True, obs=tmp_path / "videos", image_folders="clips")
    assert shape.classes == ("even", "odd")
    clips, classes = (np.concatenate(each) for each in zip(*found.values(), strict=True))
    np.testing.assert_allclose(np.sort(255 * clips, axis=0), 20 * np.arange(12)[:, None] + np.arange(11), atol=1e-3)
    np.testing.assert_array_equal(np.round(255 * clips[:, 0] / 20) % 2, classes)
    with pytest.raises(DataError, match="--image-folders clips"):
        clips_of(tmp_path, 2, obs=tmp_path / "videos")


def test_an_array_of_clips_is_split_by_whole_clips(tmp_path):
    values = (100 * np.arange(10)[:, None] + np.arange(7))[..., None, None, None] + np.stack(
        [TEXTURE - TEXTURE[0, 0], -TEXTURE]
    )
    np.save(tmp_path / "clips.npy", values)
    _, found = clips_of(tmp_path, 7, obs=tmp_path / "clips.npy", variables="a,b")
    np.testing.assert_array_equal(
        np.sort(np.concatenate([clips for clips, _ in found.values()]), axis=0), values[:, :, 0, 0, 0]
    )
    np.save(tmp_path / "last.npy", np.moveaxis(values, 2, -1))
    with pytest.raises(DataError, match="channels last"):
        clips_of(tmp_path, 7, obs=tmp_path / "last.npy")


def test_patches_avoid_missing_areas_and_a_spread_has_no_repeats(tmp_path):
    values = np.random.default_rng(0).normal(size=(40, 12, 24))
    values[..., :14] = np.nan
    np.save(tmp_path / "a.npy", values)
    with Store(build(PrepareData(folder=tmp_path, obs=tmp_path / "a.npy")).store_path) as store:
        patches = clip_patches(store, "train", clip_shape(store, 2, 6))
        drawn, spread = patches.draw(np.random.default_rng(0), 200)[0], patches.spread(10**6).values
    assert (np.isfinite(drawn).mean(axis=(1, 2, 3, 4)) >= 0.25).mean() > 0.97
    assert len({clip.tobytes() for clip in spread}) == len(spread) == len(patches.steps) * 3 * 3


def test_interpolation_is_exact_for_a_plane_and_goes_round_the_globe():
    old, new = (Grid.regular(np.arange(-30 + d / 2, 30, d), np.arange(d / 2, 360, d)) for d in (10, 2.5))
    plane = interpolation(old, new).mean((2 * old.latitude + old.longitude)[None])[0]
    np.testing.assert_allclose(plane[2:-2, 2:-2], (2 * new.latitude + new.longitude)[2:-2, 2:-2])
    wave = interpolation(old, new).mean((np.sin(np.radians(old.longitude)) + 0 * old.latitude)[None])[0, 0]
    np.testing.assert_allclose(wave, np.sin(np.radians(new.longitude))[0], atol=0.005)
    finer = resizing(Grid("plain", (2, 3), km=(10, 10)), (5, 5), refines=True)
    np.testing.assert_allclose(finer.mean(np.array([[[0, 4, 8]] * 2]))[0], [[0, 1, 3, 5, 7, 8]] * 4)


def test_ssim_agrees_with_its_definition_window_by_window():
    rng = np.random.default_rng(0)
    real = rng.random((2, 1, 9, 10))
    made = real + 0.2 * rng.normal(size=real.shape)
    made[0, 0, 0, 0] = np.nan
    values = []
    for n, y, x in np.ndindex(2, 3, 4):
        a, b = (each[n, 0, y : y + 7, x : x + 7].ravel() for each in (made, real))
        (aa, ab), (_, bb) = np.cov(a, b)
        values.append(
            (2 * a.mean() * b.mean() + 1e-4)
            * (2 * ab + 9e-4)
            / (a.mean() ** 2 + b.mean() ** 2 + 1e-4)
            / (aa + bb + 9e-4)
        )
    found = structural_similarity(5 + 3 * made, 5 + 3 * real, np.array([5.0]), np.array([3.0]))
    assert found == pytest.approx(np.nanmean(values))
    assert peak_signal_to_noise(np.array([0.09]), np.array([3.0])) == pytest.approx(20)


def test_precision_and_recall_tell_lost_modes_from_invented_ones():
    rng = np.random.default_rng(0)
    one, both = rng.normal(size=(1500, 2)), rng.normal(size=(1500, 2)) + 50 * (np.arange(1500) % 2)[:, None]
    assert precision_and_recall(one, both) == pytest.approx((1, 0.5), abs=0.04)
    assert precision_and_recall(both, one) == pytest.approx((0.5, 1), abs=0.04)


def test_the_nearest_distance_is_that_of_a_search_by_hand_and_finds_a_copy():
    rng = np.random.default_rng(0)
    fields, patches = rng.normal(size=(3, 2, 9, 11)), rng.normal(size=(4, 2, 4, 5))
    patches[0] = fields[1, :, 3:7, 6:]
    windows = np.lib.stride_tricks.sliding_window_view(fields, (2, 4, 5), axis=(1, 2, 3)).reshape(-1, 40)
    expected = np.sqrt(np.square(patches.reshape(4, 1, 40) - windows).mean(axis=2).min(axis=1))
    np.testing.assert_allclose(nearest_distances(patches, fields), expected, atol=1e-6)


def test_random_features_notice_frames_out_of_order():
    rng = np.random.default_rng(0)
    first, second = gaussian_filter(rng.normal(size=(2, 64, 8, 1, 12, 12)), (0, 0, 2, 0, 1, 1)).astype("f4")
    ours, same, shuffled = (
        random_features(x)[0].mean(axis=0) for x in (first, second, second[:, [3, 0, 6, 2, 7, 1, 5, 4]])
    )
    assert np.linalg.norm(shuffled - ours) > 3 * np.linalg.norm(same - ours)


def test_codebook_scores_count_codes():
    assert codebook_scores(np.array([5, 5, 5, 0])) == pytest.approx({"code_usage": 0.75, "perplexity": 3})
