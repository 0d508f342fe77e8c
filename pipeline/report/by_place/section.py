"""The tables and figures of the scores by place, as the template takes them."""

from dataclasses import dataclass
from typing import Any, get_args

import xarray as xr

from pipeline.evaluation.results import PlaceResult, ScoreGroup
from pipeline.report.by_place.figures import PlaceFigures, has_coastlines
from pipeline.report.by_place.places import SinglePlaces
from pipeline.report.by_place.verdict import RUINED, scored_series, summary_columns, worse_than
from pipeline.report.drawing import embedded
from pipeline.report.tables import Cell, Table, estimate_cell
from pipeline.report.wording import number, units_text

Image = dict[str, Any]  # the attributes of an <img>


@dataclass(frozen=True)
class PlaceSection:
    result: PlaceResult
    tables: dict[str, Table | None]
    maps: dict[str, dict[str, Image]]  # by variable, then by what they show
    by_place: dict[str, dict[str, Table]]  # of single places: by group, then by what they hold
    quantiles: dict[str, Image]  # of single stations, by variable
    changes: dict[str, Image]  # by variable
    figures: dict[str, Image | None]
    has_coastlines: bool


def place_section(result: PlaceResult, arrays: xr.Dataset) -> PlaceSection:
    draw = PlaceFigures(result, arrays)
    places, groups = SinglePlaces(result, arrays, draw), get_args(ScoreGroup)
    curves = {
        "annual": draw.cycles("annual"),
        "daily": draw.cycles("daily"),
        "distance": draw.against_distance(),
        "persistence": draw.persistence(),
        "spells": draw.spell_lengths(),
        "cross": draw.between_variables(),
        "quantiles": places.quantiles(),
        "years": places.years(),
        "return_levels": places.return_levels(),
    }
    keys = {group: [key for key, label in result.scores.items() if label.group == group] for group in groups}
    pictures = {
        "compound": ["compound"] if result.compound else [],
        "extremes": keys["extremes"],
        "indices": keys["indices"],
    }
    keys["marginals"] = [f"mean/{name}" for name in result.variables]
    return PlaceSection(
        result,
        {"summary": _summary(result), "places": places.error_table()}
        | {group: _table(result, group) for group in groups},
        {
            name: {
                result.scores[key].title: embedded(draw.errors_by_season(key), "png")
                for kind in ("mean", "high", "low", "wet")
                if (key := f"{kind}/{name}") in result.scores
            }
            for name in result.variables
        },
        {
            group: {_title(result, key): places.value_table(key) for key in keys[group]}
            for group in ("marginals", "extremes", "years", "indices", "signal")
        },
        {
            name: embedded(places.quantiles_by_place(name), "png")
            for name in result.variables
            if result.has_stations and result.cells > 1
        },
        {name: embedded(draw.change(name), "png") for name in result.variables if f"signal/{name}" in result.scores},
        {name: embedded(figure) if figure else None for name, figure in curves.items()}
        | {name: embedded(draw.errors(keys), "png") if keys else None for name, keys in pictures.items()}
        | {"places": embedded(draw.named_places(places.worst_of_models, places.shown, RUINED), "png")},
        has_coastlines(),
    )


def _summary(result: PlaceResult) -> Table:
    labels, keys = scored_series(result), summary_columns(result)

    def worst(series: str) -> Cell:
        found = result.worst.get(series)
        return Cell(number(found.error, ".2f"), found.place) if found else Cell("")

    rows = [
        [Cell(label), *(estimate_cell(result.estimates[s][key], ".2f") for key in keys), worst(s)]
        for s, label in labels.items()
    ]
    for model in result.models if "quantile" in labels else ():
        cells = (estimate_cell(result.estimates[f"{model} - quantile"][key], "+.2f") for key in keys)
        rows.append([Cell(f"{labels[model]} − quantile mapping"), *cells, Cell("")])
    return Table(
        ["", *keys.values(), "worst place"],
        rows,
        marked=list(labels).index("model") if len(result.models) == 1 else None,
    )


def _table(result: PlaceResult, group: ScoreGroup) -> Table | None:
    keys = [key for key, label in result.scores.items() if label.group == group]
    absent = {"signal": ("identity", "floor"), "weather": ("identity", "floor")}.get(group, ())
    labels = {series: label for series, label in result.about.labels.items() if series not in ("reference", *absent)}
    marks = {
        (model, key): mark
        for other, mark in {"quantile": "△ ", "identity": "▲ "}.items()
        for model in (result.models if other in result.about.labels else ())
        for key in worse_than(result, model, other)
    }

    def cell(series: str, key: str) -> Cell:
        plain = estimate_cell(result.estimates[series][key], ".3f" if result.scores[key].units == "1" else "#.3g")
        return Cell(marks.get((series, key), "") + plain.text, plain.note)

    rows = [
        [Cell(_title(result, key) + " *" * result.scores[key].summarised), *(cell(series, key) for series in labels)]
        for key in keys
    ]
    return Table(["", *labels.values()], rows) if rows else None


def _title(result: PlaceResult, key: str) -> str:
    label = result.scores[key]
    return label.title.removeprefix("the ") + ("" if label.units in ("", "1") else f" ({units_text(label.units)})")
