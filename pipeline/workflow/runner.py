"""Carry out steps: in order, under their locks, and only where their targets are not current."""

import logging
from contextlib import ExitStack
from pathlib import Path

from pipeline.cluster.lock import locked
from pipeline.cluster.stopping import watch
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.yaml_text import dump_yaml
from pipeline.errors import DataError, Sim2ObsError
from pipeline.files import unused_name
from pipeline.parallel.workers import workers_for
from pipeline.workflow.staleness import record_inputs, rewritten_inputs
from pipeline.workflow.step import Step

log = logging.getLogger(__name__)


def make(step: Step) -> None:
    """Bring the targets of `step` up to date, after those of the steps that it requires."""
    if step.complete():
        return
    for required in step.requires():
        make(required)
    do_work(step)
    check_made(step)


def do_work(step: Step) -> None:
    """Do the work of `step` alone, unless another process does. On a signal or at the deadline, raise `Stopped`."""
    with watch(None), ExitStack() as held:
        if lock := step.lock_path():
            with watch(step.deadline):
                _move_aside_if_outdated(step.result_folder, lock)
                held.enter_context(locked(lock))
                record_inputs(step.result_folder, step.data_files)
        with watch(step.deadline if step.stops_at_deadline else None):
            if step.is_still_needed():
                with workers_for(step.settings(RuntimeConfig), step.pieces_folder, step.kept_pieces):
                    step.work()
                step.has_worked = True
        if rewritten := rewritten_inputs(step.result_folder):
            raise DataError(f"{rewritten[0]} was rewritten while {step.name} ran. Run the same command again.")


def check_made(step: Step) -> None:
    if not step.is_current():
        raise Sim2ObsError(f"{step.name} did not make {step.targets()[-1]}.")


def dry_run(step: Step) -> str:
    """The text that --dry-run prints: the settings as YAML, and what would be done as comments."""
    return dump_yaml(step.resolved()) + "\n".join(f"# {line}" for line in step.outline())


def saved_work(step: Step) -> frozenset[tuple[Path, int]]:
    """A set that gains a member whenever `step`, or a step that it requires, saves work."""
    files = (file for each in step.with_requirements() for file in each.work_files() if file.exists())
    return frozenset((file, file.stat().st_mtime_ns) for file in files)


def _move_aside_if_outdated(folder: Path | None, lock: Path) -> None:
    if not (folder and rewritten_inputs(folder)):
        return
    # The first lock is for steps that share the folder. The second waits for a process that still works in it.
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
