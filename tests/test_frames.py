"""The frame model, and FillGaps."""

import numpy as np
import pytest
import torch
import xarray as xr
from torch.nn import functional

import pipeline
from pipeline import ConfigError, DataError, FillGaps, Report, TrainFrameModel, TrainSupervised, TrainVQGAN
from pipeline.config.generation import FillingConfig
from pipeline.datasets.store import Store
from pipeline.evaluation.records import read_record
from pipeline.models.frames.config import FrameConfig
from pipeline.models.frames.tokens.filler import choose
from pipeline.models.frames.tokens.recipe import TokenRecipe
from pipeline.models.frames.tokens.transformer import FrameTransformer, next_frame_logits
from pipeline.models.shared.one_domain import ClipBatch
from pipeline.training.randomness import seeded
from pipeline.training.recipe import Setup
from pipeline.training.schedules import rise_and_cosine
from pipeline.training.stepper import Stepper
from pipeline.training.trainer import ALONE
from tests.conformance import cf_problems, nco
from tests.helpers import TINY_CLIPS, TINY_FRAMES, build, run_cli

SIDE = 7


def shifting(count):
    """Clips of four rows of different tokens, which move one cell per frame to the left or to the right."""
    first, direction = torch.rand(count, 8).argsort(dim=1)[:, :SIDE], 2 * torch.randint(2, (count, 1, 1)) - 1
    cells = (torch.arange(SIDE) + direction * torch.arange(4)[:, None]) % SIDE
    return first[:, None].expand(-1, 4, -1).gather(2, cells)[:, :, None]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["concat", "token_type_ids", "own_embeddings"])
def test_it_learns_a_motion_that_only_the_last_frame_tells(method):
    torch.manual_seed(0)
    config = FrameConfig(
        architecture="tokens", clip_length=4, width=48, blocks=2, remaining_frames=method, locality=False
    )
    network, steps = FrameTransformer(config, torch.randn(8, 6), (1, SIDE)), 800
    optimizer = torch.optim.Adam(network.parameters(), betas=(0.9, 0.99), fused=True)
    for step in range(steps):
        clips = shifting(16)
        optimizer.param_groups[0]["lr"] = rise_and_cosine(step, steps, 5e-4, 5e-3, 0.15)
        optimizer.zero_grad()
        functional.cross_entropy(next_frame_logits(network, clips).flatten(0, 3), clips[:, 1:-1].flatten()).backward()
        optimizer.step()

    def accuracy(clips):
        return (
            (next_frame_logits(network, clips, lambda logits: logits.argmax(-1)).argmax(-1) == clips[:, 1:-1])
            .float()
            .mean()
        )

    held_out = shifting(500)
    assert accuracy(held_out) > 0.95
    held_out[:, -1] = held_out[:, -1].roll(1, 0)
    assert accuracy(held_out) < 0.65


def test_the_rate_rises_and_then_follows_half_a_cosine():
    rates = [rise_and_cosine(step, 200, 1, 5, 0.15) for step in (0, 15, 30, 115, 200)]
    assert rates == pytest.approx([1, 3, 5, 2.5, 0])


def test_decodings_draw_from_the_right_distribution():
    chances, table, rng = torch.tensor([0.5, 0.3, 0.15, 0.05]), torch.eye(4), np.random.default_rng(0)

    def shares(**settings):
        embedded, tokens = choose(chances.log().expand(20_000, -1), table, FillingConfig(**settings), rng)
        found = np.bincount(tokens.flatten(), minlength=4) / tokens.numel()
        np.testing.assert_allclose(embedded.mean(dim=0), found, atol=0.01)
        return found

    np.testing.assert_array_equal(shares(decoding="greedy"), [1, 0, 0, 0])
    np.testing.assert_allclose(shares(), chances, atol=0.002)
    np.testing.assert_allclose(shares(decoding="top_k"), chances, atol=0.015)
    np.testing.assert_allclose(shares(decoding="top_k", top_k=2, temperature=0.5), [25 / 34, 9 / 34, 0, 0], atol=0.015)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return TINY_FRAMES | {"folder": tmp_path_factory.mktemp("work")}


@pytest.fixture(scope="module")
def trained(tiny):
    return build(TrainFrameModel(**tiny))


