"""Radial power spectra, which measure texture."""

from typing import Any

import numpy as np
from scipy.fft import rfft2

from pipeline.metrics.distances import ratio

_NO_POWER = 1e-20  # keeps the logarithm of a constant field finite


def wavenumbers(side: int) -> np.ndarray:
    """The rings of a grid whose shorter side is `side`, in cycles per cell. Under four cells there are none."""
    return np.arange(1, side // 2) / side


def ring_power(fields: np.ndarray, side: int, device: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """Each variable's power by ring, summed over its maps, and how many maps have any value.

    The power is a density, so grids of different sizes compare if they are given the same `side`.
    """
    _, variables, height, width = fields.shape
    present = (~np.isnan(fields)).sum(axis=(2, 3), keepdims=True)
    maps = (present > 0).sum(axis=0).ravel()
    if not len(wavenumbers(side)):
        return np.zeros((variables, 0)), maps
    mean = ratio(np.nansum(fields, axis=(2, 3), keepdims=True, dtype="f8"), present)
    window = np.outer(np.hanning(height), np.hanning(width))
    anomaly = fields - mean
    anomaly[np.isnan(anomaly)] = 0
    power = _summed_power(anomaly * window, device) / (window**2).sum()
    ring = np.rint(np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)) * side).astype(int).ravel()
    by_ring = np.stack([np.bincount(ring, plane.ravel()) for plane in power]) / np.maximum(np.bincount(ring), 1)
    return by_ring[:, 1 : side // 2], maps


def _summed_power(fields: np.ndarray, device: Any) -> np.ndarray:
    if device is None:
        return (np.abs(rfft2(fields)) ** 2).sum(axis=0)
    import torch

    return torch.fft.rfft2(torch.from_numpy(fields).to(device)).abs().square().sum(dim=0).cpu().numpy()


def with_gaps(fields: np.ndarray, gaps: np.ndarray, start: int) -> np.ndarray:
    """`fields` with the masks of another series, repeated as needed in time and space.

    The edge of a gap looks like texture. Two series compare fairly only if each has the other's gaps too.
    """
    if not gaps.any():
        return fields
    steps, _, height, width = fields.shape
    for axis, wanted in ((0, start + np.arange(steps)), (2, np.arange(height)), (3, np.arange(width))):
        gaps = gaps.take(wanted, axis=axis, mode="wrap")
    return np.where(gaps, np.nan, fields)


def spectral_distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each variable, the mean absolute log ratio of two spectra."""
    log_ratio = np.log(first + _NO_POWER) - np.log(second + _NO_POWER)
    return ratio(np.abs(log_ratio).sum(axis=1), log_ratio.shape[1])
