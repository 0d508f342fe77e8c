"""A coarse simulation on the observed grid, by place, and ensembles that match their error."""

import numpy as np
import pytest
import xarray as xr

import pipeline
from pipeline.errors import ConfigError
from pipeline.models.cyclegan.by_place.matching import patterns_of
from pipeline.models.cyclegan.by_place.redrawing import Patterns
from tests.helpers import build
from tests.regions import Region, fitted, rms

SHAPE = 8, 8
CONSISTENCY = {
    "epochs": 1,
    "steps_per_epoch": 150,
    "width": 16,
    "multipliers": "1,2",
    "lr": 5e-3,
    "warmup_steps": 5,
    "noise_level": 0.2,
}
TERRAIN = 6 * (np.indices(SHAPE).sum(axis=0) % 3 == 0)


def reanalysis(seed=0):
    """It has the observed weather at half the resolution, with an error of its own, and lacks the terrain."""
    region = Region(seed, 3, SHAPE)
    weather = 2 * region.weather(1, 2)
    obs = region.fields(tas=280 - 5 * region.winter - TERRAIN + weather + region.weather(1, 0.5))
    sim = region.fields(tas=283 - 3 * region.winter + weather + 0.7 * region.weather(1, 2))
    return sim.coarsen(lat=2, lon=2).mean(), obs


def downscaling(folder, family, sim, obs, **settings):
    if family == "cyclegan":
        return fitted(folder, sim, obs, family, grid="obs", **settings)
    for name, fields in (("sim", sim), ("obs", obs)):
        fields.to_netcdf(folder / f"{name}.nc")
    files = {"sim": folder / "sim.nc", "obs": folder / "obs.nc", "folder": folder / "runs"}
    return pipeline.load(build(pipeline.CalibrateConsistency(**files | CONSISTENCY | settings, threads=1)).model_path)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {
        name: downscaling(tmp_path_factory.mktemp(name), name, *reanalysis()) for name in ("cyclegan", "consistency")
    }


def spread_and_error(members, obs):
    return float(np.sqrt(members.var("member", ddof=1).mean() * 1.25)), rms(members.mean("member") - obs)


@pytest.mark.parametrize("family", ["cyclegan", "consistency"])
def test_the_members_of_a_reanalysis_differ_as_much_as_they_err_in_other_years(models, family):
    sim, obs = reanalysis(1)
    plain, redrawn = models[family].adjust(sim, members=4, true_spread=False), models[family].adjust(sim, members=4)
    (narrow, before), (spread, error) = (spread_and_error(each["tas"], obs["tas"]) for each in (plain, redrawn))
    assert narrow / before < 0.75 < 0.8 < spread / error < 1.2
    assert error < 1.75  # it would be 2.5 without any of the weather
    assert rms(redrawn["tas"].mean(("time", "member")) - obs["tas"].mean("time")) < 0.4  # the terrain is 6
    assert "redrawn" not in models[family].adjust(sim).attrs["sim2obs_methods"]
    assert "redrawn" in redrawn.attrs["sim2obs_methods"]
    assert "weather was redrawn" not in plain.attrs["sim2obs_methods"]
    with pytest.raises(ConfigError, match="true_spread has no effect"):
        models[family].adjust(obs, direction="obs2sim", true_spread=True)


def test_a_simulation_with_weather_of_its_own_cannot_be_matched(tmp_path):
    sim, obs = reanalysis(0)[0], reanalysis(1)[1]
    with pytest.raises(ConfigError, match="does not know its own error"):
        downscaling(tmp_path, "cyclegan", sim, obs).adjust(sim, true_spread=True)


def test_redrawing_keeps_covariances_and_the_analytic_share_of_each_pattern():
    rng, known = np.random.default_rng(0), np.ones((1, 3), dtype=bool)
    turn, spreads = np.linalg.qr(rng.normal(size=(3, 3)))[0], np.array([3.0, 1.0, 0.3])
    amplitudes = rng.normal(size=(20_000, 3)) * spreads
    scores = (amplitudes @ turn).reshape(-1, 1, 1, 3).astype("f4")
    found = patterns_of(scores[..., known], np.arange(len(scores)))
    patterns = Patterns(found.maps, found.memory, np.array([2.0], dtype="f4"))
    redrawn = (scores + patterns.change(scores, known, rng.normal(size=(len(scores), 3)))).reshape(-1, 3) @ turn.T
    np.testing.assert_allclose(np.cov(redrawn.T / spreads[:, None]), np.eye(3), atol=0.1)
    kept = [np.corrcoef(redrawn[:, i], amplitudes[:, i])[0, 1] for i in range(3)]
    np.testing.assert_allclose(kept, spreads / np.hypot(spreads, 2), atol=0.03)


def test_each_pattern_has_the_memory_of_its_amplitude():
    region = Region(0, 20, (1, 1))
    slow, quick = region.weather(2, 0), region.weather(0, 0)
    after = np.arange(1, len(slow) + 1).clip(max=len(slow) - 1)
    patterns = patterns_of(np.concatenate([slow + quick, slow - quick], axis=2), after)
    np.testing.assert_allclose(patterns.memory, [0, np.exp(-1 / 16)], atol=0.03)


def test_a_consistency_model_by_place_draws_whole_maps_with_their_terrain_and_season(models):
    model = models["consistency"]
    samples = model.sample(count=200)
    assert samples["tas"].dims == ("sample", "lat", "lon")
    assert np.corrcoef(samples["tas"].mean("sample").values.ravel(), -TERRAIN.ravel())[0, 1] > 0.97
    winter = np.cos(2 * np.pi * samples["day_of_year"] / 365)
    assert np.polyfit(winter, samples["tas"].mean(("lat", "lon")), 1)[0] == pytest.approx(-5, abs=0.7)
    assert model.sample(count=2, sample_size="4,12")["tas"].shape == (2, 4, 12)
    with pytest.raises(ConfigError, match="use the CycleGAN"):
        model.adjust(reanalysis()[1], direction="obs2sim")


def test_a_network_by_place_still_serves_a_simulation_without_dates(tmp_path, caplog):
    sim, obs = reanalysis()
    undated = sim.isel(time=slice(200)).drop_vars("time")
    model = downscaling(tmp_path, "consistency", undated, obs, steps_per_epoch=3)
    assert "this pair is pooled, because sim" in caplog.text
    adjusted = model.adjust(undated)
    assert isinstance(adjusted, xr.Dataset)
    assert abs(adjusted["tas"].mean() - obs["tas"].mean()) < 1.5 < abs(undated["tas"].mean() - obs["tas"].mean())
