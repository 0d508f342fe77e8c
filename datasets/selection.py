"""Sources made from others: only the daylit tiles, and a single map cut into regions."""

import numpy as np

from pipeline.datasets.source import ArraySource, Fields, Provenance, Source, Timeline, batches
from pipeline.datasets.views import View
from pipeline.errors import DataError

TILE = 64  # cells; a larger map is judged in tiles of this size
LIT_SHARE = 0.8
MIN_STEPS = 3  # one for each split
STRIP_WIDTH, STRIP_COUNTS = 24, (4, 8)


def daylit_tiles(fluxes: Source) -> np.ndarray:
    """Whether all fluxes are positive in enough of each tile's cells, as (steps, tiles along y, tiles along x)."""
    rows, columns = (np.arange(0, size, TILE) for size in fluxes.shape[2:])

    def total(cells: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.add.reduceat(cells, rows, axis=-2, dtype="i4"), columns, axis=-1)

    sizes = total(np.ones(fluxes.shape[2:], bool))
    return np.concatenate([total(np.min(batch.values > 0, axis=1)) > LIT_SHARE * sizes for batch in batches(fluxes)])


def without_dark_tiles(source: Source, lit: np.ndarray) -> Source:
    def values(fields: Fields) -> np.ndarray:
        tiles = lit[fields.start : fields.start + len(fields.values), None]
        cells = tiles.repeat(TILE, -2).repeat(TILE, -1)[..., : source.shape[2], : source.shape[3]]
        return np.where(cells, fields.values, np.float32("nan"))

    view = View(source, values)
    view.provenance = Provenance()  # what is left is no record of a place
    return view


def strips(source: Source, label: str) -> list[np.ndarray]:
    """The columns of strips with about as many values each, padded with -1 to one width.

    Strips run from south to north, so that each split sees every latitude.
    """
    filled = np.isfinite(source.read(0, source.shape[0]).values).sum(axis=(0, 1, 2))
    filled = filled if filled.any() else np.ones_like(filled)  # staging has the message for that
    columns = np.flatnonzero(filled)
    count = np.clip((np.ptp(columns) + 1) // STRIP_WIDTH, *STRIP_COUNTS)
    strip = (np.cumsum(filled) - filled / 2)[columns] * count // filled.sum()
    parts = [np.arange(part[0], part[-1] + 1) for part in np.split(columns, np.flatnonzero(np.diff(strip)) + 1)]
    if len(parts) * source.shape[0] < MIN_STEPS:
        raise DataError(f"{label}: one map with values in only {len(columns)} columns is too little to learn from.")
    width = max(map(len, parts))
    return [np.pad(part, (0, width - len(part)), constant_values=-1) for part in parts]


def as_regions(source: Source, parts: list[np.ndarray]) -> Source:
    """A source with each strip of each map as a step. These steps have no dates."""
    maps = source.read(0, source.shape[0])
    values = np.concatenate([np.where(part >= 0, maps.values[..., part], np.float32("nan")) for part in parts])
    latitude = None if maps.latitude is None else np.concatenate([maps.latitude[..., part] for part in parts])
    return ArraySource(values, Timeline(np.full(len(values), np.nan), np.tile(maps.season, len(parts))), latitude)
