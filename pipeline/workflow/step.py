"""What all runs share: settings, targets, and what surrounds the work: the deadline, the lock, the record of inputs."""

import logging
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from pipeline.cluster.lock import locked
from pipeline.cluster.slurm import job_end
from pipeline.cluster.stopping import deadline_before, watch
from pipeline.config.layers import S
from pipeline.config.retired import RetiredConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.section import Section, seconds
from pipeline.config.training import SurrogateConfig
from pipeline.config.yaml_text import dump_yaml
from pipeline.errors import ConfigError, DataError, Sim2ObsError
from pipeline.files import unused_name
from pipeline.models.families import DEFAULT_FOR, FAMILIES, SURROGATE
from pipeline.models.family import TASK_FOR, Family, Operation, Prerequisite
from pipeline.parallel.workers import workers_for
from pipeline.workflow.request import FamilyChoice, Request, Sections
from pipeline.workflow.staleness import record_inputs, rewritten_inputs

log = logging.getLogger(__name__)

R = TypeVar("R", bound="Step")


class Step(ABC):
    """One piece of work. A subclass says what it requires, what it writes and which operation it calls."""

    task_name: str  # of the Luigi task that stands for it, which is also its section in luigi.cfg
    sections: ClassVar[Sections] = ()
    default_family: ClassVar[Family] = DEFAULT_FOR["translate"]

    def __init__(self, request: Request) -> None:
        self.request = request
        self.required_by: Step | None = None
        self.has_worked = False
        self.created_at = time.monotonic()
        self.show_progress: Callable[[str, float], None] = _ignore_progress  # takes a line, and the share done
        self.given, self.model_family = request.merged(request.task or self.task_name, self.default_family)
        self._settle()
        # Bad settings and missing files surface here, before anything is scheduled.
        self.resolved()
        self.targets()

    @abstractmethod
    def targets(self) -> list[Path]: ...

    @abstractmethod
    def work(self) -> None:
        """Write the targets. What it requires is there, and the lock is held."""

    def requires(self) -> Sequence["Step"]:
        return []

    def summary(self) -> str:
        """What the user should see of a complete run, besides its paths."""
        return ""

    def check_writable(self) -> None:  # noqa: B027
        """Commands ask this at once. Scripts do not, since they may only want to know if the run is complete."""

    # Settings

    @classmethod
    def sections_of(cls, family: Family) -> Sections:
        """The settings that this run takes for a model of `family`."""
        return cls.sections

    @property
    def name(self) -> str:
        """As the user knows it."""
        return self.request.command or self.request.task or self.task_name

    def _settle(self) -> None:
        """Add to `given` what follows from it."""
        for prerequisite in self.prerequisites.values():
            prerequisite.pin(self.given)

    @property
    def prerequisites(self) -> dict[str, Prerequisite]:
        """The runs that this one's model may build on, by the key of their settings."""
        family, sections = self.model_family, self.sections_of(self.model_family)
        own = family.prerequisites(self.given.values) if family.prerequisites and family.config in sections else ()
        return {each.key: each for each in (*own, *[SURROGATE] * (SurrogateConfig in sections))}

    def settings(self, section: type[S]) -> S:
        return self.given.section(section)

    def resolved(self) -> dict[str, Any]:
        """Every setting that this run reads, as plain data."""
        family = self.model_family
        others = {each.config for each in FAMILIES.values()} - {family.config}
        sections = [section for section in self.sections_of(family) if section not in {*others, RetiredConfig}]
        resolved = {key: value for section in sections for key, value in self.settings(section).plain().items()}
        resolved |= {"family": family.name} if FamilyChoice in sections else {}
        taken = {*resolved, *RetiredConfig.model_fields, *self.settings_of_other_families()}
        for key in (key for key in self.request.flags if key not in taken):
            raise ConfigError(f"The {family.name} family has no setting '{key}'. Leave it out.")
        return resolved

    def settings_of_other_families(self) -> set[str]:
        """Those that this run takes although its own family has none such."""
        return set()

    def require_operation(self, operation: Operation, instead: str = "") -> None:
        if not (family := self.model_family).can(operation):
            instead = instead or TASK_FOR[family.operation]
            raise ConfigError(f"{self.name} is not for the {family.name} family. Use {instead}.")

    def refuse_flags(self, flag: str, *sections: type[Section]) -> None:
        """Flags that `flag` leaves without effect are an error. A config file may hold them, since it serves many."""
        for name in (name for section in sections for name in section.model_fields if name in self.request.flags):
            raise ConfigError(
                f"{flag} names a model that exists, so --{name.replace('_', '-')} has no effect. Leave it out."
            )

    def dependency(self, kind: type[R], **changes: Any) -> R:
        """A run of this kind, with this run's settings."""
        return self.dependency_with(kind, self.given.values | self.resolved() | changes)

    def dependency_with(self, kind: type[R], settings: dict[str, Any], **request: Any) -> R:
        """A run of this kind, with these settings alone."""
        required = kind(self.request.for_another_run(settings, **request))
        required.required_by = self
        return required

    # State

    def complete(self) -> bool:
        if is_current := self.is_current():
            with suppress(Sim2ObsError):  # results in a folder that is read-only are still good
                self._record_inputs()
        return is_current

    def is_current(self) -> bool:
        """Whether the targets exist and are the ones that these settings would make."""
        return all(map(os.path.exists, self.targets())) and not self._rewritten_inputs()

    def is_still_needed(self) -> bool:
        """Asked with the lock held, because another process may just have done the work."""
        return not self.is_current()

    @cached_property
    def data_files(self) -> list[Path]:
        """The user's files that the results come from."""
        return list(dict.fromkeys(path for run in self.requires() for path in run.data_files))

    @property
    def result_folder(self) -> Path | None:
        """FOLDER/data/NAME, FOLDER/runs/NAME or the like: what is set aside whole if it is outdated."""
        work = self.settings(RuntimeConfig).folder
        above = (folder for path in self.targets() for folder in path.parents)
        return next((folder for folder in above if folder.parent.parent == work and folder != work), None)

    def lock_path(self) -> Path | None:
        """The lock that is held during the work, so that two processes which want one target make it once."""
        return next((path.with_name(f".{path.name}.lock") for path in self.targets()), None)

    @property
    def pieces_folder(self) -> Path | None:
        """Beside the lock, whose holder alone uses it."""
        return lock.with_name(f"{lock.name.removesuffix('.lock')}.pieces") if (lock := self.lock_path()) else None

    @property
    def kept_pieces(self) -> str | None:
        """A name for all that its pieces follow from, if a later call is to go on from them."""
        return None

    def work_files(self) -> list[Path]:
        """The files that are written only when the run has got further."""
        return self.targets()

    def saved_work(self) -> frozenset[tuple[Path, int]]:
        """Gains a member whenever this run, or one that it requires, saves work."""
        files = (file for run in self.with_requirements() for file in run.work_files() if file.exists())
        return frozenset((file, file.stat().st_mtime_ns) for file in files)

    def with_requirements(self) -> Iterator["Step"]:
        """In an order in which they can be made."""
        for required in self.requires():
            yield from required.with_requirements()
        yield self

    def preview(self) -> str:
        """What --dry-run prints: the settings as YAML, and the targets as comments."""
        states = {path: run.is_current() for run in self.with_requirements() for path in run.targets()}
        targets = (f"# {'up to date' if current else 'to be made'}: {path}" for path, current in states.items())
        return dump_yaml(self.resolved()) + "\n".join(targets)

    @cached_property
    def deadline(self) -> float | None:
        """When to save and stop, on the monotonic clock. A run shares it with all that it requires."""
        if self.required_by:
            return self.required_by.deadline
        limit = self.settings(RuntimeConfig).timelimit
        return deadline_before(self.created_at, self.created_at + seconds(limit) if limit else None, job_end())

    # Doing the work

    def make(self) -> None:
        """Bring the targets up to date, after all that they require."""
        if self.complete():
            return
        for required in self.requires():
            required.make()
        self.carry_out()
        self.check_made()

    def carry_out(self) -> None:
        """Do this run's own work, unless another process does. On a signal or at the deadline, raise `Stopped`."""
        with watch(self.deadline), ExitStack() as stack:
            if lock := self.lock_path():
                _set_aside_if_outdated(self.result_folder, lock)
                stack.enter_context(locked(lock))
                self._record_inputs()
            if self.is_still_needed():
                with workers_for(self.settings(RuntimeConfig), self.pieces_folder, self.kept_pieces):
                    self.work()
                self.has_worked = True
            for path in self._rewritten_inputs():
                raise DataError(f"{path} was rewritten while {self.name} ran. Run the same command again.")

    def check_made(self) -> None:
        if not self.is_current():
            raise Sim2ObsError(f"{self.name} did not make {self.targets()[-1]}.")

    def _rewritten_inputs(self) -> list[Path]:
        return rewritten_inputs(folder) if (folder := self.result_folder) else []

    def _record_inputs(self) -> None:
        if folder := self.result_folder:
            record_inputs(folder, self.data_files)


def _ignore_progress(line: str, share: float) -> None:
    pass


def _set_aside_if_outdated(folder: Path | None, lock: Path) -> None:
    if not (folder and rewritten_inputs(folder)):
        return
    # The first lock is for runs that share the folder. The second waits for a process that still works in it.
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
