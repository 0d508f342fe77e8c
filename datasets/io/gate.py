"""The gate that every input passes. It settles the units, refuses what is misread, and drops impossible values."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import dask.array as da
import numpy as np
import xarray as xr

from pipeline.config.quantities import FLUXES, KNOWN_UNITS, RAIN_UNITS, quantity_named
from pipeline.datasets.io import amounts
from pipeline.datasets.io.blocks import Blocks, per_numbered_block
from pipeline.datasets.io.mismatch import advice, fitting_units, implausibility, is_mistake, mismatch
from pipeline.datasets.io.naming import same_name
from pipeline.datasets.io.ranges import MOST_IMPOSSIBLE, are_misread, possible_range, within_range
from pipeline.datasets.io.record import fields_of, files_of, origins, times_of
from pipeline.datasets.io.rescaling import rescaling
from pipeline.datasets.io.survey import SampledVariable, area_of, survey
from pipeline.datasets.io.tally import MissingCounts
from pipeline.datasets.io.units import conversion, is_understood
from pipeline.datasets.schema import FileVariable, Schema
from pipeline.errors import ConfigError, DataError, nearest_hint

TRUST = "If the units are right, give --trust-units."
TRAINING = "the model's training data"
FEWEST_JUDGED = 100  # values of one file, before it is refused for them


@dataclass(frozen=True)
class Admitted:
    """A record that has passed the gate."""

    found: dict[str, FileVariable]
    screened: xr.Dataset  # in the units of its files, without impossible values
    record: xr.Dataset  # in working units


def admit_sides(records: Mapping[str, xr.Dataset]) -> tuple[dict[str, Admitted], dict[str, str]]:
    """Check each record against the observations, or else another side. Returns them and their working units."""
    partners = {
        key: next((side for side in ("obs", *records) if side != key and side in records), key) for key in records
    }
    declared = {key: survey(record, area_of(records[partners[key]])) for key, record in records.items()}
    for record in records.values():
        _require_named_variables(record)
    settled: dict[str, dict[str, SampledVariable]] = {key: {} for key in records}
    working = {}
    for name in next(iter(declared.values())):
        is_difference = any(side[name].found.is_difference for side in declared.values())
        given = {key: side[name].having(is_difference=is_difference) for key, side in declared.items()}
        others = {key: given[partners[key]] if partners[key] != key else None for key in records}
        given = {key: _completed(one, others[key]) for key, one in given.items()}
        working[name] = _working_units([given[key] for key in sorted(given, key="obs".__ne__)])
        for key, record in records.items():
            settled[key][name] = _possible(given[key], others[key], record)
        for key, record in records.items():
            if key != "obs" and others[key] and not files_of(record).reading.trust_units:
                _require_alike(settled[key][name], settled[partners[key]][name])
    return {key: _admitted(record, settled[key], working) for key, record in records.items()}, working


def admit_input(record: xr.Dataset, schema: Schema) -> Admitted:
    """Check the input of a model against the model's training data."""
    files = files_of(record)
    domain = files.domain if files.domain in schema.sides else next(iter(schema.sides), files.domain)
    learned = {variable.name: schema.found(domain, variable) for variable in schema.variables}
    settled = {}
    for name, one in survey(record, next(iter(learned.values())).sample.area).items():
        trained, part = learned[name], origins(record, name)[0][0]
        if not (one.values.size or _has_values(record[name].data)):
            raise DataError(f"{one.label}: '{one.found.origin}' is missing everywhere. Check the file.")
        if trained.sample.cells != one.found.sample.cells and domain == files.domain:  # another area, or another grid
            trained = trained.model_copy(update={"sample": trained.sample.model_copy(update={"is_climate": False})})
        other = replace(one, found=trained, values=np.empty(0), is_declared=bool(trained.units), label=TRAINING)
        if not (trained.units or part.name in files.reading.corrected):  # then only the values can be compared
            one = replace(one.in_units(""), is_declared=False)
        one = one.having(is_difference=one.found.is_difference or trained.is_difference)
        one = _completed(replace(one, step=one.step or trained.period).in_units(one.found.units), other)
        if one.found.period and trained.period and domain == files.domain and not amounts.bounded_period(part):
            amounts.require_same_period(one.label, name, one.found.period, trained.period, one.flag)
        _require_convertible(one, schema.variables[schema.names.index(name)].units)
        settled[name] = one = _possible(one, other, record)
        if not files.reading.trust_units and is_mistake(one, other):
            raise _disagreement(one, other)
    return _admitted(record, settled, {variable.name: variable.units for variable in schema.variables})


