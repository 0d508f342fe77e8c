"""Run tasks from a benchmark, whose own output is a table."""

import contextlib
import sys
from collections.abc import Iterable
from typing import TypeVar

from benchmarks.stored import save
from pipeline.evaluation.trial import training_scores
from pipeline.tasks.base import Task
from pipeline.tasks.running import build
from pipeline.tasks.train import Train, TrainNetwork

Row = tuple[str, str, str, str]
T = TypeVar("T", bound=Task)


def built(task: T) -> T:
    with contextlib.redirect_stdout(sys.stderr):
        build(task)
    return task


def training_minutes(task: Train | None) -> float:
    """Of a run and of those that it builds on."""
    if task is None:
        return 0.0
    own = isinstance(task, TrainNetwork) and training_scores(task.run_folder.history, task.planned_epoch)["seconds"]
    return own / 60 + training_minutes(task.prerequisite)


def save_ratios(rows: Iterable[Row]) -> None:
    save("speed", [dict(zip(("Measure", "sim2obs", "Baseline", "Ratio"), row, strict=True)) for row in rows])
