import re
import subprocess
import sys

import numpy as np
import pytest
from luigi.cmdline_parser import CmdlineParser

import pipeline
from pipeline import ConfigError, PrepareData, TrainCycleGAN
from pipeline.config.layers import PRESETS
from pipeline.config.section import seconds
from pipeline.config.yaml_text import parse_yaml
from pipeline.tasks.base import Task
from tests.arrays import write_netcdf
from tests.helpers import TINY, build, environment, run_cli

TASKS = [
    task for name in pipeline.__all__ if isinstance(task := getattr(pipeline, name), type) and issubclass(task, Task)
]


def from_file(tmp_path, content):
    path = tmp_path / "my settings é.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return TrainCycleGAN(config=path)


def test_each_layer_beats_the_one_below_and_a_dry_run_makes_nothing(tmp_path):
    (tmp_path / "luigi.cfg").write_text(
        "[sim2obs]\nseed = 1\nn_critic = 1\n[cyclegan]\nn_critic = 2\nepochs = 2\n[TrainCycleGAN]\nbatch_size = 2\n"
    )
    (tmp_path / "a.yaml").write_text("epochs: 3\nbatch_size: 3\ndf_gen: 3\nbounds: {clt: [0, 1]}\n")
    (tmp_path / "b.yaml").write_text("df_gen: 4\ndf_disc: 4\nbounds: {cod: [0, 4]}\n")
    flags = ["--dry-run", "--set", "patch_size=6 bounds.lwp=[0, 6]"]
    result = run_cli("TrainCycleGAN", *flags, cwd=tmp_path, config="a.yaml, b.yaml", df_disc=5, patch_size=5)
    assert result.returncode == 0, result.stderr
    shown = parse_yaml(result.stdout, "output")
    expected = {"seed": 1, "n_critic": 2, "epochs": 3, "batch_size": 3, "df_gen": 4, "df_disc": 5, "patch_size": 6}
    assert {key: int(shown[key]) for key in expected} == expected
    assert shown["bounds"].keys() == {"clt", "cod", "lwp"}
    assert re.search(r"to be made: .*/cyclegan-default-\w+/epoch-0003/model.pt", result.stdout)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--set", "df_genn=3"], "Did you mean 'df_gen'"),
        (["--df-genn", "3"], "Did you mean '--df-gen'"),
        (["--set", "lr=1", "--set", "seed=2"], "given twice"),
        (["--lr", "fast"], "lr cannot be 'fast'"),
        (["--set", "variables=null"], "variables cannot be None"),
        (["--config", "absent.yaml"], "absent.yaml"),
        (["--sim", "absent.nc", "--obs", "absent.nc"], "absent.nc"),
        (["--variables", "lwp,iwq"], "Did you mean 'iwp'"),
        (["--folder", "/dev/null/work", "--scene-steps", "8"], "/dev/null/work"),
    ],
)
def test_a_mistake_gets_one_line_and_a_failing_exit_code(tmp_path, flags, message):
    result = run_cli("TrainCycleGAN", *flags, cwd=tmp_path)
    assert result.returncode != 0
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert not list(tmp_path.rglob("*.pt"))


@pytest.mark.parametrize("task", TASKS)
def test_luigi_accepts_every_flag(task):
    takes_value = [name for name, _ in task.get_params() if name != "dry_run"]
    flags = [part for name in takes_value for part in (f"--{name.replace('_', '-')}", name)]
    parsed = CmdlineParser([task.__name__, *flags]).known_args
    assert [getattr(parsed, name) for name in takes_value] == takes_value


def test_accents_in_either_form_and_under_an_ascii_locale(tmp_path):
    path = write_netcdf(tmp_path / "a.nc", {"h\u00f6he": np.arange(48.0).reshape(3, 4, 4)}, "m")
    (tmp_path / "a.yaml").write_text("variables: ho\u0308he", encoding="utf-8")
    result = run_cli("PrepareData", cwd=tmp_path, env={"PYTHONIOENCODING": "ascii"}, obs=path, config="a.yaml")
    assert (result.returncode, "h\\xf6he" in result.stdout) == (0, True)


def test_help_shows_the_settings_and_imports_nothing_heavy(tmp_path):
    arguments = ["-X", "importtime", "-m", "luigi", "--module", "pipeline", "TrainCycleGAN", "--help"]
    result = subprocess.run(
        [sys.executable, *arguments], cwd=tmp_path, env=environment(), capture_output=True, text=True
    )
    assert "Width of the generators" in " ".join(result.stdout.split())
    assert not re.findall(r"\| +(torch|ray|xarray|scipy|pandas|matplotlib)$", result.stderr, flags=re.MULTILINE)


