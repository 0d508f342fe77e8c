"""`sim2obs adjust`: the task ApplyModel, for a model file."""

import argparse
import logging

from pipeline.cli.command import Command, Parser, request_of
from pipeline.cli.telling import add_dry_run, tell_paths
from pipeline.config.application import InputConfig, UseConfig, WholeConfig
from pipeline.config.reading import ReadingConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.errors import ConfigError
from pipeline.workflow.request import Sections
from pipeline.workflow.use import AdjustStep

log = logging.getLogger(__name__)

SECTIONS: Sections = (UseConfig, InputConfig, WholeConfig, *AdjustStep.own_sections, ReadingConfig, RuntimeConfig)
OF_TRAINING = ("processes", "compile", "checkpoint_every", "loggers")
SHOWN = {
    "model": ("FILE", "From `sim2obs fit` or `sim2obs tune`."),
    "input_path": ("FILES", "The simulation: files, a folder or a glob."),
    "output_path": ("PATH", "A .nc or .zarr, or a folder for one file per input."),
    "climate_from": ("FILES", "The whole simulation, if --input is a part of it."),
    "members": ("N", "Size of the ensemble to write. Default: 1."),
    "noise_seed": ("N", "The same seed gives the same output. Default: 0."),
    "keep_signal": ("no", "Whether to keep the climate change. Default: yes."),
    "like_input": ("", "Keep the input's names, units and attributes."),
    "overwrite": ("", "Replace a file that sim2obs did not write."),
    "limit_memory": ("SIZE", "As in 8G. Default: half of the memory."),
    "dask_address": ("URL", "Of a dask scheduler. Default: all local cores."),
}


def _add_arguments(parser: Parser) -> None:
    parser.add_settings(SECTIONS, SHOWN, without=OF_TRAINING)
    add_dry_run(parser)


def _adjust(options: argparse.Namespace) -> None:
    run = AdjustStep(request_of(options))
    if run.training:
        raise ConfigError("sim2obs adjust needs --model. `sim2obs fit` makes one.")
    run.check_writable()
    if options.dry_run:
        return print(run.preview())
    if run.complete():
        print("The output is up to date.")
    else:
        inputs = run.outputs.inputs
        log.info("Adjusting %s with %s", inputs[0] if len(inputs) == 1 else f"{len(inputs)} files", run.model_path)
        run.make()
    if files := run.summary():
        print(files)
    tell_paths({"Output": run.outputs.path})


COMMAND = Command(
    "adjust",
    "Adjust a simulation with a fitted model. It may cover any years, of the past or of a scenario, and may be larger"
    " than memory.",
    "sim2obs adjust --model model.pt --input future.nc --output future_adjusted.nc",
    _add_arguments,
    _adjust,
    "--model FILE --input FILES --output PATH [flags]",
)
