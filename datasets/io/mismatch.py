"""Tell a bias from a mistake in the units, and name the likely mistake."""

from math import inf, log

from pipeline.config.quantities import Quantity
from pipeline.datasets.io.ranges import within_range
from pipeline.datasets.io.rescaling import rescaling
from pipeline.datasets.io.survey import SampledVariable
from pipeline.datasets.io.units import conversion
from pipeline.datasets.schema import FileVariable

# The largest differences that pass for a bias. A short record differs from a climate by its season and weather too.
KELVINS, KELVINS_IF_SHORT, SPREADS = 25, 60, 5
FACTOR_IF_UNDECLARED, FACTOR_IF_SHORT, FACTOR_IF_DRY_SPELL = 4, 20, 300
DRY_SPELL = 20  # steps; fewer may be smaller by any factor
DESERT, FACTOR_IN_A_DESERT = 0.5, 100  # mm a day on the wetter side
FITS = 0.55  # the mismatch that is left by units that explain one

# By the units of a quantity: those that its files may really be in, and what a person calls them.
CUSTOMARY_UNITS = {
    "K": {
        "K": "kelvin",
        "degC": "degrees Celsius",
        "degF": "degrees Fahrenheit",
        "0.1 degC": "tenths of a degree Celsius",
    },
    "m s-1": {"m/s": "metres a second", "0.1 m/s": "tenths of a metre a second", "km/h": "km/h", "knots": "knots"},
    "mm day-1": {
        "mm/day": "millimetres a day",
        "0.1 mm/day": "tenths of a millimetre a day",
        "mm/h": "an hourly mean in millimetres",
        "mm/month": "a month's total in millimetres",
        "inch/day": "inches a day",
        "kg m-2 s-1": "a mass flux",
        "m s-1": "metres a second",
        "m/day": "metres a day",
        "m/h": "an hourly mean in metres",
    },
    "W m-2": {
        "W m-2": "watts",
        "J m-2 h-1": "an hourly mean in joules",
        "J m-2 day-1": "a daily sum in joules",
        "MJ m-2 day-1": "a daily sum in megajoules",
    },
    "1": {"1": "a fraction", "percent": "per cent", "g/kg": "grams per kilogram"},
    "hPa": {"Pa": "pascals", "hPa": "hectopascals", "0.1 hPa": "tenths of a hectopascal"},
    "g m-2": {"kg m-2": "kilograms per square metre", "g m-2": "grams per square metre"},
    "m": {"m": "metres", "cm": "centimetres", "mm": "millimetres", "um": "micrometres"},
}
_CALLED = {units: words for group in CUSTOMARY_UNITS.values() for units, words in group.items()}


def mismatch(one: SampledVariable, other: SampledVariable) -> tuple[float, str]:
    """How far apart two sides are, where 1 is the most that a bias explains, and that difference in words."""
    ours, theirs = one.found, other.found
    convert = rescaling(ours, theirs)
    if not (ours.typical and theirs.typical):
        return 0.0, ""
    scale, offset = (convert.conversion.scale, convert.conversion.offset) if convert else (1.0, 0.0)
    medians = ours.typical[1] * scale + offset, theirs.typical[1]
    spreads = (ours.typical[2] - ours.typical[0]) * scale, theirs.typical[2] - theirs.typical[0]
    are_climates = ours.sample.is_climate and theirs.sample.is_climate and ours.sample.months == theirs.sample.months
    apart = abs(medians[0] - medians[1])
    if not theirs.is_difference and (to_kelvin := conversion(theirs.units, "K")):
        apart, ratio = apart * to_kelvin.scale, max(spreads) / (min(spreads) or inf)
        by_offset = apart / (KELVINS if are_climates else KELVINS_IF_SHORT), f"an offset of {apart:.0f} K"
        by_spread = log(ratio or 1, SPREADS) * are_climates, f"a factor of {ratio:.2g} in their spread"
        return max(by_offset, by_spread)
    if not theirs.units and 150 < max(medians) < 400 and max(spreads) < 150 < apart:  # kelvin against degrees
        return apart / 150, f"an offset of {apart:.0f}"
    # A wrong unit scales the mean and the extremes alike, whereas a model that drizzles is wrong mainly in its mean.
    small, large = sorted(((_sizes(ours, scale), ours), (_sizes(theirs, 1), theirs)), key=lambda pair: pair[0])
    if not min(small[0]):
        return 0.0, ""
    factor = max(1, min(big / little for big, little in zip(large[0], small[0], strict=True)))
    most = _largest_factor(one.quantity, small[1], are_climates, one.is_declared and other.is_declared)
    return log(factor, max(most, FACTOR_IN_A_DESERT * _is_arid(one.quantity, large[1]))), f"a factor of {factor:,.0f}"


