"""Find the numbers that stand for missing values in a file that does not declare them."""

from collections.abc import Iterator

import numpy as np

NEGATIVE_FILLS = (-99.0, -99.9, -99.99, -999.0, -999.9, -999.99, -9999.0, -9999.9, -32767.0, -32768.0, -99999.0, -1e20)
POSITIVE_FILLS = (999.0, 999.9, 999.99, 9999.0, 9999.9, 32767.0, 99999.0, 1e20)
SMALL_FILLS = (99.9, 99.99, -9.99)  # real values too, so they count only if they repeat
UNPHYSICAL = 1e30  # NetCDF's default fill and those of CDO and GRIB are all beyond this
REPEATS = 3
FAR = 5  # times the range of all other values
FEWEST_LEVELS = 20  # a field with fewer may be one of classes


def undeclared_fills(values: np.ndarray, has_range: bool) -> Iterator[tuple[float, np.ndarray]]:
    """Each such number, and where it stands. A quantity that `has_range` loses only the customary ones."""
    least, most = _ends(values)
    if max(-least, most) >= np.float32(UNPHYSICAL):
        huge = np.isfinite(values) & (np.abs(values) >= np.float32(UNPHYSICAL))
        yield from [(float(values[huge][0]), huge)] if huge.any() else []
        values = np.where(huge, np.nan, values)
    # From the outside in, since a file may use several. A field that really takes a value takes others near it too.
    for fills, end in ((NEGATIVE_FILLS, np.fmin), (POSITIVE_FILLS, np.fmax)):
        while np.isfinite(value := float(end.reduce(values, axis=None))) and value:
            is_customary, is_small = (np.isclose(value, each, 1e-6, 0).any() for each in (fills, SMALL_FILLS))
            if has_range and not (is_customary or is_small):
                break
            cells = values == value
            if not (is_customary or cells.sum() >= REPEATS):
                break
            others = np.where(cells, np.nan, values)
            if not (_is_alone(value, others) if is_customary or is_small else _is_far(value, others)):
                break
            yield value, cells
            values = others


def _ends(values: np.ndarray) -> tuple[float, float]:
    return float(np.fmin.reduce(values, axis=None)), float(np.fmax.reduce(values, axis=None))


def _is_alone(value: float, others: np.ndarray) -> bool:
    is_constant = np.isnan(others).all() and -99 < value < 9999  # which a real field may be
    return not is_constant and not (np.abs(others - value) < 0.5 * abs(value)).any()


def _is_far(value: float, others: np.ndarray) -> bool:
    least, most = _ends(others)
    is_far = max(least - value, value - most) > FAR * (most - least)
    return is_far and len(np.unique(others)) > FEWEST_LEVELS
