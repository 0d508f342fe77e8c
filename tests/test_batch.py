"""Many simulations in one command."""

import csv
import logging
import shlex
import shutil
import signal
from pathlib import Path

import numpy as np
import pyproj
import pytest
import xarray as xr

import pipeline
from pipeline.cli import main
from pipeline.config.runtime import RuntimeConfig
from pipeline.metrics.areas import cell_areas
from pipeline.workflow.runner import saved_work
from tests.helpers import build
from tests.regions import Region

SETTINGS = {"obs": "obs.nc", "family": "quantile", "by_place": "no", "threads": 1}
BATCH = "batch --simulations tree --obs obs.nc --output tree/out --family quantile --by-place no --threads 1"


def write(path, mean, start=1991, years=1, seed=0):
    region = Region(seed, years=years, shape=(2, 2), start=start)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    region.fields(tas=mean + region.weather()).to_netcdf(path)


def stub(path, **attrs):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    xr.Dataset(attrs=attrs).to_netcdf(path)


def sim2obs(line):
    return main(shlex.split(line))


def summary(folder="tree/out"):
    with Path(folder, "summary.csv").open() as file:
        return {(row["simulation"], row["experiment"]): row for row in csv.DictReader(file)}


def stamps(pattern):
    return {path: path.stat().st_mtime_ns for path in Path().glob(pattern)}


def task(simulations="tree", **settings):
    return pipeline.RunBatch(**SETTINGS | {"simulations": simulations, "output_path": "tree/out"} | settings)


def understood(*arguments, **settings):
    """The names of the files, by simulation and experiment. The one that is learned from has a star."""
    return {
        f"{each.name}/{name}{'*' * (name == each.training)}": [file.name for file in files]
        for each in (part.simulation for part in task(*arguments, **settings).parts)
        for name, files in each.experiments.items()
    }


