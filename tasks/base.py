"""A Luigi task that stands for a step: it has the step's settings, requirements and targets, and does its work."""

import logging
from pathlib import Path
from typing import Any, ClassVar

import luigi
from luigi.task import flatten

from pipeline.cluster.stopping import TIME_LIMIT, Stopped, handle_signals
from pipeline.config.section import Sections
from pipeline.console import show_messages
from pipeline.errors import ConfigError, Sim2ObsError, nearest_hint
from pipeline.models.family import Family
from pipeline.tasks.command_line import CheckingFlag, is_command_line
from pipeline.tasks.parameters import Setting, Switch, cfg_layer, set_luigi_defaults
from pipeline.workflow.request import Request
from pipeline.workflow.runner import check_made, do_work, dry_run
from pipeline.workflow.settings import KNOWN_SETTINGS, is_switch, setting_rows
from pipeline.workflow.step import Step

log = logging.getLogger(__name__)

set_luigi_defaults()  # Luigi reads its exit codes before it makes a task

_TASKS: dict[str, type["Task"]] = {}


class Task(luigi.Task):
    """A subclass names its `kind` of step, and gets a parameter for each of that step's settings."""

    kind: ClassVar[type[Step]]
    trains: ClassVar[Family | None] = None  # if the task is for one family alone
    sections: ClassVar[Sections] = ()

    config = Setting("YAML files or presets, separated by commas. Later ones win.")
    set = Setting("Settings as 'name=value other.key=value'. They win over flags and files.")
    dry_run = CheckingFlag(description="Print the settings and targets, and do nothing.", positional=False)

    _visible_in_registry = False
    # Luigi would hand back an earlier instance, although its config or input files may have changed since.
    _Register__instance_cache = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._visible_in_registry = vars(cls).get("_visible_in_registry", True)
        _TASKS.setdefault(cls.__name__, cls)
        family = cls.trains or cls.kind.default_family
        cls.sections = cls.kind.sections_of(family)
        meanings = {row.name: row.meaning for row in setting_rows(cls.sections, family)}
        for name, field in (item for section in cls.sections for item in section.model_fields.items()):
            if not hasattr(cls, name):
                kind = Switch if is_switch(name, cls.sections) else Setting
                parameter = kind(meanings.get(name) or str(field.description))
                parameter.__set_name__(cls, name)
                setattr(cls, name, parameter)
            assert isinstance(getattr(cls, name), Setting), f"{cls.__name__}.{name} hides a setting"

    def __init__(self, step: Step | None = None, /, **values: Any) -> None:
        super().__init__(**values)
        show_messages()
        logging.getLogger("luigi-interface").addFilter(_without_traceback)
        if is_command_line():
            handle_signals()  # between tasks too
        # Bad settings and missing files surface here, before anything is scheduled.
        self.step = step or self.kind(self._request())
        if is_command_line():
            self.step.check_writable()

    def requires(self) -> list["Task"]:
        return [task_for(step) for step in self.step.requires()]

    def output(self) -> luigi.LocalTarget | list[luigi.LocalTarget]:
        targets = [luigi.LocalTarget(path) for path in self.step.targets()]
        return targets[0] if len(targets) == 1 else targets

    def run(self) -> None:
        self.step.show_progress = self._show_progress
        try:
            do_work(self.step)
        except Stopped as stopped:
            # A script's time limit fails only its build; a signal is meant for the whole process.
            if stopped.reason == TIME_LIMIT and not is_command_line():
                raise Sim2ObsError(str(stopped)) from None
            log.info(str(stopped))
            raise

    def complete(self) -> bool:
        # A user's subclass may have further targets.
        return self.dry_run or (self.step.complete() and all(each.exists() for each in flatten(self.output())))

    def __getattr__(self, name: str) -> Any:
        """Hand on the step's attributes, such as `model_path`."""
        if name.startswith("_") or not hasattr(vars(self).get("step"), name):
            raise AttributeError(f"{type(self).__name__} has no attribute '{name}'")
        return getattr(self.step, name)

    @classmethod
    def get_param_values(cls, params: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        names = dict(params)
        if unknown := min(kwargs.keys() - names.keys(), default=None):
            raise ConfigError(f"{cls.__name__} has no setting '{unknown}'. {nearest_hint(unknown, names)}")
        return super().get_param_values(params, args, kwargs)

    def _request(self) -> Request:
        flags = {key: value for key, value in self.param_kwargs.items() if key in KNOWN_SETTINGS and value is not None}
        family = self.trains.name if self.trains else None
        return Request(flags, self.config, self.set, family, self.task_family, cfg=cfg_layer)

    def _show_progress(self, message: str, share: float) -> None:
        """Tell Luigi's central scheduler. Its worker adds these two methods while a task runs."""
        for method, value in (("set_status_message", message), ("set_progress_percentage", round(100 * share))):
            if tell := getattr(self, method, None):
                tell(value)


def task_for(step: Step) -> Task:
    request = step.request
    return _TASKS[step.task_name](step, config=request.config, set=request.assignments, **request.flags)


def build(step: Step) -> None:
    """Have Luigi make `step`'s targets in this process, and raise what made that fail."""
    failures: list[BaseException] = []

    def remember(_: luigi.Task, error: BaseException) -> None:
        failures.append(error)

    luigi.Task.event_handler(luigi.Event.FAILURE)(remember)
    try:
        luigi.build([task_for(step)], local_scheduler=True, workers=1)
    finally:
        luigi.Task.remove_event_handler(luigi.Event.FAILURE, remember)
    if failures:
        raise failures[0]
    check_made(step)


def _without_traceback(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(error := record.exc_info[1], Sim2ObsError):
        record.msg, record.args, record.exc_info = str(error), (), None
    return True


@Task.event_handler(luigi.Event.SUCCESS)
def _announce_made(task: Task) -> None:
    step = task.step
    if step.has_worked or step.required_by is None:  # two tasks may require the same targets
        _announce(task, "wrote" if step.has_worked else "is up to date")


@Task.event_handler(luigi.Event.DEPENDENCY_PRESENT)
def _announce_present(task: Task) -> None:
    if task.dry_run:
        print(dry_run(task.step))
    elif task.step.required_by is None:
        _announce(task, "is up to date")


def _announce(task: Task, verb: str) -> None:
    paths = (f"  {Path(target.path)}" for target in flatten(task.output()))
    print("\n".join(filter(None, [task.step.summary(), f"{task.task_family} {verb}:", *paths])), flush=True)
