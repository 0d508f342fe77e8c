"""Gather the verdict, the tables and the figures, and fill the template."""

from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import jinja2
import matplotlib.style
import numpy as np

from pipeline.config.yaml_text import dump_yaml
from pipeline.errors import DataError
from pipeline.evaluation.records import FORMAT_VERSION, arrays_path, read_record
from pipeline.files import check_format
from pipeline.metrics.scores import ENOUGH_KEPT
from pipeline.reporting import curves, maps, wording
from pipeline.reporting.drawing import STYLE, Evidence, embedded
from pipeline.reporting.sweep import Sweep, effects_table, rungs_figure, settings_figure, trials_table
from pipeline.reporting.tables import score_tables
from pipeline.reporting.verdict import judge
from pipeline.version import VERSION


def render(stamp: str, evaluation_path: Path, history_path: Path | None, sweep_folder: Path | None) -> str:
    record = read_record(evaluation_path)
    evidence = Evidence(record, _read_arrays(arrays_path(evaluation_path)))
    sweep = Sweep.read(sweep_folder) if sweep_folder else None
    tables = score_tables(record)
    if sweep:
        tables |= {"trials": trials_table(sweep), "effects": effects_table(sweep)}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipeline.reporting"), autoescape=True, undefined=jinja2.StrictUndefined,
        trim_blocks=True, lstrip_blocks=True,
    )  # fmt: skip
    environment.filters |= {"number": wording.number, "counted": wording.counted, "listing": wording.listing}
    return environment.get_template("report.html").render(
        record, stamp=stamp, version=VERSION, verdict=judge(record), names=evidence.names, sweep=sweep, tables=tables,
        figures=_figures(evidence, history_path, sweep), tiles_move=bool(evidence.arrays["reference.moves"]),
        settings_text=dump_yaml(record["model"]["settings"] | record["settings"]), enough_kept=ENOUGH_KEPT,
    )  # fmt: skip


def _figures(evidence: Evidence, history_path: Path | None, sweep: Sweep | None) -> dict[str, Any]:
    # The user's matplotlibrc could ask for LaTeX, or for colours that the captions do not describe.
    with matplotlib.style.context(["default", STYLE]):
        images = {"examples": maps.examples, "joint": maps.joint_plots, "bias": maps.bias_maps}
        lines = {"histograms": curves.histograms, "spectra": curves.spectra, "zonal": curves.zonal_bias}
        figures = {name: draw(evidence) for name, draw in (images | lines).items()}
        figures["training"] = curves.training(history_path, evidence.record["model"]["epoch"])
        if sweep:
            figures |= {"rungs": rungs_figure(sweep), "settings": settings_figure(sweep)}
        return {
            name: figure and embedded(figure, "png" if name in images else "svg") for name, figure in figures.items()
        }


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path) as file:
            arrays = dict(file)
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise DataError(f"{path}: cannot read it: {error}. Delete it, and the model is evaluated again.") from None
    check_format(path, "evaluation", arrays.get("format_version"), FORMAT_VERSION)
    return arrays
