"""Training that is cut short, damaged, doubled or out of space ends as if nothing had happened."""

import json
import resource
import signal
import subprocess
import sys
import threading
import time

import luigi
import pytest
import torch

from pipeline import ConfigError, DataError, PrepareData, Sim2ObsError, TrainCycleGAN
from pipeline.cluster.stopping import Stopped, deadline_before, deferred, stop_reason, stop_when, watch
from pipeline.training.tensor_file import load_state
from tests.cluster import background, logged_epochs, wait_for, weights
from tests.helpers import ROOT, TINY, TINY_DATA, build, command, run_cli

ENDLESS = TINY | {"steps_per_epoch": 1_000_000}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return build(TrainCycleGAN(**TINY, folder=tmp_path_factory.mktemp("alone")))


def saved_step(task):
    return load_state(task.run_folder)["step"]


@pytest.mark.slow
def test_killed_training_ends_bit_identical():
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.kills", "--kills", "5"], cwd=ROOT, capture_output=True, text=True, check=True
    )
    counts = json.loads(done.stdout)
    assert counts["kills"] == 5
    assert counts["identical runs"] == counts["runs"]


def test_each_signal_saves_and_exits_with_75(tmp_path):
    task, steps = TrainCycleGAN(**ENDLESS, folder=tmp_path), [0]
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGINT):
        with background(command("TrainCycleGAN", **ENDLESS, folder=tmp_path), tmp_path) as process:
            wait_for(lambda: f"from step {steps[-1]} " in process.output(), process=process)
            process.send_signal(number)
            assert "Run the same command again" in process.finish(75)
        steps.append(saved_step(task))
        assert steps[-1] > steps[-2]
    assert not task.model_path.exists()
    assert not task.run_folder.lock.exists()


def test_timelimit_exits_with_75_on_the_command_line(tmp_path):
    done = run_cli("EvaluateJSD", cwd=tmp_path, **ENDLESS, timelimit="0:02", folder=tmp_path)
    assert done.returncode == 75
    assert "Stopped by the time limit" in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.glob("runs/*/epoch-*"))


def test_timelimit_fails_only_the_build_in_a_script(tmp_path):
    task = TrainCycleGAN(**ENDLESS, timelimit="1s", folder=tmp_path)
    with pytest.raises(Sim2ObsError, match="time limit"):
        build(task)
    assert not task.complete()


def test_the_deadline_leaves_time_to_save():
    assert deadline_before(100, None, None) is None
    assert deadline_before(100, 200, 5000) == 190
    assert deadline_before(0, None, 7200) == 7020


def test_work_that_cannot_save_is_interrupted_and_work_that_can_is_not():
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(Stopped, match="time limit"), watch(time.monotonic() + 0.05):
        time.sleep(30)
    with watch(None), deferred():
        signal.raise_signal(signal.SIGINT)
        assert stop_reason() == "Ctrl-C"
        with pytest.raises(Stopped):
            signal.raise_signal(signal.SIGINT)
    assert stop_reason() is None
    assert signal.getsignal(signal.SIGTERM) is handler


def test_a_stop_after_every_step_changes_nothing(alone, tmp_path):
    task = TrainCycleGAN(**TINY, folder=tmp_path)
    for step in range(1, 7):
        with stop_when(lambda step=step: "the test" if has_begun(task, step) else None), pytest.raises(Stopped):
            build(task)
        assert saved_step(task) == step
    assert build(task).model_path.read_bytes() == alone.model_path.read_bytes()
    ours, theirs = (load_state(each.run_folder)["history"] for each in (task, alone))
    assert [row | {"seconds": 0} for row in ours] == [row | {"seconds": 0} for row in theirs]


def has_begun(task, session):
    return task.run_folder.log.exists() and task.run_folder.log.read_text().count("Training") == session


@pytest.mark.parametrize(("every", "previous_step"), [("1h", 3), ("0.000001s", 5)])
def test_checkpoint_every_bounds_the_loss(tmp_path, every, previous_step):
    task = build(TrainCycleGAN(**TINY, checkpoint_every=every, folder=tmp_path))
    assert torch.load(task.run_folder.previous_state)["step"] == previous_step


