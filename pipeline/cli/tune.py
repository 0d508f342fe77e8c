"""`sim2obs tune`: the task TuneSweep."""

import argparse

from pipeline.cli.command import Command, Parser, request_of
from pipeline.cli.printing import (
    DATA_FLAGS,
    FOLDER_FLAG,
    add_dry_run,
    prepare_and_print,
    print_paths,
    print_section,
    require_data,
)
from pipeline.config.sweep import DEFAULT_TRIALS
from pipeline.tuning.space import plain_space
from pipeline.workflow.runner import dry_run, make
from pipeline.workflow.sweep import SweepStep

SHOWN = {
    **DATA_FLAGS,
    "name": ("NAME", "Of the sweep's folder, under DIR/sweeps."),
    "num_samples": ("N", f"Trials in all. Default: {DEFAULT_TRIALS}."),
    "time_budget": ("TIME", "Or search for this long, as in 30m or 8h."),
    "candidates": ("NAMES", "Further families to try, such as quantile, or all."),
    **FOLDER_FLAG,
}


def _add_arguments(parser: Parser) -> None:
    parser.add_settings(SweepStep.sections, SHOWN)
    add_dry_run(parser)


def _tune(options: argparse.Namespace) -> None:
    sweep = SweepStep(request_of(options))
    require_data(sweep)
    if options.dry_run:
        return print(dry_run(sweep))
    prepare_and_print(sweep.base_trial.trained.data)
    print_section("The search", _describe_search(sweep))
    make(sweep)
    folder = sweep.plan.folder
    print_section("The trials", sweep.summary().removesuffix(f"Report: {folder.report}"))
    if (tested := sweep.test_of_winner()).is_current():  # its run may have been deleted since
        print_section("The verdict on the best", tested.summary())
    print_paths({"Model": folder.model, "Settings": folder.best, "Trials": folder.trials, "Report": folder.report})


def _describe_search(sweep: SweepStep) -> str:
    plan, config = sweep.plan_for_data, sweep.plan_for_data.config
    limits = [config.trial_limit and f"{config.trial_limit} trials", config.time_budget]
    lines = [
        f"Aim: the {'highest' if plan.mode == 'max' else 'lowest'} {config.metric} on the validation data",
        f"Limit: {' or '.join(map(str, filter(None, limits)))}",
        *[f"Then: up to {config.repeats} repeats of the best and of the base settings"] * bool(config.repeats),
    ]
    for candidate in plan.candidates:
        length = f", in trials of up to {candidate.epochs} epochs" if candidate.epochs else ""
        lines.append(f"Family: {candidate.base.get('family', sweep.model_family.name)}{length}")
        lines += [f"  {name}: {values}" for name, values in plain_space(candidate.space).items()]
    return "\n".join(lines)


COMMAND = Command(
    "tune",
    "Fit many models, in search of the best settings. If it is cut short, the same command goes on.",
    "sim2obs tune --sim historical.nc --obs observed.nc --name first",
    _add_arguments,
    _tune,
    "--sim FILES --obs FILES --name NAME [flags]",
)
