"""Sample, in files and in Python."""

import numpy as np
import pytest
import xarray as xr
from PIL import Image

import pipeline
from pipeline import ConfigError, Evaluate, Sample, TrainConsistency, TrainTGAN
from pipeline.config.layers import PRESETS, file_layers
from pipeline.evaluation.records import read_record
from tests.arrays import write_netcdf
from tests.conformance import cf_problems
from tests.helpers import TINY_CONSISTENCY, TINY_TGAN, TRAINERS, build, run_cli
from tests.images import write_bars

OF_FILES = {key: value for key, value in TINY_CONSISTENCY.items() if not key.startswith(("scene", "variables"))}


@pytest.fixture(scope="module")
def bars(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bars")
    settings = {"obs": write_bars(folder / "images"), "folder": folder, "conditional": True, "family": "consistency"}
    return OF_FILES | settings | {"width": 8, "multipliers": "1,2", "steps_per_epoch": 100, "batch_size": 16}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return build(TrainTGAN(**TINY_TGAN, folder=tmp_path_factory.mktemp("clips"))).model_path


def test_conditional_samples_show_their_class(bars, tmp_path):
    task = build(Sample(**bars, count=60, classes="down,across", output_path=tmp_path / "bars.nc"))
    samples = xr.load_dataset(tmp_path / "bars.nc")
    assert samples["label"].values.tolist() == ["down", "across"] * 30
    assert 0 <= samples["gray"].min() < samples["gray"].max() <= 1
    column, row = samples["gray"][:, :, 4].mean("y"), samples["gray"][:, 3].mean("x")
    assert ((column > row) == (samples["label"] == "down")).mean() > 0.9
    xr.testing.assert_equal(pipeline.load(task.model_path).sample(count=60, classes=["down", "across"]), samples)


def test_a_sample_follows_from_its_number_the_seed_and_the_steps(bars):
    model = pipeline.load(build(TrainConsistency(set=bars)).model_path)
    first = model.sample(count=5)["gray"]
    xr.testing.assert_allclose(model.sample(count=2)["gray"], first[:2], atol=0.02)
    assert not any(
        model.sample(count=5, **change)["gray"].equals(first) for change in ({"noise_seed": 1}, {"mid_t": 0.8})
    )
    assert model.sample(count=1, sample_size="9,20")["gray"].shape == (1, 9, 20)
    with pytest.raises(ConfigError, match="Did you mean 'down'"):
        model.sample(classes="dwon")
    with pytest.raises(ConfigError, match="single fields"):
        model.sample(sample_length=3)


def test_a_model_of_observations_alone_is_scored_as_a_sampler(bars):
    one, two = (read_record(build(Evaluate(**bars, mid_t=steps)).evaluation_path) for steps in ((), 0.8))
    assert one["operation"] == "sample"
    assert one["scores"]["frechet_distance"] != two["scores"]["frechet_distance"]
    assert read_record(build(Evaluate(**bars, test_samples=6)).evaluation_path)["scores"]["samples"] == 6
    with pytest.raises(ConfigError, match="--decoding has no effect"):
        Evaluate(**bars, decoding="greedy")


def test_samples_of_whole_maps_have_their_grid_and_units(tmp_path):
    obs = write_netcdf(tmp_path / "obs.nc", {"tas": np.random.default_rng(0).normal(15, 1, (24, 6, 8))}, "degC")
    build(Sample(**OF_FILES, obs=obs, folder=tmp_path, output_path=tmp_path / "out.nc"))
    samples = xr.load_dataset(tmp_path / "out.nc")
    np.testing.assert_allclose(samples["lon"], np.arange(8))
    assert (samples["tas"].dims, samples["tas"].attrs["units"]) == (("sample", "lat", "lon"), "degC")
    assert 13 < samples["tas"].mean() < 17
    assert not cf_problems(tmp_path / "out.nc")


def test_clips_of_any_length_go_to_netcdf_and_to_an_animation(clips, tmp_path):
    result = run_cli("Sample", cwd=tmp_path, model=clips, output="long.nc", count=3, sample_length=30)
    assert result.returncode == 0, result.stderr
    assert "learned clips of 4 steps" in result.stderr
    long = xr.load_dataset(tmp_path / "long.nc", decode_timedelta=False)
    assert long["cwp"].shape == (3, 30, 8, 8)
    np.testing.assert_array_equal(long["step"], 3 * np.arange(30))
    np.testing.assert_allclose(long["cwp"], long["lwp"] + long["iwp"], atol=1e-3)
    np.testing.assert_allclose(pipeline.load(clips).sample(count=3)["lwp"], long["lwp"][:, :4], atol=0.01)
    assert not cf_problems(tmp_path / "long.nc")
    for name, frames in (("movie.gif", 6), ("strip.png", 1)):
        task = build(Sample(model=clips, output_path=tmp_path / name, count=2, sample_length=6))
        with Image.open(tmp_path / name) as image:
            assert image.n_frames == frames
    assert task.complete()
    assert not Sample(model=clips, output_path=tmp_path / name, count=2, sample_length=6, noise_seed=1).complete()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"output_path": None}, "needs --output"),
        ({"output_path": "out.csv"}, r"must end in \.nc or \.zarr or \.png or \.gif"),
        ({"output_path": "out.png", "count": 101}, "up to 100"),
        ({"classes": "a"}, "knows no classes"),
        ({"mid_t": 1}, "in one step"),
        ({"model": None, "family": "cyclegan"}, "Use ApplyModel"),
    ],
)
def test_bad_requests_are_named(clips, tmp_path, monkeypatch, settings, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match=message):
        build(Sample(**{"model": clips, "output_path": "out.nc"} | settings))
    assert not list(tmp_path.glob("*.*"))


@pytest.mark.parametrize("preset", sorted(path.stem for path in PRESETS.glob("*.yaml")))
def test_every_preset_describes_a_run(preset):
    values = file_layers(preset)[0].values
    task = TRAINERS[values.get("family", "cyclegan")](config=preset)
    resolved = task.resolved()
    assert all(resolved[key] == pytest.approx(float(values[key])) for key in {"lr", "epochs"} & values.keys())
    assert task.run_hash != TRAINERS[task.trains.name]().run_hash
