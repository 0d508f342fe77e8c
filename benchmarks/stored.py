"""The results of the benchmarks, in benchmarks/results, from which the tables of the docs are made.

A row that has `"transcribed": true` was copied from what its benchmark printed, and has only the digits and the seeds
that were kept. Running the benchmark replaces it.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent / "results"

Row = Mapping[str, Any]  # by column: a text, a number, or a list with a number for each seed


def load(name: str) -> list[dict[str, Any]]:
    path = FOLDER / f"{name}.json"
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else []


def save(name: str, rows: Iterable[Row], labels: int = 1) -> None:
    """Print and keep `rows`. Each takes the place of the stored one whose first `labels` columns are the same."""
    kept = {tuple(row.values())[:labels]: _as_line(row) for row in load(name)}
    for row in rows:
        kept[tuple(row.values())[:labels]] = line = _as_line(row)
        print(line, flush=True)
    (FOLDER / f"{name}.json").write_text("[\n" + ",\n".join(kept.values()) + "\n]\n", encoding="utf-8")


def by_seed(runs: list[dict[str, float]], keys: Iterable[str]) -> dict[str, list[float]]:
    return {key: [run[key] for run in runs] for key in keys if key in runs[0]}


def _as_line(row: Row) -> str:
    rounded = json.loads(json.dumps(row, default=float), parse_float=lambda text: float(f"{float(text):.5g}"))
    defined = {key: value for key, value in rounded.items() if value is not None}
    return json.dumps(defined, ensure_ascii=False, allow_nan=False)
