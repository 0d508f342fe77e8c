"""`sim2obs inspect`: how files are understood, before anything is fitted to them."""

import argparse

from pipeline.cli.command import Command, Parser, request_of
from pipeline.config.data import Variables
from pipeline.config.reading import ReadingConfig
from pipeline.config.section import Paths, setting
from pipeline.datasets.identity import find_files
from pipeline.models.families import DEFAULT_FOR

SHOWN = {
    "variables": ("NAMES", "Such as tas,pr. Default: all."),
    "sim_names": ("MAP", "Where a variable is, as in '{pr: rain + snow}'."),
    "sim_units": ("MAP", "Units that the files lack, as in '{tas: K}'."),
    "level": ("LEVEL", "The level to read, such as '850 hPa'."),
    "missing_values": ("LIST", "Further values that mean missing."),
    "cell_positions": ("FILE", "The grid file, or the table of stations."),
}


class _Inspected(ReadingConfig):
    files: Paths = ()
    variables: Variables = setting((), "The variables to describe.")


def _add_arguments(parser: Parser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILES", help="Files, a folder or a glob.")
    parser.add_settings((_Inspected,), SHOWN, without=["files"])


def _inspect(options: argparse.Namespace) -> None:
    from pipeline.datasets.inspection import inspection

    given, _ = request_of(options).merged("PrepareData", DEFAULT_FOR["translate"])
    files = options.files[0] if len(options.files) == 1 else options.files
    config = _Inspected.among(given.values | {"files": files}, given.origins)
    reading = config.reading("sim").overlaid(config.reading("obs"))
    for line in inspection(find_files(config.files, "FILES"), reading, config.variables):
        print(line)


COMMAND = Command(
    "inspect",
    "Say how files are understood: variables, units, grid, calendar and gaps. The flags are those of `sim2obs fit`,"
    " and the --obs- form of each serves as well.",
    "sim2obs inspect observed.nc",
    _add_arguments,
    _inspect,
    "FILES [flags]",
)
