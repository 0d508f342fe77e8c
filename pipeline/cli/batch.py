"""`sim2obs batch`: the task RunBatch."""

import argparse

from pipeline.cli.command import Command, Parser, request_of
from pipeline.cli.telling import DATA_FLAGS, FOLDER_FLAG, add_dry_run, tell, tell_paths
from pipeline.workflow.batch import BatchStep
from pipeline.workflow.batch_part import OF_ONE_SIMULATION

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
    run = BatchStep(request_of(options))
    run.check_writable()
    if options.dry_run:
        return print(run.preview())
    tell("The simulations", run.plan())
    try:
        run.make()
    finally:
        if run.rows:  # also if some have failed, or time has run out
            tell("The summary", run.summary())
            tell_paths({"Summary": run.summary_path})


COMMAND = Command(
    "batch",
    "Fit and adjust many simulations against one set of observations. It takes the flags of `fit` and `adjust`. If it"
    " is cut short, the same command goes on.",
    "sim2obs batch --simulations cmip6 --obs observed.nc --output adjusted",
    _add_arguments,
    _batch,
    "--simulations PATH --obs FILES --output DIR [flags]",
)
