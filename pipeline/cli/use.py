"""`sim2obs adjust`, `fill`, `sample` and `predict`: the commands that use a model file."""

import argparse
import logging
from functools import partial

from pipeline.cli.command import Command, Parser, Shown, request_of
from pipeline.cli.printing import add_dry_run, print_paths
from pipeline.config.application import InputConfig, UseConfig, WholeConfig
from pipeline.config.reading import ReadingConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.section import Sections
from pipeline.errors import ConfigError
from pipeline.workflow.runner import dry_run, make
from pipeline.workflow.use import AdjustStep, FillStep, OutputStep, PredictStep, SampleStep

log = logging.getLogger(__name__)

OF_TRAINING = ("processes", "compile", "checkpoint_every", "loggers")
_MEMBERS = {"members": ("N", "Size of the ensemble to write. Default: 1.")}
_SEED = {"noise_seed": ("N", "The same seed gives the same output. Default: 0.")}


def _command(name: str, kind: type[OutputStep], about: str, example: str, shown: Shown) -> Command:
    takes_input = InputConfig in kind.sections
    of_input: Sections = (InputConfig, ReadingConfig) if takes_input else ()
    of_input += (WholeConfig,) if WholeConfig in kind.sections else ()
    sections: Sections = UseConfig, *of_input, *kind.own_sections, RuntimeConfig
    shared = {
        "model": ("FILE", f"From `sim2obs fit --family {kind.default_family.name}`."),
        **({"input_path": ("FILES", "The fields: files, a folder or a glob.")} if takes_input else {}),
        "output_path": ("PATH", f"One of {', '.join(kind.output_kinds)}."),
    }
    overwrite = {"overwrite": ("", "Replace a file that sim2obs did not write.")}

    def add_arguments(parser: Parser) -> None:
        parser.add_settings(sections, {**shared, **shown, **overwrite}, without=OF_TRAINING)
        add_dry_run(parser)

    usage = f"--model FILE {'--input FILES ' * takes_input}--output PATH [flags]"
    return Command(name, about, example, add_arguments, partial(_use, kind), usage)


def _use(kind: type[OutputStep], options: argparse.Namespace) -> None:
    request = request_of(options)
    if not request.merged(kind.task_name, kind.default_family)[0].values.get("model"):
        family = "" if kind is AdjustStep else f" --family {kind.default_family.name}"
        raise ConfigError(f"{options.command} needs --model. `sim2obs fit{family}` makes one.")
    step = kind(request)
    step.check_writable()
    if options.dry_run:
        return print(dry_run(step))
    if step.complete():
        print("The output is up to date.")
    elif kind is AdjustStep:
        inputs = step.outputs.inputs
        log.info("Adjusting %s with %s", inputs[0] if len(inputs) == 1 else f"{len(inputs)} files", step.model_path)
    make(step)
    if files := step.summary():
        print(files)
    print_paths({"Output": step.outputs.path})


ADJUST = _command(
    "adjust",
    AdjustStep,
    "Adjust a simulation with a fitted model. It may cover any years, of the past or of a scenario, and may be larger"
    " than memory.",
    "sim2obs adjust --model model.pt --input future.nc --output future_adjusted.nc",
    {
        "model": ("FILE", "From `sim2obs fit` or `sim2obs tune`."),
        "input_path": ("FILES", "The simulation: files, a folder or a glob."),
        "output_path": ("PATH", "A .nc or .zarr, or a folder for one file per input."),
        "climate_from": ("FILES", "The whole simulation, if --input is a part of it."),
        **_MEMBERS,
        **_SEED,
        "keep_signal": ("no", "Whether to keep the climate change. Default: yes."),
        "like_input": ("", "Keep the input's names, units and attributes."),
        "limit_memory": ("SIZE", "As in 8G. Default: half of the memory."),
        "dask_address": ("URL", "Of a dask scheduler. Default: all local cores."),
    },
)
FILL = _command(
    "fill",
    FillStep,
    "Fill the steps and the cells that a series of maps lacks.",
    "sim2obs fill --model frames.pt --input gappy.nc --output filled.nc",
    {
        "time_step": ("TIME", "Of the output, as in 3h. Default: the one learned."),
        "longest_gap": ("N", "Most steps in a row to fill. Default: as learned."),
        "decoding": ("HOW", "mean has the least error, and top_k is sharp."),
        **_MEMBERS,
        **_SEED,
    },
)
SAMPLE = _command(
    "sample",
    SampleStep,
    "Draw new fields or clips like those that a model learned from.",
    "sim2obs sample --model model.pt --count 100 --output samples.nc",
    {
        "count": ("N", "Samples to draw. Default: 16."),
        "classes": ("NAMES", "Of a conditional model. Default: all in turn."),
        "sample_length": ("N", "Frames of each clip. Default: as in training."),
        **_SEED,
    },
)
PREDICT = _command(
    "predict",
    PredictStep,
    "Predict a class or a quantity from fields, with a supervised model.",
    "sim2obs predict --model supervised.pt --input fields.nc --output classes.csv",
    {"domain": ("SIDE", "What the input is: sim or obs.")},
)
