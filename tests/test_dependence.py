"""The networks for data with places, and the noise that they are given."""

import csv
from functools import partial

import numpy as np
import pytest
import torch
import xarray as xr
from scipy import stats

import pipeline
from pipeline.datasets.source import ArraySource, Fields, Timeline
from pipeline.models.cyclegan.by_place import groups
from pipeline.models.cyclegan.by_place.area import OFFSETS, Area
from pipeline.models.cyclegan.by_place.dependence import CLOSEST, Weather, statistics
from pipeline.models.cyclegan.by_place.generator import Nodes, PlaceGenerator
from pipeline.models.cyclegan.by_place.inputs import SUMMARIES, Inputs
from pipeline.models.translation.noise import DatedNoise, blurred, residual_memory
from tests.regions import Region, fitted, train

SHAPE = 6, 12


def pair(years=4):
    """The model's weather is too smooth and too fickle. Its two ends, and its two variables, are unrelated."""
    a, b = Region(0, years, SHAPE), Region(1, years, SHAPE)
    sim = a.fields(tas=285 + a.weather(0.7, 1.5), pr=a.rain(0.7, 3, a.weather(0.5, 1.5)))
    seesaw = b.weather(1, 0)[:, :1, :1] * np.cos(np.pi * b.east)
    tas = 0.8 * b.weather(1, 1.2) + 0.4 * b.weather(1, 0) + 0.7 * seesaw
    return sim, b.fields(tas=283 + tas, pr=b.rain(0.5, 5, 0.5 * tas + 0.85 * b.weather(0.5, 1.5)))


def dependence(fields):
    tas, pr = (stats.zscore(stats.rankdata(fields[name].values, axis=0)) for name in ("tas", "pr"))
    return {
        "near": np.mean(tas[:, 1:] * tas[:, :-1]),
        "far": np.mean(tas[..., 1] * tas[..., -2]),
        "time": np.mean(tas[1:] * tas[:-1]),
        "variables": np.mean(tas * pr),
    }


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    sim, obs = pair()
    return (
        sim,
        obs,
        fitted(tmp_path_factory.mktemp("net"), sim, obs, "cyclegan", steps_per_epoch=1200, direction="obs2sim"),
    )


def test_all_four_kinds_of_dependence_are_learned_and_the_weather_is_kept(trained, tmp_path):
    sim, obs, model = trained
    adapted = model.adjust(sim)
    wanted, found, mapped = dependence(obs), dependence(adapted), dependence(fitted(tmp_path, sim, obs).adjust(sim))
    for kind in wanted:
        assert abs(found[kind] - wanted[kind]) < 0.5 * abs(mapped[kind] - wanted[kind]), kind
    assert np.corrcoef(adapted.tas.mean(["lat", "lon"]), sim.tas.mean(["lat", "lon"]))[0, 1] > 0.95


def test_the_way_back_is_learned_if_the_fit_asks_for_it(trained, tmp_path):
    sim, obs, model = trained
    wanted, given, found = dependence(sim), dependence(obs), dependence(model.adjust(obs, direction="obs2sim"))
    assert abs(found["variables"] - wanted["variables"]) < 0.5 * abs(given["variables"] - wanted["variables"])
    with pytest.raises(pipeline.ConfigError, match="Fit it again with --direction obs2sim"):
        fitted(tmp_path, sim, obs, "cyclegan").adjust(obs, direction="obs2sim")


def added_noise(model, given, **settings):
    first, second = (model.adjust(given, noise_seed=seed, keep_signal=False, **settings).tas.values for seed in (0, 1))
    return first - second


def test_added_noise_persists_as_observed_unless_a_memory_is_given(trained):
    sim, _, model = trained
    for memory, lag in ((None, np.exp(-1 / 4)), (0, 0), (0.4, 0.4)):  # the first is that of the Gaussian smoothing
        noise = added_noise(model, sim.isel(time=slice(300)), noise_memory=memory)
        assert np.corrcoef(noise[1:].ravel(), noise[:-1].ravel())[0, 1] == pytest.approx(lag, abs=0.08)


def test_a_date_has_its_noise_wherever_an_input_begins_and_each_simulation_has_its_own(trained):
    sim, _, model = trained
    given = sim.isel(time=slice(200))
    noise = added_noise(model, given)
    np.testing.assert_allclose(added_noise(model, given.isel(time=slice(100, None)))[2:], noise[102:], atol=2e-3)
    other = added_noise(model, given.assign_attrs(source_id="another model"))
    assert abs(np.corrcoef(noise.ravel(), other.ravel())[0, 1]) < 0.15


def test_the_members_of_an_ensemble_are_not_each_others_neighbours_in_time(trained):
    sim, _, model = trained
    first, second = sim.isel(time=slice(60)), sim.isel(time=slice(60, 120)).assign_coords(time=sim.time[:60])
    both = model.adjust(xr.concat([first, second], "member").assign_coords(member=[0, 1]), keep_signal=False)
    np.testing.assert_allclose(both.tas.isel(member=0), model.adjust(first, keep_signal=False).tas, atol=2e-3)


