"""A step is one piece of work. It states its settings, the steps that it requires, its targets and its work."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from pipeline.cluster.slurm import job_end
from pipeline.cluster.stopping import deadline_before
from pipeline.config.layers import S
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.section import Section, Sections, flag_of, seconds
from pipeline.config.study_keys import StudyKeys
from pipeline.config.training import SurrogateConfig
from pipeline.errors import ConfigError, Sim2ObsError
from pipeline.models.families import DEFAULT_FOR, FAMILIES, SURROGATE
from pipeline.models.family import TASK_FOR, Family, Operation, Prerequisite
from pipeline.workflow.request import Request
from pipeline.workflow.settings import FamilyChoice
from pipeline.workflow.staleness import record_inputs, rewritten_inputs

AnyStep = TypeVar("AnyStep", bound="Step")


class Step(ABC):
    """Creating a step checks its settings and finds its input files. `runner.make` does its work."""

    task_name: str  # of its Luigi task, and so of its section in luigi.cfg
    sections: ClassVar[Sections] = ()  # the settings that it takes
    default_family: ClassVar[Family] = DEFAULT_FOR["translate"]
    stops_at_deadline: ClassVar[bool] = True  # False if all its work is that of other steps, which stop themselves

    def __init__(self, request: Request) -> None:
        self.request = request
        self.name = request.command or request.task or self.task_name  # in messages
        self.required_by: Step | None = None
        self.has_worked = False
        self.created_at = time.monotonic()
        self.show_progress: Callable[[str, float], None] = lambda line, share_done: None
        self.given, self.model_family = request.merged(request.task or self.task_name, self.default_family)
        for prerequisite in self.prerequisites.values():
            prerequisite.pin(self.given)
        self.resolved()
        self.targets()

    # What a subclass states

    @classmethod
    def sections_of(cls, family: Family) -> Sections:
        """The settings that this step takes for a model of `family`."""
        return cls.sections

    def requires(self) -> Sequence["Step"]:
        return []

    @abstractmethod
    def targets(self) -> list[Path]:
        """The files that it writes."""

    @abstractmethod
    def work(self) -> None:
        """Write the targets. The required steps are done, and the lock is held."""

    def is_current(self) -> bool:
        """Whether the targets exist, and were made from these settings and inputs."""
        return all(map(os.path.exists, self.targets())) and not rewritten_inputs(self.result_folder)

    def summary(self) -> str:
        """The text that a user sees once the step is done."""
        return ""

    def outline(self) -> list[str]:
        """The lines in which a dry run says what would be done."""
        states = {path: step.is_current() for step in self.with_requirements() for path in step.targets()}
        return [f"{'up to date' if is_current else 'to be made'}: {path}" for path, is_current in states.items()]

    def check_writable(self) -> None:  # noqa: B027
        """Raise if writing the targets would replace a file of the user's. Commands call this before any work."""

    # Its settings

    def settings(self, section: type[S]) -> S:
        return self.given.section(section)

    def resolved(self) -> dict[str, Any]:
        """Every setting that this step reads, as plain data. A flag that it does not read is an error."""
        family = self.model_family
        unread = {StudyKeys, *(each.config for each in FAMILIES.values())} - {family.config}
        sections = [section for section in self.sections_of(family) if section not in unread]
        resolved = self.given.plain(*sections) | ({"family": family.name} if FamilyChoice in sections else {})
        if unknown := self.request.flags.keys() - {*resolved, *StudyKeys.model_fields, *self.further_flags()}:
            raise ConfigError(f"The {family.name} family has no setting '{min(unknown)}'. Leave it out.")
        return resolved

    def further_flags(self) -> set[str]:
        """The settings of other families that this step takes too."""
        return set()

    def require_operation(self, operation: Operation, instead: str = "") -> None:
        if not (family := self.model_family).can(operation):
            instead = instead or TASK_FOR[family.operation]
            raise ConfigError(f"{self.name} is not for the {family.name} family. Use {instead}.")

    def refuse_flags(self, flag: str, *sections: type[Section]) -> None:
        """Refuse flags of `sections`, which `flag` leaves without effect. A config file may still hold them."""
        if idle := [name for section in sections for name in section.model_fields if name in self.request.flags]:
            raise ConfigError(f"{flag} names a model that exists, so {flag_of(idle[0])} has no effect. Leave it out.")

    # The steps that it requires

    def dependency(self, kind: type[AnyStep], **changes: Any) -> AnyStep:
        """A step of this kind that has this step's settings, apart from `changes`."""
        return self.dependency_with(kind, self.given.values | self.resolved() | changes)

    def dependency_with(self, kind: type[AnyStep], settings: dict[str, Any], **request: Any) -> AnyStep:
        """A step of this kind that has only `settings`."""
        required = kind(self.request.with_settings(settings, **request))
        required.required_by = self
        return required

    @property
    def prerequisites(self) -> dict[str, Prerequisite]:
        """The models that this step's model may build on, by the key under which their settings are given."""
        family, sections = self.model_family, self.sections_of(self.model_family)
        own = family.prerequisites(self.given.values) if family.prerequisites and family.config in sections else ()
        return {each.key: each for each in (*own, *[SURROGATE] * (SurrogateConfig in sections))}

    def with_requirements(self) -> Iterator["Step"]:
        """This step, after all that it requires."""
        for required in self.requires():
            yield from required.with_requirements()
        yield self

    # What the runner asks

    def complete(self) -> bool:
        """Like `is_current`, but it also records the inputs, so that they need not be read to answer again."""
        if is_current := self.is_current():
            with suppress(Sim2ObsError):  # results in a folder that is read-only are still good
                record_inputs(self.result_folder, self.data_files)
        return is_current

    def is_still_needed(self) -> bool:
        """Whether to work once the lock is taken. Another process may have done the work meanwhile."""
        return not self.is_current()

    @cached_property
    def data_files(self) -> list[Path]:
        """The user's files that the results come from."""
        return list(dict.fromkeys(path for step in self.requires() for path in step.data_files))

    @property
    def result_folder(self) -> Path | None:
        """The folder, such as FOLDER/data/NAME, that is moved aside whole if one of `data_files` is rewritten."""
        work = self.settings(RuntimeConfig).folder
        above = (folder for path in self.targets() for folder in path.parents)
        return next((folder for folder in above if folder.parent.parent == work and folder != work), None)

    def lock_path(self) -> Path | None:
        """The lock that is held during the work, so that two processes which want one target make it once."""
        return next((path.with_name(f".{path.name}.lock") for path in self.targets()), None)

    @property
    def pieces_folder(self) -> Path | None:
        """The folder for unfinished pieces of the work. Only the holder of the lock uses it."""
        return lock.with_name(f"{lock.name.removesuffix('.lock')}.pieces") if (lock := self.lock_path()) else None

    @property
    def kept_pieces(self) -> str | None:
        """The subfolder of `pieces_folder` that outlasts a stop, if a later call can go on from it."""
        return None

    def work_files(self) -> list[Path]:
        """The files whose change shows that the work has got further."""
        return self.targets()

    @cached_property
    def deadline(self) -> float | None:
        """When to save and stop, on the monotonic clock. A step shares it with all that it requires."""
        if self.required_by:
            return self.required_by.deadline
        limit = self.settings(RuntimeConfig).timelimit
        return deadline_before(self.created_at, self.created_at + seconds(limit) if limit else None, job_end())