def why_impossible(one: SampledVariable) -> str | None:
    """Why the values cannot be in their units, if they cannot."""
    return None if within_range(one) else _impossibility(one, None)


def _has_values(values: da.Array) -> bool:
    blocks, edges = Blocks([values]), np.cumsum([0, *values.chunks[0]])
    return any(np.isfinite(blocks.rows(start, stop)[0]).any() for start, stop in pairwise(edges))


def _require_named_variables(record: xr.Dataset) -> None:
    files = files_of(record)
    known = {*fields_of(record), *files.holders, *FLUXES}
    if unknown := [name for name in files.reading.units if not same_name(name, known)]:
        hint = nearest_hint(unknown[0], known)
        raise ConfigError(f"--{files.domain}-units: {files.label} has no variable '{unknown[0]}'. {hint}")


def _completed(one: SampledVariable, other: SampledVariable | None) -> SampledVariable:
    """The variable with units: its own, or the other side's, or the usual ones. A direction is refused."""
    words = f"{one.name} {one.attrs.get('long_name')}".lower()
    is_angle = conversion(one.found.units, "degree") and re.match("deg|rad|°", one.found.units) and "dir" in words
    if is_angle or (one.quantity and one.quantity.kind == "direction"):
        raise DataError(
            f"{one.label}: '{one.found.origin}' is a direction, in which 359 degrees lie beside 0, so it has no"
            " quantiles. Adjust the eastward and northward components in its place, and leave it out of --variables."
        )
    return one.in_units(one.found.units or (other.found.units if other else "") or KNOWN_UNITS.get(one.name, ""))


def _working_units(sides: list[SampledVariable]) -> str:
    """The units that all sides are converted to. Those of the first side are preferred."""
    first = sides[0]
    quantity = quantity_named(first.name, first.found.standard_name)
    choices = [first.found.units, *(one.found.units for one in sides if not one.found.period)]
    if quantity and quantity.accumulates:
        rates = RAIN_UNITS if quantity.kind == "precipitation" else [quantity.units] * bool(first.found.period)
        choices = [*rates, *choices]
    choices = [KNOWN_UNITS[first.name]] if first.name in KNOWN_UNITS else choices
    for units in choices:
        if all(rescaling(one.found, FileVariable(origin="", units=units)) for one in sides):
            return units
    # The side at fault is the one that does not fit the quantity.
    for units in (*([quantity.units] if quantity else []), choices[0]):
        for one in sides:
            _require_convertible(one, units)
    return choices[0]


def _require_convertible(one: SampledVariable, working: str) -> None:
    found = one.found
    if not working or rescaling(found, FileVariable(origin="", units=working)):
        return
    cause = "cannot be converted to" if is_understood(found.units) else "is not a known unit, and differs from"
    fix = f"Check that it is the right variable. If the file is wrong, give {one.flag} '{{{one.name}: ...}}'."
    if not one.step and amounts.is_amount(one.name, found.units, one.attrs):
        fix = f"It has no time step to divide by, so give one, as in {one.flag} '{{{one.name}: {found.units}/day}}'."
    raise DataError(
        f"{one.label}: '{found.origin}' is in '{found.units}', which {cause} '{working}': the units are incompatible."
        f" {fix}"
    )


def _possible(one: SampledVariable, other: SampledVariable | None, record: xr.Dataset) -> SampledVariable:
    """The variable described by its possible values alone. It is refused if its values cannot be in its units."""
    files = files_of(record)
    if not (sound := within_range(one)):
        if files.reading.trust_units:
            return replace(one, is_unchecked=True)
        raise DataError(f"{one.label}: {_impossibility(one, other if other and other.found.units else None)} {TRUST}")
    if one.found.units and not one.is_declared:
        files.notes.append(f"'{one.found.origin}' has no units; its values ({sound}) fit '{one.found.units}'")
    return sound


