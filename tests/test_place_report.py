"""The report by place: of files, with `sim2obs evaluate`, and of a model."""

import json
import logging
import os
import shlex
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import sim2obs
from pipeline import ConfigError, DataError, Evaluate, Report
from pipeline.cli import main
from pipeline.evaluation.results import read_result
from pipeline.evaluation.statistics import indices
from pipeline.report.by_place.figures import PlaceFigures
from tests.browser import browser
from tests.helpers import build
from tests.regions import SMALL, Region
from tests.test_report import inspect, needs_browser

FILES = "--sim sim.nc --obs obs.nc"
MARKUP = "<b>_$x^&.nc"
QUICK = {"resamples": 20, "two_sample_steps": 0, "threads": 1}


def climate(seed, years=8, start=1991, warmer=0.0, **more):
    """Over Catalonia."""
    region = Region(seed, years, (4, 5), start, **more)
    return region.fields(tas=283 + warmer - 6 * region.winter + region.weather(), pr=region.rain(0.4, 3))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """The simulation is 3 K too warm, and warms by 2 K more."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(indices, "INDICES", {"cdd": indices.INDICES["cdd"]})  # one is enough here
    climate(0, warmer=3).to_netcdf("sim.nc")
    climate(1).to_netcdf("obs.nc")
    climate(0).sel(time=slice("1995", None)).to_netcdf("good.nc")
    climate(2, 4, 2071, warmer=5).to_netcdf("future.nc")


def evaluate(line):
    return main(["evaluate", *shlex.split(line), "--resamples", "20"])


def scores(path="report.json"):
    return json.loads(Path(path).read_text())["by_place"]


@needs_browser
def test_files_of_any_tool_get_a_whole_report(capsys):
    other = climate(0, warmer=1).sel(time=slice("1995", None)).assign_attrs(sim2obs_methods="Made by <i>me</i>.")
    other["tas"] = (other["tas"] - 273.15).assign_attrs(units="degC")
    other["time"] = other["time"] + np.timedelta64(12, "h")
    other.isel(lat=slice(None, None, -1)).convert_calendar("noleap").to_netcdf(MARKUP)
    for name, warmer in (("a", 2), ("b", 2.5)):
        climate(2, 4, 2071, warmer).to_netcdf(f"{name}.nc")
    handlers = list(logging.root.handlers)
    assert evaluate(f"{FILES} --adapted 'good.nc,{MARKUP}' --scenario future.nc,a.nc,b.nc --period 1991/1998") == 0
    assert logging.root.handlers == handlers
    assert f"From best to worst: good.nc, quantile mapping, {MARKUP} and raw sim." in capsys.readouterr().out

    found, maps = scores(), xr.load_dataset("report.nc")
    means = {
        series: found["estimates"][series]["mean/tas"][0] for series in ("identity", "quantile", "model", "model2")
    }
    assert means == pytest.approx({"identity": 3, "quantile": 0, "model": 0, "model2": 1}, abs=0.25)
    assert [found["estimates"][s]["signal/tas"][0] for s in ("model", "model2")] == pytest.approx([0, 0.5], abs=0.01)
    assert found["estimates"]["model2"]["local/tas"][0] == pytest.approx(1, abs=1e-3)
    assert "share only 4 years from 1995 to 1998" in found["about"]["cautions"][-1]
    assert found["about"]["origins"]["quantile"].endswith("4 years from 1991 to 1994.")
    np.testing.assert_allclose(maps["scores"].sel(series="model", score="cross"), found["estimates"]["model"]["cross"])

    with browser() as tab:
        for width in (1100, 390):
            text, figures = inspect(tab, Path("report.html").absolute(), width)
            assert len(figures) == 19
            assert MARKUP in text
            assert "Made by <i>me</i>." in text
            assert tab.evaluate("document.querySelectorAll('b, i').length") == 0
            assert not {"nan", "None", "inf"} & set(text.split())


@needs_browser
def test_python_gets_a_dataset_that_displays_a_report_with_a_row_for_each_station():
    names = ["<i>Amos</i>", "$x^$", "Vic"]
    at = {
        key: xr.DataArray([40.0, 41.0, 43.0] if key == "lat" else [3.0, 0.0, 1.0], dims="station")
        for key in ("lat", "lon")
    }
    about = {"code": ("station", ["3", "1", "2"], {"cf_role": "timeseries_id"}), "station_name": ("station", names)}
    obs, good = (climate(seed)[["tas"]].sel(at).assign_coords(about) for seed in (1, 0))
    ruined = good.assign(tas=good["tas"].copy(data=good["tas"] + xr.DataArray([2, 0, 0], dims="station")))
    found = sim2obs.evaluate("sim.nc", obs, {"ruined": ruined, "good": good}, holdout_period="1995/1998", resamples=20)

    assert isinstance(found, xr.Dataset)
    errors = found["place_error_tas"].sel(series="model").squeeze("y").swap_dims(x="place")
    assert errors.idxmax().item() == names[0]
    assert found.verdict.splitlines()[0].endswith(", ruined and raw sim.")
    assert f"ruined fails at {names[0]}" in found.verdict
    assert "<iframe" not in found.sel(series="model")._repr_html_()
    Path("notebook.html").write_text(f"<meta charset=utf-8>{found._repr_html_()}")
    found.save_report("page.html")
    with browser() as tab:
        tab.open(Path("notebook.html").absolute())
        assert tab.evaluate("frames[0].document.querySelector('h1').innerText").startswith("From best to worst")
        inspect(tab, Path("page.html").absolute(), 390)
        rows = tab.evaluate("[...document.querySelectorAll('#places tbody th')].map(cell => cell.textContent)")
    assert (rows[0], sorted(rows)) == (names[0], sorted(names))


def test_rain_given_as_a_flux_is_scored_as_rain():
    assert evaluate(f"{FILES} --adapted good.nc --output usual.html") == 0
    for name in ("sim.nc", "obs.nc", "good.nc"):
        fields = xr.load_dataset(name)
        fields.assign(pr=(fields["pr"] / 86400).assign_attrs(units="kg m-2 s-1")).to_netcdf(name)
    assert evaluate(f"{FILES} --adapted good.nc") == 0
    usual, found = scores("usual.json"), scores()
    assert found["scores"] == usual["scores"]  # with their units
    for key in ("mean/pr", "wet/pr", "dry/pr"):
        assert found["estimates"]["model"][key][0] == pytest.approx(usual["estimates"]["model"][key][0], rel=0.02)


def test_stations_are_scored_against_a_grid_and_an_earlier_report_is_replaced(caplog):
    def at_stations(fields, order):
        places = {"lat": [40.0, 41.0, 43.0], "lon": [0.0, 3.0, 1.0]}
        points = fields.sel({key: xr.DataArray(values, dims="station") for key, values in places.items()})
        named = points.assign_coords(name=("station", ["a", "b", "c"], {"cf_role": "timeseries_id"}))
        return named.isel(station=order)

    observed = at_stations(climate(1), [0, 1, 2])
    observed["tas"][100:300, 1] = np.nan
    observed.to_netcdf("stations.nc")
    at_stations(climate(0), [2, 0, 1])[["tas"]].to_netcdf("tas.nc")
    line = "--sim sim.nc --obs stations.nc --adapted tas.nc --output out/page.html"
    assert evaluate(line) == 0
    assert "Only tas can be scored" in caplog.text
    found = scores("out/page.json")
    assert (found["cells"], found["about"]["held_out"]) == (3, False)
    assert found["estimates"]["model"]["local/tas"][0] == pytest.approx(1)
    assert found["estimates"]["quantile"]["mean/tas"][0] < 0.25

    assert evaluate(f"{line} --holdout-period 1997/1998") == 0
    assert scores("out/page.json")["years"]["reference"] == 2
    assert "there are no intervals" in Path("out/page.html").read_text()


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        (FILES, 2, "needs --sim, --obs and --adapted"),
        (f"{FILES} --adapted god.nc", 1, "Did you mean 'good.nc'"),
        (f"{FILES} --adapted a.nc,b.nc,c.nc,d.nc,e.nc", 2, "the limit is 4"),
        (f"{FILES} --adapted good.nc good.nc", 2, "twice"),
        (f"{FILES} --adapted good.nc --scenario future.nc", 2, "takes 2 entries"),
        (f"{FILES} --adapted good.nc --grid 2", 2, "observed cells"),
        (f"{FILES} --adapted good.nc --output good.html", 2, "good.nc would be written, and is among the inputs"),
        (f"{FILES} --adapted good.nc --output future.html", 2, "future.nc exists"),
        (f"{FILES} --adapted good.nc --output report.pdf", 2, "End it in .html"),
        (f"{FILES} --adapted good.nc --indices 'frost days'", 2, "write an index as"),
        (f"{FILES} --adapted good.nc --indices frost_day", 2, "Did you mean 'frost_days'"),
        (f"{FILES} --adapted good.nc --indices 'frost_days(limit=3)'", 2, "It takes thresh"),
        (f"{FILES} --adapted good.nc --indices frost_days", 1, "frost_days needs tasmin"),
        (f"{FILES} --adapted future.nc", 1, "future.nc shares no dates with sim.nc"),
        (f"{FILES} --adapted good.nc --holdout-period 1991", 1, "none of the steps to score"),
        (f"{FILES} --adapted good.nc --period 1995", 1, "one year cannot show"),
        (f"{FILES} --adapted monthly.nc", 1, "monthly.nc has steps of"),
        (f"{FILES} --adapted undated.nc", 1, "undated.nc: it is not a dated record"),
        (f"{FILES} --adapted empty.nc", 1, "no cell has 5 values"),
    ],
)
def test_a_mistake_gets_one_clear_line_and_nothing_is_written(line, code, words, capsys):
    good = xr.load_dataset("good.nc")
    faulty = {
        "monthly": good.isel(time=slice(None, None, 30)),
        "undated": good.drop_vars("time"),
        "empty": good.where(False),
    }
    for name in (name for name in faulty if name in line):
        faulty[name].to_netcdf(f"{name}.nc")
    before = {path: path.stat().st_mtime_ns for path in Path().iterdir()}
    assert evaluate(line) == code
    assert words in capsys.readouterr().err.splitlines()[-1]
    assert {path: path.stat().st_mtime_ns for path in Path().iterdir()} == before


@needs_browser
def test_a_models_report_is_by_place_and_follows_its_scenario():
    settings = {"sim": "sim.nc", "obs": "obs.nc", "folder": "runs", "holdout_period": "1995/1998", **QUICK, **SMALL}
    report = build(Report(**settings, scenario="future.nc"))
    path, model = report.evaluation.evaluation_path, report.evaluation.model_path
    result, maps = read_result(path).by_place, xr.load_dataset(path.with_suffix(".nc"))
    assert list(result.about.labels) == ["identity", "quantile", "model", "floor", "reference"]
    assert result.years == dict.fromkeys(("identity", "reference", "floor"), 4)
    np.testing.assert_allclose(maps["signal_tas"].sel(series=["identity", "model"]).mean(("y", "x")), 2, atol=0.15)
    assert result.periods["past"] == "4 years from 1991 to 1994"
    assert maps["year"].values.tolist() == [*range(1991, 1999), *range(2071, 2075)]
    shores = np.concatenate(PlaceFigures(result, maps).coastlines)
    assert np.hypot(*(shores - (2.17, 41.38)).T).min() < 0.15  # Barcelona
    with browser() as tab:
        text, figures = inspect(tab, report.report_path, 390)
    assert {"Maps of the change of tas", "A histogram of each variable"} <= set(figures)
    assert "were bias-adjusted with sim2obs" in text

    path.with_suffix(".nc").rename("aside.nc")
    assert not report.complete()
    Path("aside.nc").rename(path.with_suffix(".nc"))
    assert report.complete()
    assert not Report(**settings).complete()
    os.utime("future.nc", (0, 0))
    again = Evaluate(**settings, scenario="future.nc")
    assert (again.complete(), again.trained.complete(), again.model_path) == (False, True, model)


def test_pooled_quantile_mapping_is_shown_to_miss_single_cells():
    sim = climate(0)
    sim.assign(tas=sim["tas"] + xr.DataArray([2, -2, 0, 2, -2], dims="lon")).to_netcdf("sim.nc")
    settings = {"sim": "sim.nc", "obs": "obs.nc", "folder": "runs", "variables": "tas", "holdout_period": "1995/1998"}
    summary = build(Evaluate(**settings, **QUICK, family="quantile", by_place="no")).summary()
    assert "quantile mapping by cell" in " ".join(summary.split())


def test_a_scenario_that_cannot_be_mapped_is_refused():
    settings = {"sim": "sim.nc", "obs": "obs.nc", "folder": "runs", "family": "quantile", **QUICK}
    with pytest.raises(DataError, match=r"--scenario: .*futur\.nc does not exist"):
        Report(**settings, scenario="futur.nc")
    with pytest.raises(ConfigError, match="--scenario needs"):
        Report(**settings, scenario="future.nc", direction="obs2sim")
    climate(2, 4, 2071)[["tas"]].to_netcdf("tas.nc")
    with pytest.raises(DataError, match=r"tas\.nc: the scenario needs tas, pr"):
        build(Evaluate(**settings, scenario="tas.nc"))