@pytest.mark.parametrize("damage", ["truncated", "flipped", "empty", "missing", "both"])
def test_a_damaged_checkpoint_falls_back(alone, tmp_path, damage):
    task = build(TrainCycleGAN(**TINY, folder=tmp_path))
    run, whole = task.run_folder, task.run_folder.state.read_bytes()
    at = whole.index(weights(run.state)[-5:-1].numpy().tobytes()[:4])
    flipped = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
    run.state.write_bytes({"truncated": whole[: len(whole) // 2], "flipped": flipped}.get(damage, b""))
    if damage == "missing":
        run.state.unlink()
    if damage == "both":
        run.previous_state.write_bytes(b"?")
    task.model_path.unlink()
    assert build(task).model_path.read_bytes() == alone.model_path.read_bytes()
    assert logged_epochs(run.path) == ([1, 2, 1, 2] if damage == "both" else [1, 2, 2])


def test_a_checkpoint_of_a_later_version_is_not_taken_for_damaged(tmp_path):
    task = build(TrainCycleGAN(**TINY, until_epoch=1, folder=tmp_path))
    torch.save(torch.load(task.run_folder.state) | {"format": 99}, task.run_folder.state)
    with pytest.raises(DataError, match="Upgrade"):
        build(TrainCycleGAN(**TINY, folder=tmp_path))
    assert task.run_folder.state.exists()


def test_a_full_disk_leaves_earlier_results_whole(alone, tmp_path):
    first = build(TrainCycleGAN(**TINY, until_epoch=1, folder=tmp_path))
    kept = {path: path.read_bytes() for path in (first.run_folder.state, first.model_path, first.run_folder.history)}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(kept[first.run_folder.state]) // 2, limits[1]))
    try:
        with pytest.raises(Sim2ObsError, match=r"state\.pt: cannot write it.*space and quota"):
            build(TrainCycleGAN(**TINY, folder=tmp_path))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert all(path.read_bytes() == contents for path, contents in kept.items())
    assert not list(tmp_path.rglob("*.partial*"))
    assert build(TrainCycleGAN(**TINY, folder=tmp_path)).model_path.read_bytes() == alone.model_path.read_bytes()


def test_the_same_command_twice_builds_once(tmp_path):
    twice = command("TrainCycleGAN", **TINY, folder=tmp_path)
    with background(twice, tmp_path) as first, background(twice, tmp_path) as second:
        output = first.finish() + second.finish()
    assert "Waiting for process" in output
    assert logged_epochs(TrainCycleGAN(**TINY, folder=tmp_path).run_folder.path) == [1, 2]
    assert output.count("Training ") == 1


def test_an_extension_equals_a_longer_run_at_a_constant_rate(tmp_path):
    constant = TINY | {"decay_start": 1, "lr": 0.01, "spectrum_lambda": 0, "folder": tmp_path}
    short, long = (build(TrainCycleGAN(**constant | {"epochs": epochs})) for epochs in (2, 3))
    before = short.run_folder.state.read_bytes()
    extended = build(TrainCycleGAN(extend=short.run_folder.path, epochs=3, threads=1, folder=tmp_path))
    assert extended.family_config.lr == 0.01
    assert extended.run_folder not in (short.run_folder, long.run_folder)
    assert logged_epochs(extended.run_folder.path) == [3]
    assert extended.run_folder.epochs_done() == 3
    assert short.run_folder.state.read_bytes() == before
    assert TrainCycleGAN(config=extended.run_folder.config, folder=tmp_path).complete()
    assert torch.equal(weights(extended.run_folder.state), weights(long.run_folder.state))


def test_init_from_takes_the_weights_and_nothing_else(alone, tmp_path):
    frozen = TINY | {"lr": 1e-12, "disc_lr": 1e-12, "seed": 7, "folder": tmp_path}
    warm = build(TrainCycleGAN(**frozen, init_from=alone.run_folder.path))
    assert warm.run_folder != TrainCycleGAN(**frozen).run_folder
    assert logged_epochs(warm.run_folder.path) == [1, 2]
    assert torch.allclose(weights(warm.run_folder.state), weights(alone.run_folder.state), atol=1e-9)
    with pytest.raises(ConfigError, match="another shape"):
        build(TrainCycleGAN(**frozen | {"df_gen": 6}, init_from=alone.run_folder.path))


def test_an_origin_that_trains_on_names_another_run(tmp_path):
    origin = build(TrainCycleGAN(**TINY, until_epoch=1, folder=tmp_path)).run_folder.path
    early = TrainCycleGAN(**TINY, init_from=origin, folder=tmp_path).run_folder
    with pytest.raises(ConfigError, match="not finished"):
        TrainCycleGAN(extend=origin, epochs=5)
    build(TrainCycleGAN(**TINY, folder=tmp_path))
    assert TrainCycleGAN(**TINY, init_from=origin, folder=tmp_path).run_folder != early


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "2 epochs already"),
        ({"epochs": 4, "steps_per_epoch": 9}, "keeps its run's"),
        ({"init_from": "."}, "not both"),
    ],
)
def test_an_extension_that_makes_no_sense_is_refused(alone, settings, message):
    with pytest.raises(ConfigError, match=message):
        TrainCycleGAN(extend=alone.run_folder.path, **settings)


def test_an_origin_must_be_a_run(tmp_path):
    with pytest.raises(ConfigError, match="not the folder of a run"):
        TrainCycleGAN(init_from=tmp_path)


def test_a_build_off_the_main_thread_works(tmp_path):
    task = PrepareData(**TINY_DATA, timelimit="1h", folder=tmp_path)
    thread = threading.Thread(target=luigi.build, args=([task],), kwargs={"local_scheduler": True})
    thread.start()
    thread.join()
    assert task.complete()
