"""A transient run: the years that the bias is measured in, its trend, its parts, and what was never observed."""

import logging
import re

import numpy as np
import pytest
import xarray as xr

import pipeline
from pipeline.cli import main
from pipeline.datasets.io.times import Times
from pipeline.models.model_file import read_model
from pipeline.models.translation.local.admission import coverage
from tests.helpers import build
from tests.regions import SMALL, Region, fitted, rms, train

BOTH = pytest.mark.parametrize("family", ["quantile", "cyclegan"])


def year_of(region):
    return np.asarray(region.time.year + (region.time.dayofyear - 1) / 365)[:, None, None]


def warming(region):
    """0.2 K a decade until 2000, and 0.8 K a decade by 2100."""
    since = year_of(region) - 2000
    return 0.02 * since + 0.0003 * np.maximum(since, 0) ** 2


def simulated(region):
    return region.fields(tas=285 - 8 * region.winter + warming(region) + 1.5 * region.weather(), pr=region.rain(0.6, 4))


def observed(region):
    return region.fields(tas=283 - 8 * region.winter + warming(region) + 3 * region.weather(), pr=region.rain(0.4, 7))


def during(data, first, last):
    return data.sel(time=slice(str(first), str(last)))


def run(seed, first, last, **more):
    return Region(seed, last + 1 - first, **{"shape": (3, 4)} | more, start=first)


@pytest.fixture(scope="module", params=["quantile", "cyclegan"])
def century(request, tmp_path_factory):
    """The README's two commands, on a run of 1950 to 2100 and observations of 1981 to 2010."""
    folder = tmp_path_factory.mktemp("century")
    sim, obs = simulated(run(0, 1950, 2100)), observed(run(1, 1981, 2010))
    sim.to_netcdf(folder / "sim.nc")
    obs.to_netcdf(folder / "obs.nc")
    small = [f"--{key.replace('_', '-')}={value}" for key, value in SMALL.items()]
    chosen = small if request.param == "cyclegan" else ["--family=quantile"]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(["fit", "--sim=sim.nc", "--obs=obs.nc", "--output=model.pt", "--no-report", *chosen]) == 0
        assert main(["adjust", "--model=model.pt", "--input=sim.nc", "--output=adjusted.nc"]) == 0
    return folder, sim, obs, xr.load_dataset(folder / "adjusted.nc")


def test_the_later_warming_is_not_taken_for_bias(century):
    folder, _, obs, adjusted = century
    past = during(adjusted, 1981, 2010)
    assert rms((past.tas.mean("time") - obs.tas.mean("time")).values) < 0.05
    assert rms((past.pr.mean("time") / obs.pr.mean("time")).values - 1) < 0.02
    assert float((past.tas > 295).mean()) == pytest.approx(float((obs.tas > 295).mean()), rel=0.1)
    assert adjusted.bc_period == "1981-2010"
    assert "the bias is measured in 1981-2010" in next(folder.rglob("summary.txt")).read_text()


@pytest.mark.parametrize(("first", "last"), [(1950, 1979), (2021, 2050), (2071, 2100)])
def test_every_period_has_the_simulated_change(century, first, last):
    (past, then), (adjusted_past, adjusted_then) = (
        [during(each, *years).astype("f8").mean("time") for years in ((1981, 2010), (first, last))]
        for each in century[1::2]
    )
    assert rms((adjusted_then - adjusted_past - then + past).tas.values) < 0.05
    assert rms((adjusted_then / adjusted_past / then * past).pr.values - 1) < 0.02


def test_the_trend_and_the_step_into_a_scenario_are_the_simulations_in_two_commands(century):
    folder, sim, _, whole = century
    model = pipeline.load(folder / "model.pt")
    joined = xr.concat([model.adjust(during(sim, *years)) for years in ((1950, 2014), (2015, 2100))], "time")
    by_decade = (joined - whole).tas.mean(["lat", "lon"]).coarsen(time=3652, boundary="trim").mean()
    assert np.abs(by_decade).max() < 0.06
    # The weather is doubled, and the warming is not.
    trend = warming(region := run(0, 1950, 2100))
    ideal = 283 - 8 * region.winter + trend + 2 * (sim.tas - 285 + 8 * region.winter - trend)
    for years in ((1950, 1959), (2005, 2014), (2015, 2024), (2091, 2100)):
        assert float(during(joined.tas - ideal, *years).mean()) == pytest.approx(0, abs=0.15)


