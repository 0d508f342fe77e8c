"""A linear filter, by wavenumber, that gives whole maps the goal's power spectrum.

A network learns from patches, so it cannot see long waves, nor errors that come with the geography.
"""

from collections.abc import Callable

import numpy as np
from scipy import fft

from pipeline.metrics.spectra import ring_power, wavenumbers, with_gaps
from pipeline.models.shared.network_inputs import fill_missing

ROUNDS = 3  # scores and fields are not linearly related, so the gains are found by iterating
MAX_GAIN = 2.0


def apply_gains(scores: np.ndarray, gains: np.ndarray, periodic: bool) -> np.ndarray:
    """Filter maps. `gains` has a row of wavenumbers in cycles per cell, and then a row for each variable."""
    height, width = scores.shape[-2:]
    ky = np.arange(height) / (2 * height)
    kx = np.fft.rfftfreq(width) if periodic else np.arange(width) / (2 * width)
    gain = np.array([np.interp(np.hypot(ky[:, None], kx), gains[0], own) for own in gains[1:]], dtype="f4")
    forward, inverse = (fft.rfft, fft.irfft) if periodic else (fft.dct, fft.idct)
    modes = forward(fft.dct(fill_missing(scores), axis=-2))
    return np.where(np.isnan(scores), np.nan, fft.idct(inverse(modes * gain, n=width), axis=-2))


def fit_gains(
    scores: np.ndarray, wanted: np.ndarray, render: Callable[[np.ndarray], np.ndarray], periodic: bool
) -> np.ndarray:
    """Gains such that `render` of the filtered `scores` has the spectrum of the fields `wanted`."""
    side = min(*scores.shape[2:], *wanted.shape[2:])
    gains = np.vstack([np.r_[0, wavenumbers(side)], np.ones((scores.shape[1], len(wavenumbers(side)) + 1))])
    goal, goal_error = _log_spectrum(with_gaps(wanted, np.isnan(scores), 0), side)
    for _ in range(ROUNDS):
        fields = render(apply_gains(scores, gains, periodic))
        found, error = _log_spectrum(with_gaps(fields, np.isnan(wanted), 0), side)
        # The two domains saw different weather, so a gap within one standard error is left alone.
        gap = np.nan_to_num(np.sign(goal - found) * (np.abs(goal - found) - np.hypot(error, goal_error)).clip(min=0))
        gains[1:, 1:] = (gains[1:, 1:] * np.exp(gap / 2)).clip(1 / MAX_GAIN, MAX_GAIN)
    return gains


def _log_spectrum(fields: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The logarithm of the mean power spectrum, and its standard error. Both are NaN where there is no power."""
    by_map = np.stack([ring_power(each[None], side)[0] for each in fields])
    mean = np.where(by_map.any(axis=0), by_map.mean(axis=0), np.nan)
    return np.log(mean), by_map.std(axis=0) / mean / np.sqrt(len(by_map))
