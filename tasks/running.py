"""What surrounds every task's `run`: the deadline, the signals and the lock."""

import functools
import logging
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import luigi
from luigi.cmdline_parser import CmdlineParser

from pipeline.cluster.lock import locked
from pipeline.cluster.stopping import TIME_LIMIT, Stopped, watch
from pipeline.errors import Sim2ObsError

if TYPE_CHECKING:
    from pipeline.tasks.base import Task

log = logging.getLogger(__name__)


def is_command_line() -> bool:
    return CmdlineParser.get_instance() is not None


def exclusively(run: Callable[[Any], None]) -> Callable[["Task"], None]:
    @functools.wraps(run)
    def wrapper(task: "Task") -> None:
        if type(task).run is not wrapper:  # reached through super(), so all this is in place
            return run(task)
        try:
            with watch(task.deadline), locked(path) if (path := task.lock_path()) else nullcontext():
                if task.is_still_needed():
                    run(task)
                    task.has_worked = True
        except Stopped as stopped:
            # A script's time limit fails only its build; a signal is meant for the whole process.
            if stopped.reason == TIME_LIMIT and not is_command_line():
                raise Sim2ObsError(str(stopped)) from None
            log.info(str(stopped))
            raise

    return wrapper


def build(task: "Task") -> None:
    """Make `task`'s targets in this process, and raise what made that fail."""
    failures: list[BaseException] = []

    def remember(_: luigi.Task, error: BaseException) -> None:
        failures.append(error)

    luigi.Task.event_handler(luigi.Event.FAILURE)(remember)
    try:
        luigi.build([task], local_scheduler=True, workers=1)
    finally:
        luigi.Task.remove_event_handler(luigi.Event.FAILURE, remember)
    if failures:
        raise failures[0]
    if not task.is_current():
        raise Sim2ObsError(f"{task.task_family} did not make {task.target_paths()[-1]}.")
