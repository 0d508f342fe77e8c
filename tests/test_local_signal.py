"""The climate signal by cell, season and quantile."""

import numpy as np
import pytest
import xarray as xr
from scipy.special import ndtr

import pipeline
from pipeline.datasets import source as sources
from pipeline.models.translation.local.climate import Periods
from tests.helpers import build
from tests.regions import Region, fitted, rms, train


@pytest.fixture(scope="module", params=["quantile", "cyclegan"])
def case(request, tmp_path_factory):
    """The model is too variable and too wet, so a plain quantile map would shrink any change."""
    a, b = Region(0), Region(1)
    sim = a.fields(tas=285 - 5 * a.winter + 4 * a.weather(), pr=a.rain(0.7, 4))
    obs = b.fields(tas=283 - 8 * b.winter + 2 * b.weather(), pr=b.rain(0.4, 4 - b.winter))
    task = train(tmp_path_factory.mktemp("signal"), sim, obs, request.param)
    model = pipeline.load(task.model_path)
    return a, sim, model, model.adjust(sim)


def by_season(field, statistic=np.mean):
    return np.stack([statistic(group.values.astype("f8"), axis=0) for _, group in field.groupby("time.season")])


def test_the_change_of_the_mean_is_kept_in_every_cell_and_season(case):
    _, sim, model, past = case
    new = Region(5)
    future = new.fields(
        tas=288 - 3 * new.winter + 6 * new.east + 4 * new.weather(), pr=new.rain(0.7, 4 + new.winter + new.east)
    )
    adapted = model.adjust(future)
    wanted, found = (by_season(after.tas) - by_season(before.tas) for before, after in ((sim, future), (past, adapted)))
    assert rms(found - wanted) < 0.15
    assert rms(found.mean(axis=0) - wanted.mean(axis=0)) < 0.01
    wanted, found = (by_season(after.pr) / by_season(before.pr) for before, after in ((sim, future), (past, adapted)))
    assert rms(found / wanted - 1) < 0.05
    assert (
        rms(adapted.pr.mean("time") / past.pr.mean("time") / (future.pr.mean("time") / sim.pr.mean("time")) - 1) < 0.01
    )


def test_the_change_of_the_extremes_is_kept(case):
    a, sim, model, past = case
    usual = 285 - 5 * a.winter
    future = a.fields(tas=usual + 2 + 1.3 * (sim.tas.values - usual), pr=sim.pr.values**1.15)
    adapted = model.adjust(future)

    def high(fields, name):
        return np.quantile(fields[name].values - (usual if name == "tas" else 0), 0.99, axis=0).mean()

    by_season_high = [
        by_season(each.tas, lambda x, axis: np.quantile(x, 0.99, axis)).mean() for each in (sim, future, past, adapted)
    ]
    assert by_season_high[3] - by_season_high[2] == pytest.approx(by_season_high[1] - by_season_high[0], abs=0.35)
    assert by_season_high[1] - by_season_high[0] > 4.5  # of which the mean has 2
    growth = high(future, "pr") / high(sim, "pr")
    assert high(adapted, "pr") / high(past, "pr") == pytest.approx(growth, rel=0.07)
    assert growth > 1.12 * float(future.pr.mean() / sim.pr.mean())


def test_without_the_signal_a_warming_shrinks_with_the_spread(case):
    _, sim, model, _ = case
    warmer = sim.assign(tas=sim.tas.copy(data=sim.tas.values + 2))
    before, after = (model.adjust(each, keep_signal=False).tas.mean().item() for each in (sim, warmer))
    assert after - before == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(("years", "kept"), [(4, 1.0), (100, 0.5)])
def test_a_swing_within_an_input_is_kept_if_it_is_slower_than_signal_years(case, years, kept):
    long = Region(3, years=40, start=2050)
    swing = 4 * np.cos(np.linspace(0, 2 * np.pi, len(long.time)))[:, None, None]
    future = long.fields(tas=285 - 5 * long.winter + swing + 4 * long.weather(), pr=long.rain(0.7, 4))
    given, found = ((d.tas * swing).astype("f8").mean() for d in (future, case[2].adjust(future, signal_years=years)))
    assert float(found / given) == pytest.approx(kept, abs=0.15)


def test_files_and_batches_change_nothing(case, tmp_path, monkeypatch):
    _, sim, model, _ = case
    future = sim.isel(time=slice(8 * 365 + 2))
    whole = model.adjust(future, signal_years=3)
    (tmp_path / "in").mkdir()
    for year, piece in future.groupby("time.year"):
        piece.to_netcdf(tmp_path / "in" / f"{year}.nc")
    monkeypatch.setattr(sources, "BATCH_VALUES", 60 * 97)
    paths = {"input_path": tmp_path / "in", "output_path": tmp_path / "out", "folder": tmp_path / "runs"}
    build(pipeline.ApplyModel(model=model.path, signal_years=3, threads=1, **paths))
    pieces = xr.concat([xr.load_dataset(path) for path in sorted((tmp_path / "out").glob("*.nc"))], "time")
    for name in ("tas", "pr"):
        np.testing.assert_allclose(pieces[name], whole[name], atol=2e-3)


@pytest.mark.parametrize("seed", range(20))
def test_every_step_has_periods_whose_weights_add_up_to_one(seed):
    rng = np.random.default_rng(seed)
    years = 1850 + np.cumsum(rng.choice([0, 1, 3, 40], rng.integers(1, 200), p=[0.3, 0.6, 0.09, 0.01]))
    periods = Periods.of(years, length := rng.uniform(0.3, 40))
    np.testing.assert_allclose(periods.shares[years - years[0]].sum(axis=1), 1, atol=1e-6)
    assert (periods.windows >= (periods.shares.T > 0)).all()
    assert all(np.ptp(np.flatnonzero(window)) <= length + 1 for window in periods.windows)


@pytest.mark.parametrize("drizzle", [0.0, 0.5])
def test_a_dry_season_stays_dry_unless_the_simulation_wets_it(tmp_path, drizzle):
    def climate(region, dry_chance, dry_mean):
        is_dry = region.winter > 0.4
        return region.fields(pr=region.rain(np.where(is_dry, dry_chance, 0.5), np.where(is_dry, dry_mean, 6)))

    model = fitted(tmp_path, climate(Region(0), drizzle, 1), climate(Region(1), 0, 0))

    def in_january(fields):
        return fields.pr.sel(time=fields.time.dt.month == 1)

    assert (in_january(model.adjust(climate(Region(2), drizzle, 1))) > 0.1).mean() < 0.002
    assert in_january(model.adjust(climate(Region(2), 0.5, 4))).mean() == pytest.approx(2 - drizzle, rel=0.2)


def test_humidity_keeps_its_change_as_far_as_there_is_room(tmp_path):
    a, b = Region(0), Region(1)
    drawn = a.weather()
    sim, obs = a.fields(hurs=100 * ndtr(0.6 + 0.5 * drawn)), b.fields(hurs=100 * ndtr(1.4 + 0.6 * b.weather()))
    model = fitted(tmp_path, sim, obs)
    for shift, share in ((-0.3, 1), (0.3, float((100 - obs.hurs.mean()) / (100 - sim.hurs.mean())))):
        future = a.fields(hurs=100 * ndtr(0.6 + shift + 0.5 * drawn))
        adapted = model.adjust(future).hurs
        assert float(adapted.mean() - obs.hurs.mean()) == pytest.approx(
            share * float((future - sim).hurs.mean()), abs=0.1
        )
        assert adapted.max() <= 100
        assert (adapted == 100).mean() < 0.002
