"""The distance from a patch to the most similar place in other fields. It shows whether a generator copies."""

import numpy as np
from scipy.fft import irfft2, rfft2

_AT_ONCE = 2**22  # distances


def nearest_distances(patches: np.ndarray, fields: np.ndarray) -> np.ndarray:
    """Each patch's least RMS difference from any window of any field. Both are (count, channels, y, x), and finite."""
    (_, channels, rows, columns), size = patches.shape, fields.shape[2:]
    windows = np.s_[..., : size[0] - rows + 1, : size[1] - columns + 1]
    # ‖a − b‖² = ‖a‖² + ‖b‖² − 2 a·b, with the last two for every shift at once.
    modes, box = rfft2(patches, size).conj().transpose(2, 3, 0, 1), rfft2(np.ones((rows, columns)), size).conj()
    least, count = np.full(len(patches), np.inf), max(1, _AT_ONCE // (len(patches) * size[0] * size[1]))
    for some in np.split(fields, range(count, len(fields), count)):
        products = irfft2((modes @ rfft2(some).transpose(2, 3, 1, 0)).transpose(2, 3, 0, 1), size)
        norms = irfft2(rfft2(np.square(some).sum(axis=1)) * box, size)
        least = np.minimum(least, (norms - 2 * products)[windows].min(axis=(1, 2, 3)))
    squares = least + np.square(patches, dtype="f8").sum(axis=(1, 2, 3))
    return np.sqrt(squares.clip(min=0) / (channels * rows * columns))
