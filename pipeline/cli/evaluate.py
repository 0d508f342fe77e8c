"""`sim2obs evaluate`: the report by place, for files that any tool has adjusted."""

import argparse
import os
from collections.abc import Collection
from pathlib import Path

from pipeline import api
from pipeline.cli.command import Command, Parser, request_of
from pipeline.cli.printing import DATA_FLAGS, print_paths, print_section
from pipeline.config import comparison
from pipeline.config.data import DataConfig
from pipeline.config.evaluation import EvaluationConfig
from pipeline.config.section import Paths, Section, absolute_path, setting
from pipeline.datasets.identity import files_read, find_files
from pipeline.errors import ConfigError, DataError
from pipeline.evaluation.records import maps_path, read_record
from pipeline.folders import real
from pipeline.models.families import BASELINE

SHOWN = {
    "sim": ("FILES", "The simulation, before it was adjusted."),
    "obs": ("FILES", "The observations, on a grid or at stations."),
    "scenario": ("FILES", "The raw future, and then each method's adjusted one."),
    "variables": DATA_FLAGS["variables"],
    "period": ("DATES", "To read, as in 1981/2010. Default: all."),
    "holdout_period": ("DATES", "To score. Default: all that was adjusted."),
    "region": ("S,N,W,E", "To score, in degrees. Default: all."),
    "indices": ("NAMES", "Of xclim, as in 'tx_days_above(thresh=35 degC)'."),
}
_TAKEN = {*SHOWN, *comparison.SETTINGS}
_SECTIONS = (DataConfig, EvaluationConfig)


class _Methods(Section):
    adapted: Paths = setting((), "A file, a folder or a quoted glob for each method.")


def _add_arguments(parser: Parser) -> None:
    parser.add_argument("--adapted", metavar="FILES", nargs="+", help=_Methods.model_fields["adapted"].description)
    parser.add_argument("--output", metavar="FILE", default="report.html", help="The page. Default: report.html.")
    parser.add_settings(_SECTIONS, SHOWN, without={name for s in _SECTIONS for name in s.model_fields} - _TAKEN)
    parser.add_argument("--overwrite", action="store_true", help="Replace files that are not an earlier report's.")


def _evaluate(options: argparse.Namespace) -> None:
    given, _ = request_of(options).merged("Evaluate", BASELINE)
    data, config = given.section(DataConfig), given.section(EvaluationConfig)
    adapted = [path for word in options.adapted or () for path in _Methods.parse({"adapted": word}).adapted]
    if not (data.sim and data.obs and adapted):
        raise ConfigError(f"sim2obs evaluate needs --sim, --obs and --adapted. For example: {COMMAND.example}")
    comparison.check_counts(len(adapted), len(config.scenario))
    methods = comparison.by_name(adapted)
    inputs = [*files_read(data), *find_files(adapted, "--adapted"), *find_files(config.scenario, "--scenario")]
    paths = _outputs(absolute_path(options.output), inputs, options.overwrite)

    from pipeline.report.by_place.verdict import judge_places, terminal_text
    from pipeline.workflow.compare import compare

    found = compare(data, config, methods, config.scenario, {}, api.quantile_mapping)
    found.write(paths["Report"])
    print_section("The verdict", terminal_text(found.result, judge_places(found.result)))
    print_paths(paths)


def _outputs(report: Path, inputs: Collection[Path], overwrite: bool) -> dict[str, Path]:
    if report.suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"--output: {report} is not the name of a page. End it in .html.")
    paths = {"Report": report, "Scores": report.with_suffix(".json"), "Maps": maps_path(report)}
    for path in paths.values():
        if any(real(path).is_relative_to(real(each)) for each in inputs):
            raise ConfigError(f"--output: {path} would be written, and is among the inputs. Choose another name.")
        if path.is_dir():
            raise ConfigError(f"--output: {path} would be written, and is a folder. Choose another name.")
        if os.path.lexists(path) and not (overwrite or _is_ours(path)):
            raise ConfigError(
                f"--output: {path} exists, and is not from sim2obs evaluate. Choose another name, or add --overwrite."
            )
    return paths


def _is_ours(path: Path) -> bool:
    import xarray as xr

    from pipeline.evaluation.comparisons.dataset import TITLE
    from pipeline.report.rendering import OF_FILES

    try:
        if path.suffix == ".json":
            return "adapted" in read_record(path).get("settings", ())
        if path.suffix == ".nc":
            with xr.open_dataset(path, engine="netcdf4", decode_cf=False) as maps:
                return maps.attrs.get("title") == TITLE
        with path.open("rb") as page:
            return OF_FILES.encode() in page.read(1000)
    except (OSError, DataError):
        return False


COMMAND = Command(
    "evaluate",
    "Judge files that any tool has adjusted, place by place. They stand beside the raw simulation, quantile mapping"
    " and other years of observations.",
    "sim2obs evaluate --sim historical.nc --obs observed.nc --adapted adjusted.nc",
    _add_arguments,
    _evaluate,
    "--sim FILES --obs FILES --adapted A,B [flags]",
)
