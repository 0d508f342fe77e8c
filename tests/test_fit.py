"""`pipeline.fit`, and what importing the package leaves alone."""

import re
import subprocess
import sys
import tempfile

import luigi
import numpy as np
import pytest
import torch
import xarray as xr

import pipeline
from pipeline import ConfigError, DataError, Sim2ObsError
from tests.helpers import TINY_CONSISTENCY, TINY_DATA, build, environment
from tests.regions import SMALL, Region, fitted


@pytest.fixture(scope="module")
def sides():
    """The simulation is 3 K too warm, and varies half as much as it should."""
    sim, obs = Region(0, years=4, shape=(4, 4)), Region(1, years=4, shape=(4, 4))
    return sim.fields(tas=283 + sim.weather()), obs.fields(tas=280 + 2 * obs.weather())


def moments(field):
    return float(field.mean()), float(field.std())


@pytest.fixture
def nowhere(tmp_path, monkeypatch):
    """An empty current folder, which is also the temporary one, and no Luigi that works."""
    (folder := tmp_path / "nowhere").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.delattr(luigi, "build")
    return folder


def test_a_fit_to_datasets_removes_the_bias_and_leaves_nothing_behind(sides, nowhere):
    sim, obs = (side.copy(deep=True) for side in sides)
    threads = torch.get_num_threads()
    model = pipeline.fit(sim, obs, family="quantile", threads=threads + 1)
    adjusted = model.adjust(sim)["tas"]
    assert moments(adjusted) == pytest.approx(moments(obs["tas"]), abs=0.05)
    assert (type(model), model.path, torch.get_num_threads()) == (pipeline.Model, None, threads)
    assert not list(nowhere.iterdir())
    assert (sim.identical(sides[0]), obs.identical(sides[1])) == (True, True)


@pytest.mark.parametrize(("family", "settings"), [("quantile", {}), ("cyclegan", SMALL | {"seed": 3})])
def test_datasets_paths_and_the_task_give_the_same_model(sides, tmp_path, family, settings):
    sim, obs = sides
    expected = fitted(tmp_path, sim, obs, family, **settings).adjust(sim)["tas"]
    for given in ((sim, obs["tas"]), (tmp_path / "sim.nc", [str(tmp_path / "obs.nc")]), (sim, tmp_path / "obs.nc")):
        model = pipeline.fit(*given, family=family, threads=1, **settings)
        np.testing.assert_array_equal(model.adjust(sim)["tas"], expected)


def test_a_saved_model_loads_and_can_be_saved_again_when_its_file_is_gone(sides, tmp_path):
    model = pipeline.fit(*sides, family="quantile", variables=["tas"])
    model.save(tmp_path / "new" / "a.pt")
    loaded = pipeline.load(model.path)
    model.path.unlink()
    loaded.save(tmp_path / "b.pt")
    xr.testing.assert_equal(pipeline.load(tmp_path / "b.pt").adjust(sides[0]), model.adjust(sides[0]))
    with pytest.raises(ConfigError, match="fitted to Datasets"):
        pipeline.Evaluate(model=tmp_path / "b.pt")
    with pytest.raises(Sim2ObsError, match="cannot write it"):
        model.save(tmp_path / "new")


def test_with_a_folder_the_work_is_the_tasks_and_other_datasets_are_other_work(sides, tmp_path):
    files = {name: tmp_path / f"{name}.nc" for name in ("sim", "obs")}
    for side, path in zip(sides, files.values(), strict=True):
        side.to_netcdf(path)
    model = pipeline.fit(**files, family="quantile", folder=tmp_path)
    task = build(pipeline.FitQuantileMapping(**files, folder=tmp_path))
    assert (task.model_path, task.has_worked) == (model.path, False)
    for shift in (0, 5):
        obs = sides[1]["tas"].copy(data=sides[1]["tas"] + shift)
        model = pipeline.fit(sides[0], obs, family="quantile", folder=tmp_path)
        assert moments(model.adjust(sides[0])["tas"]) == pytest.approx(moments(obs), abs=0.05)


