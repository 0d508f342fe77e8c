"""TGAN's default generator, its Gaussian baseline, and the local tables of one domain."""

from itertools import islice

import numpy as np
import pytest
import torch
import xarray as xr

import pipeline
from pipeline import ConfigError, DataError, Report, Sample, TrainTGAN
from pipeline.evaluation.records import read_record
from pipeline.models.tgan.field.gaussian import GaussianField
from pipeline.models.tgan.field.generator import FieldGenerator
from pipeline.models.tgan.field.texture import SHIFTS, squared_differences
from tests.conformance import cf_problems
from tests.helpers import ROOT, TINY_FIELD, build
from tests.regions import Region, rms

BRIEF = {"family": "tgan", "epochs": 1, "steps_per_epoch": 2, "clip_length": 4, "df_gen": 8, "df_disc": 2, "threads": 1}


def correlation(one, other):
    return np.corrcoef(np.ravel(one), np.ravel(other))[0, 1]


def test_the_gaussian_field_has_the_correlations_of_what_it_was_fitted_to():
    region = Region(0, years=8, shape=(16, 20))
    first = region.weather(days=2, cells=1.5)
    clips = np.stack([first, 0.6 * first + 0.8 * region.weather(days=2, cells=1.5)], axis=1)[:2920].reshape(
        -1, 8, 2, 16, 20
    )
    frames = GaussianField.fit([clips]).frames(np.random.default_rng(0), 200, (slice(0, 16), slice(0, 20)), 0)
    made = np.stack(list(islice(frames, 6)), axis=1)
    np.testing.assert_allclose(made.std(axis=(0, 1, 2)), 1, atol=0.15)
    # White noise under a Gaussian filter of width s has the correlation exp(-d² / 4s²).
    for steps in (1, 2):
        assert correlation(made[:, steps:], made[:, :-steps]) == pytest.approx(np.exp(-(steps**2) / 16), abs=0.02)
    assert correlation(made[..., 2:], made[..., :-2]) == pytest.approx(np.exp(-4 / 9), abs=0.04)
    assert correlation(made[:, :, 0], made[:, :, 1]) == pytest.approx(0.6, abs=0.04)


def test_the_differences_of_a_plane_are_its_slopes_and_a_missing_cell_does_not_count():
    t, y, x = torch.meshgrid(*(torch.arange(n).float() for n in (5, 10, 10)), indexing="ij")
    mask = torch.ones(1, 5, 1, 10, 10)
    mask[..., 4, 4] = 0
    sums, counts = squared_differences((t + 2 * y + 3 * x)[None, :, None] * mask, mask)
    expected = [np.dot(shift, (1, 2, 3)) ** 2 for shift in SHIFTS]
    np.testing.assert_allclose(sums.sum(dim=(1, 2)) / counts.sum(dim=(1, 2)), expected)


TERRAIN = np.random.default_rng(9).normal(0, 4, (8, 10))
TERRAIN[0, 0] = np.nan


def month():
    """Hourly. The west has slow weather, and the east has quick weather and a daily cycle."""
    region = Region(0, years=1, shape=TERRAIN.shape, freq="h")
    is_east = region.east > 0.5
    weather = np.where(is_east, region.weather(days=0.7), region.weather(days=3))
    return region.fields(tas=280 + TERRAIN + weather + 5 * is_east * np.cos(2 * np.pi * region.hour / 24)).isel(
        time=slice(720)
    )


@pytest.fixture(scope="module")
def model():
    return pipeline.fit(None, month(), **BRIEF | {"steps_per_epoch": 150, "lr": 1e-2})


def anomalies(samples):
    cycle = 5 * (samples["lon"] > 4.5) * np.cos(2 * np.pi * (samples["hour"] + samples["step"]) / 24)
    return (samples["tas"] - cycle).values - 280 - TERRAIN


@pytest.mark.slow
@pytest.mark.parametrize("instead", [None, "gaussian"])
def test_one_month_keeps_its_terrain_its_sea_and_its_daily_cycle(model, instead):
    samples = model.sample(count=200, instead=instead)
    np.testing.assert_array_equal(samples["lat"], month()["lat"])
    np.testing.assert_array_equal(samples["tas"].isnull().any(("sample", "step")), np.isnan(TERRAIN))
    assert rms(anomalies(samples).mean(axis=(0, 1))) < 0.25
    assert rms(anomalies(samples)) == pytest.approx(1, abs=0.15)
    assert set(samples["day_of_year"].values) <= set(range(1, 31))


def test_the_generator_learns_where_the_weather_is_slow_and_the_gaussian_field_cannot(model):
    def contrast(**how):
        changes = np.diff(anomalies(model.sample(count=64, **how)), axis=1)
        return rms(changes[..., 6:]) / rms(changes[..., :4])

    assert contrast(instead="gaussian") < 1.2 < 1.8 < contrast()


