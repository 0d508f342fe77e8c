"""Optical flow, by OpenCV's Farnebäck method, and the image operations that go with it. Maps are (y, x)."""

import cv2
import numpy as np

cv2.setNumThreads(1)  # its own pool would ignore --threads

WINDOW = 31  # cells over which the motion is taken to be smooth
BROADEST_SHIFT = 0.3  # of a map's side
SMALLEST_SIDE = 4
FILLING_WIDTHS = 1.5, 4, 12, 36  # cells


def blurred(field: np.ndarray, width: float) -> np.ndarray:
    return cv2.GaussianBlur(field, (0, 0), width, borderType=cv2.BORDER_REPLICATE)


def local_mean(field: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean of the known cells nearby, and how much of the weight they have."""
    weight = blurred(np.isfinite(field).astype("f4"), width)
    return blurred(np.nan_to_num(field), width) / np.maximum(weight, np.float32(1e-3)), weight


def inpainted(field: np.ndarray) -> np.ndarray:
    """Holes are filled smoothly from their rims, so that an edge of the data is not a front."""
    if not (missing := np.isnan(field)).any() or missing.all():
        return np.nan_to_num(field)
    filled = np.full_like(field, field[~missing].mean())
    for width in FILLING_WIDTHS[::-1]:
        nearby, weight = local_mean(field, width)
        filled += (10 * weight).clip(max=1) * (nearby - filled)
    return np.where(missing, filled, field)


def moved(field: np.ndarray, by: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A field advected by (y, x, 2) cells along x and y, and how surely each cell came from within the map."""
    if not by.any():
        return field, np.ones_like(field)
    origins = np.dstack(list(np.indices(field.shape, dtype="f4")[::-1])) - by
    inside = cv2.remap(np.ones_like(field), origins, None, cv2.INTER_LINEAR)
    return cv2.remap(field, origins, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE), inside


def flow(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """What moves the first map onto the second."""
    pair = np.arcsinh(np.stack([first, second]))  # or the heaviest showers would be all that is seen
    if min(first.shape) < SMALLEST_SIDE or not np.ptp(pair):
        return np.zeros((*first.shape, 2), dtype="f4")
    pair = 255 * (pair - pair.min()) / np.ptp(pair)
    return cv2.calcOpticalFlowFarneback(pair[0], pair[1], None, 0.5, 4, WINDOW, 4, 5, 1.1, 0)


def common_shift(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The one motion that fits the whole map best. It finds what has moved too far for `flow`."""
    rows, columns = (int(BROADEST_SHIFT * side) for side in first.shape)
    one, other = (np.arcsinh(each) for each in (first, second))
    one, other = (each - blurred(each, 8) for each in (one, other))
    fit = cv2.matchTemplate(np.pad(other, ((rows, rows), (columns, columns))), one, cv2.TM_CCORR)
    y, x = np.unravel_index(fit.argmax(), fit.shape) if fit.max() > 0 else (rows, columns)
    return np.broadcast_to(np.array([x - columns, y - rows], dtype="f4"), (*first.shape, 2))
