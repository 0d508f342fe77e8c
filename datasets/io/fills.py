"""Find the numbers that stand for missing values in a file that does not declare them."""

from collections.abc import Iterator

import numpy as np

# From the outside in, since a file may use several.
FILLS: tuple[float, ...] = (1e20, -1e20, 99999, -99999, -32768, 32767, -32767, 9999.9, -9999.9, 9999, -9999)
FILLS += (999.99, -999.99, 999.9, -999.9, 999, -999, -99.99, -99.9, -99)
SMALL_FILLS = (99.9, 99.99, -9.99)  # real values too, so they count only if they repeat
UNPHYSICAL = 1e30  # NetCDF's default fill and those of CDO and GRIB are all beyond this
REPEATS = 3
FAR = 5  # times the range of all other values
FEWEST_LEVELS = 20  # a field with fewer may be one of classes


def undeclared_fills(values: np.ndarray, has_range: bool) -> Iterator[tuple[float, np.ndarray]]:
    """Each number that marks gaps, and its cells. Of a quantity that `has_range`, only customary numbers count."""
    least, most = _ends(values)
    if max(-least, most) >= np.float32(UNPHYSICAL):
        huge = np.isfinite(values) & (np.abs(values) >= np.float32(UNPHYSICAL))
        yield from [(float(values[huge][0]), huge)] if huge.any() else []
        values = np.where(huge, np.nan, values)
    in_range = [fill for fill in (*FILLS, *SMALL_FILLS) if least - 1e-6 * abs(fill) <= fill <= most + 1e-6 * abs(fill)]
    for fill in in_range:
        cells = np.abs(values - fill) <= 1e-6 * abs(fill)
        if cells.sum() >= (REPEATS if fill in SMALL_FILLS else 1) and _is_alone(fill, values[~cells]):
            yield fill, cells
            values = np.where(cells, np.nan, values)
    for end in () if has_range else (0, 1):
        while (value := _ends(values)[end]) and (cells := values == value).sum() >= REPEATS:
            if not _is_far(value, others := np.where(cells, np.nan, values)):
                break
            yield value, cells
            values = others


def _ends(values: np.ndarray) -> tuple[float, float]:
    return float(np.fmin.reduce(values, axis=None)), float(np.fmax.reduce(values, axis=None))


def _is_alone(value: float, others: np.ndarray) -> bool:
    """Whether no other value lies near `value`, as some would if the field really took it."""
    is_constant = np.isnan(others).all() and -99 < value < 9999  # which a real field may be
    return not is_constant and not (np.abs(others - value) < 0.5 * abs(value)).any()


def _is_far(value: float, others: np.ndarray) -> bool:
    least, most = _ends(others)
    is_far = np.isfinite(value) and max(least - value, value - most) > FAR * (most - least)
    return bool(is_far and len(np.unique(others)) > FEWEST_LEVELS)
