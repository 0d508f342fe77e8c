"""Look at `luigi --module pipeline ...` before Luigi does.

Luigi answers a mistyped flag with a page of usage, of a repeated one it silently keeps the last, and its help has
every flag four times.
"""

import argparse
import sys
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import luigi
from luigi.cmdline_parser import CmdlineParser
from luigi.task_register import Register, TaskClassException

from pipeline.cluster.stopping import handlers_kept
from pipeline.config.section import flag_of
from pipeline.errors import ConfigError, nearest_hint
from pipeline.models.families import FAMILIES
from pipeline.tasks.parameters import cfg_section
from pipeline.workflow.settings import SettingRow, as_text, entry, setting_rows
from pipeline.workflow.step import Step

_OF_EVERY_TASK = ("config", "set", "dry_run")
_OF_LUIGI = {
    "local_scheduler": "Run without Luigi's central scheduler.",
    "help_all": "Luigi's own flags, and forms that name a task.",
}


class CheckingFlag(luigi.BoolParameter):
    """A flag that checks the whole command line when Luigi declares it. Luigi has no other hook before it parses."""

    def _parser_kwargs(self, *args: Any, **kwargs: Any) -> dict[str, Any]:  # type: ignore[override]
        _check(tuple(sys.argv))
        return super()._parser_kwargs(*args, **kwargs)


def is_command_line() -> bool:
    return CmdlineParser.get_instance() is not None


def parse_step(arguments: Sequence[str]) -> tuple[Step, bool]:
    """The step that `luigi --module pipeline` would make of these arguments, and whether they ask for a dry run."""
    argv = ("luigi", "--module", "pipeline", *arguments)
    _check(argv)
    try:
        with handlers_kept(), CmdlineParser.global_instance(argv[1:]) as parser:
            task = parser.get_task_obj()
            return task.step, task.dry_run
    except TaskClassException as error:
        raise ConfigError(str(error)) from None


def with_scheduler(arguments: Sequence[str]) -> list[str]:
    """Add --local-scheduler, unless the arguments or luigi.cfg name a scheduler."""
    named = any(argument.startswith(("--scheduler-", "--local-scheduler")) for argument in arguments)
    configured = any("scheduler" in option for option in cfg_section("core"))
    return [*arguments] if named or configured else [*arguments, "--local-scheduler"]


@cache  # Luigi builds its parser many times
def _check(arguments: tuple[str, ...]) -> None:
    """Exit with the help or with a message, if these are the arguments of one of our tasks and call for that."""
    if ("--module", "pipeline") not in pairwise(arguments) and "--module=pipeline" not in arguments:
        return
    names = Register.task_names()
    task = next((Register.get_task_cls(argument) for argument in arguments if argument in names), None)
    if not (task and isinstance(getattr(task, "dry_run", None), CheckingFlag)):
        return
    if "--help" in arguments:
        print(_help(task, arguments))
        raise SystemExit(0)
    if problem := _problem(task, arguments):
        print(f"ERROR: {problem}", file=sys.stderr)
        raise SystemExit(2)


def _problem(task: Any, arguments: Sequence[str]) -> str | None:
    own = [flag_of(name) for name, _ in task.get_params()]
    luigis = [flag_of(name if bare else f"{owner}_{name}") for owner, bare, name, _ in Register.get_all_params()]
    given = [argument.partition("=")[0] for argument in arguments if argument.startswith("--")]
    for flag in given:
        if not any(known.startswith(flag) for known in (*own, *luigis)):
            return f"{task.task_family} has no flag {flag}. {nearest_hint(flag, [*own, '--local-scheduler'])}"
        if given.count(flag) > 1:
            return f"{flag} is given twice, and only the last would count. Give it once, with all its values."
    return None


def _help(task: Any, arguments: Sequence[str]) -> str:
    """The settings of one family in full, and the names of those that only others have."""
    chooser = argparse.ArgumentParser(add_help=False)
    chooser.add_argument("--family", nargs="?")
    chosen = FAMILIES.get(chooser.parse_known_args(arguments)[0].family)
    family = task.trains or chosen or task.kind.default_family
    rows = [SettingRow("Running it", name, text, "") for name, text in _OF_LUIGI.items()]
    rows += [SettingRow("Running it", name, getattr(task, name).description, "") for name in _OF_EVERY_TASK]
    rows += setting_rows(task.sections, family)
    parts = [f"usage: luigi --module pipeline {task.task_family} [flags]", task.__doc__, as_text(rows)]
    listed, others = {row.name for row in rows}, []
    for other in (each for each in FAMILIES.values() if each.config in task.sections):
        if names := [name for name in other.config.model_fields if name not in listed]:
            others.append(entry(other.name, " ".join(map(flag_of, names))))
            listed.update(names)
    if others:
        parts.append("\n".join(["Further flags of other families. To have them explained, name the family:", *others]))
    return "\n\n".join(parts)
