import numpy as np
import pytest
import torch
import xarray as xr
from scipy import signal, stats

from pipeline import DataError, TrainCycleGAN, load
from pipeline.datasets import source as sources
from pipeline.datasets.source import ArraySource, Fields, Timeline
from pipeline.datasets.store import WHOLE, Store
from pipeline.models.cyclegan import losses
from pipeline.models.cyclegan.batches import UnpairedBatches
from pipeline.models.cyclegan.config import CycleGANConfig
from pipeline.models.model_file import read_model
from pipeline.models.shared import tiles
from pipeline.models.shared.network_inputs import fill_missing
from pipeline.models.translation.noise import DatedNoise
from pipeline.models.translation.rendering import Renderer
from pipeline.training.recipe import Setup
from tests.arrays import rain, translate, write_netcdf
from tests.helpers import TINY, TINY_TRAINING, build


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return build(TrainCycleGAN(folder=tmp_path_factory.mktemp("work"), **TINY | {"lr": 0.02}))


@pytest.fixture(scope="module")
def translator(trained):
    return read_model(trained.model_path).translator


@pytest.fixture(scope="module")
def store(trained):
    with Store(trained.data.store_path) as opened:
        yield opened


@pytest.fixture
def scenes(store):
    return store.source("sim", "train").read(0, 24).values


def undated(values, **more):
    return ArraySource(values, Timeline.unknown(len(values)), **more)


def test_the_penalty_of_a_linear_critic_is_its_squared_weight_times_the_area():
    weights = torch.randn(2, 4, 4)
    penalty = losses.gradient_penalty(
        lambda x: (x * weights).sum(dim=(1, 2, 3)), torch.randn(5, 2, 4, 4), "zero_centred"
    )
    assert penalty.item() == pytest.approx(16 * weights.square().sum().item())


def test_block_error_sees_weather_and_not_texture():
    fields, checkers = torch.randn(3, 2, 8, 8), torch.tensor([[1.0, -1], [-1, 1]]).repeat(4, 4)
    assert losses.block_error(fields + checkers, fields).tolist() == pytest.approx([0, 0], abs=1e-10)
    assert losses.block_error(fields + 3, fields).tolist() == pytest.approx([9, 9])


def test_sliced_distance_of_a_shift_is_its_mean_squared_projection():
    torch.manual_seed(0)
    fields = torch.randn(4, 2, 8, 8)
    distances = [losses.sliced_wasserstein(fields + 2, fields, losses.draw_slices(fields)).item() for _ in range(40)]
    assert np.mean(distances) == pytest.approx(4 / 3, rel=0.1)  # a third of the features are values


def test_the_power_spectrum_is_numpys():
    fields = np.random.default_rng(0).normal(size=(5, 2, 8, 8))
    window = signal.windows.hann(10)[1:-1]
    anomaly = fields - fields.mean(axis=(2, 3), keepdims=True)
    expected = (np.abs(np.fft.rfft2(anomaly * np.outer(window, window))) ** 2).mean(axis=0)
    found = losses.power_spectrum(torch.tensor(fields), torch.ones(fields.shape))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("gain", [0.5, 2.0])
def test_the_spectrum_loss_is_the_log_ratio_and_pulls_toward_the_real_power(gain):
    real, mask = torch.randn(8, 2, 8, 8), torch.ones(8, 2, 8, 8)
    loss, scale = losses.SpectrumLoss(losses.power_spectrum(real, mask)), torch.tensor(gain, requires_grad=True)
    for _ in range(50):
        value = loss(real * scale, mask)
    value.backward()
    assert value.item() == pytest.approx(np.log(4), rel=1e-3)
    assert np.sign(scale.grad.item()) == np.sign(gain - 1)


def test_the_critic_sees_what_applying_would_write(store):
    transforms = store.transforms
    scores = torch.randn(4, 9, 16, 16, generator=torch.Generator().manual_seed(0), requires_grad=True)
    rendered = Renderer(transforms, "obs")(scores)
    written = transforms.physics.impose(transforms.marginals["obs"].from_scores(scores.detach().numpy()), "obs")
    assert np.mean(np.abs(rendered.detach().numpy() - transforms.scaling.apply(written)) < 0.03) > 0.99
    rendered.sum().backward()
    assert (scores.grad[:, transforms.physics.at("lwp")] != 0).all()  # also where there is no cloud


