"""A newcomer's first steps: the built-in example, `import sim2obs`, and a command for every job."""

import shlex
from pathlib import Path

import pytest
import xarray as xr

import pipeline
import sim2obs
from pipeline.cli import main
from pipeline.cli.example import PACKAGED, TO_TRY
from tests.fields import save
from tests.helpers import ROOT
from tests.test_frames import series

RELEASED = ROOT / "tests" / "released" / "0.2.0"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("SCR", "SCRATCH"):
        monkeypatch.delenv(name, raising=False)


def run(line):
    return main(shlex.split(line.removeprefix("sim2obs ")))


def test_the_commands_that_the_example_prints_bring_the_reanalysis_to_the_stations(capsys, monkeypatch):
    assert run("example 'my data'") == 0
    printed = capsys.readouterr().out
    assert all(words in printed for words in (*TO_TRY, "AEMET", "NCEP", "my data'"))
    monkeypatch.chdir("my data")
    for line in TO_TRY:
        assert run(line + " --family quantile --no-report" * (" fit " in line)) == 0
    adjusted, observed = (xr.load_dataset(name).mean("time") for name in ("adjusted.nc", "obs.nc"))
    assert abs(adjusted["tas"].values - observed["tas"].values).max() < 0.1
    assert sorted(path.name for path in Path("runs").iterdir()) == ["data", "observed", "trained"]


def test_the_example_leaves_its_own_files_alone_and_replaces_no_others(capsys):
    assert run("example .") == 0
    stamp = Path("sim.nc").stat().st_mtime_ns
    assert run("example .") == 0
    assert Path("sim.nc").stat().st_mtime_ns == stamp
    Path("sim.nc").unlink()
    Path("obs.nc").write_text("mine")
    assert (run("example ."), run("example obs.nc")) == (2, 2)
    assert "obs.nc exists, and is not the example's" in capsys.readouterr().err
    assert (Path("obs.nc").read_text(), Path("sim.nc").exists()) == ("mine", False)


def test_a_work_folder_that_has_runs_within_runs_keeps_them():
    assert pipeline.TrainCycleGAN().run_folder.path.parent == Path("runs/trained").absolute()
    Path("old/runs/runs").mkdir(parents=True)
    assert pipeline.TrainCycleGAN(folder="old/runs").run_folder.path.parent == Path("old/runs/runs").absolute()


def test_both_import_names_offer_the_same():
    assert all(getattr(sim2obs, name) is getattr(pipeline, name) for name in pipeline.__all__)
    assert sim2obs.__all__ == pipeline.__all__


def test_one_station_fits_and_adjusts_in_its_own_shape():
    stations = xr.load_dataset(PACKAGED / "obs.nc").sel(time=slice("1996")).drop_attrs(deep=False)
    stations = stations.drop_vars("station_id").rename(station_name="location").swap_dims(station="location")
    obs = stations.sel(location="MADRID")
    sim = obs.assign(tas=obs["tas"].copy(data=obs["tas"] + 3))
    model = sim2obs.fit(sim, obs, family="quantile")
    adjusted = model.adjust(sim)
    assert (adjusted["tas"].dims, adjusted["location"].item()) == (("time",), "MADRID")
    assert abs(adjusted["tas"] - obs["tas"]).mean() < 0.3
    assert all(words in model._repr_html_() for words in ("quantile model", "1991-1996", "bias-adjusted"))


@pytest.mark.parametrize(
    ("line", "task", "settings"),
    [
        ("fill --input gappy.nc --longest-gap 2", "FillGaps", {"input_path": "gappy.nc", "longest_gap": 2}),
        ("sample --count 3", "Sample", {"count": 3}),
        ("predict --input gappy.nc", "Predict", {"input_path": "gappy.nc"}),
    ],
)
def test_a_command_does_the_work_of_its_task(line, task, settings, capsys):
    model = RELEASED / {"FillGaps": "motion.pt", "Sample": "field.pt", "Predict": "supervised.pt"}[task]
    clouds = series([0, 1, 3])
    save(clouds.assign(rsdt=(0 * clouds["lwp"] + 400).assign_attrs(units="W m-2")), Path("gappy.nc"))
    assert run(f"{line} --output out.nc") == 2
    assert "needs --model" in capsys.readouterr().err
    assert run(f"{line} --model {model} --output out.nc") == 0
    assert getattr(pipeline, task)(model=model, output_path="out.nc", **settings).complete()
