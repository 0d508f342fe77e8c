"""The summary of a batch, with a row for each experiment of each simulation."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

from pipeline.evaluation.results import AnyResult

Row = dict[str, Any]
DONE, NOT_SCORED, FAILED, NOT_FINISHED = "done", "not scored", "failed", "not finished"
_FIRST, _LAST = ("simulation", "experiment", "status", "period"), ("verdict", "reason", "output", "model", "report")
_SERIES = {"raw": "identity", "adjusted": "model"}
_BY_PLACE = {"distributions": "marginals", "dependence": "dependence"}
_POOLED = {"jsd_distance": "jsd_distance", "joint_distance": "joint_distance"}
_FORMULA_STARTS = ("=", "+", "-", "@")


def score_cells(result: AnyResult) -> Row:
    assert result.operation == "translate"
    estimates, keys = (result.by_place.estimates, _BY_PLACE) if result.by_place else (result.estimates, _POOLED)
    return {
        f"{title}_{state}": estimates[series][key].value
        for title, key in keys.items()
        for state, series in _SERIES.items()
        if key in estimates[series]
    }


def mean_cells(own: Mapping[str, Any], historical: Mapping[str, Any]) -> Row:
    """The columns of an experiment's means, and of their change from `historical` unless that is empty."""
    row = {key: value for key, value in own.items() if key in ("period", "mean_period")}
    for name, means in own["means"].items():
        row |= {f"{name}_mean_{key}": means[key] for key in (*_SERIES, "units")}
        if past := historical.get("means", {}).get(name):
            row |= {f"{name}_change_{key}": _change(past[key], means[key], means["relative"]) for key in _SERIES}
            row[f"{name}_change_units"] = "%" if means["relative"] else means["units"]
    return row


def as_csv(rows: Sequence[Row]) -> str:
    text = io.StringIO()
    # All text is quoted, so that a spreadsheet which splits at semicolons finds no formula either.
    writer, columns = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"), _columns(rows)
    writer.writerows(map(_cell, line) for line in (columns, *(map(row.get, columns) for row in rows)))
    return text.getvalue()


def as_text(rows: Sequence[Row]) -> str:
    """The table for a terminal: each pair of columns as one, and without the means and the paths."""
    pairs = [key.removesuffix("_raw") for key in _columns(rows) if key.endswith("_raw") and "_mean_" not in key]
    lines = [[*_FIRST, *(pair.replace("_", " ") for pair in pairs)]]
    for row in rows:
        # The scores are those of the simulation, so only its first row shows them.
        shown = [pair * (row["is_training"] or pair.endswith("_change")) for pair in pairs]
        lines.append([*(row.get(key) or "" for key in _FIRST), *(_pair(row, pair) for pair in shown)])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    key = ["Each pair is raw > adjusted. Scores are errors on held-out data, so lower is better."] * bool(pairs)
    return "\n".join([*table, *key])


def _change(before: float | None, after: float | None, relative: bool) -> float | None:
    if before is None or after is None or (relative and not before):
        return None
    return 100 * (after / before - 1) if relative else after - before


def _columns(rows: Sequence[Row]) -> list[str]:
    others = (key for row in rows for key in row if key not in (*_FIRST, *_LAST, "is_training"))
    return [*_FIRST, *dict.fromkeys(others), *_LAST]


def _cell(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"  # by which a spreadsheet knows text
    return float(f"{value:.6g}") if isinstance(value, float) else value


def _pair(row: Row, name: str) -> str:
    values, units = [row.get(f"{name}_{state}") for state in _SERIES], row.get(f"{name}_units")
    form = ".3f" if units is None else "+.2f"
    return "" if None in values else f"{' > '.join(format(value, form) for value in values)} {units or ''}".rstrip()
