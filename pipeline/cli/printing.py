"""What the commands share in their help and their output.

Progress goes to standard error, and all that is worth keeping to standard output.
"""

import logging
from collections.abc import Mapping
from pathlib import Path

from pipeline.cli.command import Parser
from pipeline.config.data import DataConfig
from pipeline.errors import ConfigError
from pipeline.workflow.prepare import PrepareStep
from pipeline.workflow.runner import make
from pipeline.workflow.step import Step

log = logging.getLogger(__name__)

DATA_FLAGS = {
    "sim": ("FILES", "The simulation: files, a folder or a glob."),
    "obs": ("FILES", "The observations, of years that the simulation has."),
    "variables": ("NAMES", "Such as tas,pr. Default: all that both sides have."),
    "period": ("DATES", "To learn from, as in 1981/2010. Default: all."),
    "holdout_period": ("DATES", "Only to choose and to report, as in 2011/2020."),
    "region": ("S,N,W,E", "To learn from, in degrees. Default: all."),
    "grid": ("GRID", "auto, native, obs, or a spacing in degrees."),
}
FOLDER_FLAG = {"folder": ("DIR", "Keeps the work. Default: $SCR, $SCRATCH or ./runs.")}


def add_dry_run(parser: Parser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="Print the settings and paths, and do nothing.")


def require_data(step: Step) -> None:
    """Refuse a command that names no data. Only a Luigi task falls back on the built-in scenes."""
    data = step.settings(DataConfig)
    if not (data.sim or data.obs or data.dataset_folder or step.given.values.keys() & {"scene_steps", "scene_size"}):
        raise ConfigError(
            f"{step.name} needs --sim and --obs. "
            "`sim2obs example` writes two such files, and --config demo takes synthetic scenes."
        )


def prepare_and_print(data: PrepareStep) -> None:
    if not data.complete():
        log.info("Reading the data.")
    make(data)
    print_section("The data", data.summary())


def print_section(title: str, text: str) -> None:
    print(title, *(f"  {line}".rstrip() for line in text.splitlines()), "", sep="\n", flush=True)


def print_paths(paths: Mapping[str, Path]) -> None:
    for title, path in paths.items():
        print(f"{title + ':':<10}{path}", flush=True)
