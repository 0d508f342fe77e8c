"""Whole sweeps, on real Ray."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest

import pipeline
from pipeline.cli import main
from pipeline.cluster.lock import holder, locked
from pipeline.tuning.ledger import Ledger
from tests.cluster import (
    assert_nothing_trained_twice,
    background,
    listening_addresses,
    logged_epochs,
    require_isolation,
    wait_for,
)
from tests.helpers import (
    ROOT,
    TINY,
    TINY_CONSISTENCY,
    TINY_FRAMES,
    TINY_SUPERVISED,
    TINY_TGAN,
    TINY_VQGAN,
    build,
    command,
    environment,
)

pytestmark = pytest.mark.slow

SWEEP = TINY | {"epochs": 3, "resamples": 20, "variables": "cwp,lwp,iwp", "repeats": 0}
TWO_AT_ONCE = {"cpus_per_trial": 0.5, "max_concurrent_trials": 2}


def trials(task):
    return Ledger.read(task.plan.folder.ledger).trials if task.plan.folder.ledger.exists() else []


def install_wheel(folder):
    """A new environment with the wheel in it. It borrows the dependencies, but not this checkout."""
    source, python = folder / "source", folder / "venv" / "bin" / "python"
    left_out = shutil.ignore_patterns(".*", "runs", "build", "*.egg-info")
    shutil.copytree(
        ROOT, source, symlinks=True, ignore=lambda at, names: left_out(at, names) if Path(at) == ROOT else ()
    )
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "wheel", *offline, "--wheel-dir", folder, source], check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    subprocess.run([*pip, "--python", python, "install", *offline, *folder.glob("*.whl")], check=True)
    (packages,) = folder.glob("venv/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(source)
    return python


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """A sweep by the installed wheel, in a folder with a long name and no luigi.cfg."""
    require_isolation()
    python = install_wheel(tmp_path_factory.mktemp("wheel"))
    cwd = tmp_path_factory.mktemp("elsewhere") / ("a long name " * 12 + "é")
    cwd.mkdir()
    settings = SWEEP | {"num_samples": 6, "max_concurrent_trials": 1}
    arguments = [Path(sys.executable).with_name("luigi"), *command("TuneSweep", **settings)[3:]]
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "SCR", "SCRATCH")}
    task = pipeline.TuneSweep(**settings, folder=cwd / "runs")
    with background([python, *arguments], cwd, env) as process:
        wait_for(lambda: "trial 0, epoch 1" in process.output(), process=process)
        running = process.survivors()
        seen = SimpleNamespace(
            addresses=listening_addresses(running),
            commands=[" ".join(each.cmdline()) for each in running],
            environments=[each.environ() for each in running if each.name() in ("raylet", "gcs_server")],
        )
        output = process.finish()
        wait_for(lambda: not process.survivors(), seconds=5)
    return SimpleNamespace(
        python=python, arguments=arguments, env=env, cwd=cwd, settings=settings, task=task, output=output, seen=seen
    )


def test_the_wheel_runs_a_sweep_that_stops_poor_trials_and_tests_only_the_winner(swept):
    folder, runs = swept.task.plan.folder, swept.cwd / "runs" / "trained"
    table, summary = pd.read_csv(folder.trials), json.loads(folder.summary.read_text())
    assert table["trial"].tolist() == list(range(6))
    assert set(table["status"]) == {"finished", "stopped"}
    assert [len(logged_epochs(runs / run)) for run in table["run"]] == table["epochs"].tolist()
    assert summary["epochs_saved"] == 18 - table["epochs"].sum()
    assert summary["best_trial"] == table[table["status"] == "finished"]["score"].idxmax()
    assert [path.parents[1].name for path in runs.rglob("evaluation.json")] == [table["run"][summary["best_trial"]]]
    for words in ("best score", "best mean_JSD_impr", "best total improvement", "best CWP_const", str(folder.report)):
        assert words in swept.output


def test_ray_kept_to_loopback_with_a_token_and_without_its_api_server(swept):
    assert swept.seen.addresses == {"127.0.0.1"}
    assert [(env["RAY_AUTH_MODE"], len(env["RAY_AUTH_TOKEN"])) for env in swept.seen.environments] == [
        ("token", 64)
    ] * 2
    assert not any("dashboard.py" in line for line in swept.seen.commands)
    assert not any(swept.seen.environments[0]["RAY_AUTH_TOKEN"] in line for line in swept.seen.commands)
    assert str(ROOT) not in swept.seen.environments[0]["PYTHONPATH"].split(os.pathsep)
    assert not (Path.home() / ".ray").exists()


def test_a_second_run_does_no_work_and_imports_neither_torch_nor_ray(swept):
    def files():
        return {path: path.stat().st_mtime_ns for path in swept.cwd.rglob("*")}

    before = files()
    again = [swept.python, "-X", "importtime", *swept.arguments]
    done = subprocess.run(again, cwd=swept.cwd, env=swept.env, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {"luigi", "torch", "ray"} == {"luigi"}
    assert "best score" in done.stdout
    assert files() == before


def test_the_wheel_has_the_command_and_the_job_script(swept):
    submit = [swept.python.with_name("sim2obs"), "submit", "TuneSweep", "--print"]
    script = subprocess.run(submit, cwd=swept.cwd, env=swept.env, capture_output=True, text=True, check=True).stdout
    assert f"exec {swept.python} -m pipeline job TuneSweep" in script


def test_best_yaml_names_the_winner(swept):
    folder = swept.task.plan.folder
    winner = pipeline.EvaluateJSD(config=folder.best, folder=swept.cwd / "runs")
    assert winner.complete()
    assert winner.trained.model_path.read_bytes() == folder.model.read_bytes()


def test_deleted_outputs_are_restored_without_ray(swept):
    folder = swept.task.plan.folder
    before = {path: path.read_bytes() for path in (folder.trials, folder.model, folder.log)}
    folder.trials.unlink()
    folder.model.unlink()
    build(swept.task)
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("change", [{"num_samples": 7}, {"repeats": 2}, {"resamples": 21}, {"lr": 0.1}])
def test_a_sweep_is_complete_only_as_it_was_asked_for(swept, change):
    settings = swept.settings | {"name": swept.task.plan.folder.path.name, "folder": swept.cwd / "runs"}
    assert pipeline.TuneSweep(**settings).complete()
    assert not pipeline.TuneSweep(**settings | change).complete()


def test_status_shows_each_sweep_and_run(swept, capsys):
    winner = Ledger.read(swept.task.plan.folder.ledger).best()
    stopped = next(trial for trial in trials(swept.task) if trial.status == "stopped")
    with locked(swept.cwd / "runs" / "trained" / winner.run / ".lock"):
        assert main(["status", "--folder", str(swept.cwd / "runs")]) == 0
    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in capsys.readouterr().out.splitlines() if line}
    best = f"score {winner.metrics['score']:.4f} (trial {winner.number})"
    assert rows[swept.task.plan.folder.path.name] == f"finished 6/6 {best}"
    assert rows[stopped.run] == f"paused 1/3 score {stopped.metrics['score']:.4f} (epoch 1)"
    assert rows[winner.run].startswith(f"running (process {os.getpid()} ")
    assert main(["status", "--folder", str(swept.cwd / "nowhere")]) == 2


def test_clean_lists_first_and_frees_only_stopped_trials(swept, tmp_path, capsys):
    folder = shutil.copytree(swept.cwd / "runs", tmp_path / "copy")
    taken_further, *stopped = (trial for trial in trials(swept.task) if trial.status == "stopped")
    build(pipeline.TrainCycleGAN(set=SWEEP | taken_further.values, until_epoch=2, folder=folder))
    spent, before = {folder / "trained" / trial.run / "state.pt" for trial in stopped}, set(folder.rglob("*"))
    assert spent
    capsys.readouterr()
    main(["clean", "--folder", str(folder)])
    listed = capsys.readouterr().out
    assert all(str(path) in listed for path in spent)
    assert set(folder.rglob("*")) == before
    main(["clean", "--folder", str(folder), "--delete"])
    assert before - set(folder.rglob("*")) == spent
    assert pipeline.TuneSweep(**swept.settings, folder=folder).complete()


def test_a_killed_or_signalled_driver_loses_no_trial_and_leaves_no_process(tmp_path):
    require_isolation()
    settings = SWEEP | TWO_AT_ONCE | {"num_samples": 6, "searcher": "optuna", "folder": tmp_path}
    task = pipeline.TuneSweep(**settings)
    with background(command("TuneSweep", **settings), tmp_path) as driver:
        wait_for(lambda: driver.family() and any(trial.status == "finished" for trial in trials(task)), process=driver)
        (temp_folder,) = {
            part for p in driver.survivors() if p.name() == "raylet" for part in p.cmdline() if "--temp_dir=" in part
        }
        driver.kill()
        wait_for(lambda: not driver.survivors(), seconds=30)
    wait_for(lambda: not Path(temp_folder.partition("=")[2]).exists(), seconds=30)
    ended = [trial for trial in trials(task) if trial.status != "unfinished"]

    with background(command("TuneSweep", **settings), tmp_path) as driver:
        wait_for(lambda: driver.family() and ", epoch " in driver.output(), process=driver)
        driver.send_signal(signal.SIGUSR1)
        driver.finish(75)
        wait_for(lambda: not driver.survivors(), seconds=5)
    assert not task.plan.folder.best.exists()

    build(task)
    assert [trial for trial in trials(task) if trial in ended] == ended
    assert [trial.status in ("finished", "stopped") for trial in trials(task)] == [True] * 6
    assert_nothing_trained_twice(tmp_path)


def test_a_preempted_trial_of_two_processes_saves_and_is_not_blamed(tmp_path):
    require_isolation()
    settings = SWEEP | {"steps_per_epoch": 1_000_000, "processes": 2, "cpus_per_trial": 1, "folder": tmp_path}
    task = pipeline.TuneSweep(**settings)
    with background(command("TuneSweep", **settings, num_samples=1), tmp_path) as driver:
        (log,) = wait_for(lambda: driver.family() and list(tmp_path.glob("runs/*/log.txt")), process=driver)
        for process in [driver, *driver.survivors()]:  # as SLURM does
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        driver.finish(75)
        wait_for(lambda: not driver.survivors(), seconds=30)
    assert [trial.status for trial in trials(task)] == ["unfinished"]
    assert json.loads(log.with_name("run.json").read_text())["sessions"][0]["processes"] == 2
    assert log.with_name("state.pt").exists()


def test_a_sweep_fails_if_all_its_trials_do(tmp_path):
    require_isolation()
    settings = SWEEP | {"lr": 1e30, "space": "{seed: [0, 1]}", "max_concurrent_trials": 1, "folder": tmp_path}
    with background(command("TuneSweep", **settings), tmp_path) as driver:
        assert "All 2 trials failed" in driver.finish(1)
    table = pd.read_csv(pipeline.TuneSweep(**settings).plan.folder.trials)
    assert table["cause"].str.contains("diverged").all()
    assert not list(tmp_path.glob("sweeps/*/best.yaml"))


def test_a_sweep_on_two_nodes_finishes_when_one_is_killed(tmp_path):
    require_isolation()
    env = environment(RAY_AUTH_TOKEN=os.urandom(32).hex(), SLURM_CPUS_PER_TASK="1")
    node = [sys.executable, "-m", "pipeline", "node"]
    with background(node, tmp_path, env) as head:
        wait_for(lambda: "ready" in head.output(), process=head)
        address = head.output().split()[-1]
        with background([*node, "--address", "127.0.0.2", "--join", address], tmp_path, env) as other:
            wait_for(lambda: "ready" in other.output(), process=other)
            settings = SWEEP | {"steps_per_epoch": 20, "num_samples": 2, "trial_scheduler": "fifo", "folder": tmp_path}
            joining = command("TuneSweep", **settings, ray_address=address)

            with background(joining, tmp_path, env | {"RAY_AUTH_TOKEN": "mistyped"}) as stranger:
                assert "with its token" in stranger.finish(1)
            with background(joining, tmp_path, env) as driver:
                run = wait_for(lambda: run_with_an_epoch_on(other, tmp_path), process=driver)
                for process in [each for each in other.survivors() if each.ppid() != other.pid]:  # all of Ray's
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                driver.finish()
            assert "Ray lost its" in other.finish(1)
        head.terminate()
        head.finish()
        wait_for(lambda: not head.survivors(), seconds=5)
    assert [trial.status for trial in trials(pipeline.TuneSweep(**settings))] == ["finished"] * 2
    assert len(json.loads((run / "run.json").read_text())["sessions"]) == 2
    assert_nothing_trained_twice(tmp_path)


def run_with_an_epoch_on(node, folder):
    pids = {process.pid for process in node.survivors()}
    owners = {run: holder(run / ".lock") for run in folder.glob("runs/*") if logged_epochs(run)}
    return next((run for run, owner in owners.items() if owner and owner.record.get("pid") in pids), None)


def test_an_address_where_no_ray_runs_is_refused_at_once(tmp_path):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(pipeline.ConfigError, match="No Ray answers"):
            build(pipeline.TuneSweep(**SWEEP, ray_address=f"127.0.0.1:{ours.getsockname()[1]}", folder=tmp_path))


def test_a_supervised_sweep_ends_with_its_report(tmp_path):
    require_isolation()
    settings = TINY_SUPERVISED | {"family": "supervised", "folder": tmp_path, "resamples": 20, "num_samples": 3}
    task = build(pipeline.TuneSweep(**settings, metric="rmse/lwcre"))
    table = pd.read_csv(task.plan.folder.trials)
    assert {"config/lr", "config/final_lr", "config/weight_decay", "config/exp_factor"} <= set(table)
    summary = json.loads(task.plan.folder.summary.read_text())
    assert summary["best_by"]["rmse/lwcre"]["value"] == pytest.approx(
        table.query("status == 'finished'")["rmse/lwcre"].min()
    )
    assert "linear regression" in task.plan.folder.report.read_text()
    assert pipeline.TrainSupervised(config=task.plan.folder.best, folder=tmp_path).complete()


@pytest.mark.parametrize(
    ("family", "settings", "metric", "shared_runs"),
    [
        ("consistency", TINY_CONSISTENCY | {"two_sample_steps": 0}, "jsd", "consistency-denoising-*"),
        ("vqgan", TINY_VQGAN, "reconstruction_loss", None),
        ("frames", TINY_FRAMES | {"draws": 2}, "middle_rmse", "vqgan-*"),
        ("tgan", TINY_TGAN, "score", None),
    ],
)
def test_every_other_family_is_swept_with_optuna_and_asha(tmp_path, family, settings, metric, shared_runs):
    require_isolation()
    searching = {
        "searcher": "optuna",
        "random_trials": 2,
        "num_samples": 3,
        "max_concurrent_trials": 1,
        "resamples": 20,
        "repeats": 2 if family == "consistency" else 0,
    }
    task = build(pipeline.TuneSweep(**settings, **searching, family=family, metric=metric, folder=tmp_path))
    finished = pd.read_csv(task.plan.folder.trials).query("status == 'finished'")[metric]
    best = json.loads(task.plan.folder.summary.read_text())["best_by"][metric]["value"]
    assert best == pytest.approx(finished.max() if metric in ("jsd", "score") else finished.min())
    assert [trial.status in ("finished", "stopped") for trial in trials(task)] == [True] * 3
    assert pipeline.load(task.plan.folder.model).family == family
    assert pipeline.Evaluate(config=task.plan.folder.best, folder=tmp_path).trained.complete()
    if shared_runs:
        assert len(list(tmp_path.glob(f"runs/{shared_runs}"))) == 1


def test_reference_trials_share_a_surrogate_and_end_when_they_stop_early(tmp_path):
    require_isolation()
    settings = TINY | {"config": "reference", "folder": tmp_path, "resamples": 20, "epochs": 9, "grace_period": 3}
    task = build(pipeline.TuneSweep(**settings, dummy=True, patience=1, num_samples=3, searcher="random"))
    assert len(list(tmp_path.glob("runs/supervised-*"))) == 1
    assert [(trial.status, trial.epochs) for trial in trials(task)] == [("finished", 3)] * 3
    assert all(len(trial.values) == 17 for trial in trials(task))
    assert pipeline.EvaluateJSD(config=task.plan.folder.best, folder=tmp_path).complete()
