"""The table that compares evaluations of several models on the same data."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

from pipeline.evaluation.results import AnyResult
from pipeline.report.wording import number

COLUMNS = ("score", "jsd", "emd", "joint", "spectrum", "kept", "closure", "radiative_error", "two_sample_accuracy")
BASELINES = {"quantile": "quantile mapping", "identity": "unadjusted"}
Row = dict[str, Any]


def comparison(results: Mapping[str, AnyResult]) -> list[Row]:
    """A row for each model, and then for the baselines."""
    first = next(iter(results.values()))
    rows = [_row(name, result, "model") for name, result in results.items()]
    return rows + [_row(name, first, series) for series, name in BASELINES.items()]


def as_csv(rows: Sequence[Row]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def as_markdown(rows: Sequence[Row]) -> str:
    """The rows as a Markdown table, aligned so that it also reads well on a terminal."""
    keys = [key for key in COLUMNS if any(row[key] is not None for row in rows)]
    lines = [["", *keys], *([row["name"], *(number(row[key]) for key in keys)] for row in rows)]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    return "".join(f"| {' | '.join([name.ljust(first), *map(str.rjust, cells, widths)])} |\n" for name, *cells in lines)


def _row(name: str, result: AnyResult, series: str) -> Row:
    assert result.operation == "translate"
    found = {key: estimate.value for key, estimate in result.estimates[series].items()}
    if result.radiation:
        found |= result.radiation.series[series]
    if result.two_sample:
        found["two_sample_accuracy"] = result.two_sample[series].value
    _, low, high = result.estimates[series]["score"]
    return {"name": name} | {key: found.get(key) for key in COLUMNS} | {"score_low": low, "score_high": high}
