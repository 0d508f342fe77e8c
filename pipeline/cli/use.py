"""`sim2obs fill`, `sample` and `predict`: the tasks FillGaps, Sample and Predict, for a model file."""

import argparse
from functools import partial

from pipeline.cli.adjust import OF_TRAINING
from pipeline.cli.command import Command, Parser, Shown, request_of
from pipeline.cli.telling import add_dry_run, tell_paths
from pipeline.config.application import InputConfig, UseConfig
from pipeline.config.reading import ReadingConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.errors import ConfigError
from pipeline.workflow.request import Sections
from pipeline.workflow.use import FillStep, OutputStep, PredictStep, SampleStep

_SEED = {"noise_seed": ("N", "The same seed gives the same output. Default: 0.")}


def _command(name: str, kind: type[OutputStep], about: str, example: str, shown: Shown) -> Command:
    takes_input = InputConfig in kind.sections
    of_input: Sections = (InputConfig, ReadingConfig) if takes_input else ()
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
        family = kind.default_family.name
        raise ConfigError(f"{options.command} needs --model. `sim2obs fit --family {family}` makes one.")
    run = kind(request)
    run.check_writable()
    if options.dry_run:
        return print(run.preview())
    if run.complete():
        print("The output is up to date.")
    run.make()
    if files := run.summary():
        print(files)
    tell_paths({"Output": run.outputs.path})


FILL = _command(
    "fill",
    FillStep,
    "Fill the steps and the cells that a series of maps lacks.",
    "sim2obs fill --model frames.pt --input gappy.nc --output filled.nc",
    {
        "time_step": ("TIME", "Of the output, as in 3h. Default: the one learned."),
        "longest_gap": ("N", "Most steps in a row to fill. Default: as learned."),
        "decoding": ("HOW", "mean has the least error, and top_k is sharp."),
        "members": ("N", "Size of the ensemble to write. Default: 1."),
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
