"""Data-parallel training, with real gloo."""

import json
import os
import signal
import subprocess
import sys
import time
from functools import partial

import pytest
import torch
from torch import nn

from pipeline import ConfigError, TrainCycleGAN, TrainSupervised, TrainTGAN, TrainVQGAN
from pipeline.cluster.launch import launched
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.training import TrainingConfig
from pipeline.datasets.store import Store
from pipeline.models.tgan.lstm.recipe import LSTMRecipe
from pipeline.training.randomness import INITIALISATION, seeded
from pipeline.training.ranks import join_ranks
from pipeline.training.recipe import OptimiserGroup, Phase, Setup
from pipeline.training.run_folder import RunFolder
from pipeline.training.stepper import Stepper
from pipeline.training.tensor_file import load_state
from pipeline.training.trainer import Trainer
from tests.cluster import background, listening_addresses, logged_epochs, require_isolation, wait_for, weights
from tests.helpers import TINY, TINY_SUPERVISED, TINY_TGAN, TINY_VQGAN, build, command


class PenalisedCritic:
    """A recipe with a gradient penalty, which keeps the batches that it drew and the gradients that it was given."""

    def __init__(self, batches=None):
        torch.manual_seed(0)
        self.network = nn.Sequential(nn.Conv2d(2, 3, 3), nn.Tanh(), nn.Flatten(), nn.Linear(12, 1, bias=False))
        self.network.to(memory_format=torch.channels_last)
        self.network.unused = nn.Parameter(torch.ones(1))
        self.groups = {
            "critic": OptimiserGroup(self.network, torch.optim.SGD(self.network.parameters(), 0.1, weight_decay=0.1))
        }
        self.extras, self.given, self.drawn, self.gradients = {}, batches, [], []

    def phases(self, step, rng):
        self.drawn.append((torch.tensor(rng.normal(size=(4, 2, 4, 4)), dtype=torch.float32), torch.randn(4, 2, 4, 4)))
        batch = (self.given[step] if self.given else sum(self.drawn[-1])).requires_grad_()
        score = self.network(batch)
        (slope,) = torch.autograd.grad(score.sum(), batch, create_graph=True)
        yield Phase("critic", lambda: (score.mean() + slope.square().sum(dim=(1, 2, 3)).mean(), {}))
        self.gradients.append(torch.cat([p.grad.flatten() for p in self.network.parameters() if p.grad is not None]))

    def validate(self):
        return {}


CONFIG = TrainingConfig(epochs=1, steps_per_epoch=3)


def train_critic(folder, ranks):
    recipe = PenalisedCritic()
    Trainer(recipe, CONFIG, RunFolder(folder), ranks).train()
    return ranks.gather((recipe.drawn, recipe.gradients, recipe.network.state_dict()))


def test_two_ranks_give_the_gradient_of_one_process_with_the_joint_batch(tmp_path):
    require_isolation()
    with join_ranks(RuntimeConfig(processes=2, threads=1, device="cpu"), partial(train_critic, tmp_path)) as ranks:
        (drawn, gradients, state), (other_drawn, _, other_state) = train_critic(tmp_path, ranks)
    for (data, noise), (other_data, other_noise) in zip(drawn, other_drawn, strict=True):
        assert not torch.equal(data, other_data)
        assert not torch.equal(noise, other_noise)
    assert all(torch.equal(state[name], other_state[name]) for name in state)
    assert state["unused"] == 1

    joint = PenalisedCritic([torch.cat([sum(a), sum(b)]) for a, b in zip(drawn, other_drawn, strict=True)])
    Trainer(joint, CONFIG, RunFolder(tmp_path / "joint")).train()
    torch.testing.assert_close(gradients, joint.gradients)


@pytest.mark.slow
def test_torchrun_and_a_paused_local_pair_train_the_same_model(tmp_path):
    require_isolation()
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
    with background([*torchrun, *command("TrainCycleGAN", **TINY, folder=tmp_path / "a")[1:]], tmp_path) as process:
        process.finish()
    launched_run = TrainCycleGAN(**TINY, folder=tmp_path / "a").run_folder
    assert logged_epochs(launched_run.path) == [1, 2]
    assert [session["processes"] for session in json.loads(launched_run.record.read_text())["sessions"]] == [2]

    build(TrainCycleGAN(**TINY, processes=2, until_epoch=1, folder=tmp_path / "b"))
    local = build(TrainCycleGAN(**TINY, processes=2, folder=tmp_path / "b"))
    assert local.model_path.read_bytes() == launched_run.model(2).read_bytes()
    single = build(TrainCycleGAN(**TINY, folder=tmp_path / "c"))
    assert not torch.equal(weights(single.run_folder.state), weights(local.run_folder.state))