def _is_arid(quantity: Quantity | None, wetter: FileVariable) -> bool:
    """Whether even the wetter side is a desert, where a model may give mere traces for the few real storms."""
    is_rain = quantity and quantity.kind == "precipitation" and wetter.sample.is_climate
    convert = rescaling(wetter, FileVariable(origin="", units="mm day-1"))
    return bool(is_rain and convert and wetter.sample.size * convert.conversion.scale < DESERT)


def _sizes(found: FileVariable, scale: float) -> tuple[float, float]:
    """The mean and the peak magnitude. The 99th percentile stands in where a stored model lacks them."""
    top = max(map(abs, found.typical or [0]))
    return (found.sample.size or top) * scale, (found.sample.peak or top) * scale


def _largest_factor(quantity: Quantity | None, smaller: FileVariable, are_climates: bool, is_declared: bool) -> float:
    if are_climates:
        most = quantity.largest_bias if quantity else FACTOR_IF_SHORT
        return most if is_declared else FACTOR_IF_UNDECLARED if most < FACTOR_IF_SHORT else most
    if (smaller.sample.is_climate and len(smaller.sample.months) == 12) or not is_declared:
        return FACTOR_IF_SHORT
    return FACTOR_IF_DRY_SPELL if smaller.sample.steps >= DRY_SPELL else inf


def is_mistake(one: SampledVariable, other: SampledVariable) -> bool:
    """Whether the two differ by more than a bias. Near the limit, it counts whether other units would explain it."""
    if (apart := mismatch(one, other)[0]) <= 0.5:
        return False
    left = [mismatch(each, b)[0] for a, b in ((one, other), (other, one)) for each in fitting_units(a, b)[:1]]
    if _is_fraction(one):  # a model may have next to no cloud
        return apart > 1 and bool(left)
    return apart > 1 or bool(one.quantity and one.quantity.kind == "temperature" and min(left, default=1) < 0.2)


def _is_fraction(one: SampledVariable) -> bool:
    return bool(one.quantity and one.quantity.kind == "fraction")


def fitting_units(one: SampledVariable, other: SampledVariable | None) -> list[SampledVariable]:
    """The variable in each of the customary units that fit its values, from the best on."""
    quantity = one.quantity
    kind = quantity.units if quantity else other.found.units if other else ""
    alike = (group for units, group in CUSTOMARY_UNITS.items() if conversion(units, kind, as_water=False))
    choices = [each for each in CUSTOMARY_UNITS.get(kind) or next(alike, ()) if each != "g/kg" or not _is_fraction(one)]
    relabelled = map(one.in_units, choices)
    possible = [each for each in map(within_range, relabelled) if each and each.found.typical]
    if not other:
        return sorted(possible, key=implausibility)
    ranked = sorted(((mismatch(each, other)[0], index) for index, each in enumerate(possible)))
    return [possible[index] for apart, index in ranked if apart < min(FITS, ranked[0][0] + 0.15)]


def implausibility(one: SampledVariable) -> float:
    """How far the values are from those of an everyday climate. Of two sides that disagree, the odder is suspected."""
    quantity, found = one.quantity, one.found
    convert = quantity and rescaling(found, FileVariable(origin="", units=quantity.units))
    if not (quantity and convert and found.typical and found.sample.peak):
        return 0.0
    if quantity.kind == "temperature":
        return abs(found.typical[1] * convert.conversion.scale + convert.conversion.offset - 285)
    low, high = quantity.usual
    return abs(log(found.sample.peak * convert.conversion.scale / (max(low, high / 1e5) * high) ** 0.5))


def advice(one: SampledVariable, other: SampledVariable | None) -> str:
    """The likely cause, and the flag that mends it."""
    fitting = [each.found.units for each in fitting_units(one, other) if each.found.units != one.found.units][:3]
    if not fitting:
        return f"Check that it is the right variable, and state its units, as in {one.flag} '{{{one.name}: ...}}'."
    others = "".join(f", or '{units}' for {_CALLED[units]}" for units in fitting[1:])
    return f"They look like {_CALLED[fitting[0]]}: give {one.flag} '{{{one.name}: {fitting[0]}}}'{others}."
