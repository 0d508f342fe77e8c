"""Gather the verdict, the tables and the figures, and fill the template."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.style
import numpy as np
import xarray as xr

from pipeline.config.yaml_text import dump_yaml
from pipeline.evaluation.comparisons.pooled_scores import ENOUGH_KEPT
from pipeline.evaluation.records import arrays_path, maps_path, read_arrays, read_maps
from pipeline.evaluation.results import (
    AdjustmentResult,
    AnyResult,
    ClipResult,
    PlaceResult,
    PredictionResult,
    read_result,
)
from pipeline.report import clips, curves, maps, wording
from pipeline.report.by_place.section import place_section
from pipeline.report.by_place.verdict import judge_places
from pipeline.report.drawing import STYLE, PooledPlotData, embedded
from pipeline.report.prediction import predictions_figure, scores_table
from pipeline.report.sweep import Sweep, effects_table, repeats_table, rungs_figure, settings_figure, trials_table
from pipeline.report.tables import score_tables
from pipeline.report.verdict import judge
from pipeline.version import VERSION

OF_FILES = "from sim2obs evaluate"  # the stamp by which that command knows its own pages
_IMAGES = ("examples", "joint", "bias", "predictions")  # the other figures are lines


def render(stamp: str, evaluation_path: Path, history_path: Path | None, sweep_folder: Path | None) -> str:
    result = read_result(evaluation_path)
    arrays, sweep = read_arrays(arrays_path(evaluation_path)), Sweep.read(sweep_folder) if sweep_folder else None
    # The user's matplotlibrc could ask for LaTeX, or for colours that the captions do not describe.
    with matplotlib.style.context(["default", STYLE]):
        page = _contents(result, arrays)
        if result.operation == "translate" and result.by_place:
            page["places"] = place_section(result.by_place, read_maps(maps_path(evaluation_path)))
        page["figures"]["training"] = curves.training(history_path, result.model.epoch)
        if sweep:
            page["tables"] |= {"trials": trials_table(sweep), "effects": effects_table(sweep)}
            page["tables"]["repeats"] = repeats_table(sweep)
            page["figures"] |= {"rungs": rungs_figure(sweep), "settings": settings_figure(sweep)}
        page["figures"] = {
            name: figure and embedded(figure, "png" if name in _IMAGES else "svg")
            for name, figure in page["figures"].items()
        }
    settings_text = dump_yaml(result.model.settings | result.settings)
    return _filled(dict(result) | page, stamp=stamp, verdict=judge(result), sweep=sweep, settings_text=settings_text)


def render_files(result: PlaceResult, arrays: xr.Dataset, settings: dict[str, Any], beside: Sequence[str]) -> str:
    """The page on files that any tool has adjusted. `beside` names the files that hold its numbers."""
    with matplotlib.style.context(["default", STYLE]):
        page = {"template": "files.html", "places": place_section(result, arrays), "beside": beside}
    no_model = {"figures": {"training": None}, "sweep": None, "methods": None}
    return _filled(page | no_model, stamp=OF_FILES, verdict=judge_places(result), settings_text=dump_yaml(settings))


def _filled(page: Mapping[str, Any], **more: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipeline.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": wording.number, "counted": wording.counted, "listing": wording.listing}
    return environment.get_template(page["template"]).render(page, version=VERSION, **more)


def _contents(result: AnyResult, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    if result.operation == "translate":
        return _of_adjustment(result, arrays)
    return _of_prediction(result, arrays) if result.operation == "predict" else _of_clips(result, arrays)


def _of_adjustment(result: AdjustmentResult, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    data = PooledPlotData(result, arrays)
    drawings = {
        "examples": maps.examples,
        "joint": maps.joint_plots,
        "bias": maps.bias_maps,
        "histograms": curves.histograms,
        "spectra": curves.spectra,
        "zonal": curves.zonal_bias,
    }
    # The sections by place show the bias better, and stations have neither maps nor texture.
    left_out = {"bias", "zonal"} if result.by_place else set()
    left_out |= {"examples"} if result.by_place and result.data.series["reference"].grid[0] == 1 else set()
    return {
        "template": "adjustment.html",
        "tables": score_tables(result)
        | {"sampling": result.sampling and clips.clip_tables(result.sampling, "sample")["clips"]},
        "figures": {name: None if name in left_out else draw(data) for name, draw in drawings.items()},
        "places": None,
        "names": data.names,
        "tiles_move": bool(arrays["reference.moves"]),
        "enough_kept": ENOUGH_KEPT,
    }


def _of_prediction(result: PredictionResult, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    tables, figures = {"scores": scores_table(result)}, {"predictions": predictions_figure(result, arrays)}
    return {"template": "prediction.html", "tables": tables, "figures": figures}


def _of_clips(result: ClipResult, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    data = PooledPlotData(result, arrays)
    drawings = {"leads": clips.error_by_lead, "histograms": curves.histograms, "spectra": curves.spectra}
    return {
        "template": "clips.html",
        "tables": clips.clip_tables(result, result.operation),
        "figures": {name: draw(data) for name, draw in drawings.items()},
        "examples": clips.examples(data),
        "names": data.names,
    }
