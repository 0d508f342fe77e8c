"""The `sim2obs` command, and the help of Luigi's."""

import logging
import os
import re
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import xarray as xr

import pipeline
from pipeline.cli import COMMANDS, main
from pipeline.cli.command import Parser
from pipeline.config.section import flag_of
from pipeline.config.study_keys import StudyKeys
from pipeline.config.yaml_text import parse_yaml
from pipeline.console import time_left
from pipeline.models.families import FAMILIES
from pipeline.training import progress
from pipeline.workflow.settings import KNOWN_SETTINGS
from tests.cluster import require_isolation
from tests.fields import maps, save
from tests.helpers import TINY, build, environment, run_cli
from tests.regions import Region

FIT = "fit --sim sim.nc --obs obs.nc --family quantile"
QUICK = {"resamples": 20, "two_sample_steps": 0}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """The simulation is 3 K too warm."""
    monkeypatch.chdir(tmp_path)
    for name in ("SCR", "SCRATCH"):
        monkeypatch.delenv(name, raising=False)
    for seed, (name, mean) in enumerate({"sim": 283, "obs": 280}.items()):
        region = Region(seed, years=4, shape=(4, 4), south=-30.0)
        region.fields(tas=mean + region.weather()).to_netcdf(f"{name}.nc")


def flags(settings):
    return [part for key, value in settings.items() for part in (flag_of(key), str(value))]


def sim2obs(line, **settings):
    return main([*shlex.split(line), *flags(settings)])


