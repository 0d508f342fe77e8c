"""What the commands share: their record, their parser, and the way from their flags to a `Request`."""

import argparse
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, get_origin

from pipeline.config.section import Sections, flag_of
from pipeline.errors import ConfigError, nearest_hint
from pipeline.tasks.parameters import cfg_layer
from pipeline.workflow.request import Request
from pipeline.workflow.settings import is_switch

SHORT_FLAGS = {"input_path": "--input", "output_path": "--output"}
_NEGATIVE_LIST = re.compile(r"-\.?\d.*,")  # as in --region -35,-20,15,35, which argparse would take for a flag

Shown = Mapping[str, tuple[str, str]]  # by setting: what --help calls its value, and one line about it


@dataclass(frozen=True)
class Command:
    name: str
    about: str  # its first sentence is in the list of commands
    example: str  # the last line of its help
    add_arguments: Callable[["Parser"], None]
    run: Callable[[argparse.Namespace], int | None]  # gives the exit code, if that is not 0
    usage: str = "[flags]"


class Parser(argparse.ArgumentParser):
    """A parser whose errors are one line, and which refuses a flag that is given twice."""

    def __init__(self, command: Command) -> None:
        super().__init__(
            f"sim2obs {command.name}",
            f"%(prog)s {command.usage}",
            command.about,
            formatter_class=partial(_Formatter, max_help_position=26),
            allow_abbrev=False,
            add_help=False,
        )
        self._example, self._flags = command.example, list[str]()
        self.register("action", None, _Once)
        self.add_argument("-h", "--help", action="help", help=argparse.SUPPRESS)
        self.set_defaults(command=self.prog, setting_names=())
        command.add_arguments(self)

    def add_argument(self, *names: str, **options: Any) -> argparse.Action:
        self._flags += [name for name in names if name.startswith("--")]
        return super().add_argument(*names, **options)

    def add_settings(self, sections: Sections, shown: Shown, without: Collection[str] = ()) -> None:
        """A flag for each setting of `sections`, and --config and --set. Only those in `shown` are in the help."""
        fields = {name: field for each in sections for name, field in each.model_fields.items() if name not in without}
        for name in {**shown, **fields}:
            value, text = shown.get(name, (None, argparse.SUPPRESS))
            options: dict[str, Any] = {"dest": name, "metavar": value}
            if is_switch(name, sections):
                options |= {"nargs": "?", "const": "true"}
            elif get_origin(fields[name].annotation) is tuple:
                options["nargs"] = "+"  # as a shell expands a glob
            self.add_argument(SHORT_FLAGS.get(name, flag_of(name)), help=text, **options)
            if name in SHORT_FLAGS:
                self.add_argument(flag_of(name), help=argparse.SUPPRESS, **options)
        self.add_argument("--config", metavar="YAML", help="Settings from a file. `sim2obs settings` has all.")
        self.add_argument("--set", help=argparse.SUPPRESS)
        self.set_defaults(setting_names=tuple(fields))

    def read(self, arguments: Sequence[str]) -> argparse.Namespace:
        """Parse `arguments`. A command with the argument `task` keeps those that it does not know, as `task_flags`."""
        joined: list[str] = []
        for argument in arguments:
            if joined and joined[-1] in self._flags and _NEGATIVE_LIST.match(argument):
                argument = f"{joined.pop()}={argument}"
            joined.append(argument)
        options, rest = self.parse_known_args(joined)
        if "task" in options:
            options.task_flags = rest
        elif rest and rest[0].startswith("-"):
            flag = rest[0].partition("=")[0]
            raise ConfigError(f"{self.prog} has no flag {flag}. {nearest_hint(flag, self._flags)}")
        elif rest:
            self.error(f"'{rest[0]}' belongs to no flag")
        return options

    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{self.prog}: {message}. For example: {self._example}")

    def format_help(self) -> str:
        return f"{super().format_help()}\nExample:\n  {self._example}\n"


class _Formatter(argparse.HelpFormatter):
    def _format_args(self, action: argparse.Action, default_metavar: str) -> str:
        """Write FILES in place of FILES [FILES ...]."""
        return super()._format_args(action, default_metavar).partition(" [")[0].removesuffix("[]")


class _Once(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, flag: str | None = None) -> None:
        if flag and getattr(namespace, self.dest) is not self.default:
            raise ConfigError(
                f"{flag} is given twice, and only the last would count. Give it once, with all its values."
            )
        setattr(namespace, self.dest, values)


def request_of(options: argparse.Namespace) -> Request:
    """The flags of a command that has called `add_settings`, with luigi.cfg below them."""
    given = {name: getattr(options, name) for name in options.setting_names}
    flags = {name: _as_one(value) for name, value in given.items() if value is not None}
    return Request(flags, options.config, options.set, command=options.command, cfg=cfg_layer)


def _as_one(value: str | list[str]) -> str | list[str]:
    """Join the words after a flag into one value. A single word may be a list with commas."""
    if isinstance(value, str):
        return value
    return value[0] if len(value) == 1 else [word.strip(",") for word in value if word.strip(",")]