def test_a_part_comes_out_as_within_the_whole_whose_climate_is_measured_once(century, tmp_path, caplog):
    folder, sim, _, _ = century
    model, future = pipeline.load(folder / "model.pt"), during(sim, 2061, 2100)
    whole = model.adjust(future)
    for year, part in future.groupby("time.year"):
        part.to_netcdf(tmp_path / f"future_{year}.nc")

    def by_command(year):
        paths = {"input_path": tmp_path / f"future_{year}.nc", "output_path": tmp_path / f"out_{year}.nc"}
        build(
            pipeline.ApplyModel(
                model=model.path, climate_from=tmp_path / "future_*.nc", folder=tmp_path / "work", **paths
            )
        )
        return xr.load_dataset(paths["output_path"])

    with caplog.at_level(logging.INFO, "pipeline"):
        parts = [by_command(2061), by_command(2090)]
        assert caplog.text.count("Measuring the climate") == 1
        next((tmp_path / "work" / "climates").rglob("*.npz")).write_bytes(b"damaged")
        parts += [by_command(2100)]
        corner = future.isel(time=[5000, 5001, 9000], lat=[1, 2], lon=[0, 1])
        parts += [model.adjust(each, climate_from=future) for each in (corner, future.isel(time=[77]))]
        assert caplog.text.count("Measuring the climate") == 3
    for part in parts:
        xr.testing.assert_allclose(part, whole.sel(part.coords), atol=1e-3)


def test_an_input_that_is_no_part_of_the_whole_is_refused(century):
    model, sim = pipeline.load(century[0] / "model.pt"), century[1]
    year = during(sim, 2090, 2090)
    for part, whole, reason in (
        (year, during(sim, 2001, 2030), "365 of its steps are not there"),
        (year.copy(data={"tas": year.tas + 1, "pr": year.pr}), during(sim, 2071, 2100), "their values differ"),
    ):
        with pytest.raises(pipeline.DataError, match=f"not a part of.*{reason}"):
            model.adjust(part, climate_from=whole)


def test_a_short_input_has_the_training_climate_if_it_is_near_and_is_otherwise_refused(century):
    folder, sim, _, whole = century
    model = pipeline.load(folder / "model.pt")
    alone = model.adjust(during(sim, 2009, 2009))
    assert float((alone - whole).tas.mean()) == pytest.approx(0, abs=0.15)
    assert "too short to show its own climate" in alone.sim2obs_methods
    with pytest.raises(pipeline.DataError, match=r"2086-2090.*1981-2010.*--climate-from.*--keep-signal false"):
        model.adjust(during(sim, 2086, 2090))
    assert model.adjust(during(sim, 2086, 2090), keep_signal=False).tas.notnull().all()


def test_one_wild_value_moves_no_other(century):
    model, sim = pipeline.load(century[0] / "model.pt"), during(century[1], 2071, 2100)
    wild = sim.copy(deep=True)
    wild.tas[5000, 1, 1], wild.pr[5000, 1, 1] = 339, 1500
    moved = abs(model.adjust(wild) - model.adjust(sim)).drop_isel(time=range(4998, 5003))
    assert float(moved.tas.max()) < 0.25  # the weather has 3 K
    assert float(moved.tas.mean()) < 0.002
    assert float(moved.pr.mean()) < 0.005


