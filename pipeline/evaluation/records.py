"""The files that hold scores. It must import quickly: tasks call it to see whether they are complete."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile

import numpy as np

from pipeline.errors import DataError
from pipeline.files import atomic, check_format, write_text

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 1
_UNREADABLE = "{}: cannot read it: {}. Delete it, and the model is evaluated again."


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
    """Where an evaluation keeps what lies behind its scores by place, if it has such."""
    return evaluation_path.with_suffix(".nc")


def write_vector(path: Path, vector: np.ndarray) -> None:
    with atomic(path) as aside:
        np.save(aside, vector)


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with atomic(path) as aside:
        np.savez_compressed(aside, format_version=FORMAT_VERSION, **arrays)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path) as file:
            arrays = dict(file)
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise DataError(_UNREADABLE.format(path, error)) from None
    check_format(path, "evaluation", arrays.get("format_version"), FORMAT_VERSION)
    return arrays


def write_maps(path: Path, maps: "xr.Dataset") -> None:
    with atomic(path) as aside:
        maps.to_netcdf(aside, engine="netcdf4")


def read_maps(path: Path) -> "xr.Dataset":
    import xarray as xr

    try:
        return xr.load_dataset(path, engine="netcdf4", decode_timedelta=False)
    except (OSError, ValueError) as error:
        raise DataError(_UNREADABLE.format(path, error)) from None


def _without_nan(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
