"""One domain's tables on a whole grid. They stay in a file, tile by tile, until their cells are wanted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pipeline.datasets.tiling import Window, sides_of
from pipeline.models.translation.local.distribution import Distribution
from pipeline.models.translation.local.tables import Interpolation
from pipeline.training.stored_arrays import StoredArrays


@dataclass(frozen=True)
class Atlas:
    sheets: Sequence[tuple[Window, StoredArrays]]  # a tile without a known cell has none
    regional: Sequence[Distribution]  # by variable: the mean of the known cells, as a map of one cell
    grid: tuple[int, ...]

    @classmethod
    def of(
        cls, sheets: Sequence[tuple[Window, StoredArrays]], like: Sequence[Distribution], known: np.ndarray
    ) -> "Atlas":
        """`known` is (variables, y, x), and `like` has each variable's kinds of tables."""
        sheets = [(window, arrays) for window, arrays in sheets if known[:, *window].any()]
        totals: dict[str, Any] = {}
        for window, arrays in sheets:
            for key, table in arrays.read().items():
                own = table[:, :, known[int(key.split()[0]), *window]].sum(axis=2, dtype="f8")
                totals[key] = totals.get(key, 0) + own[:, :, None, None]
        regional = [
            Distribution(each.quantity, **{n: (totals[f"{c} {n}"] / known[c].sum()).astype("f4") for n in each.tables})
            for c, each in enumerate(like)
        ]
        return cls(sheets, regional, known.shape[1:])

    def at(self, ways: Sequence[Interpolation]) -> list[Distribution]:
        """On the cells that each variable's way leads to. Those that it does not reach get the regional tables."""
        found = [each.mapped(partial(_where_unreached, way)) for each, way in zip(self.regional, ways, strict=True)]
        places = [np.divmod(way.cells, self.grid[1]) for way in ways]
        for (rows, columns), arrays in self.sheets:
            stored = None
            for c, (way, (y, x)) in enumerate(zip(ways, places, strict=True)):
                is_here = (
                    (way.weights > 0) & (y >= rows.start) & (y < rows.stop) & (x >= columns.start) & (x < columns.stop)
                )
                for k in np.flatnonzero(is_here.any(axis=(0, 1))):
                    stored, to = stored or arrays.read(), is_here[..., k]
                    for name, table in found[c].tables.items():
                        taken = stored[f"{c} {name}"][:, :, y[to, k] - rows.start, x[to, k] - columns.start]
                        table[:, :, to] += taken * way.weights[to, k].reshape(-1, *[1] * (table.ndim - 4))
        return found

    def whole(self) -> list[Distribution]:
        found = [each.mapped(lambda table: np.zeros(_on(self.grid, table), dtype="f4")) for each in self.regional]
        for window, arrays in self.sheets:
            for key, table in arrays.read().items():
                c, name = key.split()
                found[int(c)].tables[name][:, :, *window] = table
        return found

    def plain(self) -> dict[str, Any]:
        corners = np.array([[w[0].start, w[1].start, *sides_of(w)] for w, _ in self.sheets])
        return {
            "windows": corners,
            "sheets": {str(i): arrays for i, (_, arrays) in enumerate(self.sheets)},
            "regional": {str(c): each.plain() for c, each in enumerate(self.regional)},
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any], grid: tuple[int, ...]) -> "Atlas":
        windows = [(slice(y, y + h), slice(x, x + w)) for y, x, h, w in np.asarray(plain["windows"]).tolist()]
        regional = [Distribution.from_plain(each) for each in plain["regional"].values()]
        return cls(list(zip(windows, plain["sheets"].values(), strict=True)), regional, grid)


def as_sheet(distributions: Sequence[Distribution]) -> dict[str, np.ndarray]:
    return {f"{c} {name}": table for c, each in enumerate(distributions) for name, table in each.tables.items()}


def _on(grid: tuple[int, ...], table: np.ndarray) -> tuple[int, ...]:
    return *table.shape[:2], *grid, *table.shape[4:]


def _where_unreached(way: Interpolation, regional: np.ndarray) -> np.ndarray:
    table = np.zeros(_on(way.cells.shape[:2], regional), dtype="f4")
    table[:, :, ~way.is_reached] = regional[:, :, 0]
    return table
