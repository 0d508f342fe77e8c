"""The table that compares evaluations of several models on the same data."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

from pipeline.reporting.wording import Record, number

COLUMNS = ("score", "jsd", "emd", "joint", "spectrum", "kept", "closure", "radiative_error", "two_sample_accuracy")
BASELINES = {"quantile": "quantile mapping", "identity": "untranslated"}
Row = dict[str, Any]


def comparison(records: Mapping[str, Record]) -> list[Row]:
    """A row for each model, and then for the baselines."""
    first = next(iter(records.values()))
    rows = [_row(name, record, "model") for name, record in records.items()]
    return rows + [_row(name, first, series) for series, name in BASELINES.items()]


def as_csv(rows: Sequence[Row]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def as_markdown(rows: Sequence[Row]) -> str:
    """Aligned, so that it also reads well on a terminal."""
    keys = [key for key in COLUMNS if any(row[key] is not None for row in rows)]
    lines = [["", *keys], *([row["name"], *(number(row[key]) for key in keys)] for row in rows)]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    return "".join(f"| {' | '.join([name.ljust(first), *map(str.rjust, cells, widths)])} |\n" for name, *cells in lines)


def _row(name: str, record: Record, series: str) -> Row:
    found = {key: estimate[0] for key, estimate in record["estimates"][series].items()}
    if "radiation" in record:
        found |= record["radiation"]["series"][series]
    if "two_sample" in record:
        found["two_sample_accuracy"] = record["two_sample"][series][0]
    _, low, high = record["estimates"][series]["score"]
    return {"name": name} | {key: found.get(key) for key in COLUMNS} | {"score_low": low, "score_high": high}