def test_translations_obey_the_cloud_physics(translator, scenes):
    adapted = translate(translator, undated(scenes))
    np.testing.assert_array_equal(adapted["cwp"], adapted["lwp"] + adapted["iwp"])
    np.testing.assert_array_equal(adapted["cerl"] > 0, adapted["lwp"] > 0)
    np.testing.assert_array_equal(adapted["ceri"] > 0, adapted["iwp"] > 0)
    np.testing.assert_array_equal(adapted["ptop"] == 1100, adapted["cwp"] == 0)
    assert 0 <= adapted["clt"].min() <= adapted["clt"].max() <= 1


@pytest.mark.parametrize(("direction", "origin", "goal"), [("sim2obs", "sim", "obs"), ("obs2sim", "obs", "sim")])
@pytest.mark.parametrize("split", ["train", WHOLE])
def test_calibration_restores_the_distributions(trained, store, direction, origin, goal, split):
    translator = read_model(trained.model_path, held_out=split == "train").translator
    wanted = store.source(goal, split).read(0, 32).values

    def worst(**settings):
        adapted = translate(translator, store.source(origin, split), direction=direction, **settings)
        pairs = ((adapted[name], wanted[:, store.schema.names.index(name)]) for name in ("lwp", "cerl", "tsurf"))
        return max(stats.ks_2samp(found.ravel(), real.ravel()).statistic for found, real in pairs)

    assert worst() < 0.01
    assert worst(calibrate=False) > 0.03


def test_a_warming_passes_through_the_network_and_leaves_the_clouds(translator, scenes):
    today = np.concatenate([scenes, scenes])
    warmer = today + 6 * (np.array(translator.schema.names) == "tsurf")[:, None, None]
    before, after = translate(translator, undated(today)), translate(translator, undated(warmer))
    assert np.mean(after["tsurf"] - before["tsurf"]) == pytest.approx(6, abs=0.01)
    assert np.abs(after["cwp"] - before["cwp"]).mean() < 0.01


def test_noise_follows_the_seed_and_the_member(translator, scenes):
    first = translate(translator, undated(scenes))["lwp"]
    np.testing.assert_array_equal(first, translate(translator, undated(scenes))["lwp"])
    assert not np.array_equal(first, translate(translator, undated(scenes), noise_seed=1)["lwp"])
    assert not np.array_equal(first, translate(translator, undated(scenes), member=1)["lwp"])


@pytest.mark.parametrize("memory", [0, 0.8])
def test_noise_memory_is_its_lag_correlation(memory):
    fields = Fields(np.zeros((60, 1, 1, 1)), None, np.zeros(60), 0)
    noise = DatedNoise(Timeline.unknown(60), (0,), memory).draw(fields, (500,))
    assert np.corrcoef(noise[1:].ravel(), noise[:-1].ravel())[0, 1] == pytest.approx(memory, abs=0.02)
    assert noise.std() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("periodic", [False, True])
def test_tiles_and_batches_change_nothing(translator, scenes, monkeypatch, periodic):
    odd = np.tile(scenes[:5], (1, 1, 3, 4))[..., :37, :53]
    odd[:, :, 10:14, 20:30] = np.nan
    whole = translate(translator, undated(odd, periodic=periodic), noise_memory=0.5)["tsurf"]
    monkeypatch.setattr(tiles, "TILE_SIDE", 7)
    monkeypatch.setattr(sources, "BATCH_VALUES", 1)
    tiled = translate(translator, undated(odd, periodic=periodic), noise_memory=0.5)["tsurf"]
    np.testing.assert_array_equal(np.isnan(whole), np.isnan(odd[:, 0]))
    np.testing.assert_allclose(tiled, whole, atol=2e-3)


def test_a_global_field_has_no_seam(tmp_path, scenes):
    quiet = build(TrainCycleGAN(folder=tmp_path, noise_channels=0, **TINY | {"lr": 0.02}))
    translator = read_model(quiet.model_path).translator

    def mismatch(periodic):
        plain = translate(translator, undated(scenes, periodic=periodic))["tsurf"]
        turned = translate(translator, undated(np.roll(scenes, 5, axis=3), periodic=periodic))["tsurf"]
        return np.abs(np.roll(plain, 5, axis=2) - turned).max()

    assert mismatch(periodic=True) < 2e-3 < 0.05 < mismatch(periodic=False)