def test_calibration_has_an_effect(trained):
    sim, obs, model = trained
    outputs = (model.adjust(sim, calibrate=calibrate, keep_signal=False) for calibrate in (True, False))
    spreads = [float(each.tas.std("time").mean()) for each in outputs]
    errors = np.abs(np.array(spreads) / float(obs.tas.std("time").mean()) - 1)
    assert errors[0] < 0.02 < errors[1]


def test_a_large_map_is_trained_on_some_tiles_and_resumes_exactly(tmp_path, monkeypatch):
    for name, cells in {"MOST_CELLS": 48, "GROUP_CELLS": 24, "TILE": 12}.items():
        monkeypatch.setattr(groups, name, cells)
    sim, obs = pair(years=2)
    length = {"family": "cyclegan", "epochs": 2, "steps_per_epoch": 300}
    train(tmp_path / "paused", sim, obs, until_epoch=1, **length)
    straight, resumed = (fitted(tmp_path / name, sim, obs, **length).adjust(sim) for name in ("straight", "paused"))
    np.testing.assert_array_equal(resumed.to_dataarray(), straight.to_dataarray())
    given, found, wanted = (dependence(each)["variables"] for each in (sim, straight, obs))
    assert abs(found - wanted) < 0.5 * abs(given - wanted)  # the rest would cost too much of the weather


def test_interpolated_weights_get_the_same_gradient_each_time_on_several_threads(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    cells, randn = 2500, torch.randn
    generator = PlaceGenerator(Nodes(torch.randint(20, (cells, 4)), torch.rand(cells, 4), randn(cells, 4)), 2, 25, 3, 8)
    neighbours = randn(cells, 2, 4), torch.randint(cells, (cells, len(OFFSETS)))
    inputs = Inputs(torch.randperm(cells), randn(cells, 2, SUMMARIES, 4), *neighbours, randn(25, 2, 4), randn(3, 4))
    change = partial(generator, inputs, randn(cells, 6, 4))
    first, *others = (torch.autograd.grad(change().square().sum(), generator.own)[0] for _ in range(10))
    assert all(torch.equal(first, each) for each in others)


def test_a_stations_neighbours_are_the_near_ones_whose_weather_is_most_alike():
    rng = np.random.default_rng(0)
    along = rng.permutation(12)  # the order in the file says nothing
    points = np.stack([np.ones(12), along / 600, np.zeros(12)], axis=1)
    observed = 0.8 * rng.normal(size=(2000, 1, 2))[..., along % 2] + 0.6 * rng.normal(size=(2000, 1, 12))
    by_weather = Area.of_stations(np.ones((1, 12), bool), points, observed).neighbours
    assert (along[by_weather[:5]] % 2 == along % 2).all()
    by_distance = Area.of_stations(np.ones((1, 12), bool), points, np.full_like(observed, np.nan)).neighbours
    assert (np.abs(along[by_distance[0]] - along) == 1).all()


def test_no_cell_loses_its_weather_for_the_sake_of_the_dependence(tmp_path):
    """One observed cell goes against all others, which the simulation's cannot do without losing its weather."""
    a, b = Region(0, 4, (2, 3)), Region(1, 4, (2, 3))
    sim, obs = (each.weather(0.5, 0)[:, :1, :1] + 0.3 * each.weather(0.5, 0) for each in (a, b))
    obs[:, 0, 0] *= -1
    sim, obs = a.fields(tas=280 + sim), b.fields(tas=280 + obs)
    adjusted = fitted(tmp_path, sim, obs, "cyclegan", steps_per_epoch=800, lr=1e-2).adjust(sim)
    assert 0.75 < xr.corr(adjusted.tas, sim.tas, "time").min() < 0.9


def test_a_network_that_does_not_beat_the_tables_is_turned_off_and_the_summary_says_so(tmp_path):
    sim, obs = (each[["tas"]].isel(lat=slice(2), lon=slice(2)) for each in pair(years=2))
    model = fitted(tmp_path, sim, obs, "cyclegan", lr=1e-9, noise_channels=0)
    assert "The network is off for tas" in model.adjust(sim).attrs["sim2obs_methods"]


def test_monthly_means_get_the_observed_spread_and_the_trend_stays_the_simulations(tmp_path):
    a, b = Region(0, 24, (2, 2)), Region(1, 24, (2, 2))
    warming = np.linspace(0, 3, len(weather := a.weather(0.8, 0)))[:, None, None]
    sim = a.fields(tas=280 + weather + 0.2 * a.weather(20, 0) + warming)
    obs = b.fields(tas=280 + b.weather(0.8, 0) + 0.45 * b.weather(20, 0) + warming)

    def slope_and_spread(fields):
        means = fields.tas.coarsen(time=30, boundary="trim").mean().values.reshape(-1, 4)
        slope, start = np.polyfit(times := np.linspace(0, 1, len(means)), means, 1)
        return slope.mean(), (means - start - slope * times[:, None]).std()

    slope, spread = slope_and_spread(fitted(tmp_path, sim, obs, "cyclegan", steps_per_epoch=400).adjust(sim))
    assert slope == pytest.approx(slope_and_spread(sim)[0], abs=0.1)
    assert spread == pytest.approx(slope_and_spread(obs)[1], rel=0.1)
    assert slope_and_spread(sim)[1] < 0.75 * slope_and_spread(obs)[1]


CHANGES = {
    "seed": 1,
    "epochs": 2,
    "steps_per_epoch": -1,
    "batch_size": 1,
    "decay_start": 0.9,
    "ema_decay": 0.1,
    "clip_norm": 1e-9,
    "df_gen": 5,
    "noise_channels": 0,
    "lr": 1e-2,
    "identity_lambda": 5,
    "identity_weights": {"tas": 50},
    "spectrum_lambda": 0,
    "dependence_lambda": 0,
    "dependence_space": 50,
    "dependence_time": 50,
    "dependence_variables": 50,
    "smooth_days": 7,
    "precision": "bf16",
    "beta1": 0.9,
    "beta2": 0.1,
    "clr": True,
}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder, (sim, obs) = (
        tmp_path_factory.mktemp("settings"),
        (d.isel(lat=slice(3), lon=slice(3)) for d in pair(years=2)),
    )

    def output(**settings):
        model = fitted(folder, sim, obs, "cyclegan", **{"steps_per_epoch": 160} | settings)
        return model.adjust(sim.isel(time=slice(40))).tas.values

    return output, output(), folder


@pytest.mark.parametrize("name", CHANGES)
def test_every_setting_changes_the_result_by_more_than_rounding(small, name):
    output, base, _ = small
    assert np.abs(output(**{name: CHANGES[name]}) - base).max() > 1e-3


def test_settings_of_the_pooled_recipe_are_named_or_lead_to_it(small, caplog):
    output, base, _ = small
    np.testing.assert_array_equal(output(patch_size=8), base)
    assert "By place, these have no effect: patch_size" in caplog.text
    assert np.abs(output(generator="separable") - base).max() > 0.1
    with pytest.raises(pipeline.ConfigError, match="generator can only be trained on pooled patches"):
        output(generator="separable", by_place="yes")


def test_patience_watches_the_dependence_in_the_validation_years(tmp_path):
    task = train(tmp_path, *pair(years=5), "cyclegan", patience=3, epochs=3, steps_per_epoch=80)
    with task.run_folder.history.open() as file:
        scores = [float(row["validation_score"]) for row in csv.DictReader(file)]
    assert scores[0] < scores[-1] < 0


def test_the_statistics_are_rank_correlations_with_dry_steps_tied():
    rng = np.random.default_rng(0)
    scores = rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 40_000).T.astype("f4")
    series, pairs = torch.from_numpy(scores)[None], torch.tensor([[1, 1], [0, 1]])
    found = statistics(Weather.of(series, torch.full_like(series, 0.3), series), pairs, torch.ones(40_000, dtype=bool))
    expected = stats.spearmanr(*np.maximum(scores, 0.3)).statistic
    assert found["space"][0, 0, 1].tanh().item() / CLOSEST == pytest.approx(expected, abs=0.005)
    assert found["lags"].abs().max() < 0.02