def test_each_clip_and_the_perceptual_term_change_the_gradient_and_accumulating_does_not(tiny, trained):
    features = build(TrainSupervised(**TINY_CLIPS, folder=tiny["folder"])).model_path

    def gradient(changed_clip=None, **settings):
        config = trained.training.model_copy(update=settings)
        with Store(trained.data.store_path) as store, seeded(0, 0) as rng:
            recipe = TokenRecipe(
                config, Setup(store, torch.device("cpu"), prerequisite=trained.prerequisite.model_path)
            )
            batch = recipe.batches.draw(rng, 4)
        values = batch.values.where((torch.arange(4) != changed_clip).view(-1, 1, 1, 1, 1), -batch.values)
        recipe.batches.draw = lambda *_: ClipBatch(values, batch.mask, batch.classes)
        Stepper(recipe, config, ALONE).step(0)
        return torch.cat([parameter.grad.flatten() for parameter in recipe.network.parameters()])

    whole, perceptual = gradient(-1), gradient(-1, perceptual_lambda=10)
    others = [*map(gradient, range(4)), perceptual, gradient(-1, perceptual_lambda=10, feature_model=features)]
    assert all((other - whole).norm() > 1e-4 * whole.norm() for other in others)
    assert not torch.equal(*others[-2:])
    torch.testing.assert_close(gradient(-1, micro_batch=1), whole)
    torch.testing.assert_close(gradient(-1, micro_batch=2, perceptual_lambda=10), perceptual)


def test_it_requires_the_vqgan_that_train_vqgan_makes():
    assert (
        TrainFrameModel(architecture="tokens", epochs=2, lr=1e-4, seed=3).prerequisite.run_folder
        == TrainVQGAN(epochs=2).run_folder
    )
    assert (
        TrainFrameModel(set="architecture=tokens vqgan.codes=64").prerequisite.run_folder
        == TrainVQGAN(codes=64).run_folder
    )


def test_a_model_file_stands_in_for_the_vqgan(tiny, trained):
    given = build(TrainFrameModel(**tiny, vqgan_model=trained.prerequisite.model_path))
    assert given.prerequisite is None
    torch.testing.assert_close(*(torch.load(task.model_path)["transformer"] for task in (given, trained)))
    with pytest.raises(ConfigError, match="it learned cwp, lwp, iwp of obs"):
        build(TrainFrameModel(**tiny | {"variables": "lwp"}, vqgan_model=trained.prerequisite.model_path))
    with pytest.raises(ConfigError, match="this is a frames model"):
        build(TrainFrameModel(**tiny, vqgan_model=trained.model_path))


def test_the_report_sets_it_beside_a_blend_and_persistence(tiny, trained):
    report = build(Report(**tiny, family="frames", draws=2))
    estimates = read_record(report.evaluation.evaluation_path)["estimates"]
    with Store(trained.data.store_path) as store:
        episode = store.source("obs", "test").read(0, 8).values
    clips = np.stack([episode[first : first + 5] for first in range(4)])
    spread = clips[:, 1:-1].std(axis=(0, 1, 3, 4))
    for series, guess in (("blend", clips[:, [0, 4]].mean(axis=1)), ("persistence", clips[:, 0])):
        expected = (np.sqrt(np.square(guess - clips[:, 2]).mean(axis=(0, 2, 3))) / spread).mean()
        assert (
            estimates[series]["lead_rmse/2"][0] == estimates[series]["middle_rmse"][0] == pytest.approx(expected, 1e-4)
        )
    for key in ("psnr", "ssim", "frechet_distance", "kid", "jsd_distance", "lag_correlation", "nearest_training_clip"):
        assert np.isfinite(estimates["model"][key][0])
    assert "data:image/gif" in report.report_path.read_text()


def series(steps, calendar="standard", dtype="f4"):
    """Some of 16 three-hourly steps. North is first, and the units are not the model's."""
    lwp, iwp = np.random.default_rng(0).gamma(1, 0.05, (2, 16, 10, 13)).astype(dtype)
    lwp[:, 0, 0] = np.nan
    time = xr.date_range("2001-02-28", periods=16, freq="3h", calendar=calendar, use_cftime=calendar != "standard")
    coords = {
        "time": time,
        "lat": ("lat", np.arange(10.0)[::-1], {"units": "degrees_north"}),
        "lon": ("lon", np.arange(13.0), {"units": "degrees_east"}),
    }
    fields = {"cwp": lwp + iwp, "lwp": lwp, "iwp": iwp}
    return xr.Dataset({n: (("time", "lat", "lon"), v, {"units": "kg m-2"}) for n, v in fields.items()}, coords).isel(
        time=steps
    )


