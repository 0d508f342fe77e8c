"""The verdict, and the page in a real browser."""

import copy
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.stats import spearmanr

from pipeline import ConfigError, Evaluate, Report
from pipeline.config.yaml_text import dump_yaml
from pipeline.evaluation.records import arrays_path, read_record
from pipeline.evaluation.results import as_result
from pipeline.report import curves, maps
from pipeline.report.drawing import PooledPlotData
from pipeline.report.sweep import Sweep
from pipeline.report.verdict import judge
from pipeline.report.wording import number, units_text
from tests.browser import CHROMIUM, browser
from tests.helpers import TINY, TINY_TRAINING, build

MARKUP = "<img src=x onerror=document.title='run'>$\\frac{&"
needs_browser = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the PATH")


@pytest.fixture(scope="module")
def tab():
    with browser() as opened:
        yield opened


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return TINY | {"folder": str(tmp_path_factory.mktemp("work")), "variables": "cwp,lwp,iwp", "resamples": 20}


@pytest.fixture(scope="module")
def report(settings):
    return build(Report(**settings))


@pytest.fixture
def record(report):
    return copy.deepcopy(read_record(report.evaluation.evaluation_path))


def write_pair(folder, sim_shape, obs_shape, name="rain", change=lambda sim, obs: None):
    """Files of one variable, and the settings that read them."""
    rng = np.random.default_rng(0)
    sim, obs = (np.exp(gaussian_filter(rng.normal(size=s), (0, w, w))) for s, w in ((sim_shape, 1), (obs_shape, 0.3)))
    change(sim, obs)
    for domain, values in (("sim", sim), ("obs", obs)):
        field = xr.DataArray(values, dims=("time", "y", "x"), attrs={"units": "mm day-1"})
        field.to_dataset(name=name).to_netcdf(folder / f"{domain}.nc")
    return {"sim": folder / "sim.nc", "obs": folder / "obs.nc", "folder": folder, "threads": 1, "resamples": 20}


def write_sweep(folder, trained, trials=12):
    """A finished sweep whose score rises with lr and depends on nothing else. One trial has failed."""
    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        {
            "trial": range(trials),
            "status": "stopped",
            "epochs": 1,
            "cause": "",
            "score": np.linspace(0.1, 0.8, trials),
            "config/lr": np.geomspace(1e-4, 1e-2, trials),
            "config/df_gen": rng.choice([4, 8, 16], trials),
            "config/normtype": rng.choice(["None", MARKUP], trials),
        }
    )
    table.loc[0, ["status", "epochs", "cause", "score"]] = "failed", 0, MARKUP, np.nan
    rungs = table.loc[1:, ["trial", "score"]].assign(epoch=1)
    table.loc[trials - 1, ["status", "epochs"]] = "finished", 2
    folder.mkdir(parents=True)
    table.to_csv(folder / "trials.csv", index=False)
    pd.concat([rungs, rungs[-1:].assign(epoch=2)]).to_csv(folder / "rungs.csv", index=False)
    summary = {"metric": "score", "mode": "max", "best_trial": trials - 1, "epochs_trained": 12, "epochs_planned": 24}
    (folder / "sweep.json").write_text(json.dumps(summary))
    (folder / "best.yaml").write_text(dump_yaml(trained.recorded_settings()))
    shutil.copy(trained.model_path, folder / "model.pt")
    return folder


def inspect(tab, path, width=1100):
    """Open a page, check what every page must hold to, and return its text and the names of its figures."""
    tab.open(path, width)
    requested = [event["request"]["url"] for event in tab.seen("Network.requestWillBeSent")]
    assert [url for url in requested if not url.startswith("data:")] == [path.as_uri()]
    assert tab.seen("Log.entryAdded") == []
    tab.evaluate("[...document.querySelectorAll('details')].map(fold => fold.open = true)")
    assert tab.evaluate("[...document.images].every(image => image.naturalWidth > 0 && image.alt)")
    assert tab.evaluate("[...document.links].every(link => document.querySelector(link.getAttribute('href')))")
    assert tab.evaluate("document.documentElement.scrollWidth") <= width
    assert tab.evaluate("document.querySelector('#verdict h1').getBoundingClientRect().bottom") < 450
    return tab.evaluate("document.body.innerText"), tab.evaluate("[...document.images].map(image => image.alt)")


