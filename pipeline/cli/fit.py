"""`sim2obs fit`: the task Report, with a copy of the model where the user wants it."""

import argparse
import logging
import os
import shutil
from collections.abc import Collection
from pathlib import Path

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
from pipeline.config.section import absolute_path
from pipeline.config.training import TrainingConfig
from pipeline.errors import ConfigError, DataError, Sim2ObsError
from pipeline.files import atomic, content_digest
from pipeline.folders import real
from pipeline.workflow.report import ReportStep
from pipeline.workflow.runner import dry_run, make
from pipeline.workflow.train import ModelStep

log = logging.getLogger(__name__)

SHOWN = {
    **DATA_FLAGS,
    "family": ("NAME", "The kind of model. See `sim2obs settings`."),
    "scenario": ("FILES", "A future of --sim, whose change the report maps."),
    "indices": ("NAMES", "Of xclim, for the report, such as frost_days."),
    **FOLDER_FLAG,
}


def _add_arguments(parser: Parser) -> None:
    parser.add_settings(ReportStep.sections, SHOWN, without=("model", "sweep"))
    parser.add_argument("--output", metavar="FILE", help="Where to put the model, such as model.pt.")
    parser.add_argument("--overwrite", action="store_true", help="Replace a file there that is not a model.")
    parser.add_argument("--no-report", action="store_true", help="Do not score the model on held-out data.")
    add_dry_run(parser)


def _fit(options: argparse.Namespace) -> None:
    report = ReportStep(request_of(options))
    if not (trained := report.evaluation.trained) or report.sweep_folder:
        raise ConfigError("The settings name a model or a sweep that exists, so there is nothing to fit. Leave it out.")
    require_data(report)
    report.evaluation.refuse_idle_flags(report.request.flags)
    # In a config file that serves `adjust` too, an output that is no model is that command's.
    if options.output is None and str(configured := report.given.values.get("output_path")).endswith(".pt"):
        options.output = str(configured)
    output = None if options.output is None else absolute_path(options.output)
    if output:
        _check_output(output, options.output.endswith(os.sep), options.overwrite, trained.data_files)
    if (scenario := report.evaluation.scenario) and options.no_report:
        raise ConfigError("--scenario is for the report, so it has no effect with --no-report. Leave one out.")
    if options.no_report and "indices" in report.request.flags:
        raise ConfigError("--indices is for the report, so it has no effect with --no-report. Leave one out.")
    if options.dry_run:
        return print(dry_run(trained if options.no_report else report))
    prepare_and_print(trained.data)
    if scenario:
        make(scenario)  # a fault in it shows before the training
    print_section("The model", _describe_model(trained, report.given.values.keys()))
    make(trained)
    _print_coverage(trained)
    if output and content_digest(output) != content_digest(trained.model_path):
        with atomic(output, through_links=True) as aside:
            shutil.copyfile(trained.model_path, aside)
    paths = {"Model": output or trained.model_path, "Work": trained.run_folder.path}
    if not options.no_report:
        _score(report, paths["Model"])
        paths["Report"] = report.report_path
    print_paths(paths)


def _print_coverage(trained: ModelStep) -> None:
    from pipeline.models.model_file import read_model
    from pipeline.models.translation.local.admission import coverage

    if (model := read_model(trained.model_path)).tables:
        remark = getattr(model.translator, "remark", "")
        print_section("What it has learned", f"{coverage(model.tables)}\n{remark}".strip())


def _score(report: ReportStep, model: Path) -> None:
    if not report.complete():
        log.info("Scoring the model on held-out data.")
    try:
        make(report)
    except Sim2ObsError as error:
        raise type(error)(f"The model is in {model}, but it has no report: {error}") from None
    print_section("The verdict", report.evaluation.summary())


def _describe_model(trained: ModelStep, given: Collection[str]) -> str:
    config = trained.family_config
    line = f"Family: {trained.model_family.name}"
    if isinstance(config, TrainingConfig):
        line += f", trained for up to {config.last_epoch} epochs with seed {config.seed}"
    changed = [f"{name}={value}" for name, value in config.plain().items() if name in given]
    lines = [line, f"Your settings: {' '.join(changed)}" if changed else "All its settings are the defaults."]
    return "\n".join(lines + ["It was fitted before, and is up to date."] * trained.complete())


def _check_output(path: Path, is_folder: bool, overwrite: bool, inputs: Collection[Path]) -> None:
    """Refuse an --output that cannot or must not be written, before the training starts."""
    if is_folder or path.is_dir():
        raise ConfigError(f"--output: {path} is a folder. Name the model's file, such as {path / 'model.pt'}.")
    if any(real(path).is_relative_to(real(each)) for each in inputs):
        raise ConfigError(f"--output: {path} is among the inputs. Choose another name, such as model.pt.")
    folder = next(parent for parent in real(path).parents if os.path.exists(parent))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise ConfigError(f"--output: {folder} is not a folder that you can write to. Choose another.")
    if path.exists() and not (overwrite or _is_model(path)):
        raise ConfigError(f"--output: {path} exists, and is not a sim2obs model. Choose another, or add --overwrite.")


def _is_model(path: Path) -> bool:
    from pipeline.models.model_file import read_contents

    try:
        return bool(read_contents(path))
    except DataError:
        return False


COMMAND = Command(
    "fit",
    "Learn to adjust a simulation to observations. Held-out data judge the model.",
    "sim2obs fit --sim historical.nc --obs observed.nc --output model.pt",
    _add_arguments,
    _fit,
    "--sim FILES --obs FILES --output FILE [flags]",
)
