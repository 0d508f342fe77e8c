"""Run tasks from a benchmark, whose own output is a table."""

import contextlib
import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

from pipeline.tasks.base import Task
from pipeline.tasks.running import build

Row = tuple[str, str, str, str]
T = TypeVar("T", bound=Task)


def built(task: T) -> T:
    with contextlib.redirect_stdout(sys.stderr):
        build(task)
    return task


def print_table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for cells in (heading, ["---"] * len(heading), *rows):
        print(f"| {' | '.join(f'{cell:.3f}' if isinstance(cell, float) else str(cell) for cell in cells)} |")


def print_ratios(rows: Iterable[Row]) -> None:
    print_table(["Measure", "sim2obs", "Baseline", "Ratio"], rows)
