"""Schedules, averages, precision, and the best and last models."""

import csv
import math
import os
import pty
import subprocess
import termios

import numpy as np
import pytest
import torch
from torch import nn

from pipeline import ConfigError, DivergedError
from pipeline.config.training import TrainingConfig
from pipeline.training.by_name import optimizer_by_name
from pipeline.training.recipe import OptimiserGroup, Phase
from pipeline.training.run_folder import RunFolder
from pipeline.training.schedules import TorchSchedule, linear_decay, milestone_rate, triangular
from pipeline.training.trainer import Trainer
from tests.helpers import TINY, command, environment


class Counter:
    """One weight that rises by the rate in each step, and validation scores from a list."""

    def __init__(self, scores=(), scheduler=None, arguments=None, nan_from=math.inf):
        self.network, average = (nn.Linear(1, 1, bias=False) for _ in range(2))
        nn.init.zeros_(self.network.weight)
        optimizer = torch.optim.SGD(self.network.parameters(), 1.0)
        schedule = scheduler and TorchSchedule(optimizer, scheduler, arguments, "validation_score")
        self.groups, self.extras = {"all": OptimiserGroup(self.network, optimizer, schedule, average)}, {}
        self.scores, self.nan_from, self.step, self.dtypes = scores, nan_from, 0, set()

    def phases(self, step, rng):
        self.step, output = step, self.network(torch.ones(1, 1))
        self.dtypes.add(output.dtype)
        yield Phase("all", lambda: (-output.float().sum() * (math.nan if step >= self.nan_from else 1), {}))

    def validate(self):
        return {"validation_score": self.scores[self.step]} if self.scores else {}


def trained(folder, recipe, **settings):
    trainer = Trainer(recipe, TrainingConfig(**{"steps_per_epoch": 1, "ema_decay": 0} | settings), RunFolder(folder))
    trainer.train()
    return trainer


def saved_weight(recipe):
    return recipe.groups["all"].saved.weight.item()


def test_milestones_include_both_ends_and_the_last_rate_holds():
    assert [milestone_rate(step, [3, 6], [0, 1, 0], 0) for step in range(8)] == [0, 0.5, 1, 1, 0.5, 0, 0, 0]


@pytest.mark.parametrize("exponent", [-0.5, 2])
def test_the_exponent_bends_only_what_is_above_the_final_rate(exponent):
    rates = [milestone_rate(step, [2, 7], [0, 1, 0.1], exponent) for step in range(8)]
    assert rates == pytest.approx([0, 1, *(0.1 + 0.9 * np.linspace(1, 0, 5) ** (1 + exponent)), 0.1], abs=1e-6)


def test_the_cyclic_rate_is_torchs_triangle_with_the_reference_amplitude():
    optimizer = torch.optim.SGD([torch.zeros(1)], 1.0)
    cyclic = torch.optim.lr_scheduler.CyclicLR(
        optimizer, 1, 50, step_size_up=4 * 3, scale_fn=lambda cycle: math.log(1 + cycle) ** -0.5, cycle_momentum=False
    )
    for step in range(80):
        assert triangular(step, 3) == pytest.approx(cyclic.get_last_lr()[0])
        optimizer.step()
        cyclic.step()


def test_linear_decay():
    assert [linear_decay(step, 8, 0.5) for step in range(8)] == [1, 1, 1, 1, 1, 0.75, 0.5, 0.25]


def test_a_plateau_cuts_the_rate_after_its_patience_also_across_a_resume(tmp_path):
    def recipe():
        return Counter([0.5] * 8, "ReduceLROnPlateau", {"patience": 2, "factor": 0.5})

    expected = 4 * 1 + 3 * 0.5 + 0.25
    assert saved_weight(trained(tmp_path / "a", recipe(), epochs=8).recipe) == expected
    trained(tmp_path / "b", recipe(), epochs=8, until_epoch=5)
    assert saved_weight(trained(tmp_path / "b", recipe(), epochs=8).recipe) == expected


