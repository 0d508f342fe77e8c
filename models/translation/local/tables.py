"""The climates of both sides in the training years. They stay in a file, tile by tile, until their cells are wanted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from pipeline.datasets.physics import Physics
from pipeline.datasets.places import hours_of
from pipeline.datasets.source import Source, Timeline
from pipeline.datasets.tiling import Window, sides_of
from pipeline.models.translation.local.climate import Climate, Periods
from pipeline.models.translation.local.compression import decompressed
from pipeline.models.translation.local.distribution import Distribution
from pipeline.models.translation.local.ranges import Ranges
from pipeline.models.translation.local.regridding import NEAREST, Regridder, grids_of
from pipeline.models.translation.local.seasons import MONTHS
from pipeline.models.translation.local.trend import Trend
from pipeline.training.stored_arrays import StoredArrays


@dataclass(frozen=True)
class LocalTables:
    """What a model by place has learned of both sides, and where and when it has learned it."""

    ranges: Ranges
    windows: Sequence[Window]  # a tile without a learned cell is left out
    arrays: Mapping[str, Sequence[StoredArrays]]  # by domain and window; their names are like "0 mean"
    learned: np.ndarray  # (MONTHS, channels, y, x): where and when both sides had enough values
    known: np.ndarray  # (channels, y, x): the cells that a network works on
    positions: np.ndarray | None
    time_step: float  # days
    by_month: bool  # whether each month has tables of its own, which are not interpolated
    years: Mapping[str, Sequence[int]]  # by domain, the first and the last that were learned from
    record_years: float  # how many were
    trend_start: int  # the first year of the trends

    @property
    def hours(self) -> int:
        return hours_of(self.time_step)

    @property
    def cells(self) -> np.ndarray:
        """A mask (channels, y, x) of the cells that have tables for some month."""
        return np.asarray(self.learned.any(axis=0))

    def timeline(self, times: Timeline) -> Timeline:
        """The times at which the tables are read."""
        return table_times(times, self.by_month)

    def regridders(self, source: Source) -> list[Regridder] | None:
        """For each channel, the regridder to the cells of `source`. None if their positions are unknown."""
        if not (grids := grids_of(self.positions, self.known.shape[1:], source)):
            return None
        masks = [each.tobytes() for each in self.cells]  # most often one serves all
        found = {
            key: Regridder.between(grids[0], np.frombuffer(key, bool).reshape(self.known.shape[1:]), grids[1])
            for key in set(masks)
        }
        return [found[key] for key in masks]

    def learned_at(self, regridders: Sequence[Regridder]) -> np.ndarray:
        """`learned` on other cells. A month counts if all the cells that lend their tables have it."""
        return np.stack([regrid(self.learned[:, c]) > 1 - 1e-5 for c, regrid in enumerate(regridders)], axis=1)

    def at(self, domain: str, regridders: Sequence[Regridder]) -> list[Climate]:
        """Each channel's climate on the cells that its regridder leads to. At least one cell must be reached."""
        found: dict[str, np.ndarray] = {}
        places = [np.divmod(regrid.cells, self.known.shape[2]) for regrid in regridders]
        for (rows, columns), arrays in zip(self.windows, self.arrays[domain], strict=True):
            are_here = [
                (regrid.weights > 0) & (y >= rows.start) & (y < rows.stop) & (x >= columns.start) & (x < columns.stop)
                for regrid, (y, x) in zip(regridders, places, strict=True)
            ]
            for key, packed in arrays.read().items() if np.any(are_here) else ():
                c, stored = int(key.split()[0]), decompressed(packed)
                (y, x), weights, is_here = places[c], regridders[c].weights, are_here[c]
                if key not in found:
                    found[key] = np.zeros((*stored.shape[:2], *y.shape[:2], *stored.shape[4:]), "f4")
                for k in np.flatnonzero(is_here.any(axis=(0, 1))):
                    to = is_here[..., k]
                    taken = stored[:, :, y[to, k] - rows.start, x[to, k] - columns.start]
                    found[key][:, :, to] += taken * weights[to, k].reshape(-1, *[1] * (stored.ndim - 4))
        return [self._climate(c, found) for c in range(len(regridders))]

    def whole(self, domain: str) -> list[Distribution]:
        """Each channel's distribution on the model's own cells. The tables are zero where nothing was learned."""
        cells = np.arange(self.known[0].size).reshape(*self.known.shape[1:], 1).repeat(NEAREST, axis=-1)
        own = [Regridder(cells, (each[..., None] & (np.arange(NEAREST) == 0)).astype("f4")) for each in self.cells]
        return [each.distributions[0] for each in self.at(domain, own)]

    def plain(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)} | {
            "ranges": [list(pair) for pair in self.ranges.pairs],
            "windows": np.array([[w[0].start, w[1].start, *sides_of(w)] for w in self.windows]),
            "arrays": {domain: dict(enumerate(each)) for domain, each in self.arrays.items()},
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any], physics: Physics) -> "LocalTables":
        converted: dict[str, Any] = {
            "ranges": Ranges(physics, [(low, high) for low, high in plain["ranges"]]),
            "windows": [(slice(y, y + h), slice(x, x + w)) for y, x, h, w in np.asarray(plain["windows"]).tolist()],
            "arrays": {domain: list(each.values()) for domain, each in plain["arrays"].items()},
            **{
                name: None if plain[name] is None else np.asarray(plain[name])
                for name in ("learned", "known", "positions")
            },
        }
        return cls(**{each.name: plain[each.name] for each in fields(cls)} | converted)

    def _climate(self, c: int, arrays: Mapping[str, np.ndarray]) -> Climate:
        quantity = self.ranges.quantities[c]
        tables: dict[str, Any] = {key.split()[1]: table for key, table in arrays.items() if key.startswith(f"{c} ")}
        grid = tables["mean"].shape[2:]
        trend = (
            Trend(quantity, self.trend_start, tables.pop("trend")) if "trend" in tables else Trend.none(quantity, grid)
        )
        overshoot = tables.pop("overshoot", np.zeros((1, 1, *grid), "f4"))
        return Climate(Periods.single(), [Distribution(quantity, **tables)], trend, overshoot)


def table_times(times: Timeline, by_month: bool) -> Timeline:
    """The times with their years. A monthly value stands for the middle of its month, wherever it is stamped."""
    return replace(times, year=times.years(), season=(times.months() - 0.5) / MONTHS if by_month else times.season)