@needs_browser
@pytest.mark.parametrize("width", [1100, 400])
def test_the_page_opens_offline_and_shows_the_evidence(tab, report, record, width):
    text, figures = inspect(tab, report.report_path, width)
    assert len(figures) == 7
    assert judge(as_result(record)).headline in text
    assert "The data are synthetic" in text
    value, low, high = record["estimates"]["quantile"]["spectrum"]
    assert f"{number(value)}\n{number(low)} to {number(high)}" in text
    assert not {"nan", "None", "inf"} & set(text.split("All settings")[0].split())


@needs_browser
def test_one_masked_variable_with_markup_in_its_names(tab, tmp_path):
    def mask(sim, obs):
        obs[:, :6, :9] = sim[0] = np.nan

    folder = tmp_path / "<b>data"
    folder.mkdir()
    name = "r<img src=x>$^$"
    task = build(Report(**write_pair(folder, (6, 12, 20), (4, 12, 20), name, mask), **TINY_TRAINING))
    text, figures = inspect(tab, task.report_path)
    assert f"{name} (mm\N{NO-BREAK SPACE}day⁻¹)" in text
    assert "too few for intervals" in text
    assert "one of coverage" in text
    assert "synthetic" not in text
    assert not any("Joint" in figure for figure in figures)
    assert tab.evaluate("document.querySelectorAll('b').length") == 0


@needs_browser
def test_a_sweeps_page_has_its_trials_and_what_mattered(tab, report, settings):
    folder = write_sweep(
        report.evaluation.trained.run_folder.path.parents[1] / "sweeps" / "mine", report.evaluation.trained
    )
    task = Report(folder=settings["folder"], sweep="mine", resamples=20)
    assert task.evaluation.evaluation_path == report.evaluation.evaluation_path
    assert build(task).report_path == folder / "report.html"

    text, figures = inspect(tab, task.report_path)
    assert len(figures) == 9
    assert "The effect of lr stands out" in text
    assert f"Trial 0 failed\n{MARKUP}" in text
    assert tab.evaluate("document.querySelector('.trials .marked th').innerText") == "11"
    (folder / "trials.csv").write_text((folder / "trials.csv").read_text().replace("stopped", "finished", 1))
    assert not task.complete()


def test_a_sweep_whose_runs_are_gone_is_reported_without_training(report, tmp_path):
    folder = write_sweep(tmp_path / "sweeps" / "moved", report.evaluation.trained, trials=3)
    task = build(Report(sweep=str(folder), resamples=20, threads=1))
    assert "Too few trials" in task.report_path.read_text()
    assert not (tmp_path / "runs").exists()
    assert task.evaluation.evaluation_path.is_relative_to(tmp_path)

    with pytest.raises(ConfigError, match="Did you mean 'moved'"):
        Report(folder=tmp_path, sweep="movd")
    with pytest.raises(ConfigError, match="--epochs has no effect"):
        Report(folder=tmp_path, sweep="moved", epochs=3)
    (folder / "sweep.json").unlink()
    with pytest.raises(ConfigError, match="not a finished sweep"):
        Report(folder=tmp_path, sweep="moved")


def test_effects_are_rank_correlations_at_a_common_rung(report, tmp_path):
    sweep = Sweep.read(write_sweep(tmp_path / "sweep", report.evaluation.trained))
    effects = {effect.setting: effect for effect in sweep.effects}
    expected = spearmanr(sweep.trials["config/df_gen"][1:], sweep.trials["score"][1:])
    assert sweep.common_epoch == 1
    assert [(effect.setting, effect.better) for effect in sweep.clear_effects] == [("lr", "higher")]
    assert effects["df_gen"].explained == pytest.approx(expected.statistic**2)
    assert effects["df_gen"].chance == pytest.approx(expected.pvalue, abs=0.05)


def test_a_report_is_never_stale(report, settings):
    assert Report(**settings).complete()
    assert not Report(**settings, noise_seed=1).complete()
    build(Evaluate(**settings, confidence=0.8))
    assert not Report(**settings, confidence=0.8).complete()
    build(Evaluate(**settings))


