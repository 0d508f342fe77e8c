"""What surrounds every task's `run`: the deadline, the signals, the lock and the record of its inputs."""

import functools
import logging
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import luigi
from luigi.cmdline_parser import CmdlineParser

from pipeline.cluster.lock import locked
from pipeline.cluster.stopping import TIME_LIMIT, Stopped, watch
from pipeline.errors import DataError, Sim2ObsError
from pipeline.files import unused_name
from pipeline.staleness import rewritten_inputs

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
            with watch(task.deadline), ExitStack() as stack:
                if lock := task.lock_path():
                    _set_aside_if_outdated(task.result_folder, lock)
                    stack.enter_context(locked(lock))
                    task.record_inputs()
                if task.is_still_needed():
                    run(task)
                    task.has_worked = True
                for path in task.rewritten_inputs():
                    raise DataError(f"{path} was rewritten while {task.task_family} ran. Run the same command again.")
        except Stopped as stopped:
            # A script's time limit fails only its build; a signal is meant for the whole process.
            if stopped.reason == TIME_LIMIT and not is_command_line():
                raise Sim2ObsError(str(stopped)) from None
            log.info(str(stopped))
            raise

    return wrapper


def _set_aside_if_outdated(folder: Path | None, lock: Path) -> None:
    if not (folder and rewritten_inputs(folder)):
        return
    # The first lock is for tasks that share the folder. The second waits for a process that still works in it.
    with locked(folder.with_name(f".{folder.name}.lock")), locked(lock):
        if rewritten := rewritten_inputs(folder):
            aside = unused_name(folder.parent.parent / "outdated" / folder.parent.name / folder.name)
            try:
                aside.parent.mkdir(parents=True, exist_ok=True)
                folder.rename(aside)
            except OSError as error:
                raise Sim2ObsError(
                    f"{folder} is outdated, and cannot be moved to {aside}: {error.strerror}. Move it away yourself."
                ) from error
            log.warning("%s was rewritten, so %s is outdated. It is now %s.", rewritten[0], folder, aside)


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
