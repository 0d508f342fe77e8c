"""Job scripts, and jobs under a real SLURM."""

import json
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

from pipeline import TrainCycleGAN, TuneSweep
from pipeline.cli import main
from tests.cluster import assert_nothing_trained_twice, logged_epochs, slurm_cluster, wait_for
from tests.helpers import TINY, command

AWKWARD = """it's "$(touch owned)" #1 %j; é"""


def script_for(capsys, *arguments):
    assert main(["submit", *arguments, "--print"]) == 0
    return capsys.readouterr().out.splitlines()


def test_the_script_asks_for_what_the_settings_say(capsys):
    flags = "--account bd1179 --partition gpu --time 1-12 --nodes 3 --gpus 4 --gpu-type a100 --cpus 32 --memory 64G"
    shared = "--account=bd1179 --partition=gpu --time=2160 --nodes=3 --gres=gpu:a100:4 --mem=64G --qos=long"
    for task, own in {
        "TuneSweep": "--ntasks-per-node=1 --cpus-per-task=32",
        "TrainCycleGAN": "--ntasks-per-node=4 --cpus-per-task=8 --signal=B:USR2@60",
    }.items():
        script = script_for(capsys, task, *flags.split(), "--sbatch=--qos=long", "--batch-size", "24")
        assert {f"#SBATCH {option}" for option in f"{shared} {own}".split()} <= set(script)
        assert script[-1].endswith(f"job {task} --batch-size 24")


def test_users_text_is_quoted(capsys):
    script = script_for(capsys, "PrepareData", "--folder", AWKWARD)
    assert shlex.split(script[-1])[-2:] == ["--folder", AWKWARD]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["TuneSweep", "--account", "a\n#SBATCH --uid=0"], "account cannot be"),
        (["TuneSweep", "--time", "soon"], "time cannot be"),
        (["TuneSweep", "--gpu-type", "a100"], "Give --gpus"),
        (["TuneSweep", "--folder", "a\nb"], "line break"),
        (["TuneSweep", "--epochs", "0"], "epochs cannot be"),
        (["TuneSweep", "--sim", "absent.nc", "--obs", "absent.nc"], "absent.nc"),
        (["TrainCycleGAN", "--gpus", "3", "--batch-size", "8"], "cannot share a batch"),
        (["TuneSweep", "--ray-address", "127.0.0.1:6379"], "its own Ray"),
        (["TuneSwep"], "TuneSweep"),
    ],
)
def test_a_mistake_shows_before_the_queue(capsys, arguments, message):
    assert main(["submit", *arguments, "--print"]) != 0
    assert message in capsys.readouterr().err


class Job:
    def __init__(self, env, cwd, task, *job_flags, **settings):
        self.env = env
        arguments = [argument for argument in command(task, **settings)[5:] if argument != "--local-scheduler"]
        submit = [sys.executable, "-m", "pipeline", "submit", *job_flags, *arguments]
        said = subprocess.run(submit, cwd=cwd, env=env, capture_output=True, text=True, check=True).stdout
        self.id, self.log = re.fullmatch(r"Submitted job (\d+)\. Its log: (.*)\n", said).groups()

    def slurm(self, *arguments):
        return subprocess.run([*arguments, self.id], env=self.env, capture_output=True, text=True, check=True).stdout

    def output(self):
        return Path(self.log).read_text() if Path(self.log).exists() else ""

    def state(self):
        return re.search(r"JobState=(\w+)", self.slurm("scontrol", "show", "job"))[1]

    def finish(self):
        """Its state, exit code and number of restarts."""
        wait_for(lambda: time.sleep(1) or not self.slurm("squeue", "--noheader", "--jobs"), seconds=900)
        facts = dict(re.findall(r"(\w+)=(\S*)", self.slurm("scontrol", "show", "job")))
        assert "Traceback" not in self.output(), self.output()
        return facts["JobState"], facts["ExitCode"], int(facts["Restarts"])


@pytest.fixture(scope="module")
def slurm():
    with slurm_cluster() as env:
        yield env


def sessions(folder):
    return [each for record in folder.glob("runs/*/run.json") for each in json.loads(record.read_text())["sessions"]]


def trial_processes(sweep_folder):
    """Ray's spare workers, which run no trial, may write to the log too."""
    return set(re.findall(r"RungTrainable pid=(\d+)", sweep_folder.log.read_text()))


@pytest.mark.slow
def test_a_sweep_longer_than_the_time_limit_finishes_by_requeueing_itself(slurm, tmp_path):
    (cwd := tmp_path / AWKWARD).mkdir()
    # A budget of over a minute needs a second job on any machine.
    settings = TINY | {
        "epochs": 3,
        "steps_per_epoch": 30,
        "resamples": 20,
        "variables": "lwp",
        "time_budget": "62s",
        "folder": cwd / "w",
    }
    del settings["threads"]
    job = Job(slurm, cwd, "TuneSweep", "--time", "1", "--cpus", "1", **settings)
    state, code, restarts = job.finish()
    assert (state, code) == ("COMPLETED", "0:0"), job.output()
    assert restarts >= 1
    assert "Stopped by the time limit" in job.output()
    assert TuneSweep(**settings).complete()
    assert_nothing_trained_twice(cwd / "w")
    assert {(each["job_id"], each["threads"]) for each in sessions(cwd / "w")} == {(job.id, 1)}
    assert 1 <= len(trial_processes(TuneSweep(**settings).plan.folder)) <= restarts + 1
    assert not list(tmp_path.rglob("owned"))


