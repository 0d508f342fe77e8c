"""Correlations in time, pooled over places: of a field with its adjustment, and with its own next step."""

import numpy as np

from pipeline.metrics.distances import ratio

WEATHER_CELLS = 8  # what is coarser than this many cells is weather, and what is finer is texture
_LAG_CELLS = 64 * 64  # larger grids are thinned, because sums are kept for each cell and block of time
_NO_VARIANCE = 1e-12  # of fields in [0, 1]


def moments(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sums over the steps of finite (steps, variables, places) arrays: 1, x and y by place; xx, yy and xy in all."""
    wx, wy = np.multiply(weight, x, dtype="f8"), np.multiply(weight, y, dtype="f8")
    by_place = np.stack([part.sum(axis=0, dtype="f8") for part in (weight, wx, wy)])
    return by_place, np.stack([np.einsum("svp,svp->v", a, b) for a, b in ((wx, x), (wy, y), (wx, y))])


def correlation(by_place: np.ndarray, products: np.ndarray) -> np.ndarray:
    """Each variable's correlation of x and y, less each place's means. NaN if x is constant; 0 if only y is."""
    weight, x, y = by_place
    xx, yy, xy = products - [np.nansum(ratio(a * b, weight), axis=1) for a, b in ((x, x), (y, y), (x, y))]
    least = _NO_VARIANCE * weight.sum(axis=1)
    value = np.clip(ratio(xy, np.sqrt(np.abs(xx * yy))), -1, 1)
    return np.where(xx > least, np.where(yy > least, value, 0), np.nan)


def weather_moments(original: np.ndarray, adjusted: np.ndarray, one_map: bool) -> tuple[np.ndarray, np.ndarray]:
    """The moments of block means. A series of one map has no time mean, so its blocks are compared across space."""
    height, width = (min(WEATHER_CELLS, max(1, n // 4) if one_map else n) for n in original.shape[2:])
    present = ~np.isnan(original)
    count = _block_sums(present, height, width)
    x, y = (_block_sums(np.where(present, f, 0), height, width) / np.maximum(count, 1) for f in (original, adjusted))
    weight = (count / (height * width)) ** 2
    return moments(x.T, y.T, weight.T) if one_map else moments(x, y, weight)


def lag_moments(earlier: np.ndarray, later: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The moments of `thinned` maps and those one step later."""
    present = ~np.isnan(earlier + later)
    return moments(np.where(present, earlier, 0), np.where(present, later, 0), present)


def thinned(fields: np.ndarray) -> np.ndarray:
    """(steps, variables, places): evenly spaced cells."""
    stride = int(np.ceil(np.sqrt(fields[0, 0].size / _LAG_CELLS)))
    return fields[:, :, ::stride, ::stride].reshape(*fields.shape[:2], -1)


def _block_sums(fields: np.ndarray, height: int, width: int) -> np.ndarray:
    steps, variables, rows, columns = *fields.shape[:2], fields.shape[2] // height, fields.shape[3] // width
    blocks = fields[:, :, : rows * height, : columns * width].reshape(steps, variables, rows, height, columns, width)
    return blocks.sum(axis=3, dtype="f8").sum(axis=4).reshape(steps, variables, -1)