def test_holes_take_the_nearest_value():
    row = np.array([[[1, np.nan, np.nan, 4]], [[np.nan] * 4]])
    np.testing.assert_array_equal(fill_missing(row), [[[1, 1, 4, 4]], [[0, 0, 0, 0]]])


@pytest.mark.parametrize("shape", [(3, 5), (20, 24)])
def test_small_and_holey_grids_train_and_both_domains_share_a_mask(tmp_path, shape):
    rng, files = np.random.default_rng(0), {}
    for domain, steps, holes in (("sim", 40, 0.1), ("obs", 12, 0.5)):
        values = 1 + rain(rng, 0, shape=(steps, *shape))
        values[rng.random(values.shape) < holes] = np.nan
        files[domain] = write_netcdf(tmp_path / f"{domain}.nc", {"pr": values}, "mm day-1")
    task = build(TrainCycleGAN(folder=tmp_path, threads=1, **files, **TINY_TRAINING))
    with Store(task.data.store_path) as store:
        batch = UnpairedBatches(CycleGANConfig(), Setup(store, torch.device("cpu"))).draw(rng, 32)
        held_out = store.source("sim", "test")
        adapted = translate(read_model(task.model_path).translator, held_out)["pr"]
        np.testing.assert_array_equal(np.isnan(adapted), np.isnan(held_out.read(0, held_out.shape[0]).values[:, 0]))
    assert 0 < batch.mask.mean() < 0.6
    assert torch.equal(batch.fields["sim"] == 0, batch.fields["obs"] == 0)
    assert torch.equal(batch.fields["sim"] != 0, batch.mask.bool())


def test_training_learns_a_dependence_that_quantile_mapping_cannot(tmp_path):
    rng = np.random.default_rng(0)
    a, b, c, d = rng.normal(size=(4, 40, 12, 12))
    sim = write_netcdf(tmp_path / "sim.nc", {"a": a, "b": b}, "m")
    obs = write_netcdf(tmp_path / "obs.nc", {"a": c, "b": 0.8 * c + 0.6 * d}, "m")
    short = TINY_TRAINING | {"steps_per_epoch": 60, "df_gen": 8, "df_disc": 8, "lr": 5e-3, "ema_decay": 0.9}
    task = build(TrainCycleGAN(folder=tmp_path, sim=sim, obs=obs, threads=1, **short))
    adapted = translate(read_model(task.model_path).translator, {"a": a, "b": b})
    assert np.corrcoef(adapted["a"].ravel(), adapted["b"].ravel())[0, 1] == pytest.approx(0.8, abs=0.15)
    assert np.corrcoef(adapted["a"].ravel(), a.ravel())[0, 1] > 0.7


@pytest.mark.parametrize("condition", ["latitude", "season"])
def test_a_condition_removes_a_bias_that_depends_on_it(tmp_path, condition):
    rng, latitude = np.random.default_rng(0), np.linspace(-40, 40, 12)
    pattern = {"latitude": latitude[:, None] / 40, "season": np.cos(2 * np.pi * np.arange(146) / 73)[:, None, None]}
    sim, obs = rng.normal(size=(2, 146, 12, 12))
    files = {
        domain: write_netcdf(tmp_path / f"{domain}.nc", {"h": values}, "m", latitude, step="5D")
        for domain, values in (("sim", sim), ("obs", obs + pattern[condition]))
    }
    short = TINY_TRAINING | {"steps_per_epoch": 50, "df_gen": 8, "df_disc": 8, "lr": 5e-3, "ema_decay": 0.9}
    task = build(TrainCycleGAN(folder=tmp_path, conditions=condition, by_place="no", threads=1, **files, **short))
    model, given = load(task.model_path), xr.load_dataset(files["sim"])
    adapted, wanted = model.adjust(given)["h"].values, np.broadcast_to(pattern[condition], sim.shape)
    assert np.polyfit(wanted.ravel(), adapted.ravel(), 1)[0] == pytest.approx(1, abs=0.3)
    with pytest.raises(DataError, match=f"takes {condition} as an input"):
        translate(read_model(task.model_path).translator, {"h": sim})