def test_a_network_changes_the_order_of_the_values_and_not_their_distribution(tmp_path):
    sim, obs, future = simulated(run(0, 1991, 2000)), observed(run(1, 1991, 2000)), simulated(run(2, 2091, 2100))
    obs["tas"] += np.random.default_rng(0).normal(0, 2, obs.tas.shape).astype("f4")  # a texture for the network to add
    plain, ordered = (
        fitted(tmp_path, sim, obs, *family, **settings).adjust(future)
        for *family, settings in (("quantile", {}), ("cyclegan", {"lr": 0.01, "steps_per_epoch": 400}))
    )
    assert rms((ordered - plain).tas.values) > 0.5
    levels = [0.02, 0.25, 0.5, 0.75, 0.98]
    ours, theirs = (each.tas.groupby("time.month").map(lambda x: x - x.mean("time")) for each in (ordered, plain))
    assert rms((ours.quantile(levels, "time") - theirs.quantile(levels, "time")).values) < 0.1
    assert rms((ordered.pr.quantile(levels[3:], "time") / plain.pr.quantile(levels[3:], "time")).values - 1) < 0.04
    xr.testing.assert_allclose(ordered.mean("time"), plain.mean("time"), atol=0.01)


def test_each_cell_is_compared_in_its_own_years(tmp_path):
    a, b = run(0, 1961, 2020), run(1, 1961, 2020)
    sim, truth = (r.fields(tas=base + 0.05 * (year_of(r) - 1991) + r.weather()) for r, base in ((a, 285), (b, 283)))
    seen = truth.copy(deep=True)
    seen.tas[20 * 365 :, 0, 0] = seen.tas[: 40 * 365, 2, 3] = np.nan
    assert np.abs((fitted(tmp_path, sim, seen).adjust(sim) - truth).tas.mean("time")).max() < 0.15


@pytest.mark.parametrize("years", [[(1951, 1980)], [(2011, 2060)], [(1951, 1975), (2021, 2050)]], ids=str)
def test_sides_without_common_years_are_matched_through_the_simulated_change(tmp_path, years):
    def side(seed, base, *span):
        region = run(seed, *span)
        return region.fields(tas=base + 0.04 * (year_of(region) - 1995) + region.weather())

    sim = xr.concat([side(seed, 285, *each) for seed, each in enumerate(years, 1)], "time")
    adjusted = fitted(tmp_path, sim, side(0, 283, 1981, 2010)).adjust(sim)
    assert float((adjusted - sim).tas.mean()) == pytest.approx(
        -2, abs=0.12
    )  # the means differ by a degree more or less


@pytest.mark.parametrize("by_place", ["auto", "no"])
def test_sides_that_lie_far_apart_are_refused(tmp_path, by_place):
    with pytest.raises(pipeline.DataError, match=r"sim.nc has the years 2071-2080.*obs.nc has 1991-2000.*--period"):
        train(tmp_path, simulated(run(0, 2071, 2080)), observed(run(1, 1991, 2000)), by_place=by_place)


@pytest.mark.parametrize(("split_years", "error"), [("common", 0), ("all", -1.4)])
def test_a_pooled_model_learns_from_the_common_years_unless_all_are_asked_for(tmp_path, split_years, error):
    a, b = run(0, 1991, 2060), run(1, 1991, 2000)
    sim, obs = (r.fields(tas=base + warming(r) + r.weather()) for r, base in ((a, 285), (b, 283)))
    adjusted = fitted(tmp_path, sim, obs, by_place="no", split_years=split_years).adjust(during(sim, 1991, 2000))
    assert float((adjusted - obs).tas.mean()) == pytest.approx(error, abs=0.5 if error else 0.05)


