"""The tables and figures of the scores by place, as the template takes them."""

from dataclasses import dataclass
from typing import Any

import xarray as xr

from pipeline.evaluation.results import PlaceResult, ScoreGroup
from pipeline.reporting.by_place.figures import Drawings, has_coastlines
from pipeline.reporting.by_place.verdict import worse_than
from pipeline.reporting.drawing import embedded
from pipeline.reporting.tables import Cell, Table, estimate_cell
from pipeline.reporting.wording import units_text

Image = dict[str, Any]  # the attributes of an <img>


@dataclass(frozen=True)
class PlaceSection:
    result: PlaceResult
    tables: dict[str, Table | None]
    maps: dict[str, dict[str, Image]]  # by variable, then by what they show
    changes: dict[str, Image]  # by variable
    figures: dict[str, Image | None]
    has_coastlines: bool


def place_section(result: PlaceResult, arrays: xr.Dataset) -> PlaceSection:
    draw = Drawings(result, arrays)
    groups: tuple[ScoreGroup, ...] = ("marginals", "dependence", "indices", "signal", "weather")
    curves = {
        "annual": draw.cycles("annual"),
        "daily": draw.cycles("daily"),
        "distance": draw.against_distance(),
        "persistence": draw.persistence(),
        "spells": draw.spell_lengths(),
        "cross": draw.between_variables(),
    }
    indices = [key for key, label in result.scores.items() if label.group == "indices"]
    pictures = {"compound": ["compound"] if result.compound else [], "indices": indices}
    return PlaceSection(
        result,
        {"summary": _summary(result)} | {group: _table(result, group) for group in groups},
        {
            name: {
                result.scores[key].title: embedded(draw.errors_by_season(key), "png")
                for kind in ("mean", "high", "low", "wet")
                if (key := f"{kind}/{name}") in result.scores
            }
            for name in result.variables
        },
        {name: embedded(draw.change(name), "png") for name in result.variables if f"signal/{name}" in result.scores},
        {name: embedded(figure) if figure else None for name, figure in curves.items()}
        | {name: embedded(draw.errors(keys), "png") if keys else None for name, keys in pictures.items()},
        has_coastlines(),
    )


def _summary(result: PlaceResult) -> Table:
    labels = {series: label for series, label in result.about.labels.items() if series != "reference"}
    keys = {"marginals": "distributions", "dependence": "dependence", "overall": "overall"}
    rows = [
        [Cell(label), *(estimate_cell(result.estimates[s][key], ".2f") for key in keys)] for s, label in labels.items()
    ]
    for model in result.models if "quantile" in labels else ():
        cells = (estimate_cell(result.estimates[f"{model} - quantile"][key], "+.2f") for key in keys)
        rows.append([Cell(f"{labels[model]} − quantile mapping"), *cells])
    return Table(["", *keys.values()], rows, marked=list(labels).index("model") if len(result.models) == 1 else None)


def _table(result: PlaceResult, group: ScoreGroup) -> Table | None:
    keys = [key for key, label in result.scores.items() if label.group == group]
    absent = {"signal": ("identity", "floor"), "weather": ("identity", "floor")}.get(group, ())
    labels = {series: label for series, label in result.about.labels.items() if series not in ("reference", *absent)}
    worse = {model: worse_than(result, model, "identity") for model in result.models}

    def cell(series: str, key: str) -> Cell:
        plain = estimate_cell(result.estimates[series][key], ".3f" if result.scores[key].units == "1" else "#.3g")
        return Cell(f"▲ {plain.text}", plain.note) if key in worse.get(series, ()) else plain

    def title(key: str) -> Cell:
        label = result.scores[key]
        units = "" if label.units in ("", "1") else f" ({units_text(label.units)})"
        return Cell(label.title.removeprefix("the ") + units + " *" * label.summarised)

    rows = [[title(key), *(cell(series, key) for series in labels)] for key in keys]
    return Table(["", *labels.values()], rows) if rows else None
