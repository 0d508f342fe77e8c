"""`sim2obs settings`: all that the other commands' help leaves out."""

import argparse

from pipeline.cli.command import Command, Parser
from pipeline.models.families import DEFAULT_FOR, FAMILIES
from pipeline.workflow.settings import as_text, family_named, sections_of_family, setting_rows

_DEFAULT = DEFAULT_FOR["translate"].name


def _add_arguments(parser: Parser) -> None:
    text = f"One of {', '.join(FAMILIES)}. Default: {_DEFAULT}."
    parser.add_argument("family", nargs="?", default=_DEFAULT, metavar="FAMILY", help=text)


def _list(options: argparse.Namespace) -> None:
    family = family_named(options.family)
    print(f"The settings of the {family.name} family. Each is a flag, a key in a --config")
    print("file, and an argument in Python, where --sim-units is written sim_units.\n")
    print(as_text(setting_rows(sections_of_family(family), family)))
    print(f"\nOther families: {', '.join(name for name in FAMILIES if name != family.name)}.")


COMMAND = Command(
    "settings",
    "List every setting, with its meaning and default.",
    f"sim2obs settings {_DEFAULT}",
    _add_arguments,
    _list,
    "[FAMILY]",
)