def _impossibility(one: SampledVariable, other: SampledVariable | None) -> str:
    """The message for values that cannot be in their units, with the likely fix."""
    levels, counts = np.unique(one.values, return_counts=True)
    mark, (low, high) = levels[counts.argmax()], possible_range(one) or (-np.inf, np.inf)
    if 2 * counts.max() > counts.sum() and not low <= mark <= high and len(levels) > 1:
        fix = f"If {mark:g} marks a gap, give --missing-values={mark:g}."
        return f"most values of '{one.found.origin}' are impossible. {fix}"
    lacks = "" if one.is_declared else " has no units, and"
    fix = advice(one, other if other and fitting_units(one, other) else None)
    return (
        f"'{one.found.origin}'{lacks} has values ({one.having(units='')}) that cannot be in '{one.found.units}'. {fix}"
    )


def _require_alike(one: SampledVariable, other: SampledVariable) -> None:
    if not is_mistake(one, other):
        return
    pairs = (one, other), (other, one)
    suspect, sound = max(
        pairs, key=lambda pair: (not pair[0].is_declared, bool(fitting_units(*pair)), implausibility(pair[0]))
    )
    raise _disagreement(suspect, sound, f" If the other side is at fault, give {sound.flag}.")


def _disagreement(suspect: SampledVariable, sound: SampledVariable, more: str = "") -> DataError:
    lacks = "" if suspect.is_declared else " has no units, and"
    shown = suspect if suspect.is_declared else suspect.having(units="")
    return DataError(
        f"{suspect.label}: '{suspect.found.origin}'{lacks} has values ({shown}) that differ from those of {sound.label}"
        f" ({sound}) by {mismatch(suspect, sound)[1]}, which no bias explains. {advice(suspect, sound)}{more} {TRUST}"
    )


def _admitted(record: xr.Dataset, settled: Mapping[str, SampledVariable], working: Mapping[str, str]) -> Admitted:
    screened, converted = {}, {}
    for name, variable in fields_of(record).items():
        one, values = settled[name], variable.data
        # Without units on either side, the range is that of the units which the values suggest.
        presumed = one if one.found.units else next(iter(fitting_units(one, None)), one)
        if not one.is_unchecked and (limits := possible_range(presumed)):
            parts, holders, _ = origins(record, name)
            files = np.split(np.array([part.file for part in parts], object)[holders], np.cumsum(values.chunks[0]))
            without_sample = replace(presumed, values=np.empty(0), attrs={})
            screen = partial(_screened, without_sample, limits, [own[0] for own in files[:-1]], files_of(record).tally)
            values = per_numbered_block(screen, values)
        convert = rescaling(one.found, FileVariable(origin=name, units=working[name]))
        screened[name] = variable.copy(False, values)
        converted[name] = variable.copy(False, convert(values, times_of(record)) if convert else values)
    return Admitted(
        {name: one.found for name, one in settled.items()}, record.assign(screened), record.assign(converted)
    )


def _screened(
    one: SampledVariable,
    limits: tuple[float, float],
    files: list[str],
    tally: MissingCounts,
    values: np.ndarray,
    block: int,
) -> np.ndarray:
    """One block of values, with NaN in place of the impossible ones."""
    (low, high), least = limits, np.fmin.reduce(values, axis=None)
    if least < low or np.fmax.reduce(values, axis=None) > high:
        outside, finite = (values < low) | (values > high), values[np.isfinite(values)].astype("f8")
        # One file among many may be in other units.
        if len(finite) >= FEWEST_JUDGED and are_misread(values[outside], len(finite), MOST_IMPOSSIBLE):
            raise DataError(f"{files[block]}: {_impossibility(replace(one, values=finite).summarised(finite), None)}")
        what = f"outside the possible {max(low, 0) if _is_rain(one) else low:.4g} to {high:.4g} {one.found.units}"
        tally.add(files[block], one.found.origin, what, block, int(outside.sum()))
        values = np.where(outside, np.nan, values)
    return np.maximum(values, 0) if least < 0 and _is_rain(one) else values


def _is_rain(one: SampledVariable) -> bool:
    return bool(one.quantity and one.quantity.kind == "precipitation")