@pytest.fixture(autouse=True)
def observations(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SCR", str(tmp_path / "runs"))
    write("obs.nc", 280, seed=9)


def test_each_simulation_gets_its_own_model_and_a_failure_stops_no_other(capsys):
    write("tree/=cold/historical/a.nc", 275)
    write("tree/warm/historical/a.nc", 283)
    write("tree/warm/ssp585/a.nc", 287, start=2071)
    write("tree/warm/ssp585/b.nc", 287, start=2072)
    for broken in ("tree/broken/historical/a.nc", "tree/warm/ssp126/a.nc"):
        Path(broken).parent.mkdir(parents=True)
        Path(broken).write_text("<html>")
    line = f"{BATCH} --no-report --members 2 --folder tree/work"
    assert sim2obs(line) == 1
    said = capsys.readouterr()
    assert "ssp585: 2 files" in said.out.partition("The summary")[0]
    assert "2 of 3 simulations failed" in said.err
    rows = summary()
    assert {key: row["status"] for key, row in rows.items()} == {
        ("'=cold", "historical"): "done",
        ("broken", "historical"): "failed",
        ("warm", "historical"): "done",
        ("warm", "ssp126"): "failed",
        ("warm", "ssp585"): "done",
    }
    assert "broken/historical/a.nc: this is a web page" in rows["broken", "historical"]["reason"]
    assert rows["warm", "ssp585"]["period"] == "2071-01-01 to 2072-12-31"
    for name, mean in {"=cold/historical/a": 280, "warm/historical/a": 280, "warm/ssp585/b": 284}.items():
        adjusted = xr.load_dataset(f"tree/out/{name}.nc")["tas"]
        assert (float(adjusted.mean()), adjusted.sizes["member"]) == (pytest.approx(mean, abs=0.3), 2)
    fitted = pipeline.FitQuantileMapping(sim="tree/warm/historical", obs="obs.nc", by_place="no", folder="tree/work")
    assert fitted.model_path.read_bytes() == Path("tree/out/warm/model.pt").read_bytes()
    assert not list(Path().rglob("report.html"))

    made = stamps("tree/out/*/*/*.nc") | stamps("tree/**/model.pt")
    shutil.rmtree("tree/broken")
    write("tree/warm/ssp126/a.nc", 284, start=2071)
    assert sim2obs(line) == 0
    assert [row["status"] for row in summary().values()] == ["done"] * 4
    assert made.items() < (stamps("tree/out/*/*/*.nc") | stamps("tree/**/model.pt")).items()


def test_the_table_has_the_scores_and_the_change_of_the_last_thirty_years():
    def monthly(path, seed, start, years, tas, pr, units):
        region = Region(seed, years=years, shape=(2, 2), start=start, freq="MS")
        fields = region.fields(tas=tas + region.weather(), pr=pr * (2 + np.tanh(region.weather())))
        fields["pr"].attrs["units"] = units
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        fields.to_netcdf(path)

    monthly("obs.nc", 0, 1991, 16, 280, 1, "mm day-1")
    monthly("tree/m/historical/a.nc", 1, 1991, 16, 283, 2 / 86400, "kg m-2 s-1")
    monthly("tree/m/ssp585/early.nc", 2, 2061, 10, 283, 2 / 86400, "kg m-2 s-1")
    monthly("tree/m/ssp585/late.nc", 3, 2071, 30, 279, 3 / 86400, "kg m-2 s-1")
    done = build(task(by_place="auto", resamples=20, two_sample_steps=0, keep_signal=False))
    row = summary()["m", "ssp585"]
    assert row["mean_period"] == "2071-01-01 to 2100-12-01"
    assert (float(row["tas_change_raw"]), row["tas_change_units"]) == (pytest.approx(-4, abs=0.4), "K")
    assert (float(row["pr_change_raw"]), row["pr_change_units"]) == (pytest.approx(50, abs=15), "%")
    assert (float(row["pr_mean_raw"]), row["pr_mean_units"]) == (pytest.approx(6, abs=0.5), "mm day-1")
    past, future = (xr.load_dataset(f"tree/out/m/{name}.nc")["tas"].mean() for name in ("historical/a", "ssp585/late"))
    assert float(row["tas_change_adjusted"]) == pytest.approx(float(future - past), abs=0.01)
    assert float(row["distributions_adjusted"]) < float(row["distributions_raw"]) / 2
    settings = {"sim": "tree/m/historical", "resamples": 20, "two_sample_steps": 0, "keep_signal": False}
    report = pipeline.Report(**SETTINGS | settings | {"by_place": "auto"})
    assert report.complete()
    assert Path(row["report"]).read_bytes() == report.report_path.read_bytes()
    assert f"{float(row['tas_change_raw']):+.2f} > " in done.summary()


def test_a_simulation_that_cannot_be_scored_is_still_adjusted():
    write("tree/m/historical/a.nc", 283)
    assert sim2obs(f"{BATCH} --radiation") == 1  # the files have no fluxes
    (row,) = summary().values()
    assert (row["status"], row["report"], bool(row["reason"])) == ("not scored", "", True)
    assert float(row["tas_mean_adjusted"]) == pytest.approx(280, abs=0.3)


def test_no_file_of_the_users_is_replaced_unasked(capsys):
    write("tree/m/historical/a.nc", 283)
    line = f"{BATCH} --no-report"
    assert sim2obs(line) == 0
    made = stamps("tree/out/**/*.*")
    assert (sim2obs(line), stamps("tree/out/**/*.*")) == (0, made)
    for mine in map(Path, ("tree/out/summary.csv", "tree/out/m/model.pt", "tree/out/m/historical/a.nc")):
        mine.write_text("mine")
        assert (sim2obs(f"{line} --period 1991"), mine.read_text()) == (2, "mine")
        assert f"{mine} exists" in capsys.readouterr().err
        assert len(stamps("runs/trained/*")) == 1
        assert sim2obs(f"{line} --overwrite") == 0
        assert mine.read_bytes() != b"mine"


def test_a_signal_or_a_time_limit_stops_the_whole_batch_and_a_job_sees_its_progress(caplog):
    write("tree/a/historical/a.nc", 283)
    write("tree/b/historical/a.nc", 285)
    line, job = f"{BATCH} --no-report", task(no_report=True)
    assert sim2obs(f"{line} --timelimit 0.001s") == 75
    assert not saved_work(job.step)

    def interrupt(record):
        if record.getMessage() == "b: fitting.":
            signal.raise_signal(signal.SIGTERM)

    with caplog.at_level(logging.INFO, "pipeline"), caplog.filtering(interrupt):
        assert sim2obs(line) == 75
    assert [row["status"] for row in summary().values()] == ["done", "not finished"]
    assert saved_work(job.step)
    assert not job.complete()
    build(job)
    assert [row["status"] for row in summary().values()] == ["done", "done"]


def test_a_batch_is_submitted_to_one_node_and_passes_on_where_it_runs(capsys, monkeypatch):
    stub("tree/m/historical/a.nc")
    line = "submit --print RunBatch --simulations tree --obs obs.nc --output out"
    assert sim2obs(line) == 0
    assert "job RunBatch --simulations tree" in capsys.readouterr().out
    assert sim2obs(f"{line} --nodes 2") == 2
    batch = task(threads=3, checkpoint_every="7m")
    runs = [each for run in batch.parts[0].steps for each in run.with_requirements()]
    assert {run.settings(RuntimeConfig) for run in runs} == {batch.settings(RuntimeConfig)}
    for name, value in {"WORLD_SIZE": "2", "RANK": "1", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(pipeline.ConfigError, match="without srun or torchrun"):
        task()


def test_archives_are_sorted_by_their_names_and_attributes_with_members_apart(capsys):
    esgf = "tree/CMIP6/{}/CCCma/CanESM5/{}/{}/day/tas/gn/v1/tas_day_CanESM5_{}_{}_gn_{}.nc"
    for activity, experiment, member, years in [
        ("CMIP", "historical", "r1i1p1f1", "1990"),
        ("CMIP", "historical", "r1i1p1f1", "2000"),
        ("CMIP", "historical", "r2i1p1f1", "1990"),
        ("ScenarioMIP", "ssp585", "r2i1p1f1", "2090"),
    ]:
        stub(path := Path(esgf.format(activity, experiment, member, experiment, member, years)))
    path.parent.with_name("latest").symlink_to("v1")
    stub("tree/tas_EUR-11_GCM_historical_r1i1p1_RCM_v1_day_1990.nc")
    cordex = {"CORDEX_domain": "EUR-11", "driving_model_id": "GCM", "rcm_version_id": "v1"}
    cordex |= {"driving_model_ensemble_member": "r1i1p1"}
    stub("tree/a.nc", **cordex, model_id="RCM", experiment_id="rcp85")
    stub("tree/b.nc", **cordex, model_id="other/RCM", experiment_id="historical")
    cmip5 = {"model_id": "CanESM2", "realization": 3, "initialization_method": 1, "physics_version": 1}
    stub("tree/c.nc", **cmip5, experiment_id="historical")
    stub("tree/orog_fx_CanESM2_historical_r0i0p0.nc")
    stub("tree/adjusted_before.nc", **cmip5, experiment_id="historical", sim2obs_fingerprint="1")
    Path("tree/wget.sh").touch()
    Path("tree/obs.nc").symlink_to("../obs.nc")
    assert {key: len(files) for key, files in understood().items()} == {
        "CanESM2_r3i1p1/historical*": 1,
        "CanESM5_r1i1p1f1/historical*": 2,
        "CanESM5_r2i1p1f1/historical*": 1,
        "CanESM5_r2i1p1f1/ssp585": 1,
        "EUR-11_GCM_RCM_v1_r1i1p1/historical*": 1,
        "EUR-11_GCM_RCM_v1_r1i1p1/rcp85": 1,
        "EUR-11_GCM_other-RCM_v1_r1i1p1/historical*": 1,
    }
    assert list(understood("tree/**/*_r2i1p1f1_*.nc")) == ["CanESM5_r2i1p1f1/historical*", "CanESM5_r2i1p1f1/ssp585"]
    assert sim2obs(f"{BATCH} --dry-run") == 0
    left_out = capsys.readouterr().out.partition("Left out")[2]
    assert all(name in left_out for name in ("orog_fx", "adjusted_before.nc", "wget.sh", "tree/obs.nc"))
    assert not stamps("tree/out") | stamps("runs")


def test_a_users_own_folders_give_the_names():
    for name in ("mine/Historical/tas/a.nc", "mine/Historical/b.nc", "mine/ssp585/joined.nc", "copy/hist/a.nc"):
        stub(f"tree/{name}", source_id="CanESM5", experiment_id="historical", variant_label="r1i1p1f1")
    stub("tree/two/historical/r1i1p1/a.nc")
    stub("tree/two/historical/r2i1p1/a.nc")
    assert understood() == {
        "copy/hist*": ["a.nc"],
        "mine/Historical*": ["b.nc", "a.nc"],
        "mine/ssp585": ["joined.nc"],
        "two_r1i1p1/historical*": ["a.nc"],
        "two_r2i1p1/historical*": ["a.nc"],
    }


def test_a_list_has_paths_from_its_own_folder_and_may_name_the_training():
    for name in ("a1.nc", "a2.nc", "b.nc", "more/c.nc", "more/below/d.nc"):
        stub(f"project/{name}")
    text = "1.10:\r\n  future: [b.nc, more]\r\n  control: a*.nc\r\n"
    Path("project/list.yaml").write_text(text, encoding="utf-8-sig")
    assert understood("project/list.yaml", training_experiment="control") == {
        "1.10/control*": ["a1.nc", "a2.nc"],
        "1.10/future": ["b.nc", "d.nc", "c.nc"],
    }


@pytest.mark.parametrize(
    ("given", "flags", "message"),
    [
        ("n/ssp585/a.nc", "", "n has no historical run to learn from, only ssp585 ("),
        ("m/hist/a.nc", "", "m has several runs to learn from"),
        ("stray.nc", "", "stray.nc: neither its name nor its attributes"),
        ("m/historical/tas_day_m_ssp585_r1i1p1f1_gn.nc", "", "whether it is historical or ssp585"),
        ("m/historical/v2/a.nc", "", "have one name"),
        ("tas_day_n_historical_r1i1p1.nc tas_Amon_n_historical_r1i1p1.nc", "", "two frequencies"),
        ("M/historical/a.nc", "", "too like"),
        ("", "--output tree", "is the tree itself"),
        ("", "--output obs.nc/out", "obs.nc is not a folder"),
        ("", "--simulations absent", "there is no simulation in"),
        ("", "--simulations obs.nc", "neither a folder nor a list"),
        ("", "--family tgan", "not for the tgan family"),
        ("", "--direction obs2sim", "leave out --direction"),
        ("", "--obs absent.nc", "absent.nc does not exist"),
        ("m: obs.nc", "", "'m' has no experiments"),
        ("m: {historical: }", "", "historical of m needs a file"),
        ("m: {historical: absent.nc}", "", "historical of m has no data file"),
        ("../m: {historical: tree}", "", "cannot be a folder's name"),
        ("n: {historical: tree}\nm: {historical: obs.nc}", "--output tree --overwrite", "lies where outputs go"),
    ],
)
def test_a_mistake_gets_one_line_before_any_work(given, flags, message, capsys):
    stub("tree/m/historical/a.nc")
    defaults = {"--simulations": "tree", "--obs": "obs.nc", "--output": "out"}
    if ":" in given:
        Path("tree.yaml").write_text(given)
        defaults["--simulations"] = "tree.yaml"
    else:
        for name in given.split():
            stub(f"tree/{name}")
    others = " ".join(f"{flag} {value}" for flag, value in defaults.items() if flag not in flags.split())
    assert sim2obs(f"batch {others} {flags}") != 0
    (said,) = capsys.readouterr().err.splitlines()
    assert message in said
    assert not stamps("runs") | stamps("**/summary.csv")


def test_the_task_refuses_the_flags_of_one_simulation_but_a_config_file_may_hold_them():
    stub("tree/m/historical/a.nc")
    with pytest.raises(pipeline.ConfigError, match="leave out --sim"):
        task(sim="obs.nc")
    Path("mine.yaml").write_text("sim: absent.nc\nmodel: absent.pt\nscenario: absent.nc")
    assert understood(config="mine.yaml") == {"m/historical*": ["a.nc"]}


def test_the_latest_version_is_taken_however_its_files_are_cut():
    for version, periods in (("v20190101", ["1991-1992", "1993-1994"]), ("v20200101", ["1991-1994"])):
        for period in periods:
            stub(f"tree/M/historical/tas/{version}/tas_day_M_historical_r1i1p1f1_{period}.nc")
    stub("tree/M/historical/pr/v20190101/pr_day_M_historical_r1i1p1f1_1991-1992.nc")
    assert understood() == {
        "M/historical*": ["pr_day_M_historical_r1i1p1f1_1991-1992.nc", "tas_day_M_historical_r1i1p1f1_1991-1994.nc"]
    }


def test_cells_of_a_rotated_grid_have_the_areas_of_their_own_latitudes():
    rotated = pyproj.CRS.from_cf(
        {
            "grid_mapping_name": "rotated_latitude_longitude",
            "grid_north_pole_latitude": 39.25,
            "grid_north_pole_longitude": -162,
        }
    )
    x, y = np.meshgrid(np.arange(-28.0, 18), np.arange(-23.0, 22))
    longitude, latitude = pyproj.Transformer.from_crs(rotated, rotated.source_crs, always_xy=True).transform(x, y)
    areas = cell_areas(latitude, longitude)
    np.testing.assert_allclose(areas / areas.mean(), np.cos(np.radians(y)) / np.cos(np.radians(y)).mean(), rtol=0.01)