def test_a_family_that_builds_on_other_runs_translates_with_both_sides_and_samples_with_one(sides):
    tiny = {key: value for key, value in TINY_CONSISTENCY.items() if key not in (*TINY_DATA, "variables")}
    tiny |= {"family": "consistency", "noise_level": 0.5, "epochs": 1}
    sim, obs = (side.isel(time=slice(64)) for side in sides)
    assert float(pipeline.fit(sim, obs, **tiny).adjust(sim)["tas"].mean()) == pytest.approx(280, abs=1)
    assert np.isfinite(pipeline.fit(None, obs, **tiny).sample(count=2)["tas"]).all()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"epoch": 2}, ConfigError, "fit: there is no setting 'epoch'. Did you mean 'epochs'"),
        ({"lr": "fast"}, ConfigError, "fit: lr cannot be 'fast'"),
        ({"family": "quantil"}, ConfigError, "no family 'quantil'"),
        ({"family": "quantile", "epochs": 2}, ConfigError, "quantile family has no setting 'epochs'"),
        ({"sim": None, "obs": None}, ConfigError, "needs data"),
        ({"sim": None}, ConfigError, "learns from sim and obs"),
        ({"sim": np.ones((3, 4, 4))}, DataError, "sim: it needs an xarray Dataset.*ndarray"),
        ({"obs": []}, DataError, "obs: it needs"),
        ({"obs": xr.DataArray(np.ones((3, 4, 4)))}, DataError, "has no name"),
        ({"obs": "absent.nc"}, DataError, "absent.nc does not exist"),
        ({"variables": "pr"}, DataError, "pr"),
        ({"timelimit": "0.01s"}, Sim2ObsError, "time limit"),
    ],
)
def test_a_mistake_is_named(sides, nowhere, change, error, message):
    with pytest.raises(error, match=message):
        pipeline.fit(**{"sim": sides[0], "obs": sides[1]} | change)
    assert not list(nowhere.glob("sim2obs*"))


def test_a_single_place_is_fitted_as_a_map_of_one_cell_and_wrong_units_are_refused(sides, caplog):
    sim, obs = (side["tas"].isel(lat=[0], lon=[0]) for side in sides)
    model = pipeline.fit(sim, obs, family="quantile")
    assert float(model.adjust(sim.to_dataset())["tas"].mean()) == pytest.approx(float(obs.mean()), abs=0.1)
    assert "check the input's units" not in caplog.text
    with pytest.raises(DataError, match="look like degrees Celsius"):
        model.adjust(sim.copy(data=sim.values - 273.15).to_dataset())


@pytest.mark.skipif(sys.platform != "linux", reason="asks GNU's OpenMP")
@pytest.mark.parametrize(("given", "spins"), [({}, False), ({"OMP_WAIT_POLICY": "active"}, True)])
def test_waiting_threads_sleep_unless_the_user_says_otherwise(given, spins):
    env = {name: value for name, value in environment().items() if "OMP_" not in name}
    env |= {"OMP_DISPLAY_ENV": "verbose"} | given
    done = subprocess.run([sys.executable, "-c", "import pipeline, torch"], env=env, capture_output=True, text=True)
    assert (int(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", done.stderr)[-1]) > 0) == spins


def test_importing_the_package_reads_no_arguments_and_leaves_logging_alone(tmp_path):
    script = """
import logging, sys
del sys.argv
errors = sys.stdout.errors
import pipeline
for logger in map(logging.getLogger, ("", "pipeline", "luigi-interface")):
    assert not (logger.handlers or logger.filters), logger
assert (logging.getLogger("pipeline").level, sys.stdout.errors) == (logging.NOTSET, errors)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment(), check=True)


def test_quantile_mapping_is_fitted_without_importing_torch_and_torch_still_opens_its_file(sides, tmp_path):
    for name, side in zip(("sim.nc", "obs.nc"), sides, strict=True):
        side.to_netcdf(tmp_path / name)
    flags = "fit --family quantile --no-report --sim sim.nc --obs obs.nc --output model.pt --folder work"
    code = f"import sys; from pipeline.cli import main; sys.exit(main({flags.split()}) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment(), check=True)
    assert torch.load(tmp_path / "model.pt", weights_only=True)["family"] == "quantile"
    assert float(pipeline.load(tmp_path / "model.pt").adjust(sides[0])["tas"].mean()) == pytest.approx(280, abs=0.5)