@pytest.mark.slow
def test_a_signal_to_one_rank_stops_all_and_a_dead_rank_fails_the_job_quickly(tmp_path):
    require_isolation()
    settings = TINY | {"steps_per_epoch": 1_000_000, "processes": 2, "folder": tmp_path}
    with background(command("TrainCycleGAN", **settings), tmp_path) as leader:
        wait_for(lambda: "from step 0" in leader.output(), process=leader)
        assert listening_addresses(leader.family()) == {"127.0.0.1"}
        leader.send_signal(signal.SIGTERM)
        leader.finish(75)
        assert not leader.survivors()
    step = load_state(TrainCycleGAN(**settings).run_folder)["step"]

    with background(command("TrainCycleGAN", **settings), tmp_path) as leader:
        wait_for(lambda: f"from step {step} " in leader.output(), process=leader)
        (follower,) = leader.survivors()
        follower.kill()
        killed_at = time.monotonic()
        assert "Lost contact" in leader.finish(1)
        assert time.monotonic() - killed_at < 60  # the timeout is 20 minutes


def test_a_batch_must_divide_among_the_processes():
    with pytest.raises(ConfigError, match="cannot share a batch of 4"):
        TrainCycleGAN(**TINY, processes=3)


def test_a_launch_is_recognised_and_can_be_declined(monkeypatch):
    for name, value in {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "3", "SLURM_LOCALID": "1"}.items():
        monkeypatch.setenv(name, value)
    assert (launched(None).size, launched(4).rank, launched(4).local_rank) == (4, 3, 1)
    assert launched(1) is None
    with pytest.raises(ConfigError, match="4 were launched"):
        launched(2)


def test_a_command_in_an_interactive_shell_of_srun_is_alone(monkeypatch):
    for name, value in {"STEP_NUM_TASKS": "8", "PROCID": "0", "LOCALID": "0", "PTY_PORT": "40000"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    master, terminal = os.openpty()
    for stdin, is_alone in ((terminal, True), (subprocess.PIPE, False)):  # the shell, and a task of a further srun
        with subprocess.Popen(["sleep", "60"], stdin=stdin) as task:
            monkeypatch.setenv("SLURM_TASK_PID", str(task.pid))
            launch = launched(None)
            task.kill()
        assert (launch is None) == is_alone
    os.close(master), os.close(terminal)


MAKERS = {
    "supervised": partial(TrainSupervised, **TINY_SUPERVISED),
    "reference": partial(TrainCycleGAN, **TINY, config="reference", segmentation_consistency_lambda=0),
    "vqgan": partial(TrainVQGAN, **TINY_VQGAN, patience=5),
}


@pytest.mark.slow
@pytest.mark.parametrize("family", MAKERS)
def test_families_that_validate_train_on_two_processes_and_resume_exactly(tmp_path, family):
    require_isolation()
    make = partial(MAKERS[family], processes=2)
    straight = build(make(folder=tmp_path / "a"))
    build(make(folder=tmp_path / "b", until_epoch=1))
    assert build(make(folder=tmp_path / "b")).model_path.read_bytes() == straight.model_path.read_bytes()
    assert "validation_score" in straight.run_folder.history.read_text()


def train_tgan(config, store_path, ranks):
    with Store(store_path) as store, seeded(0, INITIALISATION):
        recipe = LSTMRecipe(config, Setup(store, ranks.device, ranks.rank, ranks.size))
        latents, stepper = [], Stepper(recipe, config, ranks)
        recipe.generator.first.register_forward_pre_hook(lambda _, given: latents.append(given[0]))
        for step in range(3):
            stepper.step(step)
    return ranks.gather((latents[0], [p.data for group in recipe.groups.values() for p in group.network.parameters()]))


@pytest.mark.slow
def test_two_tgan_ranks_draw_different_latents_and_end_with_the_same_weights(tmp_path):
    require_isolation()
    task = TrainTGAN(**TINY_TGAN, folder=tmp_path)
    work = partial(train_tgan, task.training, build(task.data).store_path)
    with join_ranks(RuntimeConfig(processes=2, threads=1, device="cpu"), work) as ranks:
        (latents, ours), (other_latents, theirs) = work(ranks)
    assert not torch.equal(latents, other_latents)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


LEAVING = """
import pathlib, sys, torch
from pipeline.cluster.launch import Launch
from pipeline.config.runtime import RuntimeConfig
from pipeline.training.ranks import _joined

def has_gloo():
    return any("gloo" in each.read_text() for each in pathlib.Path("/proc/self/task").glob("*/comm"))

with _joined(RuntimeConfig(device="cpu"), Launch(1, 0, 0, f"file://{sys.argv[1]}")):
    torch.optim.Adam([torch.nn.Parameter(torch.zeros(1))])
    assert has_gloo()
assert not has_gloo()
"""


@pytest.mark.slow
def test_no_thread_of_the_group_is_left_to_abort_a_rank_at_its_exit(tmp_path):
    require_isolation()
    with background([sys.executable, "-c", LEAVING, tmp_path / "store"], tmp_path) as rank:
        rank.finish()