def test_other_schedulers_count_epochs_and_are_not_given_the_metric(tmp_path):
    trained(
        tmp_path,
        Counter([100] * 8, "steplr", {"step_size": 1, "gamma": 0.5}),
        epochs=4,
        steps_per_epoch=2,
        until_epoch=2,
    )
    resumed = trained(
        tmp_path, Counter([100] * 8, "StepLR", {"step_size": 1, "gamma": 0.5}), epochs=4, steps_per_epoch=2
    )
    assert saved_weight(resumed.recipe) == 2 * (1 + 0.5 + 0.25 + 0.125)


def test_optimisers_and_schedulers_by_name():
    parameters = [torch.zeros(2, requires_grad=True)]
    assert optimizer_by_name("FusedAdam", parameters, {}).defaults["fused"]
    for name, arguments, message in (
        ("Adamm", {}, "mean 'Adam'"),
        ("SGD", {"betas": 1}, "betas"),
        ("LBFGS", {}, "many"),
    ):
        with pytest.raises(ConfigError, match=message):
            optimizer_by_name(name, parameters, arguments)
    with pytest.raises(ConfigError, match="step_size"):
        Counter(scheduler="StepLR", arguments={})


@pytest.mark.parametrize(("decay", "lag"), [(0.5, 1), (0.999, 199 / 9)])
def test_the_average_lags_by_its_decay_but_never_by_more_than_a_ninth_of_the_run(tmp_path, decay, lag):
    recipe = trained(tmp_path, Counter(), epochs=1, steps_per_epoch=200, ema_decay=decay).recipe
    assert saved_weight(recipe) == pytest.approx(200 - lag, rel=1e-5)


@pytest.mark.parametrize(("precision", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_mixed_precision_covers_shared_passes_and_resumes_with_its_loss_scale(tmp_path, precision, dtype):
    straight = trained(tmp_path / "a", Counter(), epochs=4, precision=precision).recipe
    assert straight.dtypes == {dtype}
    assert saved_weight(straight) == (3 if precision == "fp16" else 4)  # the first scale overflows, and is halved
    trained(tmp_path / "b", Counter(), epochs=4, precision=precision, until_epoch=2)
    assert saved_weight(trained(tmp_path / "b", Counter(), epochs=4, precision=precision).recipe) == saved_weight(
        straight
    )


def test_a_plateau_stops_the_run_and_the_best_epoch_survives_a_resume(tmp_path):
    scores = [-5, -2, -3, -2, -4, 9]
    trained(tmp_path, Counter(scores), epochs=6, patience=3, until_epoch=3)
    trainer = trained(tmp_path, Counter(scores), epochs=6, patience=3)
    assert (len(trainer.history), trainer.stopped_by, saved_weight(trainer.recipe)) == (5, "a plateau", 5)
    trainer.go_back_to_best()
    assert saved_weight(trainer.recipe) == 2
    assert len(trained(tmp_path, Counter(scores), epochs=6, patience=3).history) == 5
    extended = trained(tmp_path / "more", Counter(scores), epochs=6, patience=3, extend=tmp_path)
    assert (len(extended.history), extended.stopped_by) == (6, "")


def test_divergence_keeps_the_best_model_only_with_early_stopping(tmp_path):
    trainer = trained(tmp_path / "a", Counter([1, 2, 3], nan_from=2), epochs=9, patience=5)
    trainer.go_back_to_best()
    assert (trainer.stopped_by, saved_weight(trainer.recipe)) == ("divergence", 2)
    with RunFolder(tmp_path / "a").history.open() as file:
        assert [row["all_loss"] for row in csv.DictReader(file)][-1] == "nan"
    for name, settings, nan_from in (("b", {}, 2), ("c", {"patience": 5}, 0)):
        with pytest.raises(DivergedError):
            trained(tmp_path / name, Counter([1, 2, 3], nan_from=nan_from), epochs=9, **settings)


def test_a_terminal_gets_a_bar_and_the_log_plain_lines(tmp_path):
    ours, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    flags = command("TrainCycleGAN", **TINY, folder=tmp_path, explog="a note")
    subprocess.run(flags, env=environment(), stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    assert b"step/s" in os.read(ours, 100_000)
    (log,) = (path.read_text() for path in tmp_path.glob("runs/*/log.txt"))
    assert "a note" in log
    assert "epoch 2/2" in log
    assert "step/s" not in log
