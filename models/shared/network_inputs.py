"""What a convolutional network needs besides scores: no holes, and optionally the place and the season."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import distance_transform_edt, uniform_filter

from pipeline.datasets.source import Fields
from pipeline.errors import DataError

CHANNELS_PER_CONDITION = 2
SMOOTHING_ROUNDS = 2


def fill_missing(values: np.ndarray) -> np.ndarray:
    """Give each missing cell of each map its nearest valid neighbour's value, so that a coast is not a front."""
    missing = np.isnan(values).reshape(-1, *values.shape[-2:])
    filled = values.reshape(missing.shape).copy()
    known_mask, holes, donors = None, None, None
    for mask, field in zip(missing, filled, strict=True):
        if mask.all():
            field[:] = 0
        elif mask.any():
            if known_mask is None or not np.array_equal(mask, known_mask):
                nearest = distance_transform_edt(mask, return_distances=False, return_indices=True)
                known_mask, holes, donors = mask, np.nonzero(mask), tuple(nearest[:, mask])
            field[holes] = field[donors]
    return filled.reshape(values.shape)


def smoothly_filled(values: np.ndarray) -> np.ndarray:
    """Fill missing cells as `fill_missing` does, but without its stripes, which a spectrum would show."""
    filled, missing = fill_missing(values), np.isnan(values)
    for _ in range(SMOOTHING_ROUNDS * missing.any()):
        np.copyto(filled, uniform_filter(filled, 3, mode="nearest", axes=(-2, -1)), where=missing)
    return filled


def condition_channels(fields: Fields, conditions: Sequence[str]) -> np.ndarray:
    """The conditions as (steps, CHANNELS_PER_CONDITION for each, y, x), of about unit variance."""
    steps, _, height, width = fields.values.shape
    channels = np.empty((steps, len(conditions), CHANNELS_PER_CONDITION, height, width), dtype="f4")
    for i, condition in enumerate(conditions):
        angle = _angle(fields, condition)
        channels[:, i, 0], channels[:, i, 1] = np.sin(angle), np.cos(angle)
    return channels.reshape(steps, len(conditions) * CHANNELS_PER_CONDITION, height, width) * np.float32(2**0.5)


def _angle(fields: Fields, condition: str) -> np.ndarray:
    if condition == "latitude" and fields.latitude is not None:
        return np.radians(2 * fill_missing(fields.latitude))  # a full turn from pole to pole
    if condition == "season" and not np.isnan(fields.season).any():
        return 2 * np.pi * fields.season[:, None, None]
    coordinate = "latitude coordinate" if condition == "latitude" else "dates that can be decoded"
    raise DataError(
        f"The model takes {condition} as an input, and the data have no {coordinate}. "
        f"Add that to the files, or train without {condition} in --conditions."
    )