@pytest.mark.parametrize("seed", range(5))
def test_dated_noise_is_the_same_in_any_batches(seed):
    rng = np.random.default_rng(seed)
    days = np.sort(rng.choice(90, 60, replace=False)).astype("f8")

    def drawn(starts):
        noise = DatedNoise(Timeline(days, days / 365), (seed,), np.array([0.0, 0.8]))
        pieces = zip(starts, [*starts[1:], len(days)], strict=True)
        return np.concatenate([noise.draw(Fields(np.zeros(b - a), None, days[a:b], a), (2, 300)) for a, b in pieces])

    whole, cuts = drawn([0]), sorted(rng.choice(np.arange(1, 60), 4, replace=False))
    np.testing.assert_allclose(drawn(cuts), whole[cuts[0] :], atol=1e-4)
    assert whole.std() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("periodic", [False, True])
def test_blurred_noise_is_standard_at_the_edges_too(periodic):
    noise = blurred(np.random.default_rng(0).standard_normal((20_000, 3, 7), dtype="f4"), 2, periodic)
    np.testing.assert_allclose(noise.std(axis=0), 1, atol=0.03)


def test_the_residual_memory_ignores_terrain_and_large_scales():
    region = Region(0, 2, (12, 12))
    fine = region.weather(0.8, 0)
    values = fine + 5 * region.rng.normal(size=(12, 12)) + region.weather(10, 0)[:, :1, :1]
    days = np.arange(len(values), dtype="f8")
    (found,) = residual_memory(ArraySource(values[:, None], Timeline(days, days % 365 / 365)))
    assert found == pytest.approx(np.mean(fine[1:] * fine[:-1]), abs=0.02)
