"""Tuning on data with places: the settings of the local stages, the objective and its guards, and a whole sweep."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import pipeline
from pipeline.config.translation import TranslationConfig
from pipeline.datasets.store import Store
from pipeline.datasets.views import View
from pipeline.evaluation.objective import PlaceObjective
from pipeline.evaluation.records import read_record
from pipeline.models.model_file import read_model
from pipeline.models.translation.local.translator import LocalTranslator
from tests.cluster import require_isolation
from tests.helpers import build
from tests.regions import SMALL, Region, fitted, rms, train


def pair():
    """The bias changes sign from cell to cell, and peaks in midwinter."""
    a, b = Region(0, years=8, shape=(3, 4)), Region(1, years=8, shape=(3, 4))
    checker = 2 * (np.indices(a.shape).sum(axis=0) % 2) - 1
    sim = a.fields(tas=280 + a.weather() + 3 * checker * (1 + a.winter), pr=a.rain(0.7, 3))
    return sim, b.fields(tas=280 + b.weather() * (1 + 0.5 * b.winter), pr=b.rain(0.4, 6))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("places")


def settings_in(folder):
    train(folder, *pair())
    return {"sim": folder / "sim.nc", "obs": folder / "obs.nc", "folder": folder / "runs", "threads": 1}


def validated(folder, **settings):
    return read_record(build(pipeline.EvaluateJSD(**settings_in(folder), family="quantile", **settings)).metrics_path)


@pytest.mark.parametrize(
    ("name", "one", "other"),
    [("smooth_days", 15, 200), ("smooth_shape_days", 10, 300), ("smooth_cells", 0, 3), ("pareto_tails", True, False)],
)
def test_each_setting_of_the_local_stages_changes_the_result(folder, name, one, other):
    sim, obs = pair()
    first, second = (fitted(folder, sim, obs, **{name: value}).adjust(sim).to_dataarray() for value in (one, other))
    assert np.abs(first - second).max() > 0.05


def test_the_objective_sees_an_error_by_season_that_the_pooled_score_hardly_does(folder):
    sim, obs = pair()
    blurred = fitted(folder, sim, obs, smooth_days=365).adjust(sim)
    assert rms(blurred.tas.sel(time=blurred.time.dt.month == 1).mean("time") - 280) > 0.7
    good, bad = validated(folder), validated(folder, smooth_days=365)
    assert good["place_error"] == pytest.approx(np.sqrt(good["marginals"] * good["dependence"]))
    assert bad["marginals"] > 1.5 * good["marginals"]
    assert bad["place_error"] > 1.2 * good["place_error"]


def test_on_the_validation_split_alone_the_dependence_of_all_known_years_counts_too(folder):
    found = validated(folder, cross_validate=False)
    dependence = np.sqrt(found["dependence"] * found["dependence_known"])
    assert found["place_error"] == pytest.approx(np.sqrt(found["marginals"] * dependence))
    assert found["dependence"] != found["dependence_known"]


def scores_with(folder, change, **usage):
    task = train(folder, *pair())
    with Store(task.data.store_path) as store:
        model = change(read_model(task.model_path, held_out=True).translator)
        return PlaceObjective(model, store, TranslationConfig(**usage), [("validation", "train")], None).scores()


@dataclass
class Spoiled:
    """Gives `model` a spoiled input."""

    model: LocalTranslator
    spoil: object

    def translate(self, source, *arguments, **more):
        return self.model.translate(View(source, lambda fields: self.spoil(fields.values)), *arguments, **more)

    def __getattr__(self, name):
        return getattr(self.model, name)


def test_a_model_that_loses_the_weather_pays_for_it(folder):
    good = scores_with(folder, lambda model: model)
    bad = scores_with(folder, lambda model: Spoiled(model, lambda values: np.roll(values, 5, axis=0)))
    assert (good["kept_area"], good["kept_signal"]) == pytest.approx((1, 1), abs=0.1)
    assert bad["kept_area"] < 0.3
    assert bad["place_error"] > 10 * np.sqrt(bad["marginals"] * bad["dependence"])


def test_a_model_that_loses_the_signal_pays_for_it_unless_that_was_asked_for(folder):
    def without_change(values):
        return values - (values.mean(axis=(0, 2, 3), keepdims=True) - 280) * np.array([1, 0], "f4")[:, None, None]

    bad = scores_with(folder, lambda model: Spoiled(model, without_change))
    assert bad["kept_signal"] == pytest.approx(0, abs=0.1)
    assert bad["place_error"] > 10 * np.sqrt(bad["marginals"] * bad["dependence"])
    unguarded = scores_with(folder, lambda model: model, keep_signal=False)
    assert unguarded["place_error"] == pytest.approx(np.sqrt(unguarded["marginals"] * unguarded["dependence"]))


def test_trials_share_the_tables_that_they_do_not_change_and_equal_runs_of_their_own(tmp_path):
    sim, obs = pair()
    alone = fitted(tmp_path / "alone", sim, obs, "cyclegan", lr=0.01).adjust(sim)
    trials = [{}, {"lr": 0.01}, {"smooth_days": 100}]
    models = [fitted(tmp_path, sim, obs, "cyclegan", until_epoch=1, **each) for each in trials]
    assert len(list(tmp_path.glob("runs/data/*/stages/tables-*.pt"))) == 2
    assert models[1].adjust(sim).to_dataarray().equals(alone.to_dataarray())


def test_the_objective_and_the_space_follow_the_data(folder):
    def plan(**settings):
        sweep = pipeline.TuneSweep(**settings_in(folder), **settings)
        build(sweep.base_trial.trained.data)
        found = sweep.plan_for_data
        return found.config.metric, found.mode, "smooth_days" in found.space, found.config.repeats, found.fold

    assert plan() == ("place_error", "min", True, 3, None)
    assert plan(cross_validate=False)[-1] == 0
    assert plan(metric="mean_JSD_impr", holdout_period="1995/1998") == ("mean_JSD_impr", "max", True, 3, None)
    assert plan(space={"lr": [1]})[:3] == ("place_error", "min", False)
    assert plan(space={"lr": [1]}, by_place_space={"smooth_days": [9]})[2]
    assert plan(generator="separable")[:3] == ("place_error", "min", False)
    assert plan(by_place="no")[:3] == ("score", "max", False)


@pytest.mark.slow
def test_a_sweep_among_equally_good_settings_delivers_the_very_model_that_a_fit_does(folder):
    require_isolation()

    def error(days):
        scored = build(pipeline.EvaluateJSD(**settings_in(folder), family="quantile", smooth_shape_days=days))
        return json.loads(scored.metrics_path.read_text())["place_error"]

    better, worse = sorted([44, 46], key=error)
    settings = settings_in(folder) | {"smooth_shape_days": worse}
    search = {"space": {"smooth_shape_days": [better, worse]}, "num_samples": 2, "repeats": 0, "resamples": 20}
    made = build(pipeline.TuneSweep(**settings, **search, family="quantile")).plan.folder
    summary = json.loads(made.summary.read_text())
    assert summary["best_by"]["place_error"]["trial"] > 0
    assert (summary["final"]["outcome"], summary["best_trial"]) == ("unclear", 0)
    assert "The base settings are kept" in made.report.read_text()
    assert made.model.read_bytes() == build(pipeline.FitQuantileMapping(**settings)).model_path.read_bytes()


@pytest.mark.slow
def test_a_sweep_leaves_bad_base_settings_for_another_family_and_shows_the_gain_on_test_years(folder, capsys):
    require_isolation()
    bad = SMALL | {"scaling": "minmax", "space": {"lr": [1e-3]}, "candidates": "quantile", "smooth_cells": 0}
    task = build(pipeline.TuneSweep(**settings_in(folder), **bad, num_samples=3, repeats=2, resamples=20))
    made, printed = task.plan.folder, capsys.readouterr().out
    summary, trials = json.loads(made.summary.read_text()), pd.read_csv(made.trials)
    assert trials["config/family"][:2].tolist() == ["cyclegan", "quantile"]
    assert {"place_error", "mean_JSD_impr", "score"} <= set(trials)
    assert (summary["metric"], summary["final"]["outcome"]) == ("place_error", "replaced")
    tested = summary["final"]["test"]
    assert 0 < tested["gain"] == pytest.approx(tested["base"] - tested["rival"])
    assert (tested["low"] < tested["gain"] < tested["high"], len(tested["covers"])) == (True, 2)
    for words in ("replaces the base settings", "On the test split, trial", "interval of the gain"):
        assert words in printed
        assert words in made.report.read_text()
    assert pipeline.load(made.model).family == "quantile"
    assert (
        pipeline.EvaluateJSD(config=made.best, folder=folder / "runs").trained.model_path.read_bytes()
        == made.model.read_bytes()
    )