def test_a_model_file_keeps_its_data_settings(report, tmp_path):
    task = Report(model=report.evaluation.model_path, folder=tmp_path)
    assert task.evaluation.data.digests == report.evaluation.data.digests
    assert not any(required.task_name == "TrainCycleGAN" for required in task.evaluation.requires())
    assert task.report_path.is_relative_to(tmp_path)


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
@pytest.mark.parametrize(
    ("sim_shape", "obs_shape", "change"),
    [
        ((3, 3, 2), (3, 3, 2), lambda sim, obs: None),
        ((30, 5, 9), (7, 11, 4), lambda sim, obs: None),
        ((24, 8, 8), (24, 8, 8), lambda sim, obs: np.copyto(sim, obs)),
        ((24, 8, 8), (24, 8, 8), lambda sim, obs: obs[1:].fill(0)),
    ],
    ids=["tiny", "different grids", "identical", "dry"],
)
def test_odd_data_still_get_a_report(tmp_path, sim_shape, obs_shape, change):
    task = build(Report(**write_pair(tmp_path, sim_shape, obs_shape, change=change), family="quantile"))
    assert "<h1>Quantile mapping" in task.report_path.read_text()


def test_every_axis_names_its_units(report, record):
    evidence = PooledPlotData(as_result(record), dict(np.load(arrays_path(report.evaluation.evaluation_path))))
    for draw in (curves.histograms, curves.spectra, curves.zonal_bias):
        assert all(ax.get_xlabel().endswith(")") and ax.get_ylabel().endswith(")") for ax in draw(evidence).axes)
    for draw in (maps.examples, maps.bias_maps):
        bars = [ax.get_ylabel() for ax in draw(evidence).axes if ax.get_label() == "<colorbar>"]
        assert [label.split()[-2:] for label in bars] == [["(g", "m⁻²)"]] * 3


@pytest.mark.parametrize(
    ("difference", "gain", "outcome", "headline"),
    [
        ([0.2, 0.1, 0.3], [0.8, 0.7, 0.9], "better", "The network beats quantile mapping."),
        ([0.2, 0.1, 0.3], [0.1, -0.1, 0.3], "unclear", "but does not clearly beat the unadjusted input."),
        ([0.2, -0.01, 0.4], [0.8, 0.7, 0.9], "unclear", "The network does not clearly beat quantile mapping."),
        ([-0.1, -0.3, 0.1], [0.8, 0.7, 0.9], "unclear", "The network does not beat quantile mapping."),
        ([-0.2, -0.3, -0.1], [0.8, 0.7, 0.9], "worse", "The network does not beat quantile mapping: it is worse."),
        ([0.2, None, None], [0.8, None, None], "unclear", "too few to show that it is better."),
    ],
)
def test_the_verdict_claims_only_what_the_interval_shows(record, difference, gain, outcome, headline):
    record["estimates"]["model - quantile"]["score"] = difference
    record["estimates"]["model - identity"]["score"] = gain
    verdict = judge(as_result(record))
    assert verdict.outcome == outcome
    assert verdict.headline.endswith(headline)


@pytest.mark.parametrize(
    ("section", "key", "fine", "poor", "words"),
    [
        (("scores",), "kept", 0.96, 0.9, "changes the weather"),
        (("data",), "as_trained", True, False, "other data settings"),
        (
            ("estimates", "model"),
            "lag_correlation/lwp",
            [0.99] * 3,
            [-0.9] * 3,
            "lwp, the adjusted fields change faster",
        ),
        (("estimates", "model"), "tail/iwp", [9, 0, 18], [9, 8, 10], "iwp is off"),
        (("estimates", "identity"), "jsd_distance/iwp", [9] * 3, [1e-6] * 3, "the distribution of iwp"),
    ],
)
def test_the_verdict_warns(record, section, key, fine, poor, words):
    for series in ("model", "identity", "reference"):  # no two of these test steps are consecutive
        record["estimates"][series] |= {f"lag_correlation/{name}": [0.9] * 3 for name in ("cwp", "lwp", "iwp")}
    place = record
    for name in section:
        place = place[name]
    for value, warned in ((fine, False), (poor, True)):
        place[key] = value
        assert (words in " ".join(judge(as_result(record)).cautions)) == warned


def test_numbers_and_units_read_as_in_print():
    assert [number(-1e-9), number(None), number(-0.25, "+.2f"), number(12345.6, "#.3g")] == [
        "0.000",
        "–",
        "−0.25",
        "12346",
    ]
    assert [units_text(units).split() for units in ("kg m-2 s^-1", "um", "1")] == [
        ["kg", "m⁻²", "s⁻¹"],
        ["µm"],
        ["unitless"],
    ]
