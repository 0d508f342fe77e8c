"""What a run records, and where else its progress shows."""

import json
import sys
import urllib.parse
import urllib.request
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pipeline
from pipeline import ConfigError, TrainCycleGAN
from tests.cluster import background, require_isolation, wait_for
from tests.helpers import TINY, build, command, environment


def test_a_run_records_its_seed_versions_and_jobs(tmp_path, monkeypatch):
    build(TrainCycleGAN(**TINY, seed=5, until_epoch=1, folder=tmp_path))
    monkeypatch.setenv("SLURM_JOB_ID", "4711")
    task = TrainCycleGAN(**TINY, seed=5, folder=tmp_path)
    task.step.deadline = None  # there is no such job to ask about
    record = json.loads(build(task).run_folder.record.read_text())
    assert record["seed"] == 5
    assert [session["job_id"] for session in record["sessions"]][1:] == ["4711"]
    expected = {"sim2obs": pipeline.__version__, "torch": metadata.version("torch"), "numpy": np.__version__}
    assert expected.items() <= record["sessions"][0]["versions"].items()


def test_tensorboard_reads_the_history_of_a_resumed_run(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    for epoch in (1, 2):
        run = build(TrainCycleGAN(**TINY, loggers="tensorboard", until_epoch=epoch, folder=tmp_path)).run_folder
    events = sorted(
        EventAccumulator(str(run.path / "tensorboard")).Reload().Scalars("critic_loss"), key=lambda e: e.step
    )
    assert [event.step for event in events] == [3, 6]
    np.testing.assert_allclose([event.value for event in events], pd.read_csv(run.history)["critic_loss"], rtol=1e-6)


def test_wandb_logs_offline(tmp_path):
    require_isolation()
    offline = environment(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", HOME=str(tmp_path))
    with background(command("TrainCycleGAN", **TINY, loggers="wandb", folder=tmp_path), tmp_path, offline) as process:
        process.finish()
    run = TrainCycleGAN(**TINY, folder=tmp_path).run_folder
    (logged,) = run.path.glob("wandb/offline-run-*/*.wandb")
    assert run.path.name in logged.name
    for loss in pd.read_csv(run.history, dtype=str)["generator_loss"]:
        assert loss.encode() in logged.read_bytes()


def test_a_missing_logger_is_named_before_training(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(ConfigError, match=r"pip install 'wandb>="):
        TrainCycleGAN(loggers="wandb")


def test_the_central_scheduler_shows_progress(tmp_path):
    require_isolation()
    luigid = [Path(sys.executable).with_name("luigid"), "--address", "127.0.0.1", "--state-path", tmp_path / "state"]

    def ask(method, **data):
        url = f"http://127.0.0.1:8082/api/{method}?{urllib.parse.urlencode({'data': json.dumps(data)})}"
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
                return json.load(reply)
        except OSError:
            return None

    with background(luigid, tmp_path) as scheduler:
        wait_for(lambda: ask("worker_list"), process=scheduler)
        training = command("TrainCycleGAN", "--scheduler-host", "127.0.0.1", **TINY, folder=tmp_path)
        training.remove("--local-scheduler")
        with background(training, tmp_path) as worker:
            worker.finish()
        done = ask("task_list", status="DONE", upstream_status="")["response"]
    (task,) = (task for task in done.values() if task["name"] == "TrainCycleGAN")
    assert (task["status_message"], task["progress_percentage"]) == ("epoch 2 of 2", 100)