def in_a_batch_job(line, **settings):
    arguments = [sys.executable, "-m", "pipeline", *shlex.split(line), *flags(settings)]
    done = subprocess.run(arguments, env=environment(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=600)
    log = done.stdout.decode()
    assert done.returncode == 0, log
    assert not re.search("[\r\x1b]|Traceback|[Ss]cheduler|Worker|DEBUG|INFO", log), log
    return log


def assert_in_order(log, *parts):
    assert re.search(".*".join(parts), log, re.DOTALL), log


def test_fit_tells_each_step_and_shares_its_work_with_the_tasks(capsys):
    settings = {"epochs": 2, "steps_per_epoch": 4, "batch_size": 8, "df_gen": 4, "df_disc": 4, "threads": 1} | QUICK
    log = in_a_batch_job("fit --sim sim.nc --obs obs.nc --output model.pt", **settings)
    report = pipeline.Report(sim="sim.nc", obs="obs.nc", **settings)
    assert_in_order(
        log,
        "The data\n  sim: ",
        "Family: cyclegan, trained for up to 2 epochs",
        "df_gen=4",
        r"epoch 1/2[^\n]* left\)\n",
        "The verdict\n",
        "quantile mapping",
        f"Model: +{Path('model.pt').absolute()}\n",
        f"Report: +{report.report_path}\n",
    )
    assert report.complete()
    assert Path("model.pt").read_bytes() == report.evaluation.model_path.read_bytes()
    made = Path("model.pt").stat().st_mtime_ns
    assert sim2obs("fit --sim sim.nc --obs obs.nc --output model.pt", **settings) == 0
    assert_in_order(capsys.readouterr().out, "The data", "up to date", "The verdict")
    assert Path("model.pt").stat().st_mtime_ns == made


def test_adjust_writes_what_the_task_would_and_only_once(capsys):
    assert sim2obs(f"{FIT} --output model.pt --no-report") == 0
    assert not list(Path("runs").rglob("report.html"))
    for is_new in (True, False):
        assert sim2obs("adjust --model model.pt --input sim.nc --output out.nc --members 2") == 0
        assert ("The output is up to date" in capsys.readouterr().out) != is_new
    with xr.open_dataset("out.nc") as adjusted:
        assert float(adjusted["tas"].mean()) == pytest.approx(280, abs=0.1)
    assert pipeline.ApplyModel(model="model.pt", input_path="sim.nc", output_path="out.nc", members=2).complete()
    assert sim2obs("adjust --model model.pt --input sim.nc --output obs.nc") != 0
    assert sim2obs("adjust --model model.pt --input sim.nc --output obs.nc --overwrite") == 0


@pytest.mark.slow
def test_tune_makes_the_sweep_of_the_task():
    require_isolation()
    settings = TINY | QUICK | {"variables": "lwp", "num_samples": 2, "max_concurrent_trials": 1, "name": "first"}
    log = in_a_batch_job("tune", **settings)
    steps = "The data", "Limit: 2 trials", r"Trials ended: 1 of 2 \(about", "The trials", "The verdict on the best"
    assert_in_order(log, *steps, r"Model: +\S+/sweeps/first/model.pt")
    assert pipeline.TuneSweep(**settings).complete()


def test_fit_replaces_a_model_but_no_other_file_unasked():
    Path("notes.pt").write_text("mine")
    assert (sim2obs(f"{FIT} --no-report --output notes.pt"), Path("notes.pt").read_text()) == (2, "mine")
    assert sim2obs(f"{FIT} --no-report --output notes.pt --overwrite") == 0
    assert sim2obs(f"{FIT} --no-report --output notes.pt --by-place no") == 0
    assert pipeline.load("notes.pt").settings["by_place"] == "no"


def test_lists_as_a_shell_gives_them_and_luigi_cfg_name_the_tasks_run():
    Path("luigi.cfg").write_text("[sim2obs]\nfolder = elsewhere\n")
    Path("sim 2.nc").write_bytes(Path("sim.nc").read_bytes())
    line = "fit --sim sim.nc 'sim 2.nc' --obs=obs.nc --variables tas, pr --region -35,-20,0,5 --no-report --dry-run"
    log = in_a_batch_job(line)
    settings = {"sim": "sim*.nc", "obs": "obs.nc", "variables": "tas,pr", "region": [-35, -20, 0, 5]}
    assert f"to be made: {pipeline.TrainCycleGAN(**settings, folder='elsewhere').model_path}" in log
    assert not Path("elsewhere").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fitt", "Did you mean 'fit'"),
        ("fit --output model.pt", "needs --sim and --obs"),
        ("tune --name first", "needs --sim and --obs"),
        ("fit --sim sim.nc", "Give --obs"),
        ("fit --sim", "expected at least one argument. For example"),
        ("fit sim.nc obs.nc", "'sim.nc' belongs to no flag"),
        ("fit --sim sim.nc --obs absent.nc", "absent.nc does not exist"),
        ("fit --sim sim.nc --sim obs.nc", "given twice"),
        (f"{FIT} --peroid 2001", "Did you mean '--period'"),
        (f"{FIT} --period soon", "sim2obs fit: period cannot be 'soon'"),
        (f"{FIT} --epochs 2", "quantile family has no setting 'epochs'"),
        (f"{FIT} --denoising-levels 2", "--denoising-levels has no effect"),
        (f"{FIT} --output obs.nc --overwrite", "among the inputs"),
        (f"{FIT} --output models/", "is a folder"),
        (f"{FIT} --output sim.nc/model.pt", "among the inputs"),
        (f"{FIT} --output /dev/null/model.pt", "not a folder that you can write to"),
        ("adjust --input sim.nc --output out.nc", "needs --model"),
        ("adjust --model absent.pt --input sim.nc --output out.nc", "there is no file"),
        ("adjust --model sim.nc --output out.nc", "sim2obs adjust needs --input"),
        ("adjust --model obs.nc --input sim.nc --output out.nc", "not a sim2obs model file"),
        ("adjust --model model.pt --epochs 2", "has no flag --epochs"),
        ("settings gan", "Choose from cyclegan"),
    ],
)
def test_a_mistake_gets_one_line_before_any_work(line, message, capsys):
    assert sim2obs(line) != 0
    (said,) = capsys.readouterr().err.splitlines()
    assert message in said
    assert not Path("runs").exists()


