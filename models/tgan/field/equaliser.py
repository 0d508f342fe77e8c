"""A gain for each spatial scale of the normal scores, with which the fields that come of them get the real spectrum."""

from collections.abc import Callable

import numpy as np
from scipy.fft import dctn, idctn

from pipeline.models.shared.network_inputs import smoothly_filled

BANDS, ROUNDS = 12, 3
MOST_GAIN = 2.0  # it is to trim the generator's spectrum, not to make one


def equalised(scores: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Of (frames, variables, y, x). The `gains` are those of the cosine modes, (variables, y, x)."""
    return np.asarray(idctn(gains * dctn(scores, axes=(2, 3)), axes=(2, 3)))


def fit_gains(rendered: Callable[[np.ndarray], np.ndarray], real: np.ndarray) -> np.ndarray:
    """`rendered` gives the frames that come of some gains. That is not linear, so they are found in rounds."""
    weights, wanted = _band_weights(*real.shape[2:]), _power(real)
    gains = np.ones(real.shape[1:], dtype="f4")
    for _ in range(ROUNDS):
        made = rendered(gains)
        # Filled holes have little fine structure, so both sides get the same ones.
        found = _power(np.where(np.isnan(real[np.arange(len(made)) % len(real)]), np.nan, made))
        ours, theirs = (np.einsum("vyx,byx->vb", each, weights) + 1e-12 for each in (found, wanted))
        lacking = np.log(theirs / ours) - np.log(theirs.sum(1) / ours.sum(1))[:, None]
        gains = (gains * np.exp(np.einsum("vb,byx->vyx", lacking / 2, weights))).clip(1 / MOST_GAIN, MOST_GAIN)
    return gains.astype("f4")


def _power(frames: np.ndarray) -> np.ndarray:
    return np.asarray(np.square(dctn(smoothly_filled(frames), axes=(2, 3), norm="ortho")).mean(axis=0))


def _band_weights(rows: int, columns: int) -> np.ndarray:
    """(BANDS, y, x): overlapping rings, which sum to 1 and are narrowest among the long waves."""
    wavenumber = np.hypot(*np.meshgrid(np.arange(columns) / columns, np.arange(rows) / rows))
    return np.stack([np.interp(np.sqrt(wavenumber), np.linspace(0, 1, BANDS), band) for band in np.eye(BANDS)])
