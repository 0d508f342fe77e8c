"""`sim2obs batch`: the task RunBatch."""

import argparse

from pipeline.cli.command import Command, Parser, request_of
from pipeline.cli.printing import DATA_FLAGS, FOLDER_FLAG, add_dry_run, print_paths, print_section
from pipeline.workflow.batch import BatchStep
from pipeline.workflow.batch_part import OF_ONE_SIMULATION
from pipeline.workflow.runner import dry_run, make

SHOWN = {
    "simulations": ("PATH", "A folder tree, a glob in quotes, or a YAML list."),
    "obs": DATA_FLAGS["obs"],
    "output_path": ("DIR", "Gets MODEL/EXPERIMENT/ and summary.csv."),
    "training_experiment": ("NAME", "The one to learn from. Default: historical."),
    "variables": DATA_FLAGS["variables"],
    "period": DATA_FLAGS["period"],
    "family": ("NAME", "The kind of model. See `sim2obs settings`."),
    "no_report": ("", "Leave out the reports, the scores and the means."),
    "overwrite": ("", "Replace files that sim2obs did not write."),
    **FOLDER_FLAG,
}


def _add_arguments(parser: Parser) -> None:
    parser.add_settings(BatchStep.sections, SHOWN, without=OF_ONE_SIMULATION)
    add_dry_run(parser)


def _batch(options: argparse.Namespace) -> None:
    step = BatchStep(request_of(options))
    step.check_writable()
    if options.dry_run:
        return print(dry_run(step))
    print_section("The simulations", step.plan())
    try:
        make(step)
    finally:
        if step.rows:  # also if some have failed, or time has run out
            print_section("The summary", step.summary())
            print_paths({"Summary": step.summary_path})


COMMAND = Command(
    "batch",
    "Fit and adjust many simulations against one set of observations. It takes the flags of `fit` and `adjust`. If it"
    " is cut short, the same command goes on.",
    "sim2obs batch --simulations cmip6 --obs observed.nc --output adjusted",
    _add_arguments,
    _batch,
    "--simulations PATH --obs FILES --output DIR [flags]",
)