@pytest.mark.slow
def test_a_job_that_makes_no_progress_is_not_requeued(slurm, tmp_path):
    job = Job(slurm, tmp_path, "TrainCycleGAN", **TINY, timelimit="0.01s", folder=tmp_path)
    assert job.finish() == ("FAILED", "1:0", 0)
    assert "saved no work" in job.output()


@pytest.mark.slow
def test_a_cancelled_job_saves_and_stays_cancelled(slurm, tmp_path):
    settings = TINY | {"steps_per_epoch": 1_000_000, "folder": tmp_path}
    job = Job(slurm, tmp_path, "TrainCycleGAN", **settings)
    wait_for(lambda: "from step 0" in job.output())
    job.slurm("scancel")
    assert job.finish()[::2] == ("CANCELLED", 0)
    assert TrainCycleGAN(**settings).run_folder.state.exists()


def start_slow_steps(slurm, folder, task, *job_flags):
    """A job on two nodes that saves only when asked, and cannot do so at once. Returns once each run trains."""
    large = {"df_gen": 32, "df_disc": 32, "patch_size": 16, "batch_size": 512}
    settings = TINY | large | {"steps_per_epoch": 1_000_000, "checkpoint_every": "1h", "folder": folder}
    job = Job(slurm, folder, task, "--nodes", "2", "--cpus", "1", *job_flags, **settings)
    runs = 2 if task == "TuneSweep" else 1
    wait_for(lambda: sum("from step 0" in log.read_text() for log in folder.glob("runs/*/log.txt")) == runs)
    return job


def all_have_saved(folder):
    return all((run / "state.pt").exists() for run in folder.glob("runs/*"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "how"), [("TrainCycleGAN", []), ("TrainCycleGAN", ["--full", "--signal=TERM"]), ("TuneSweep", [])]
)
def test_a_cancelled_job_on_two_nodes_saves_and_does_not_come_back(slurm, tmp_path, task, how):
    job = start_slow_steps(slurm, tmp_path, task)
    job.slurm("scancel", *how)
    assert job.finish()[2] == 0
    assert all_have_saved(tmp_path), job.output()


def preempt_until_it_waits(job, folder):
    urgent = ["sbatch", "--parsable", "--partition=urgent", "--nodes=2", "--exclusive", "--wrap=sleep 600"]
    rival = subprocess.run(urgent, cwd=folder, env=job.env, capture_output=True, text=True, check=True).stdout.strip()
    try:
        wait_for(lambda: time.sleep(1) or job.state() not in ("RUNNING", "SIGNALING", "COMPLETING"))
        assert job.state() == "PENDING", job.output()
    finally:
        job.slurm("scancel", rival)
    assert job.finish()[2] == 1


@pytest.mark.slow
@pytest.mark.parametrize("partition", ["debug", "graceful"])
def test_a_preempted_job_on_two_nodes_saves_and_waits_in_the_queue(slurm, tmp_path, partition):
    job = start_slow_steps(slurm, tmp_path, "TrainCycleGAN", "--partition", partition)
    preempt_until_it_waits(job, tmp_path)
    assert all_have_saved(tmp_path), job.output()


@pytest.mark.slow
def test_a_job_that_is_preempted_before_it_can_save_waits_in_the_queue_too(slurm, tmp_path):
    flags = "--nodes", "2", "--cpus", "1", "--partition", "graceful"
    job = Job(slurm, tmp_path, "TrainCycleGAN", *flags, **TINY | {"steps_per_epoch": 1_000_000, "folder": tmp_path})
    wait_for(lambda: f"{job.id}.0" in job.slurm("squeue", "--steps", "--jobs"))
    preempt_until_it_waits(job, tmp_path)


@pytest.mark.slow
def test_training_spans_two_nodes_and_goes_on_after_the_backstop_signal(slurm, tmp_path):
    settings = TINY | {"epochs": 4, "steps_per_epoch": 25, "folder": tmp_path}
    job = Job(slurm, tmp_path, "TrainCycleGAN", "--nodes", "2", "--cpus", "1", **settings)
    wait_for(lambda: "from step 0" in job.output())
    job.slurm("scancel", "--batch", "--signal", "USR2")
    assert job.finish() == ("COMPLETED", "0:0", 1), job.output()
    assert [each["processes"] for each in sessions(tmp_path)] == [2, 2]
    assert logged_epochs(TrainCycleGAN(**settings).run_folder.path) == [1, 2, 3, 4]


@pytest.mark.slow
def test_a_job_brings_up_ray_on_its_nodes(slurm, tmp_path):
    settings = TINY | {"resamples": 20, "variables": "lwp", "num_samples": 2, "repeats": 0, "folder": tmp_path}
    job = Job(slurm, tmp_path, "TuneSweep", "--nodes", "2", "--cpus", "1", **settings)
    assert job.finish() == ("COMPLETED", "0:0", 0), job.output()
    folder = TuneSweep(**settings).plan.folder
    assert len(pd.read_csv(folder.trials)) == 2
    assert len(trial_processes(folder)) == 2  # one CPU each, so one process on each
    assert "ip=127.0.0.2" in folder.log.read_text()
