"""Where the cells of a map are, and geometry on the sphere."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

KM_PER_DEGREE = 111.195
SAME_PLACE = 1e-3  # degrees; coordinates are often stored in single precision

# regular: latitudes by longitudes. curved: rotated or projected. moving: tiles, each step somewhere else.
# cells: unstructured, held as one row. plain: without a full set of positions.
GridKind = Literal["regular", "curved", "moving", "cells", "plain"]


@dataclass(frozen=True)
class Order:
    """How a file's rows and columns map to ours: for each of ours the stored one, and the other way round."""

    rows: np.ndarray
    columns: np.ndarray
    stored_columns: np.ndarray  # not merely the inverse, since a file may repeat a longitude

    def restore(self, maps: np.ndarray) -> np.ndarray:
        return pick(maps, np.argsort(self.rows), self.stored_columns)


@dataclass(frozen=True)
class Grid:
    kind: GridKind
    shape: tuple[int, int]
    latitude: np.ndarray | None = None  # both broadcast to the shape; of the first step if the grid moves
    longitude: np.ndarray | None = None
    km: tuple[float, float] | None = None  # typical size of a cell along y and x
    periodic: bool = False
    stations: tuple[str, ...] = ()  # their names, each of which may be empty, if the cells are stations
    corners: np.ndarray | None = None  # (2, cells, corners): latitudes and longitudes, if unstructured cells have them

    @classmethod
    def regular(cls, latitudes: np.ndarray, longitudes: np.ndarray) -> "Grid":
        dy, dx = spacing(latitudes), spacing(longitudes)
        km = dy * KM_PER_DEGREE, dx * KM_PER_DEGREE * float(np.cos(np.radians(np.median(np.abs(latitudes)))))
        periodic = bool(longitudes[0] + 360 - longitudes[-1] < 1.5 * dx)
        shape = len(latitudes), len(longitudes)
        return cls("regular", shape, latitudes[:, None], longitudes[None, :], km if min(shape) > 1 else None, periodic)

    @property
    def positions(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.latitude is not None
        assert self.longitude is not None
        return self.latitude, self.longitude

    @property
    def located(self) -> bool:
        return self.latitude is not None and self.longitude is not None

    def matches(self, other: "Grid") -> bool:
        if (self.kind, self.shape, self.located) != (other.kind, other.shape, other.located):
            return False
        if any(self.stations) and any(other.stations) and self.stations != other.stations:
            return False
        if self.kind == "moving" or not self.located:
            return True
        offsets = (wrapped(mine - theirs) for mine, theirs in zip(self.positions, other.positions, strict=True))
        return not any((np.abs(offset) > SAME_PLACE).any() for offset in offsets)

    def share_in(self, region: Sequence[float]) -> float:
        latitude, longitude = self.positions
        return float(inside(region, latitude, longitude).sum() / np.isfinite(latitude + longitude).sum())

    def window(self, rows: np.ndarray, columns: np.ndarray) -> "Grid":
        latitude, longitude = self.positions
        if self.kind == "regular":
            return Grid.regular(latitude[rows, 0], np.unwrap(longitude[0, columns], period=360))
        latitude, longitude = (pick(degrees, rows, columns) for degrees in self.positions)
        periodic = self.periodic and len(columns) == self.shape[1]
        stations = tuple(self.stations[column] for column in columns) if self.stations else ()
        corners = None if self.corners is None else self.corners[:, columns]
        return Grid(self.kind, (len(rows), len(columns)), latitude, longitude, self.km, periodic, stations, corners)

    def __str__(self) -> str:
        if self.kind == "cells":
            return f"{self.shape[1]:,} {'stations' if self.stations else 'unstructured cells'}"
        size = f"{self.shape[0]} x {self.shape[1]} cells"
        if self.kind == "regular" and self.km:
            return f"{size} of {' x '.join(f'{spacing(axis):.3g}' for axis in self.positions)} degrees"
        return f"{size} of {self.km[0]:.3g} x {self.km[1]:.3g} km" if self.km else size


def inside(region: Sequence[float], latitude: Any, longitude: Any) -> np.ndarray:
    """Whether each position lies in a region of south, north, west and east."""
    south, north, west, east = region
    width = (east - west) % 360 or 360
    in_band = (latitude >= south - SAME_PLACE) & (latitude <= north + SAME_PLACE)
    return in_band & ((longitude - west + SAME_PLACE) % 360 <= width + 2 * SAME_PLACE)


def pick(maps: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Those rows and columns of the last two axes, without a copy where they are all there and in order."""
    for axis, index in ((-2, rows), (-1, columns)):
        if not np.array_equal(index, np.arange(maps.shape[axis])):
            maps = np.take(maps, index, maps.ndim + axis)
    return maps


def spacing(axis: np.ndarray) -> float:
    return float(np.median(np.abs(np.diff(axis.ravel())))) if axis.size > 1 else 0.0


def wrapped(degrees: np.ndarray) -> np.ndarray:
    return (degrees + 180) % 360 - 180


def unit_vectors(latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    phi, lam = np.broadcast_arrays(np.radians(latitude), np.radians(longitude))
    return np.stack([np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)], axis=-1)
