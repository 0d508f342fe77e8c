"""Units, through UDUNITS, after mending the spellings that it refuses or misreads."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import cf_units
import numpy as np

from pipeline.config.quantities import Quantity, quantity_named

Values = TypeVar("Values", bound=Any)  # a NumPy or a dask array

WATER_DENSITY = cf_units.Unit("1000 kg m-3")
MONTH = 365.242198781 / 12  # days, as UDUNITS has it

# UDUNITS takes C for coulomb, F for farad, mb for millibarn, and mm/3h for mm/3 times hours.
_SPELLINGS = (
    (r"(deg(rees?)?[ _.]*|°\s*)?c(elsius|entigrade)?", "degC"),
    (r"(deg(rees?)?[ _.]*|°\s*)?k(elvins?)?", "K"),
    (r"(deg(rees?)?[ _.]*|°\s*)?f(ahrenheit)?", "degF"),
    (r"fraction(al)?|frac|\(?0 ?(-|to|\.\.) ?1\)?|dimensionless|unitless", "1"),
    (r"none|n/?a|unknown|-+|~|\?", ""),
    (r"mb|millibars?|hpa", "hPa"),
    (r"pa", "Pa"),
    (r"gpm|m of water( equivalent)?", "m"),
    (r"mm", "mm"),
    (r"mm ?(/|per) ?(day|dy)", "mm day-1"),
    (r"mm ?/ ?(\d+) ?(h|hr|hrs|hours?)", r"mm/(\1 h)"),
    (r"(mm|cm|m|in|inch|inches) ?(/|per) ?(mo|mon|mth|month)", r"\1/month"),
    (r"mph", "mile/h"),
    (r"w ?/ ?m(\^|\*\*)?2", "W m-2"),
)


@dataclass(frozen=True)
class Conversion:
    scale: float = 1.0
    offset: float = 0.0

    def __call__(self, values: Values) -> Values:
        return values if self == Conversion() else values.astype("f8") * self.scale + self.offset


def spelled(units: object) -> str:
    """`units` as they are if UDUNITS reads them rightly, else mended. Empty if they say nothing."""
    given = str(units or "").strip(" \0[]")
    text = unicodedata.normalize("NFKC", given).replace("−", "-").replace("μ", "u")
    if match := re.fullmatch(r"(?:0[.,]1|1/10|tenths(?: of)?(?: an?)?) *([^\d\s].*)", text, re.IGNORECASE):
        return f"0.1 {spelled(match[1])}"
    for pattern, replacement in _SPELLINGS:
        if match := re.fullmatch(pattern, text, re.IGNORECASE):
            text = match.expand(replacement)
            break
    return given if text != given and is_understood(text) and _parse(text) == _parse(given) else text


@cache
def conversion(given: str, wanted: str, *, as_water: bool = True) -> Conversion | None:
    """The conversion between two units, or None if there is none. A mass of water per area counts as a depth."""
    if given == wanted:
        return Conversion()
    if (factor := unscaled(given)[0] / unscaled(wanted)[0]) != 1:
        plain = conversion(unscaled(given)[1], unscaled(wanted)[1], as_water=as_water)
        return plain and Conversion(plain.scale * factor, plain.offset / unscaled(wanted)[0])
    start, end = _parse(given), _parse(wanted)
    if start is None or end is None:
        return None
    with cf_units.suppress_errors():
        for unit in (start, start / WATER_DENSITY, start * WATER_DENSITY) if as_water else (start,):
            # UDUNITS also converts between reciprocals, such as s and Hz, which is not linear.
            if unit.is_convertible(end) and (unit / end).is_dimensionless():
                zero, far = unit.convert(np.array([0.0, 1e6]), end)
                return Conversion(float(f"{(far - zero) / 1e6:.13g}"), float(f"{zero:.13g}"))
    return None


def unscaled(units: str) -> tuple[float, str]:
    """The factor in units such as `0.1 degC`, and the rest. UDUNITS would take those for tenths of a kelvin."""
    match = re.fullmatch(r"(0\.0?1) +([^\d\s].*)", units)
    return (float(match[1]), match[2]) if match else (1.0, units)


def per_period(units: str, rate: str) -> bool:
    """Whether `units` become those of `rate` when they are divided by a time."""
    plain = unscaled(units)[1]
    return bool(plain and conversion(f"({plain}) day-1", rate))


def is_difference(name: str, attrs: Mapping[Any, Any]) -> bool:
    """Whether a variable is the difference of two values, so that it is the same number in kelvin and in Celsius."""
    if "units_metadata" in attrs:
        return "difference" in str(attrs["units_metadata"])
    words = f"{name} {attrs.get('standard_name')} {attrs.get('long_name')}".lower()
    is_spread = re.search(r"time: (range|standard_deviation)", str(attrs.get("cell_methods")))
    return bool(is_spread or re.search(r"^dtr |anomal|difference|depression|temperature.range|range.of", words))


def known_quantity(name: str, units: str, standard_name: str = "") -> Quantity | None:
    """The quantity of this name or standard name, unless the units show that something else is meant."""
    if standard_name.endswith("_anomaly") or not (quantity := quantity_named(name, standard_name)):
        return None
    fits = conversion(units, quantity.units) or (quantity.accumulates and per_period(units, quantity.units))
    return quantity if fits or not is_understood(units) else None


def is_understood(units: str) -> bool:
    return _parse(units) is not None


def _parse(units: str) -> cf_units.Unit | None:
    try:
        with cf_units.suppress_errors():
            unit = cf_units.Unit(units)
    except ValueError:
        return None
    return None if unit.is_unknown() or unit.is_no_unit() or unit.is_time_reference() else unit
