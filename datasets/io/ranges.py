"""The values that a variable can physically take, in the units of its files."""

import numpy as np

from pipeline.datasets.io.rescaling import rescaling
from pipeline.datasets.io.survey import SampledVariable
from pipeline.datasets.schema import FileVariable

MOST_IMPOSSIBLE = 0.5  # the share of the values
MOST_VARIED = 0.1  # the share of impossible ones that are not among the few numbers that may mark gaps
MOST_FILL_VALUES = 5
NEGATIVE_RAIN = 0.5  # mm in a step: precipitation that is less far below zero comes of interpolation or rounding
MINUTE = 1 / 1440


def possible_range(one: SampledVariable) -> tuple[float, float] | None:
    """The least and greatest possible value in the variable's units. None if the quantity or the units are unknown."""
    if not (quantity := one.quantity):
        return None
    low, high = quantity.possible
    found = one.found
    if quantity.kind == "precipitation":
        step = one.step or MINUTE
        # Half as much again as the envelope of the world's records, 422 mm times hours ** 0.475 (Jennings 1950).
        low, high = -NEGATIVE_RAIN / min(one.step or 1, 1), 1.5 * 422 * (24 * step) ** 0.475 / step
        if not rescaling(found, FileVariable(origin="", units=quantity.units)):  # an amount, over an unknown time
            found, high = found.model_copy(update={"period": 1.0}), np.inf
    if not (convert := rescaling(FileVariable(origin="", units=quantity.units), found)):
        return None
    low, high = convert(np.array([low, high])).tolist()
    # Whatever the units of precipitation, -1 marks a gap.
    return max(low, -NEGATIVE_RAIN) if quantity.kind == "precipitation" else low, high


def are_misread(impossible: np.ndarray, count: int, share: float = MOST_VARIED) -> bool:
    """Whether the `impossible` values among `count` are too many and too varied to be faults or marks of gaps."""
    repeats = np.sort(np.unique(impossible, return_counts=True)[1])
    return bool(repeats[:-MOST_FILL_VALUES].sum() > share * count)


def within_range(one: SampledVariable) -> SampledVariable | None:
    """The variable described by its possible values alone. None if its values cannot be in its units."""
    low, high = possible_range(one) or (-np.inf, np.inf)
    outside = (one.values < low) | (one.values > high)
    if outside.sum() > MOST_IMPOSSIBLE * outside.size or are_misread(one.values[outside], outside.size):
        return None
    one, quantity = one.summarised(one.values[~outside]), one.quantity
    found = one.found
    # A short record may be of a dry spell, a clear sky or a night.
    is_representative = found.sample.is_climate or not (one.is_declared or (quantity and quantity.accumulates))
    if quantity and is_representative and found.typical and found.sample.peak:
        convert = rescaling(found, FileVariable(origin="", units=quantity.units))
        top = found.typical[2] if quantity.kind == "temperature" else found.sample.peak
        if convert and not quantity.usual[0] <= convert(np.array(top)) <= quantity.usual[1]:
            return None
    return one
