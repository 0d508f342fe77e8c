"""The skeleton of an output that has more time steps than its input."""

from dataclasses import replace

import numpy as np
import xarray as xr

from pipeline.application.coordinates import SECONDS
from pipeline.application.gaps import FLAGS, GapFilling
from pipeline.application.skeletons import Skeleton, merged_skeleton
from pipeline.errors import DataError

FLAG = "filled"


def complete_skeleton(filling: GapFilling) -> Skeleton:
    skeleton, domain, steps = merged_skeleton(filling), filling.domain, np.arange(len(filling.flags))
    if not (dim := skeleton.rows.dim):
        raise DataError(f"{domain.label}: it has no time dimension, and so no gaps. Give a series of maps.")
    place = np.interp(steps, filling.positions, np.arange(len(filling.positions)))
    times = replace(domain.times, days=_between(domain.times.days, place))
    order, given = next(iter(skeleton.slots.values())).places, skeleton.coordinates.variables
    bounds = {
        variable.attrs.get("bounds") or variable.encoding.get("bounds")
        for variable in given.values()
        if _is_time(variable)
    }
    variables = {}
    for name, variable in given.items():
        if dim not in variable.dims:
            variables[name] = variable
        elif len(steps) == len(order):
            variables[name] = variable.isel({dim: order})
        elif " as %Y" in str(variable.attrs.get("units")):  # dates as digits cannot be interpolated
            variables[name] = xr.Variable(
                dim, np.round(times.days * 86400), {"units": SECONDS, "calendar": times.calendar}
            )
        elif _is_time(variable) or name in bounds:
            ordered = variable.transpose(dim, ...).isel({dim: order})
            variables[name] = xr.Variable(ordered.dims, _between(ordered.values, place), variable.attrs)
    about = {"long_name": "origin of the time step", "flag_values": np.arange(len(FLAGS), dtype="i1")}
    variables[FLAG] = xr.Variable(dim, filling.flags, about | {"flag_meanings": " ".join(FLAGS)})
    slots = {}
    for name, slot in skeleton.slots.items():
        kept = " ".join(other for other in slot.attrs.get("coordinates", "").split() if other in variables)
        attrs = {key: value for key, value in (slot.attrs | {"coordinates": kept}).items() if len(value)}
        slots[name] = replace(
            slot,
            sizes=slot.sizes | {dim: len(steps)},
            steps=steps,
            places=steps,
            attrs=attrs | {"ancillary_variables": FLAG},
            dtype=domain.read(name, steps[:1]).dtype.str[1:],
        )
    return Skeleton(xr.Dataset(variables, attrs=skeleton.coordinates.attrs), slots, replace(skeleton.rows, times=times))


def _is_time(variable: xr.Variable) -> bool:
    is_decoded = variable.dtype.kind == "M" or (
        variable.dtype.kind == "O" and hasattr(variable.values.flat[0], "calendar")
    )
    return is_decoded or " since " in str(variable.attrs.get("units"))


def _between(values: np.ndarray, place: np.ndarray) -> np.ndarray:
    """Numbers or dates at fractional indices. Those at whole ones stay exactly as they are."""
    below = place.astype(int)
    span = values[np.minimum(below + 1, len(values) - 1)] - values[below]
    # As a ratio of small whole numbers, so that a third of three hours is one hour to the nanosecond.
    counts = np.bincount(below)[below].reshape(-1, *[1] * (values.ndim - 1))
    result = values[below] + span * np.round((place - below).reshape(counts.shape) * counts).astype(int) / counts
    return result.astype(values.dtype) if values.dtype.kind in "iu" and not (result % 1).any() else result
