"""Filling without a network, and the last step of any filling."""

import numpy as np

from pipeline.datasets.physics import Physics
from pipeline.datasets.source import ArraySource
from pipeline.models.frames.interpolation import Interpolator
from pipeline.models.frames.neighbours import Neighbours
from pipeline.models.shared.anomalies import Anomalies


def by_baseline(series: ArraySource, wanted: range, name: str, anomalies: Anomalies) -> np.ndarray:
    """The `wanted` frames, with a value in every cell if the others know any."""
    anomalies = anomalies.without_places() if name == "linear" else anomalies
    frames = anomalies.of(series.values, series.timeline)
    made = frames[wanted]
    for frame, neighbours in zip(made, (Neighbours.of(frames, at) for at in wanted), strict=True):
        if not neighbours:
            continue
        for c in range(len(frame)):
            interpolator = Interpolator(neighbours, c)
            frame[c] = (interpolator.advected if name == "flow" else interpolator.still).blend
    return anomalies.values(made, series.timeline.take(np.array(wanted)))


def as_filled(made: np.ndarray, series: ArraySource, wanted: range, physics: Physics, domain: str) -> np.ndarray:
    """Given cells keep their values, and a cell that no frame knows stays missing."""
    given = series.values[wanted]
    filled = np.where(np.isnan(series.values).all(axis=0), np.float32("nan"), np.where(np.isnan(given), made, given))
    return physics.impose(filled.astype("f4"), domain)