@pytest.mark.parametrize(("calendar", "dtype"), [("standard", "f4"), ("360_day", "f8")])
def test_a_file_with_gaps_comes_out_complete_and_flagged(trained, tmp_path, calendar, dtype):
    given = series([0, 1, 4, 5, 6, 7, 11, 15], calendar, dtype)
    given = given.where(given["time"] != given["time"][3])  # a step that is there, but empty
    given.coords["orbit"] = "time", np.arange(8), {"long_name": "orbit"}
    given.to_netcdf(tmp_path / "gaps.nc")
    result = run_cli(
        "FillGaps", cwd=tmp_path, model=trained.model_path, input="gaps.nc", output="full.nc", draws=2, threads=1
    )
    assert result.returncode == 0, result.stderr
    assert "Filling 9 steps in 4 gaps" in result.stderr
    full, kept = xr.load_dataset(tmp_path / "full.nc"), [0, 1, 4, 6, 7, 11, 15]
    np.testing.assert_array_equal(full["time"], series(slice(None), calendar)["time"])
    np.testing.assert_array_equal(np.flatnonzero(full["filled"] == 0), kept)
    assert set(full["filled"].values) == {0, 1}
    for name in ("cwp", "lwp", "iwp"):
        np.testing.assert_array_equal(full[name][kept], given[name].drop_isel(time=3), strict=True)
        np.testing.assert_array_equal(full[name].isnull(), np.broadcast_to(given[name][0].isnull(), (16, 10, 13)))
    assert full["cwp"].attrs["units"] == "kg m-2"
    assert 0.001 < full["cwp"][2].mean() < 1
    np.testing.assert_allclose(full["cwp"], full["lwp"] + full["iwp"], atol=1e-6)
    assert not cf_problems(tmp_path / "full.nc")
    nco("ncra", tmp_path / "full.nc", tmp_path / "mean.nc")
    in_memory = pipeline.load(trained.model_path).fill_gaps(given, draws=2)
    xr.testing.assert_equal(in_memory[list(full.data_vars)], full)


def test_long_gaps_and_empty_ends_stay_missing_unless_asked(trained, caplog):
    model, given = pipeline.load(trained.model_path), series([0, 1, 2, 8, 10])
    given = given.where(given["time"] > given["time"][0])
    full = model.fill_gaps(given, decoding="greedy")
    assert full["filled"].values.tolist() == [2, 0, 0, 2, 2, 2, 2, 2, 0, 1, 0]
    assert full["iwp"].isnull().all(("lat", "lon")).values.tolist() == (full["filled"] == 2).values.tolist()
    assert "6 steps stay missing" in caplog.text
    assert model.fill_gaps(given, decoding="greedy", longest_gap=5)["iwp"][1:].notnull().all()


def test_a_coarser_series_is_refined_with_its_bounds_and_members_differ(trained, tmp_path):
    given = series([8, 4, 0]).assign_coords(
        time=("time", [24, 12, 0], {"units": "hours since 2001-01-01", "bounds": "edges"})
    )
    given["edges"] = ("time", "two"), given["time"].values[:, None] + [-1, 1]
    given.to_netcdf(tmp_path / "coarse.nc")
    files = {"model": trained.model_path, "input_path": tmp_path / "coarse.nc", "output_path": tmp_path / "fine.nc"}
    build(FillGaps(**files, decoding="top_k", members=2))
    fine = xr.load_dataset(tmp_path / "fine.nc", decode_times=False)
    np.testing.assert_array_equal(fine["edges"], np.arange(0, 25, 3)[:, None] + [-1, 1])
    np.testing.assert_array_equal(fine["iwp"][0, 1], given["iwp"][2])
    differs = (fine["iwp"].diff("member") != 0).any(("member", "lat", "lon"))
    np.testing.assert_array_equal(differs, fine["filled"])
    build(FillGaps(**files, decoding="greedy", time_step="6h"))
    assert xr.load_dataset(tmp_path / "fine.nc").sizes["time"] == 5


def test_what_cannot_be_filled_is_refused(trained, tmp_path):
    model = pipeline.load(trained.model_path)
    with pytest.raises(DataError, match="a step of 3 h, which steps of 2 h do not fit"):
        model.fill_gaps(series([0, 1, 3]), time_step="2h")
    with pytest.raises(DataError, match="one member"):
        model.fill_gaps(series([0, 2]).expand_dims(realization=2))
    with pytest.raises(ConfigError, match="Members would all be the same"):
        model.fill_gaps(series([0, 2]), members=2)
    with pytest.raises(DataError, match="vqgan model does not fill gaps"):
        pipeline.load(trained.prerequisite.model_path).fill_gaps(series([0, 2]))
    series([0, 2]).to_netcdf(tmp_path / "in.nc")
    with pytest.raises(ConfigError, match=r"must end in \.nc or \.zarr\."):
        FillGaps(model=trained.model_path, input_path=tmp_path / "in.nc", output_path=tmp_path / "folder")
