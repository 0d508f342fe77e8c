"""The scores by place against the referee and against known answers, and the verdict that follows from them."""

import importlib.util
import os
from pathlib import Path

import cftime
import numpy as np
import pytest
import xarray as xr
from scipy.signal import detrend
from scipy.stats import genextreme

from benchmarks import local_cases, local_referee
from pipeline.config.evaluation import EvaluationConfig
from pipeline.datasets.io.times import SECONDS, Times
from pipeline.evaluation.comparisons import folds
from pipeline.evaluation.comparisons.assessment import assess
from pipeline.evaluation.from_datasets import NamedFields, records_of_datasets
from pipeline.evaluation.from_store import calendar_and_years
from pipeline.evaluation.results import array_name
from pipeline.evaluation.statistics import extremes, indices
from pipeline.evaluation.statistics.weather import quantiles
from pipeline.report.by_place.verdict import judge_places, worse_than
from tests.regions import Region

RENAMED = {"wet": "wet/pr", "dry": "dry/pr", "cross": "cross"}


def scored(sim, obs, adapted, futures=(), holdout=None, rival=lambda fields: fields, **settings):
    """`rival` stands for quantile mapping."""

    def named(name, fields):
        lat, lon = (each.variable for each in xr.broadcast(fields["lat"], fields["lon"]))
        plain = fields.drop_vars(["lat", "lon"]).assign_coords(la=lat, lo=lon).rename(lat="y", lon="x")
        return NamedFields(name, plain.rename(la="lat", lo="lon").convert_calendar("standard", use_cftime=True))

    given = named("sim", sim), named("obs", obs), [named("mine", adapted)], [named("future", each) for each in futures]
    found = records_of_datasets(*given, holdout, lambda sim, obs: rival)
    return assess(*found, EvaluationConfig(**{"resamples": 20} | settings))


def value(result, key, series="model"):
    return result.estimates[series][key].value


def weather(seed, years=4, shape=(5, 6), days=1.0, cells=1.0, start=1991, **more):
    region = Region(seed, years, shape, start, **more)
    shared = region.weather(days, cells)
    rain = region.rain(0.4, 4, (shared + region.weather(days, cells)) / 2**0.5)
    return region.fields(tas=283 - 8 * region.winter + 3 * shared, pr=rain)


def assert_as_the_referee(referee, sim, obs, adapted, futures):
    result, _ = scored(sim, obs, adapted, futures)
    expected = referee.score(sim, obs, adapted, futures)
    assert len(expected) == 21
    for key, number in expected.items():
        assert value(result, RENAMED.get(key, key.replace("_", "/"))) == pytest.approx(number, abs=2e-4), key


def test_every_score_is_the_referees():
    sim, obs, future = weather(0, cells=2), weather(1, days=2), weather(2, start=2071)
    obs = obs.where(obs["lat"] + obs["lon"] > 41)
    assert_as_the_referee(
        local_referee, sim, obs, sim + 0.2 * weather(3).assign(tas=sim["tas"] / 50), [future, future * 1.1]
    )


@pytest.mark.skipif("SIM2OBS_SHARED" not in os.environ, reason="SIM2OBS_SHARED is not set")
def test_on_real_winters_every_score_is_that_of_the_exams_referee(tmp_path):
    spec = importlib.util.spec_from_file_location("exam", Path(os.environ["SIM2OBS_SHARED"], "exam/local_referee.py"))
    spec.loader.exec_module(referee := importlib.util.module_from_spec(spec))
    case = local_cases.case_folder(tmp_path, "racmo")
    sim, obs, future = (xr.load_dataset(case / f"{name}.nc") for name in ("sim_test", "obs_test", "sim_future"))
    sim, future = (each.transpose("time", "lat", "lon") for each in (sim, future))
    assert_as_the_referee(referee, sim, obs, sim.map(lambda x: x + 0.1 * abs(x) ** 1.2), [future, 1.2 * future])


def test_errors_that_cancel_over_the_region_count_in_full():
    obs, sim = weather(0, years=12), weather(1, years=12)
    offset = xr.DataArray(np.resize([1.0, -1.0], 6), dims="lon")
    result, maps = scored(sim, obs, obs.assign(tas=obs["tas"] + offset), holdout="1997/2002")
    for kind in ("cell", "mean", "high", "low", "annual"):
        assert result.estimates["model"][f"{kind}/tas"] == pytest.approx([1, 1, 1], abs=1e-3)
    assert value(result, "mean/pr") == value(result, "dry/pr") == 0
    error = maps["mean_tas"].sel(series="model") - maps["mean_tas"].sel(series="reference")
    np.testing.assert_allclose(error, np.broadcast_to(offset, (4, 5, 6)), atol=1e-3)
    assert "mean/tas" in worse_than(result, "model", "identity")