def test_equal_settings_share_a_run_and_cosmetic_ones_do_not_count():
    run = TrainCycleGAN(lr=1e-4, gan_lambda=1, variables=["lwp", "iwp"]).run_folder
    same = TrainCycleGAN(set="lr=0.0001 gan_lambda=1.0 variables=lwp, iwp", device="cpu", threads=1, until_epoch=1)
    assert same.run_folder == run
    assert TrainCycleGAN(lr=1e-4, variables='["iwp", "lwp"]').run_folder != run
    assert "cyclegan-mine-" in TrainCycleGAN(suffix="mine").run_folder.path.name


def test_an_edited_config_file_is_read_again(tmp_path):
    assert from_file(tmp_path, "seed: 1").run_folder != from_file(tmp_path, "seed: 2").run_folder


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_as_people_type_it(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("RUN", "été 1")
    text = "lr: 1e-4\r\nsuffix: no\r\nseed: 010\r\ndf-gen: 7 # wide\r\nvariables: lwp , iwp\r\nfolder: ~/$RUN\r\n"
    settings = from_file(tmp_path, text.encode(encoding)).resolved()
    expected = {
        "lr": 1e-4,
        "suffix": "no",
        "seed": 10,
        "df_gen": 7,
        "variables": ["lwp", "iwp"],
        "folder": "/home/me/été 1",
    }
    assert {key: settings[key] for key in expected} == expected


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(9))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("lr: 1\nlr: 2", "line 2: 'lr' is given twice"),
        ("lr:1", "space after the colon"),
        ("lr: [1", "not valid YAML"),
        ("lr: .nan", "lr cannot be"),
        ("epochs: 2.5", "epochs cannot be"),
        ("epoch: 2", "Did you mean 'epochs'"),
        ("clear_sky: {cerl: {need: lwp}}", "clear_sky.cerl"),
        ("folder: $NOT_SET_ANYWHERE/x", "NOT_SET_ANYWHERE is not set"),
        ("lr: !!python/object/apply:os.getcwd []", "lr cannot be"),
        (b"\x89HDF\xff\x00", "UTF-8"),
        pytest.param("#" * 1_000_001, "bytes at most", id="long"),
        pytest.param("lr: " + "[" * 5000, "levels deep", id="deep"),
        pytest.param(ALIAS_BOMB, "fewer aliases", id="aliases"),
        ("lr: &loop [*loop]", "fewer aliases"),
    ],
)
def test_a_bad_config_file_is_named_with_the_cause(tmp_path, content, message):
    with pytest.raises(ConfigError, match=f"my settings é.yaml.*{message}"):
        from_file(tmp_path, content)


def test_an_unknown_argument_in_python_names_the_nearest():
    with pytest.raises(ConfigError, match="Did you mean 'n_critic'"):
        TrainCycleGAN(ncritic=2)


def test_the_work_folder_follows_the_environment(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SCR", "/scr")
    monkeypatch.setenv("SCRATCH", "/scratch")
    for variable, folder in (("SCR", "/scr"), ("SCRATCH", "/scratch"), (None, str(tmp_path / "runs"))):
        assert PrepareData().resolved()["folder"] == folder
        monkeypatch.delenv(variable or "SCR", raising=False)


@pytest.mark.parametrize("preset", sorted(PRESETS.glob("*.yaml")), ids=lambda path: path.stem)
def test_presets_are_valid_and_change_the_run(preset):
    assert pipeline.Evaluate(config=preset.stem).model_path != pipeline.Evaluate().model_path


@pytest.mark.parametrize(
    ("text", "expected"),
    [("90s", 90), ("1.5h", 5400), ("30", 1800), ("30:10", 1810), ("2:00:05", 7205), ("1-2", 93600), ("1-2:03", 93780)],
)
def test_durations(text, expected):
    assert seconds(text) == expected


def test_a_run_whose_targets_exist_imports_neither_torch_nor_ray(tmp_path):
    given = write_netcdf(tmp_path / "in.nc", {"lwp": np.ones((2, 4, 4))}, "g m-2")
    shared = TINY | {"folder": tmp_path, "variables": "lwp"}
    applying = {"input_path": given, "output_path": tmp_path / "out.nc"}
    for task, settings in (("EvaluateJSD", shared), ("Report", shared), ("ApplyModel", shared | applying)):
        build(getattr(pipeline, task)(**settings))
        result = run_cli(task, cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"}, **settings)
        assert "is up to date" in result.stdout
        assert re.search(r"\| +luigi$", result.stderr, flags=re.MULTILINE)
        assert not re.findall(r"\| +(torch|ray)$", result.stderr, flags=re.MULTILINE)
