"""Every year is scored, each by a model that has not learned from it."""

import numpy as np
import pytest
import xarray as xr

from pipeline import Evaluate, EvaluateJSD
from pipeline.datasets.source import Timeline
from pipeline.datasets.splits import DEALINGS, FOLDS, folds_of
from pipeline.datasets.store import Store
from pipeline.evaluation.records import read_record
from pipeline.evaluation.results import read_result
from tests.helpers import build
from tests.regions import SMALL, Region, train

SECOND_FOLD = [1992, 1993, 1996, 1997]


def timeline(first, years, months=range(12)):
    year, month = np.meshgrid(np.arange(first, first + years), months, indexing="ij")
    times = np.sort((year + (month + 0.5) / 12).ravel())
    return Timeline((times - 1970) * 365.25, times % 1)


def years_by_fold(times, folds):
    return [np.unique(times.years()[folds == fold]).tolist() for fold in (0, 1)]


@pytest.mark.parametrize("dealing", range(len(DEALINGS)))
@pytest.mark.parametrize("years", [2, 3, 5, 8, 16, 21])
def test_each_year_lies_in_one_fold_and_neither_fold_is_the_later(years, dealing):
    times = timeline(1981, years)
    first, second = years_by_fold(times, folds_of({"obs": times}, dealing)["obs"])
    assert sorted(first + second) == list(range(1981, 1981 + years))
    assert 0 < len(first) < years
    assert abs(len(first) - len(second)) <= 3
    assert years % 8 or np.mean(first) == np.mean(second)


def test_both_sides_have_the_same_folds_and_a_winter_is_not_cut():
    sides = {"sim": timeline(1979, 12, (-1, 0, 1)), "obs": timeline(1981, 8, (-1, 0, 1))}
    sim, obs = (each.reshape(-1, 3) for each in folds_of(sides).values())
    assert obs.T.tolist() == sim[2:10].T.tolist() == [[0, 1, 1, 0, 0, 1, 1, 0]] * 3


def test_sides_of_other_periods_are_each_dealt_on_their_own():
    folds = folds_of({"sim": timeline(1951, 8), "obs": timeline(1991, 8)})
    assert folds["sim"].tolist() == folds["obs"].tolist()


def write_pair(folder, change=lambda obs: None):
    """The observations of the second fold are 2 K warmer, which no model can learn from the first."""
    sim, obs = (Region(seed, years=8, shape=(2, 2)) for seed in (0, 1))
    warmer = 2 * np.isin(obs.time.year, SECOND_FOLD)[:, None, None]
    observed = obs.fields(tas=280 + warmer + 0.3 * obs.weather())
    change(observed)
    observed.to_netcdf(folder / "obs.nc")
    sim.fields(tas=285 + 0.3 * sim.weather()).to_netcdf(folder / "sim.nc")
    return {"sim": folder / "sim.nc", "obs": folder / "obs.nc", "folder": folder / "runs", "threads": 1}


def evaluated(**settings):
    return build(Evaluate(**settings, resamples=20, two_sample_steps=0))


def test_each_fold_is_scored_by_the_model_of_the_other_and_their_errors_do_not_cancel(tmp_path):
    task = evaluated(**write_pair(tmp_path), family="quantile")
    result = read_result(task.evaluation_path)
    found = result.by_place
    errors = {series: found.estimates[series]["mean/tas"] for series in ("identity", "model", "floor")}
    assert [each.value for each in errors.values()] == pytest.approx([4, 2, 2], abs=0.1)
    assert errors["model"].low < errors["model"].value < errors["model"].high
    assert found.estimates["model"]["training/tas"].value < 0.1  # of the final model
    assert found.years["reference"] == 8
    assert "(1991, 1994–1995, 1998) and (1992–1993, 1996–1997)" in " ".join(task.summary().split())
    assert abs(result.estimates["model"]["bias/tas"].value) == pytest.approx(2, abs=0.2)
    maps = xr.load_dataset(task.evaluation_path.with_suffix(".nc"))
    np.testing.assert_allclose(maps["yearly_mean_tas"].sel(series="model"), 281, atol=0.5)  # a fold has 280 or 282


def test_a_sweeps_objective_is_that_of_the_report(tmp_path):
    settings = write_pair(tmp_path) | {"family": "quantile"}
    reported = read_result(evaluated(**settings).evaluation_path).by_place.estimates["model"]
    metrics = read_record(build(EvaluateJSD(**settings)).metrics_path)
    for key in ("marginals", "dependence"):
        assert metrics[key] == pytest.approx(reported[key].value)


def test_a_held_out_period_is_scored_alone(tmp_path):
    settings = write_pair(tmp_path) | {"holdout_period": "1996/1998"}
    found = read_result(evaluated(**settings, **SMALL).evaluation_path).by_place
    assert (found.folds, found.years["reference"]) == (1, 3)
    assert "in 1996–1998" in found.about.scored_years


def test_on_other_data_a_model_file_is_scored_as_it_is(tmp_path):
    settings = write_pair(tmp_path)
    model = train(tmp_path, None, None).model_path
    observed = xr.load_dataset(settings["obs"])
    observed["tas"][:] = 276 + 0.3 * Region(2, years=8, shape=(2, 2)).weather()
    observed.to_netcdf(tmp_path / "colder.nc")
    found = read_result(evaluated(**settings | {"obs": tmp_path / "colder.nc"}, model=model).evaluation_path).by_place
    assert found.estimates["model"]["mean/tas"].value == pytest.approx(5, abs=0.3)


def test_a_place_that_one_fold_lacks_is_left_out(tmp_path):
    def close_station(obs):
        obs["tas"].values[obs["time"].dt.year.isin(SECOND_FOLD), 0, 0] = np.nan

    found = read_result(evaluated(**write_pair(tmp_path, close_station), family="quantile").evaluation_path).by_place
    assert (found.cells, found.lost["model"]) == (3, 0)
    assert "both folds, which 1 of them lack" in " ".join(found.left_out)


def test_the_holdout_fold_deals_the_years_anew(tmp_path):
    write_pair(tmp_path)
    found = set()
    for fold in range(4):
        with Store(train(tmp_path, None, None, holdout_fold=fold).data.store_path) as store:
            found.add(tuple(store.source("obs", FOLDS[0]).steps))
    assert len(found) == 4
