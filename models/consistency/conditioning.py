"""What a network by place is told about each cell: where it lies, its climate, and the season and hour."""

import numpy as np

from pipeline.datasets.source import Timeline
from pipeline.models.shared.climate import DomainClimate
from pipeline.models.shared.network_inputs import fill_missing

WAVES = 1, 2, 4  # half waves across the map


def conditioning_channels(variables: int) -> int:
    return 2 * variables + 1 + 2 * len(WAVES) + 4


def static_maps(climate: DomainClimate) -> np.ndarray:
    """Maps of each cell's position and climate, as (maps, y, x), each with a spread near 1."""
    tables = [
        np.where(known, table.mean(axis=(0, 1)), np.nan)
        for each, known in zip(climate.distributions, climate.known, strict=True)
        for table in (each.mean, each.deviation)
    ]
    standard = np.array([(each - np.nanmean(each)) / (np.nanstd(each) + 1e-20) for each in tables], dtype="f4")
    land = climate.known.any(axis=0)
    shares = (np.indices(land.shape) + 0.5) / np.array(land.shape)[:, None, None]
    waves = np.concatenate([np.cos(np.pi * count * shares) for count in WAVES])
    return np.concatenate([fill_missing(standard[None])[0], [2.0 * land - 1], waves], dtype="f4")


def conditioning_maps(static: np.ndarray, times: Timeline) -> np.ndarray:
    """The static maps with the season and the hour of each step, as (steps, maps, y, x)."""
    angles = 2 * np.pi * np.stack([times.season, times.days % 1], axis=1)
    clock = np.concatenate([np.cos(angles), np.sin(angles)], axis=1)[..., None, None]
    parts = (
        np.broadcast_to(static, (len(clock), *static.shape)),
        np.broadcast_to(clock, (len(clock), 4, *static.shape[1:])),
    )
    return np.concatenate(parts, axis=1, dtype="f4")