def test_dependence_and_cycles_have_their_known_values():
    region = Region(0, years=4, shape=(1, 3), freq="6h")
    white = region.rng.normal(size=(2, len(region.time), 1, 3))
    lasting = white[0].copy()
    for step in range(1, len(lasting)):
        lasting[step] = 0.8 * lasting[step - 1] + 0.6 * white[0, step]
    obs = region.fields(tas=280 + lasting + 2 * np.cos(region.hour * np.pi / 12), hurs=0.6 * lasting + 0.8 * white[1])
    flat = region.fields(tas=280 + white[0], hurs=white[1])
    result, maps = scored(flat, obs, flat)

    def of_ranks(correlation):
        return 6 / np.pi * np.arcsin(correlation / 2)

    assert value(result, "daily/tas") == pytest.approx(2 / 2**0.5, abs=0.03)
    assert value(result, "lag/hurs") == pytest.approx(of_ranks(0.36 * 0.8), abs=0.03)
    assert value(result, "cross") == pytest.approx(of_ranks(0.6), abs=0.08)  # the daily cycle bends the ranks of tas
    spells = maps["high_spell_survival_hurs"].sel(series="model", length=[1, 2])
    np.testing.assert_allclose(spells, [1, 0.1], atol=0.02)


def test_the_compound_event_is_hot_and_dry():
    region = Region(0, years=6, shape=(1, 2))
    heat = region.rng.normal(size=(len(region.time), 1, 2))
    obs = region.fields(tas=280 + heat, pr=5.0 * (heat < 0))
    apart = region.fields(tas=280 + heat, pr=5.0 * (region.rng.random(heat.shape) < 0.5))
    shares = scored(apart, obs, apart)[1]["compound"].mean(("y", "x"))
    np.testing.assert_allclose(shares.sel(series=["reference", "model"]), [0.25, 0.125], atol=0.015)


@pytest.mark.parametrize("calendar", ["standard", "noleap", "all_leap", "360_day"])
@pytest.mark.parametrize("step", ["6h", "D", "MS", "ME"])
def test_a_stored_timeline_knows_the_month_of_each_step(calendar, step):
    dates = xr.date_range("1999-01-01", "2001-12-30", freq=step, calendar=calendar, use_cftime=True)
    winters = dates[np.isin(dates.month, (12, 1, 2))]
    for steps in (dates, winters):
        times = Times(cftime.date2num(steps, SECONDS, calendar, has_year_zero=True) / 86400, calendar)
        np.testing.assert_array_equal(times.timeline().months(), steps.month)


@pytest.mark.parametrize("calendar", ["standard", "noleap", "all_leap", "360_day"])
def test_a_stored_timeline_knows_its_calendar_and_the_years_of_its_winters(calendar):
    dates = xr.date_range("1959-12-01", "1963-02-28", calendar=calendar, use_cftime=True)
    winters = dates[np.isin(dates.month, (12, 1, 2))]
    times = Times(cftime.date2num(winters, SECONDS, calendar, has_year_zero=True) / 86400, calendar)
    found, years = calendar_and_years(times.timeline())
    assert (found, years.tolist()) == (calendar, (winters.year + (winters.month == 12)).tolist())


AS_XCLIM = {
    "summer_days": "tx_days_above(thresh=25 degC)",
    "hot_days": "tx_days_above(thresh=303.15 K)",
    "hot_spell": "hot_spell_max_length(thresh=30 degC, window=1)",
    "tropical_nights": "tn_days_above(thresh=20 degC)",
    "frost_days": "frost_days",
    "ice_days": "ice_days",
    "cdd": "maximum_consecutive_dry_days",
    "heating": "heating_degree_days",
    "cooling": "cooling_degree_days",
    "growing": "growing_degree_days",
}


def test_the_built_in_indices_are_xclims_and_any_of_those_can_be_asked_for():
    region = Region(0, years=2, shape=(1, 2))
    tas = 286 - 16 * region.winter + 4 * region.weather()
    fields = region.fields(tasmin=tas - 4, tasmax=tas + 4, pr=region.rain(0.3, 5))
    more = ["tx_days_above(thresh=28 degC, month=[6, 7])", "tx90p(tasmax_per=90)"]
    result, maps = scored(fields, fields, fields, indices=[*AS_XCLIM.values(), *more])
    observed = {
        label.title: maps[array_name(key)].sel(series="reference")
        for key, label in result.scores.items()
        if label.group == "indices"
    }
    for key, text in AS_XCLIM.items():
        assert observed[text].min() > 0
        np.testing.assert_allclose(observed[indices.INDICES[key].title], observed[text], rtol=1e-4, err_msg=key)
    hot = (fields["tasmax"] > 301.15) & fields["time"].dt.month.isin([6, 7])
    np.testing.assert_allclose(observed[more[0]], hot.sum("time") / 2)
    np.testing.assert_allclose(observed[more[1]], 36.5, rtol=0.5)


