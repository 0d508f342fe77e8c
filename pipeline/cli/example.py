"""`sim2obs example`: real data to try the other commands on."""

import argparse
import os
import shlex
from importlib import resources

from pipeline.cli.command import Command, Parser
from pipeline.cli.printing import print_section
from pipeline.config.section import absolute_path
from pipeline.errors import ConfigError
from pipeline.files import atomic

PACKAGED = resources.files("pipeline") / "example"
TO_TRY = (
    "sim2obs inspect obs.nc",
    "sim2obs fit --sim sim.nc --obs obs.nc --output model.pt",
    "sim2obs adjust --model model.pt --input sim.nc --output adjusted.nc",
)


def _add_arguments(parser: Parser) -> None:
    parser.add_argument("folder", metavar="FOLDER", help="Where to write sim.nc and obs.nc.")


def _write_example(options: argparse.Namespace) -> None:
    folder = absolute_path(options.folder)
    if os.path.lexists(folder) and not folder.is_dir():
        raise ConfigError(f"{folder} is not a folder. Name another.")
    files = {folder / name: (PACKAGED / name).read_bytes() for name in ("sim.nc", "obs.nc")}
    for path, content in files.items():
        is_the_example = path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
        if os.path.lexists(path) and not is_the_example:
            raise ConfigError(f"{path} exists, and is not the example's. Name another folder.")
    # A file that is there keeps its time stamp, so that the work which was done on it stays current.
    for path in (path for path in files if not path.exists()):
        with atomic(path) as aside:
            aside.write_bytes(files[path])
    print_section(f"The example is in {folder}", (PACKAGED / "NOTICE.txt").read_text(encoding="utf-8"))
    print_section("Try", "\n".join([f"cd {shlex.quote(str(folder))}", *TO_TRY]))


COMMAND = Command(
    "example",
    "Write real data to try the commands on. They are the NCEP/NCAR reanalysis and 16 stations of AEMET in Spain.",
    "sim2obs example spain",
    _add_arguments,
    _write_example,
    "FOLDER",
)
