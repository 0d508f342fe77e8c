"""Give names to the axes of plain arrays: (y, x), (time, y, x), (time, variable, y, x), or clips of those."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from pipeline.datasets.reading.arrays import Array
from pipeline.datasets.reading.axes import POSITION_NAMES
from pipeline.datasets.reading.lazy import dataset_of
from pipeline.datasets.reading.naming import same_name
from pipeline.errors import DataError

_DIMS = {2: ("y", "x"), 3: ("time", "y", "x"), 4: ("time", "level", "y", "x")}


def name_axes(path: Path, arrays: Mapping[str, Array], names: Sequence[str]) -> xr.Dataset:
    """`names` are the variables that were asked for. They name the channels of an array that has no name."""
    if len(of_clips := [array for array in arrays.values() if len(array.shape) == 5]) == 1:
        return _clips(path, of_clips[0], arrays.get("label"), names)
    coordinates = {name: array for name, array in arrays.items() if _axis_of(name)}
    fields = {name: array for name, array in arrays.items() if name not in coordinates and len(array.shape) in _DIMS}
    if len(fields) == 1:
        ((name, array),) = fields.items()
        if name in ("", "arr_0") or (len(array.shape) == 4 and not same_name(name, names)):
            fields = _channels(path, array, names)
    vectors = {_axis_of(name): array.shape[0] for name, array in coordinates.items() if len(array.shape) == 1}
    lengths = dict(vectors)

    def dims(array: Array) -> tuple[str, ...]:
        axes = _DIMS[len(array.shape)]
        if array.shape[-2:] == (vectors.get("x"), vectors.get("y")) and vectors["x"] != vectors["y"]:
            axes = (*axes[:-2], "x", "y")
        sizes = zip(axes, array.shape, strict=True)
        return tuple(axis if lengths.setdefault(axis, size) == size else f"{axis}_{size}" for axis, size in sizes)

    variables = {name: array.variable(dims(array)) for name, array in fields.items()}
    for name, array in coordinates.items():
        if len(array.shape) == 1:
            variables[name] = array.variable((_axis_of(name),))
        elif len(array.shape) in _DIMS:
            variables[name] = array.variable(dims(array))
    return dataset_of(variables)


def _clips(path: Path, array: Array, labels: Array | None, names: Sequence[str]) -> xr.Dataset:
    clips, length, variables, _, width = array.shape
    if width <= 4 < variables:
        raise DataError(
            f"{path}: its clips of shape {array.shape} seem to have their channels last. Save them with the axes"
            " (clip, time, variable, y, x)."
        )
    fields = {name: each.variable(_DIMS[3]) for name, each in _channels(path, array.frames(), names).items()}
    about = {"clip": np.arange(clips)}
    if labels and labels.shape == (clips,):
        about["label"] = labels.read((slice(None),))
    return dataset_of(fields | {name: xr.Variable("time", values.repeat(length)) for name, values in about.items()})


def _axis_of(coordinate: str) -> str:
    """Empty if this is not the name of a coordinate."""
    positions = (
        axis for axis, pattern in zip("yx", POSITION_NAMES.values(), strict=True) if pattern.fullmatch(coordinate)
    )
    return next(positions, "time" if coordinate.lower() == "time" else "")


def _channels(path: Path, array: Array, names: Sequence[str]) -> dict[str, Array]:
    channels = [array.channel(index) for index in range(array.shape[1])] if len(array.shape) == 4 else [array]
    if len(channels) == 1 and (name := same_name(path.stem, names) or same_name(path.stem.partition("_")[0], names)):
        return {name: channels[0]}
    if names and len(names) != len(channels):
        raise DataError(
            f"{path}: its array of shape {array.shape} holds {len(channels)} variable(s), not the {len(names)} of"
            f" {', '.join(names)}. The axes must be (time, variable, y, x), or each file named after its variable."
        )
    default = ["field"] if len(channels) == 1 else [f"field{index}" for index in range(len(channels))]
    return dict(zip(names or default, channels, strict=True))