def test_an_indicator_counts_a_winter_as_one_year():
    fields = weather(0, years=3, shape=(1, 1)).sel(time=slice("1991-12", "1993-02"))
    winters = fields.isel(time=fields["time"].dt.month % 12 < 3)
    maps = scored(winters, winters, winters, indices={"tg_days_below": {"thresh": "3 degC"}})[1]
    counted = maps["indicator_tg_days_below_thresh_3_degC"].sel(series="reference").item()
    assert counted == (winters["tas"] < 276.15).sum() / 2


def test_the_variability_is_the_spread_of_yearly_means_about_their_trend():
    obs = weather(0, years=10, shape=(1, 1))[["tas"]]
    obs = obs + 0.5 * (obs["time"].dt.year - 1991)
    means = obs["tas"].groupby("time.year").mean().values.ravel()
    maps = scored(obs, obs, obs)[1].sel(series="reference")
    np.testing.assert_allclose(maps["yearly_mean_tas"].values.ravel(), means, rtol=1e-6)
    assert maps["variability_tas"].item() == pytest.approx(detrend(means).std(ddof=2), rel=1e-3)
    assert maps["maximum_tas"].item() == pytest.approx(obs["tas"].groupby("time.year").max().mean())
    assert maps["quantiles_tas"].sel(probability=0.99).item() == pytest.approx(obs["tas"].quantile(0.99).item())


@pytest.mark.parametrize("as_scenario", [False, True])
def test_the_change_of_a_long_run_is_that_of_its_last_thirty_years(as_scenario):
    """The method adds 1 K after 2040, which a mean over the whole run would halve."""
    region = Region(0, years=80, shape=(1, 1), freq="5D")
    year = region.time.year.values[:, None, None]
    sim = region.fields(tas=283 + 0.05 * (year - 1991) + 0.01 * region.weather())
    adapted, obs = sim + (year > 2040), sim.sel(time=slice("2000"))
    given = (obs, obs, obs, [sim, adapted]) if as_scenario else (sim, obs, adapted)
    result, maps = scored(*given)
    assert (result.periods["past"], result.periods["future"]) == (
        "10 years from 1991 to 2000",
        "30 years from 2041 to 2070",
    )
    np.testing.assert_allclose(maps["signal_tas"].sel(series=["identity", "model"]).squeeze(), [3, 4], atol=0.01)


def test_the_indices_of_winters_are_those_counted_by_hand():
    region = Region(0, years=11, shape=(1, 2))
    when = xr.DataArray(region.time).dt
    around_new_year = (((when.month == 12) & (when.day > 28)) | ((when.month == 1) & (when.day < 3))).values
    wet = np.broadcast_to(around_new_year[:, None, None], (len(region.time), 1, 2))
    fields = region.fields(tasmin=273.15 + np.where(wet, -1, 1), tasmax=273.15 + np.where(wet, 11, 9), pr=7.0 * wet)
    winters = fields.sel(time=slice("1991-12", "2001-02"))
    winters = winters.isel(time=((winters["time"].dt.month % 12 < 3) & (winters["time"].dt.strftime("%m%d") != "0229")))
    result, maps = scored(winters, winters, winters.assign(pr=2 * winters["pr"]))
    keys = "frost_days", "rx1day", "rx5day", "cdd", "return_10", "heating", "cooling", "growing"
    observed = {key: float(maps[key].sel(series="reference").mean()) for key in keys}
    degree_days = {"heating": 12 * 90, "cooling": 0, "growing": 90}
    assert observed == pytest.approx(
        {"frost_days": 5, "rx1day": 7, "rx5day": 35, "cdd": 57, "return_10": 7, **degree_days}, abs=0.01
    )
    assert (value(result, "rx5day"), value(result, "frost_days")) == pytest.approx((35, 0))


@pytest.mark.parametrize("shape", [-0.2, 0.0, 0.2])
def test_return_levels_are_those_of_the_distribution(shape):
    law = genextreme(shape, 40, 10)
    maxima = law.ppf((np.arange(2000)[:, None] + 0.5) / 2000)
    assert extremes.return_level(np.r_[maxima, [[np.nan]]], 50) == pytest.approx(law.ppf(0.98), rel=0.01)


def test_quantiles_are_numpys():
    rng = np.random.default_rng(0)
    values, levels = np.where(rng.random((60, 7)) < 0.3, np.nan, rng.normal(size=(60, 7))), np.array([0, 0.3, 0.98])
    np.testing.assert_allclose(quantiles(values, levels), np.nanquantile(values, levels, axis=0))