def test_a_place_has_the_same_values_whatever_lies_beside_it(tmp_path):
    a, b = run(0, 1981, 2010, shape=(1, 3)), run(1, 1981, 2010, shape=(1, 3))
    sim, obs = a.fields(pr=a.rain(0.7, 4)), b.fields(pr=6 * b.rain(0.45, 1) ** np.array([0.6, 1, 1.8]))
    together = fitted(tmp_path / "all", sim, obs).adjust(sim)
    found, seen = (each.pr.groupby("time.year").max().mean(["year", "lat"]) for each in (together, obs))
    np.testing.assert_allclose(found, seen, rtol=0.1)
    heavy = {"lon": [2]}
    alone = fitted(tmp_path / "alone", sim.isel(heavy), obs.isel(heavy)).adjust(sim.isel(heavy))
    xr.testing.assert_allclose(alone, together.isel(heavy), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("smooth_days", [None, 70])
def test_an_annual_cycle_keeps_its_amplitude(tmp_path, smooth_days):
    a, b = Region(0), Region(1)
    sim, obs = a.fields(tas=274 - 10 * a.winter + a.weather()), b.fields(tas=270 - 25 * b.winter + b.weather())
    adjusted = fitted(tmp_path, sim, obs, smooth_days=smooth_days).adjust(sim)
    assert float(-2 * ((adjusted.tas - 270) * a.winter).mean()) == pytest.approx(25, rel=0.01)


@BOTH
def test_a_monthly_record_keeps_its_months_apart_and_its_noise_wherever_it_starts(tmp_path, family):
    a, b = (run(seed, 1981, 2010, freq="MS") for seed in (0, 1))
    seen = np.array([0.3, 0.3, 0.4, 0.5, 1, 16, 24, 15, 10, 2.5, 0.6, 0.3])[b.time.month - 1, None, None]
    sim, obs = a.fields(pr=a.rain(0.5, 3)), b.fields(pr=seen * np.exp(0.3 * b.weather(0)))
    model = fitted(tmp_path, sim, obs, family)
    found, wanted = (each.pr.groupby("time.month").mean(...) for each in (model.adjust(sim), obs))
    np.testing.assert_allclose(found, wanted, rtol=0.03)
    early, late = (
        model.adjust(sim.isel(time=slice(first, 60)), keep_signal=False, noise_memory=0.8) for first in (0, 13)
    )
    xr.testing.assert_allclose(*(each.isel(time=slice(-44, None)) for each in (early, late)), atol=1e-3)


@BOTH
def test_what_was_not_observed_is_missing_and_counted(tmp_path, family, caplog):
    a, b = run(0, 1991, 2000, shape=(2, 8)), run(1, 1991, 2000, shape=(2, 8))
    sim, obs = simulated(a), observed(b)
    is_summer = obs.time.dt.month.isin([6, 7, 8])
    model = fitted(tmp_path, sim, obs.where((obs.lon > 0) | is_summer).where(obs.lon < 4), family)
    adjusted = model.adjust(sim)
    expected = ((sim.lon > 0) | is_summer) & (sim.lon < 5)  # the coast takes the tables of the land next to it
    assert (adjusted.to_dataarray().notnull() == expected).all()
    summary = coverage(read_model(model.path).tables)
    assert re.search(r"of 6 cells or stations was measured in 1991-2000.\n2 more lack.*\n8 have too few", summary)
    for text in (caplog.text, adjusted.sim2obs_methods):
        assert "Of 16 cells or stations" in text
        assert "6 at all times and 2 in some of Jan, Feb, Mar, Apr, May, Sep, Oct, Nov, Dec" in text


def test_a_station_never_takes_the_tables_of_another(tmp_path):
    sim, obs = (side(run(seed, 1991, 2000, shape=(1, 3))) for seed, side in enumerate((simulated, observed)))
    adjusted = fitted(tmp_path, sim, obs.where(obs.lon != 1)).adjust(sim)
    assert adjusted.tas.notnull().mean("time").values.tolist() == [[1, 0, 1]]


def test_humidity_above_saturation_keeps_its_order(tmp_path):
    a, b = Region(0), Region(1)
    sim, obs = a.fields(hurs=95 + 5 * a.weather()), b.fields(hurs=(70 + 8 * b.weather()).clip(max=100))
    adjusted = fitted(tmp_path, sim, obs).adjust(sim)
    is_over = sim.hurs.values > 100
    assert np.corrcoef(sim.hurs.values[is_over], adjusted.hurs.values[is_over])[0, 1] > 0.9


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day", "all_leap", "julian"])
def test_years_are_worked_out_in_every_calendar(calendar):
    times = Times(np.arange(-44_000.5, 120_000, 97), calendar)
    assert times.timeline().years().tolist() == [date.year for date in times.dates()]
