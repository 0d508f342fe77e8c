"""From stored numbers to physical values: packing, fill values and valid ranges."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr

FILL_ATTRIBUTES = ("_FillValue", "missing_value", "FillValue", "fill_value", "_fillvalue", "MissingValue")
NETCDF_DEFAULT_FILLS = {"int16": -32767, "int32": -2147483647, "uint16": 65535}


def attribute(variable: xr.Variable, name: str, default: Any = None) -> Any:
    """An attribute of a variable, also if xarray has moved it into the encoding."""
    return variable.attrs.get(name, variable.encoding.get(name, default))


def unpack(stored: np.ndarray, variable: xr.Variable, also_missing: Sequence[float] = ()) -> np.ndarray:
    """Stored numbers as a new array of floats: scaled, shifted, and NaN for fill values."""
    fills = [*also_missing, *(fill for key in FILL_ATTRIBUTES for fill in _numbers(variable.attrs.get(key)))]
    if "_FillValue" not in variable.attrs and stored.dtype.name in NETCDF_DEFAULT_FILLS:
        fills.append(NETCDF_DEFAULT_FILLS[stored.dtype.name])
    attrs: dict[str, Any] = {"_Unsigned": "true"} if _is_unsigned(variable) and stored.dtype.kind == "i" else {}
    if (scaling := _scaling(variable.attrs)) != (1, 0):
        attrs |= dict(zip(("scale_factor", "add_offset"), np.array(scaling), strict=True))
    values = stored
    if attrs:
        values = xr.decode_cf(xr.Dataset({"v": ("cell", stored.ravel(), attrs)}))["v"].values.reshape(stored.shape)
    values = values.astype(float_type(variable))
    # xarray would compare exactly, but a fill value and its data often differ in type or sign.
    for numbers in (stored, stored.view(f"u{stored.itemsize}")) if "_Unsigned" in attrs else (stored,):
        values[_equals_any(numbers, fills)] = np.nan
    return values


def float_type(variable: xr.Variable) -> str:
    return "f4" if variable.dtype == "f4" and _scaling(variable.attrs) == (1, 0) else "f8"


def quantum(variable: xr.Variable) -> float:
    """The step between the values of packed integers, and 0 for any others."""
    is_packed = np.dtype(variable.encoding.get("dtype", variable.dtype)).kind in "iu"
    scaling = _scaling({**variable.encoding, **variable.attrs})
    return abs(scaling[0]) if is_packed and scaling != (1, 0) else 0.0


def physical_values(
    stored: np.ndarray, variable: xr.Variable, also_missing: Sequence[float], count: Callable[[str, int], None]
) -> np.ndarray:
    """As `unpack`, with exact zeros, and NaN outside the valid range. `count` is told of the values outside."""
    values = unpack(stored, variable, also_missing)
    if also_missing:
        infinities = [np.inf, -np.inf] if np.isinf(also_missing).any() else []
        values[_equals_any(values, [*also_missing, *infinities])] = np.nan
    if step := quantum(variable):  # with an offset, zero comes back as the nearest level
        values[np.abs(values) < 0.51 * step] = 0
    low, high = _valid_range(variable)
    if np.fmin.reduce(values, axis=None) < low or np.fmax.reduce(values, axis=None) > high:
        values[outside := (values < low) | (values > high)] = np.nan
        count(f"outside its valid range of {low:.5g} to {high:.5g}", int(outside.sum()))
    return values


def _valid_range(variable: xr.Variable) -> tuple[float, float]:
    declared = _numbers(variable.attrs.get("valid_range"))
    if len(declared) != 2:
        lowest, highest = (_numbers(variable.attrs.get(key)) for key in ("valid_min", "valid_max"))
        declared = [(lowest or [-np.inf])[0], (highest or [np.inf])[0]]
    stored_type = np.dtype(variable.encoding.get("dtype", variable.dtype))
    limits = np.array(declared, dtype="f8")
    if stored_type.kind in "iu" and limits[1] < 0 <= limits[0]:  # an unsigned limit, kept in a signed type
        limits[1] += 2 ** (8 * stored_type.itemsize)
    scale, offset = _scaling({**variable.encoding, **variable.attrs})
    # CF wants the range in packed numbers. Files that give floats for packed integers mean physical values.
    if stored_type.kind == "f" or all(isinstance(limit, int) or np.isinf(limit) for limit in declared):
        limits = np.sort(limits * scale + offset)
    slack = np.abs(limits) * 1e-6 + (abs(scale) / 2 if stored_type.kind in "iu" else 0)
    return float(limits[0] - slack[0]), float(limits[1] + slack[1])


def _scaling(attrs: dict[Any, Any]) -> tuple[float, float]:
    scale, offset = _numbers(attrs.get("scale_factor")), _numbers(attrs.get("add_offset"))
    return float(scale[0]) if scale else 1.0, float(offset[0]) if offset else 0.0


def _is_unsigned(variable: xr.Variable) -> bool:
    return str(variable.attrs.get("_Unsigned")).lower() == "true"


def _numbers(value: Any) -> list[float]:
    """The numbers in an attribute, which some files write as text."""
    if isinstance(value, str):
        with suppress(ValueError):
            return [float(part.rstrip("f")) for part in value.replace(",", " ").split()]
    numbers = np.ravel(value)
    return numbers.tolist() if numbers.dtype.kind in "fiu" else []


def _equals_any(values: np.ndarray, numbers: Sequence[float]) -> np.ndarray:
    """Where `values` equal one of `numbers`. Floats are compared in single precision, as their types often differ."""
    found = np.zeros(values.shape, bool)
    with np.errstate(over="ignore"):
        for number in {number for number in numbers if not np.isnan(number)}:
            if values.dtype.kind == "f" and abs(number) < np.finfo("f4").max:
                found |= values.astype("f4", copy=False) == np.float32(number)
            else:
                found |= values == np.float64(number)
    return found