def test_the_signal_is_the_change_less_the_raw_one():
    sim = weather(0, shape=(2, 2))
    raw, adjusted = (sim.assign(tas=sim["tas"] + k, pr=sim["pr"] * f) for k, f in ((3, 1.2), (2.5, 1.3)))
    result, maps = scored(sim, weather(1, shape=(2, 2)), sim, [raw, adjusted])
    np.testing.assert_allclose(maps["signal_tas"].sel(series="identity"), 3, atol=1e-3)
    for kind in ("signal", "signal_high"):
        assert (value(result, f"{kind}/tas"), value(result, f"{kind}/pr")) == pytest.approx((0.5, 10), abs=1e-2)


def test_an_interval_is_as_wide_as_whole_years_differ():
    """Days would make it twenty times narrower."""
    obs, by_year = weather(0, years=12, shape=(1, 1))[["tas"]], np.resize([9.0, 11.0], 12)
    adapted = obs + xr.DataArray(by_year[obs["time"].dt.year - 1991], dims="time")
    middle, low, high = scored(obs, obs, adapted, resamples=400)[0].estimates["model"]["mean/tas"]
    assert middle == pytest.approx(10, abs=0.02)
    assert (high - low) / 2 == pytest.approx(2.2 * by_year.std(ddof=1) / 12**0.5, rel=0.15)


def test_halves_give_the_floor_that_other_years_do():
    sim, obs = (weather(seed, years=20, shape=(6, 6), cells=0.1) for seed in (0, 1))
    of_others = scored(sim, obs, sim, holdout="1991/2000")[0]
    of_halves = scored(sim, obs.sel(time=slice("2000")), sim)[0]
    assert (of_others.floor_is_of_halves, of_halves.floor_is_of_halves) == (False, True)
    assert value(of_halves, "mean/tas", "floor") == pytest.approx(value(of_others, "mean/tas", "floor"), rel=0.25)


def test_a_large_record_is_thinned_and_the_verdict_says_so(monkeypatch):
    monkeypatch.setattr(folds, "MOST_VALUES", 1461 * 2 * 9)
    result, maps = scored(weather(0), weather(1), weather(0))
    assert (result.cells, maps["lon"].values[0].tolist()) == (9, [0, 2, 4])
    assert "one cell in 2 is scored" in " ".join(judge_places(result).cautions)


@pytest.mark.parametrize(
    ("ours", "theirs", "headline"),
    [
        ("mended", "raw", "mine beats quantile mapping."),
        ("mended", "mended", "mine does not clearly beat quantile mapping by cell, so use that."),
        ("half mended", "mended", "mine is worse than quantile mapping by cell, so use that."),
        ("spoilt", "mended", "mine is worse than its input, so use quantile mapping"),
        ("observed", "mended", "mine does not keep the weather of its input"),
    ],
)
def test_the_verdict_claims_only_what_was_shown(ours, theirs, headline):
    good, obs = (weather(seed, years=20, shape=(2, 2))[["tas"]] for seed in (0, 1))
    shifts = {"raw": 0, "mended": -4, "half mended": -2, "spoilt": 4}
    sim = good + 4
    adapted = obs if ours == "observed" else sim + shifts[ours]
    result, _ = scored(sim, obs, adapted, holdout="2001/2010", rival=lambda fields: fields + shifts[theirs])
    assert judge_places(result).headline.startswith(headline)
    assert len(judge_places(result).findings) == 2


@pytest.mark.parametrize(
    ("fault", "clause", "figures"),
    [
        (None, "mapping.", "In no score"),
        ("floods", "overall, but is worse in the", "mm, against"),
        ("place", "overall, but fails at 41.00°N 2.00°E.", "where the error of tas is"),
        ("training", "overall, but leaves a bias in the training years.", "tas in the training years is 1."),
    ],
)
def test_good_averages_earn_no_praise_beside_a_fault(fault, clause, figures):
    """The rival is too warm, except on the hottest and the coldest days."""
    good, obs = (weather(seed, years=24, shape=(4, 4), cells=0.5) for seed in (0, 1))
    sim, adapted = good.assign(tas=good["tas"] + 8), good.copy(deep=True)
    if fault == "floods":
        adapted["pr"] = good["pr"].where(good["pr"] < 22, 1.6 * good["pr"])
    elif fault == "place":
        adapted["tas"][:, 1, 2] += 2.5
    elif fault == "training":
        adapted["tas"].loc[:"2002"] += 1

    def rival(fields):
        return good.assign(tas=good["tas"] + 5 * (abs(good["tas"] - 283) < 8))

    verdict = judge_places(scored(sim, obs, adapted, holdout="2003/2014", rival=rival)[0])
    assert verdict.headline.startswith("mine beats quantile mapping")
    assert (clause in verdict.headline, verdict.outcome) == (True, "unclear" if fault else "better"), verdict
    assert figures in verdict.findings[0]