def test_a_time_limit_gives_the_exit_code_for_going_on_later():
    assert sim2obs(f"{FIT} --timelimit 0.01s") == 75


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)
def test_help_fits_a_screen_and_ends_with_an_example_that_parses(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    with pytest.raises(SystemExit, match="0"):
        main([command.name, "--help"])
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    program, name, *arguments = shlex.split(lines[-1])
    assert (program, name) == ("sim2obs", command.name)
    Parser(command).read(arguments)


def listed(text):
    return re.findall(r"^  (--[\w-]+)", text, re.MULTILINE)


def test_settings_lists_each_setting_under_the_families_that_have_it(capsys):
    shown = {}
    for name, family in FAMILIES.items():
        assert sim2obs(f"settings {name}") == 0
        shown[name] = capsys.readouterr().out
        assert max(Counter(listed(shown[name])).values()) == 1
        assert set(map(flag_of, family.config.model_fields)) <= set(listed(shown[name]))
    assert set(map(flag_of, KNOWN_SETTINGS)) <= set(listed("\n".join(shown.values())))
    assert not {"--codes", "--count"} & set(listed(shown["cyclegan"]))
    assert not set(map(flag_of, StudyKeys.model_fields)) & set(listed(shown["quantile"]))
    assert re.search(r"--split-blocks [^-]*Default: 16\.", " ".join(shown["tgan"].split()))


def test_a_reader_that_has_gone_causes_no_traceback():
    reading, writing = os.pipe()
    os.close(reading)
    arguments = [sys.executable, "-m", "pipeline", "settings"]
    done = subprocess.run(arguments, env=environment(), stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_luigis_help_has_each_flag_once_and_explains_those_of_the_chosen_family(tmp_path):
    text = run_cli("Report", "--help", cwd=tmp_path, family="vqgan").stdout
    explained, named = text.split("Further flags of other families")
    offered = [*listed(explained), *re.findall(r"--[\w-]+", named)]
    expected = [flag_of(name) for name, _ in pipeline.Report.get_params()]
    assert sorted(offered) == sorted([*expected, "--local-scheduler", "--help-all"])
    assert ("--codes" in listed(explained), "--n-critic" in named, "--Report-" in text) == (True, True, False)


def test_flags_that_name_a_task_are_still_accepted(tmp_path):
    done = run_cli("Report", "--Report-lr", "0.125", "--dry-run", cwd=tmp_path)
    assert float(parse_yaml(done.stdout, "output")["lr"]) == 0.125
    refused = run_cli("Report", "--Evaluate-resamples", "1", "--dry-run", cwd=tmp_path)
    assert "resamples cannot be '1'" in refused.stderr


def test_a_long_epoch_has_lines_in_a_batch_log(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(progress, "LONGEST_SILENCE", 0)
    with caplog.at_level(logging.INFO, "pipeline"):
        build(pipeline.TrainCycleGAN(**TINY, folder=tmp_path))
    assert re.search(r"step 2/6  \(about \d+ \w+ left\)", caplog.text)


def test_time_left():
    said = [time_left(seconds).removeprefix("about ").removesuffix(" left") for seconds in (0.1, 42, 58, 3590, 9000)]
    assert said == ["5 s", "40 s", "1 min", "1 h 0 min", "2 h 30 min"]


def test_another_system_is_refused_in_one_sentence():
    code = "import sys; sys.platform = 'win32'; import pipeline.cli"
    done = subprocess.run([sys.executable, "-c", code], env=environment(), capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.count("\n"), "Linux and macOS" in done.stderr) == (1, 1, True)


def test_a_config_file_may_use_the_short_names_of_the_flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(maps(steps=24), tmp_path / "a.nc")
    (tmp_path / "fit.yaml").write_text("{sim: a.nc, obs: a.nc, family: quantile, folder: runs, output: model.pt}")
    (tmp_path / "adjust.yaml").write_text("{model: model.pt, input: a.nc, folder: runs, output: out.nc}")
    assert main(["fit", "--config", "fit.yaml", "--no-report"]) == main(["adjust", "--config", "adjust.yaml"]) == 0
    assert (tmp_path / "out.nc").exists()
