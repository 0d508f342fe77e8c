"""How close fields are to the very fields that they stand for. Arrays end in (variables, y, x), and NaN is missing."""

import numpy as np
from scipy.fft import irfft2, rfft2
from scipy.ndimage import uniform_filter
from scipy.special import entr

from pipeline.metrics.distances import ratio

SSIM_WINDOW = 7
_AT_ONCE = 2**22  # distances


def squared_errors(made: np.ndarray, real: np.ndarray) -> np.ndarray:
    """(2, ..., variables): their sum over each map, and their number."""
    squares = np.square(made - real, dtype="f8")
    return np.stack([np.nansum(squares, axis=(-2, -1)), np.isfinite(squares).sum(axis=(-2, -1))])


def peak_signal_to_noise(mean_square: np.ndarray, span: np.ndarray) -> np.ndarray:
    """PSNR in decibels, for values that range over `span`."""
    return 10 * np.log10(ratio(span**2, mean_square))


def structural_similarity(made: np.ndarray, real: np.ndarray, low: np.ndarray, span: np.ndarray) -> np.ndarray:
    """Each variable's SSIM (Wang et al., 2004), over the windows that are complete. Values range from `low`."""
    x, y = ((each.astype("f8") - low[:, None, None]) / span[:, None, None] for each in (made, real))
    valid, cells = ~np.isnan(x + y), SSIM_WINDOW**2
    x, y = np.where(valid, x, 0), np.where(valid, y, 0)
    share, mx, my, xx, yy, xy = (
        uniform_filter(each, SSIM_WINDOW, mode="constant", axes=(-2, -1))
        for each in (1.0 * valid, x, y, x * x, y * y, x * y)
    )
    spread, together = (cells / (cells - 1) * each for each in (xx - mx**2 + yy - my**2, xy - mx * my))
    similarity = (2 * mx * my + 0.01**2) * (2 * together + 0.03**2) / (mx**2 + my**2 + 0.01**2) / (spread + 0.03**2)
    complete, others = share > 1 - 1e-6, tuple(axis for axis in range(x.ndim) if axis != x.ndim - 3)
    return ratio((similarity * complete).sum(axis=others), complete.sum(axis=others))


def codebook_scores(counts: np.ndarray) -> dict[str, float]:
    """The share of the codes that are in use, and the number of equally used codes that would say as much."""
    return {"code_usage": float(np.mean(counts > 0)), "perplexity": float(np.exp(entr(counts / counts.sum()).sum()))}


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
