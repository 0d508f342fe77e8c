"""What all tasks share: layered settings, dry runs, and saying what was made."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import luigi
from luigi.task import flatten

from pipeline.cluster.slurm import job_end
from pipeline.cluster.stopping import deadline_before, handle_signals
from pipeline.config.data import DataConfig
from pipeline.config.layers import Layer, Merged, S, assignment_layer, file_layers, merge
from pipeline.config.physics import PhysicsConfig
from pipeline.config.retired import RetiredConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.section import Section, absolute_path, seconds, setting
from pipeline.config.training import SurrogateConfig
from pipeline.config.yaml_text import dump_yaml
from pipeline.errors import ConfigError, Sim2ObsError, nearest_hint
from pipeline.models.families import FAMILIES
from pipeline.models.family import TASK_FOR, Family, Operation
from pipeline.models.prerequisite import Prerequisite
from pipeline.models.supervised import SURROGATE
from pipeline.staleness import record_inputs, rewritten_inputs
from pipeline.tasks.parameters import Setting, cfg_layers, parameter_for
from pipeline.tasks.running import exclusively, is_command_line
from pipeline.training.origin import origin_settings

T = TypeVar("T", bound="Task")


class FamilyChoice(Section):
    family: str = setting("cyclegan", f"The kind of model: {', '.join(FAMILIES)}.")


Sections = tuple[type[Section], ...]
DATA_SECTIONS: Sections = (DataConfig, PhysicsConfig, RuntimeConfig)


def sections_for(operation: Operation | None = None) -> Sections:
    """The settings that describe a model of any family that can do this."""
    families = [family for family in FAMILIES.values() if operation is None or family.can(operation)]
    surrogate = [SurrogateConfig] if operation in (None, "translate") else []
    return *DATA_SECTIONS, FamilyChoice, *surrogate, *(family.config for family in families)


MODEL_SECTIONS = sections_for()


class Task(luigi.Task):
    """A subclass lists its `sections`, and gets a parameter for each of their settings."""

    sections: ClassVar[Sections] = ()
    # One config file can serve every task, so a key is known if any task has it.
    known_settings: ClassVar[dict[str, None]] = {}

    config = Setting("YAML files or presets, separated by commas. Later ones win.")
    set = Setting("Settings as 'name=value other.key=value'. They win over flags and files.")
    dry_run = luigi.BoolParameter(description="Print the settings and targets, and do nothing.", positional=False)

    # Luigi would hand back an earlier instance, although its config or input files may have changed since.
    _Register__instance_cache = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for section in cls.sections:
            for name in section.model_fields:
                if not hasattr(cls, name):
                    parameter = parameter_for(name, cls.sections, getattr(cls, "default_family", None))
                    parameter.__set_name__(cls, name)
                    setattr(cls, name, parameter)
                assert isinstance(getattr(cls, name), Setting), f"{cls.__name__}.{name} hides a setting"
                Task.known_settings[name] = None
        if "run" in vars(cls):
            cls.run = exclusively(cls.run)  # type: ignore[method-assign, assignment]

    def __init__(self, **values: Any) -> None:
        super().__init__(**values)
        self.required_by: Task | None = None
        self.has_worked = False
        self.created_at = time.monotonic()
        if is_command_line():
            handle_signals()  # between tasks too
        # Bad settings and missing files surface here, before anything is scheduled.
        self.resolved()
        self.output()

    @classmethod
    def get_param_values(cls, params: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        names = dict(params)
        for name in kwargs.keys() - names.keys():
            raise ConfigError(f"{cls.__name__} has no setting '{name}'. {nearest_hint(name, names)}")
        return super().get_param_values(params, args, kwargs)

    @cached_property
    def given(self) -> Merged:
        """What the user set, through any layer."""
        flags = {k: v for k, v in self.param_kwargs.items() if k in self.known_settings and v is not None}
        above = [*file_layers(self.config or ()), Layer(type(self).__name__, flags), assignment_layer(self.set or {})]
        family = self._family_name(merge([*cfg_layers(["sim2obs", self.task_family]), *above], self.known_settings))
        known = FAMILIES.get(family)
        below = [
            Layer(family, known.data_defaults if known else {}),
            *cfg_layers(["sim2obs", family, self.task_family]),
        ]
        if extended := merge([*below, *above], self.known_settings).values.get("extend"):
            below.append(Layer(str(extended), origin_settings(absolute_path(extended))))
        given = merge([*below, *above], self.known_settings)
        for prerequisite in self._prerequisites(known, given):
            prerequisite.pin(given)
        for name in given.values.keys() & RetiredConfig.model_fields.keys():
            _notice(f"{name}: {RetiredConfig.model_fields[name].description}")
        return given

    def _prerequisites(self, family: Family | None, given: Merged) -> list[Prerequisite]:
        own = (
            family.prerequisites(given.values)
            if family and family.prerequisites and family.config in self.sections
            else ()
        )
        return [*own, *[SURROGATE] * (SurrogateConfig in self.sections)]

    @property
    def prerequisites(self) -> dict[str, Prerequisite]:
        """The runs that this task's model may build on, by the key of their settings."""
        return {each.key: each for each in self._prerequisites(self.model_family, self.given)}

    def _family_name(self, given: Merged) -> str:
        return given.section(FamilyChoice).family

    @property
    def model_family(self) -> Family:
        name = self._family_name(self.given)
        if name not in FAMILIES:
            raise ConfigError(f"There is no family '{name}'. Choose from {', '.join(FAMILIES)}.")
        return FAMILIES[name]

    def require_operation(self, operation: Operation, instead: str = "") -> None:
        if not (family := self.model_family).can(operation):
            instead = instead or TASK_FOR[family.operation]
            raise ConfigError(f"{self.task_family} is not for the {family.name} family. Use {instead}.")

    def settings(self, section: type[S]) -> S:
        return self.given.section(section)

    def resolved(self) -> dict[str, Any]:
        """Every setting that this task reads, as plain data."""
        others = {family.config for family in FAMILIES.values()} - {self.model_family.config}
        sections = [section for section in self.sections if section not in {*others, RetiredConfig}]
        resolved = {key: value for section in sections for key, value in self.settings(section).plain().items()}
        resolved |= {"family": self.model_family.name} if FamilyChoice in sections else {}
        for key, value in self.param_kwargs.items():
            if value is not None and key in self.known_settings and key not in {*resolved, *RetiredConfig.model_fields}:
                raise ConfigError(f"The {self.model_family.name} family has no setting '{key}'. Leave it out.")
        return resolved

    def dependency(self, task: type[T], **changes: Any) -> T:
        """`task` with this task's settings."""
        required = task(set=self.given.values | self.resolved() | changes)
        required.required_by = self
        return required

    def target_paths(self) -> list[Path]:
        return [Path(target.path) for target in flatten(self.output())]

    def complete(self) -> bool:
        if self.dry_run:
            return True
        if is_current := self.is_current():
            with suppress(Sim2ObsError):  # results in a folder that is read-only are still good
                self.record_inputs()
        return is_current

    def is_current(self) -> bool:
        """Whether the targets exist and are the ones that these settings would make."""
        return all(map(os.path.exists, self.target_paths())) and not self.rewritten_inputs()

    @cached_property
    def data_files(self) -> list[Path]:
        """The user's files that this task's results come from."""
        ours = (task for task in flatten(self.requires()) if isinstance(task, Task))  # a subclass may require others
        return list(dict.fromkeys(path for task in ours for path in task.data_files))

    @property
    def result_folder(self) -> Path | None:
        """FOLDER/data/NAME, FOLDER/runs/NAME or the like: what is set aside whole if it is outdated."""
        work = self.settings(RuntimeConfig).folder
        above = (folder for path in self.target_paths() for folder in path.parents)
        return next((folder for folder in above if folder.parent.parent == work and folder != work), None)

    def rewritten_inputs(self) -> list[Path]:
        return rewritten_inputs(folder) if (folder := self.result_folder) else []

    def record_inputs(self) -> None:
        if folder := self.result_folder:
            record_inputs(folder, self.data_files)

    @cached_property
    def deadline(self) -> float | None:
        """When to save and stop, on the monotonic clock. A task shares it with all that it requires."""
        if self.required_by:
            return self.required_by.deadline
        limit = self.settings(RuntimeConfig).timelimit
        return deadline_before(self.created_at, self.created_at + seconds(limit) if limit else None, job_end())

    def lock_path(self) -> Path | None:
        """The lock that is held during `run`, so that two processes which want one target make it once."""
        return next((path.with_name(f".{path.name}.lock") for path in self.target_paths()), None)

    def is_still_needed(self) -> bool:
        """Asked with the lock held, because another process may just have done the work."""
        return not self.is_current()

    def saved_work(self) -> frozenset[tuple[Path, int]]:
        """Gains a member whenever this task, or one that it requires, saves work."""
        files = (file for task in self._with_requirements() for file in task.work_files() if file.exists())
        return frozenset((file, file.stat().st_mtime_ns) for file in files)

    def work_files(self) -> list[Path]:
        """The files that are written only when the task has got further."""
        return self.target_paths()

    def show_progress(self, message: str, share: float) -> None:
        """Tell Luigi's central scheduler. Its worker adds these two methods while a task runs."""
        for method, value in (("set_status_message", message), ("set_progress_percentage", round(100 * share))):
            if tell := getattr(self, method, None):
                tell(value)

    def summary(self) -> str:
        """What the user should see of a complete task, besides its paths."""
        return ""

    def _with_requirements(self) -> Iterator["Task"]:
        for required in flatten(self.requires()):
            yield from required._with_requirements()
        yield self


@cache
def _notice(text: str) -> None:
    """Once, although many tasks meet the same settings."""
    logging.getLogger(__name__).warning(text)


@Task.event_handler(luigi.Event.SUCCESS)
def _announce_made(task: Task) -> None:
    if task.has_worked or task.required_by is None:  # two tasks may require the same targets
        _announce(task, "wrote" if task.has_worked else "is up to date")


@Task.event_handler(luigi.Event.DEPENDENCY_PRESENT)
def _announce_present(task: Task) -> None:
    if task.dry_run:
        print(dump_yaml(task.resolved()), end="")
        states = {path: step.is_current() for step in task._with_requirements() for path in step.target_paths()}
        for path, current in states.items():
            print(f"# {'up to date' if current else 'to be made'}: {path}")
    elif task.required_by is None:
        _announce(task, "is up to date")


def _announce(task: Task, verb: str) -> None:
    lines = [task.summary(), f"{task.task_family} {verb}:", *(f"  {path}" for path in task.target_paths())]
    print("\n".join(filter(None, lines)), flush=True)
