"""A task stands for a run: it requires what the run requires, has its targets, and calls it."""

import logging
from pathlib import Path
from typing import Any, ClassVar

import luigi
from luigi.task import flatten

from pipeline.cluster.stopping import TIME_LIMIT, Stopped, handle_signals
from pipeline.console import show_messages
from pipeline.errors import ConfigError, Sim2ObsError, nearest_hint
from pipeline.models.family import Family
from pipeline.tasks.command_line import CheckingFlag, is_command_line
from pipeline.tasks.parameters import Setting, Switch, cfg_layer, set_luigi_defaults
from pipeline.workflow.request import KNOWN_SETTINGS, Request, Sections
from pipeline.workflow.settings_list import is_switch, setting_rows
from pipeline.workflow.step import Step

log = logging.getLogger(__name__)

set_luigi_defaults()  # Luigi reads its exit codes before it makes a task

_TASKS: dict[str, type["Task"]] = {}


class Task(luigi.Task):
    """A subclass names its `kind` of run, and gets a parameter for each of that run's settings."""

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
        return [task_for(run) for run in self.step.requires()]

    def output(self) -> luigi.LocalTarget | list[luigi.LocalTarget]:
        targets = [luigi.LocalTarget(path) for path in self.step.targets()]
        return targets[0] if len(targets) == 1 else targets

    def run(self) -> None:
        self.step.show_progress = self._show_progress
        try:
            self.step.carry_out()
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
        """Paths such as `model_path` are the run's."""
        if name.startswith("_") or not hasattr(vars(self).get("step"), name):
            raise AttributeError(f"{type(self).__name__} has no attribute '{name}'")
        return getattr(self.step, name)

    @classmethod
    def get_param_values(cls, params: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        names = dict(params)
        for name in kwargs.keys() - names.keys():
            raise ConfigError(f"{cls.__name__} has no setting '{name}'. {nearest_hint(name, names)}")
        return super().get_param_values(params, args, kwargs)

    def _request(self) -> Request:
        flags = {key: value for key, value in self.param_kwargs.items() if key in KNOWN_SETTINGS and value is not None}
        family = self.trains.name if self.trains else None
        return Request(flags, self.config, self.set, family, self.task_family, cfg=cfg_layer, build=build)

    def _show_progress(self, message: str, share: float) -> None:
        """Tell Luigi's central scheduler. Its worker adds these two methods while a task runs."""
        for method, value in (("set_status_message", message), ("set_progress_percentage", round(100 * share))):
            if tell := getattr(self, method, None):
                tell(value)


def task_for(run: Step) -> Task:
    request = run.request
    return _TASKS[run.task_name](run, config=request.config, set=request.assignments, **request.flags)


def build(run: Step) -> None:
    """Have Luigi make `run`'s targets in this process, and raise what made that fail."""
    failures: list[BaseException] = []

    def remember(_: luigi.Task, error: BaseException) -> None:
        failures.append(error)

    luigi.Task.event_handler(luigi.Event.FAILURE)(remember)
    try:
        luigi.build([task_for(run)], local_scheduler=True, workers=1)
    finally:
        luigi.Task.remove_event_handler(luigi.Event.FAILURE, remember)
    if failures:
        raise failures[0]
    run.check_made()


def _without_traceback(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(error := record.exc_info[1], Sim2ObsError):
        record.msg, record.args, record.exc_info = str(error), (), None
    return True


@Task.event_handler(luigi.Event.SUCCESS)
def _announce_made(task: Task) -> None:
    run = task.step
    if run.has_worked or run.required_by is None:  # two tasks may require the same targets
        _announce(task, "wrote" if run.has_worked else "is up to date")


@Task.event_handler(luigi.Event.DEPENDENCY_PRESENT)
def _announce_present(task: Task) -> None:
    if task.dry_run:
        print(task.step.preview())
    elif task.step.required_by is None:
        _announce(task, "is up to date")


def _announce(task: Task, verb: str) -> None:
    paths = (f"  {Path(target.path)}" for target in flatten(task.output()))
    print("\n".join(filter(None, [task.step.summary(), f"{task.task_family} {verb}:", *paths])), flush=True)
