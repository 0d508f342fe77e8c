"""Run tasks from a benchmark, whose own output is a table."""

import contextlib
import sys
from collections.abc import Iterable
from typing import TypeVar

from benchmarks.stored import save
from pipeline.evaluation.trial import training_scores
from pipeline.tasks.base import Task, build
from pipeline.workflow.step import Step
from pipeline.workflow.train import ModelStep, TrainStep

Row = tuple[str, str, str, str]
T = TypeVar("T", bound=Task | Step)


def built(task: T) -> T:
    with contextlib.redirect_stdout(sys.stderr):
        build(task.step if isinstance(task, Task) else task)
    return task


def training_minutes(task: Task | ModelStep | None) -> float:
    """Of a run and of those that it builds on."""
    if task is None:
        return 0.0
    run = task.step if isinstance(task, Task) else task
    own = isinstance(run, TrainStep) and training_scores(run.run_folder.history, run.planned_epoch)["seconds"]
    return own / 60 + training_minutes(task.prerequisite)


def save_ratios(rows: Iterable[Row]) -> None:
    save("speed", [dict(zip(("Measure", "sim2obs", "Baseline", "Ratio"), row, strict=True)) for row in rows])
