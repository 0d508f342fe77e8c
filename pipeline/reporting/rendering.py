"""Gather the verdict, the tables and the figures, and fill the template."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import jinja2
import matplotlib.style
import numpy as np

from pipeline.config.yaml_text import dump_yaml
from pipeline.errors import DataError
from pipeline.evaluation.records import FORMAT_VERSION, arrays_path
from pipeline.evaluation.results import (
    AnyResult,
    ClipResult,
    PredictionResult,
    TranslationResult,
    read_result,
)
from pipeline.files import check_format
from pipeline.metrics.scores import ENOUGH_KEPT
from pipeline.reporting import clips, curves, maps, wording
from pipeline.reporting.drawing import STYLE, Evidence, embedded
from pipeline.reporting.prediction import predictions_figure, scores_table
from pipeline.reporting.sweep import Sweep, effects_table, rungs_figure, settings_figure, trials_table
from pipeline.reporting.tables import score_tables
from pipeline.reporting.verdict import judge
from pipeline.version import VERSION

_IMAGES = ("examples", "joint", "bias", "predictions")  # the other figures are lines


def render(stamp: str, evaluation_path: Path, history_path: Path | None, sweep_folder: Path | None) -> str:
    result = read_result(evaluation_path)
    arrays, sweep = _read_arrays(arrays_path(evaluation_path)), Sweep.read(sweep_folder) if sweep_folder else None
    # The user's matplotlibrc could ask for LaTeX, or for colours that the captions do not describe.
    with matplotlib.style.context(["default", STYLE]):
        page = _contents(result, arrays)
        page["figures"]["training"] = curves.training(history_path, result.model.epoch)
        if sweep:
            page["tables"] |= {"trials": trials_table(sweep), "effects": effects_table(sweep)}
            page["figures"] |= {"rungs": rungs_figure(sweep), "settings": settings_figure(sweep)}
        page["figures"] = {
            name: figure and embedded(figure, "png" if name in _IMAGES else "svg")
            for name, figure in page["figures"].items()
        }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipeline.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": wording.number, "counted": wording.counted, "listing": wording.listing}
    return environment.get_template(page["template"]).render(
        dict(result) | page,
        stamp=stamp,
        version=VERSION,
        verdict=judge(result),
        sweep=sweep,
        settings_text=dump_yaml(result.model.settings | result.settings),
    )


def _contents(result: AnyResult, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    if result.operation == "translate":
        return _of_translation(result, arrays)
    return _of_prediction(result, arrays) if result.operation == "predict" else _of_clips(result, arrays)


def _of_translation(result: TranslationResult, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    evidence = Evidence(result, arrays)
    drawings = {
        "examples": maps.examples,
        "joint": maps.joint_plots,
        "bias": maps.bias_maps,
        "histograms": curves.histograms,
        "spectra": curves.spectra,
        "zonal": curves.zonal_bias,
    }
    return {
        "template": "translation.html",
        "tables": score_tables(result)
        | {"sampling": result.sampling and clips.clip_tables(result.sampling, "sample")["clips"]},
        "figures": {name: draw(evidence) for name, draw in drawings.items()},
        "names": evidence.names,
        "tiles_move": bool(arrays["reference.moves"]),
        "enough_kept": ENOUGH_KEPT,
    }


def _of_prediction(result: PredictionResult, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    tables, figures = {"scores": scores_table(result)}, {"predictions": predictions_figure(result, arrays)}
    return {"template": "prediction.html", "tables": tables, "figures": figures}


def _of_clips(result: ClipResult, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    evidence = Evidence(result, arrays)
    drawings = {"leads": clips.error_by_lead, "histograms": curves.histograms, "spectra": curves.spectra}
    return {
        "template": "clips.html",
        "tables": clips.clip_tables(result, result.operation),
        "figures": {name: draw(evidence) for name, draw in drawings.items()},
        "examples": clips.examples(evidence),
        "names": evidence.names,
    }


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path) as file:
            arrays = dict(file)
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise DataError(f"{path}: cannot read it: {error}. Delete it, and the model is evaluated again.") from None
    check_format(path, "evaluation", arrays.get("format_version"), FORMAT_VERSION)
    return arrays
