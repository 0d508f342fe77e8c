"""Sums behind the means of fields that are (steps, variables, y, x), in their own units."""

from collections.abc import Sequence

import numpy as np

Sum = tuple[int, tuple[int, ...]]  # the channel of a total, and those of its parts


def area_weights(latitude: np.ndarray | None) -> np.ndarray:
    """Weights that broadcast to fields: cos(latitude) if rows are parallels. Other grids count as equal-area."""
    if latitude is None or not np.allclose(latitude, latitude[..., :1], atol=1e-3):
        return np.ones((1, 1, 1, 1))
    return np.cos(np.radians(latitude[:, None, :, :1], dtype="f8"))


def area_sums(values: np.ndarray, latitude: np.ndarray | None, cells: np.ndarray) -> np.ndarray:
    """(2, variables): the weighted sum over `cells`, and its weight."""
    counted = cells & ~np.isnan(values)
    by_row = [part.sum(axis=3, keepdims=True, dtype="f8") for part in (np.where(counted, values, 0), counted)]
    return (np.stack(by_row) * area_weights(latitude)).sum(axis=(1, 3, 4))


def zero_counts(values: np.ndarray) -> np.ndarray:
    return (values == 0).sum(axis=(0, 2, 3))


def residual_sums(values: np.ndarray, sums: Sequence[Sum]) -> np.ndarray:
    """(2, sums): the squared differences between each total and its parts, and how many there are."""
    residuals = [values[:, total] - values[:, list(parts)].sum(axis=1, dtype="f8") for total, parts in sums]
    return np.array([[np.nansum(r**2) for r in residuals], [np.isfinite(r).sum() for r in residuals]])