def test_the_spectrum_of_a_spoilt_generator_is_mended(tmp_path, monkeypatch):
    def speckled(*arguments, forward=FieldGenerator.forward):
        scores = forward(*arguments)
        return scores + 0.35 * torch.randn(scores.shape, generator=speckles)

    speckles = torch.Generator().manual_seed(0)
    monkeypatch.setattr(FieldGenerator, "forward", speckled)
    region = Region(0, years=1, shape=(12, 16))
    real = region.fields(tas=280 + region.weather(days=0.5, cells=1))
    pipeline.fit(None, real, **BRIEF).save(tmp_path / "mended.pt")
    torch.save(torch.load(tmp_path / "mended.pt") | {"gains": None}, tmp_path / "spoilt.pt")
    drawn = (pipeline.load(tmp_path / f"{name}.pt").sample(count=64)["tas"].values for name in ("mended", "spoilt"))
    mended, spoilt = (abs(correlation(each[..., 1:], each[..., :-1]) - np.exp(-1 / 4)) for each in drawn)
    assert mended < 0.04 < spoilt


def test_a_longer_clip_starts_with_the_shorter_and_a_sample_does_not_depend_on_the_count(model):
    short, long = model.sample(count=2), model.sample(count=3, sample_length=9)
    np.testing.assert_allclose(long["tas"][:2, :4], short["tas"], atol=1e-3)


def test_rain_has_the_dry_days_of_its_place_and_season_and_the_file_conforms(tmp_path):
    region = Region(0, years=8, shape=(4, 6))
    region.fields(pr=region.rain(0.4 + 0.3 * region.winter * (2 * region.east - 1), 5)).to_netcdf(tmp_path / "rain.nc")
    given = {"obs": tmp_path / "rain.nc", "folder": tmp_path, "labels": "season", "conditional": True}
    build(Sample(**BRIEF, **given, classes="DJF", count=300, output_path=tmp_path / "winter.nc"))
    is_wet = (xr.load_dataset(tmp_path / "winter.nc")["pr"] > 0).mean(("sample", "step", "lat"))
    np.testing.assert_allclose(is_wet[[0, -1]], [0.13, 0.67], atol=0.08)
    assert not cf_problems(tmp_path / "winter.nc")


def test_data_without_places_are_pooled_or_refused_with_the_reason(caplog):
    caplog.set_level("INFO", "pipeline")
    days = month().isel(time=slice(240))
    assert "hour" not in pipeline.fit(None, days, **BRIEF).sample(count=1).coords
    assert "because obs has under 20 days" in caplog.text
    assert "hour" in pipeline.fit(None, days, **BRIEF, by_place="yes").sample(count=1).coords
    with pytest.raises(DataError, match="cannot be fitted by place, because obs"):
        pipeline.fit(None, days.drop_vars("time"), **BRIEF, by_place="yes")


def test_the_report_has_the_baseline_and_only_a_model_with_one_offers_it(tmp_path):
    report = build(Report(**TINY_FIELD, family="tgan", folder=tmp_path))
    assert np.isfinite(read_record(report.evaluation.evaluation_path)["estimates"]["gaussian"]["spectrum_distance"][0])
    assert "Gaussian field" in report.report_path.read_text()
    with pytest.raises(ConfigError, match="holds no Gaussian field"):
        pipeline.load(ROOT / "tests" / "released" / "0.1.0" / "tgan.pt").sample(instead="gaussian")


@pytest.mark.slow
def test_a_generator_that_lost_on_validation_data_offers_the_baseline(caplog):
    # Weather that drifts east by a cell an hour, as a Gaussian field of cosines cannot.
    region = Region(0, years=1, shape=TERRAIN.shape, freq="h")
    weather = np.stack([np.roll(frame, hour, axis=1) for hour, frame in enumerate(region.weather(days=2))])
    drifting = region.fields(tas=280 + weather).isel(time=slice(720))
    pipeline.fit(None, drifting, **BRIEF | {"steps_per_epoch": 80, "lr": 1e-2}).sample(count=1)
    assert "--instead" not in caplog.text
    pipeline.fit(None, month(), **BRIEF | {"steps_per_epoch": 16, "lr": 1}).sample(count=1)
    assert "give --instead gaussian" in caplog.text


@pytest.mark.parametrize(("given", "epochs"), [({}, 3), ({"epochs": 6}, 6), ({"architecture": "lstm"}, 6)], ids=str)
def test_all_tasks_mean_the_same_run(tmp_path, given, epochs):
    def models(task):
        return {task.model_path} if isinstance(task, TrainTGAN) else set().union(*map(models, task.deps()))

    (wanted,) = models(TrainTGAN(**given, folder=tmp_path))
    given = given | {"folder": tmp_path, "family": "tgan"}
    assert wanted.parent.name == f"epoch-{epochs:04}"
    assert models(Sample(**given, output_path=tmp_path / "a.nc")) == models(Report(**given)) == {wanted}
