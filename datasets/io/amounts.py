"""Amounts that accumulate over time, such as a day's rain, as their producers define them."""

import re
from typing import Any

import dask.array as da
import numpy as np

from pipeline.datasets.io.blocks import spread_spans
from pipeline.datasets.io.files import FilePart
from pipeline.datasets.io.packing import attribute, quantum
from pipeline.datasets.io.times import Times, decode, time_name
from pipeline.datasets.io.units import MONTH, known_quantity, per_period
from pipeline.datasets.succession import adjacent_steps, are_alike, regular_step, step_text
from pipeline.errors import DataError

HOUR = 1 / 24
FEWEST_CHANGES = 50  # from step to step, by which running totals are told
MOST_CELLS_ACROSS = 64  # that are looked at for it
_OF_ECMWF = ("tp", "cp", "lsp", "sf", "e", "ro", "ssrd", "ssrdc", "ssr", "strd", "str", "tisr")


def is_amount(name: str, units: str, attrs: dict[Any, Any]) -> bool:
    """Whether the values are what gathers in each time step, and so a rate once the step is known."""
    if quantity := known_quantity(name, units, str(attrs.get("standard_name", ""))):
        return quantity.accumulates and per_period(units, quantity.units)
    is_sum = attrs.get("GRIB_stepType") == "accum" or "time: sum" in str(attrs.get("cell_methods"))
    return is_sum and any(per_period(units, rate) for rate in ("mm day-1", "W m-2"))


def period_of(part: FilePart, times: Times) -> float:
    """The days that one value stands for: MONTH for calendar months, and 0 if that is unknown."""
    days = bounded_period(part) or (regular_step(times.days) if times.known else np.nan)
    return MONTH if 27 < days < 32 else round(days * 86400) / 86400 if days > 0 else 0.0


def bounded_period(part: FilePart) -> float:
    """The days between the bounds of a step. 0 if there are none, or if they are those of a climatology."""
    time = part.dataset.variables.get(time_name(part.dataset, part.name, part.layout))
    bounds = None if time is None else part.dataset.variables.get(attribute(time, "bounds"))
    if time is None or bounds is None or bounds.shape != (*time.shape, 2):
        return 0.0
    days = float(np.median(np.diff(decode(bounds, like=time).days.reshape(-1, 2))))
    return days if days > 0 and not days > max(32, 1.5 * np.nan_to_num(regular_step(part.times.days), nan=400)) else 0.0


def step_type(part: FilePart) -> str:
    """GRIB's word for what a field is over its time step, such as `accum` or `avg`. Empty for an instant."""
    # ECMWF's older NetCDF files do not say it.
    is_converted = "grib_to_netcdf" in str(part.dataset.attrs.get("history")) and part.name in _OF_ECMWF
    word = str(part.attrs.get("GRIB_stepType", "accum" * is_converted))
    return "" if word == "instant" else word


def ends_at_stamp(part: FilePart, period: float) -> bool:
    """Whether the steps are dated by their end, as GRIB dates a sum, a mean or an extreme of under a day."""
    return bool(step_type(part)) and 0 < period < 1 and not bounded_period(part)


def is_per_day(part: FilePart, period: float) -> bool:
    """Whether this is one of ERA5's monthly means, whose accumulations are those of a mean day."""
    is_summed = "time: sum" in str(part.attrs.get("cell_methods"))
    return step_type(part) in ("avgad", "avgas") or (bool(step_type(part)) and period == MONTH and not is_summed)


def amounts_of_steps(values: da.Array, part: FilePart, times: Times, flag: str, notes: list[str]) -> da.Array:
    """The amount that falls in each step. ERA5-Land's totals since midnight are turned into their differences."""
    step, is_grib = regular_step(times.days), step_type(part) == "accum"
    before = adjacent_steps(times.days, step)[0]
    hours = np.round(times.days % 1 * 24, 2) % 24
    rises, falls = _changes(values, before, hours, round(1 / step), 2 * quantum(part.dataset.variables[part.name]))
    starts = np.isclose(hours, 24 * step, atol=0.02)
    if rises[~starts].sum() >= FEWEST_CHANGES and (is_grib or step < 1.5 * HOUR):
        if falls[starts].any() and falls[~starts].sum() < 0.01 * rises[~starts].sum():
            notes.append(f"'{part.name}' holds running totals since midnight, and is read as the amount of each step")
            earlier = values[before].rechunk(values.chunks)
            known = np.where(before == np.arange(len(before)), np.nan, 0).astype("f4")[:, None, None]
            return da.maximum(da.where(starts[:, None, None], values, values - earlier + known), 0)
        if 4 * len(set(hours[falls > 0])) <= len(set(hours[rises > 0])):
            raise DataError(
                f"{part.file}: '{part.name}' holds running totals that do not start at midnight. Take the differences"
                " between steps first, as with `cdo deltat`."
            )
    is_ambiguous = is_grib and step > 1.5 * HOUR and not bounded_period(part)
    if is_ambiguous and "time: sum" not in str(part.attrs.get("cell_methods")):
        raise DataError(
            f"{part.file}: '{part.name}' has steps of {step_text(step)}, and does not say over how long it accumulates."
            f" For ERA5, which sums over one hour, give {flag} '{{{part.name}: {part.units}/h}}'. For sums over the"
            f" whole step, give '{{{part.name}: {part.units}/({24 * step:.0f} h)}}'."
        )
    return values


def require_same_period(label: str, name: str, period: float, trained: float, flag: str) -> None:
    """Refuse sums whose steps differ from those in training: daily sums of every other day look like two-day sums."""
    if not are_alike(period, trained):
        raise DataError(
            f"{label}: '{name}' has steps of {step_text(period)}, and the model learned from sums over"
            f" {step_text(trained)}. Say what its values are sums over, as in {flag} '{{{name}: mm/day}}'."
        )


def is_by_month(units: str) -> bool:
    return bool(re.search(r"/\s*months?\b|\bmonths?(\^|\*\*)?-1", units))


def _changes(
    values: da.Array, before: np.ndarray, hours: np.ndarray, steps_a_day: int, noise: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each step of a sample of days, in how many cells the value rose, and in how many it fell."""
    rises, falls = np.zeros((2, len(hours)), int)
    rows, columns = (slice(None, None, 1 + side // MOST_CELLS_ACROSS) for side in values.shape[1:])
    members = int((np.arange(len(before)) - before).max())
    for start, (maps,) in spread_spans([values], (steps_a_day + 1) * max(1, members), np.s_[:, rows, columns]):
        steps = start + np.flatnonzero(before[start : start + len(maps)] >= start)
        change = maps[steps - start] - maps[before[steps] - start]
        least = noise + 1e-4 * np.fmax.reduce(np.abs(maps), axis=None)  # GRIB packs each field on its own
        rises[steps], falls[steps] = ((sign * change > least).sum(axis=(1, 2)) for sign in (1, -1))
    return rises, falls
