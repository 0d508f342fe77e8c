"""The JSON files that hold scores. It must import quickly: tasks call it to see whether they are complete."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.errors import DataError
from pipeline.files import check_format, write_text

FORMAT_VERSION = 1


def write_record(path: Path, contents: Mapping[str, Any], fingerprint: str) -> None:
    record = {**_without_nan(contents), "format_version": FORMAT_VERSION, "fingerprint": fingerprint}
    write_text(path, json.dumps(record, indent=1, allow_nan=False) + "\n")


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise DataError(f"{path}: cannot read the scores: {error}. Evaluate the model again.") from None
    check_format(
        path, "file of scores", record.get("format_version") if isinstance(record, dict) else None, FORMAT_VERSION
    )
    return record


def has_fingerprint(path: Path, fingerprint: str) -> bool:
    try:
        return read_record(path).get("fingerprint") == fingerprint
    except DataError:
        return False


def arrays_path(evaluation_path: Path) -> Path:
    """Where an evaluation keeps the histograms, spectra and maps behind its scores."""
    return evaluation_path.with_suffix(".npz")


def maps_path(evaluation_path: Path) -> Path:
    """Where it keeps what lies behind its scores by place, if it has such."""
    return evaluation_path.with_suffix(".nc")


def _without_nan(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
