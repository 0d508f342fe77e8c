"""The cells or stations that a network works on, and how they lie to each other."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from pipeline.models.shared.network_inputs import fill_missing
from pipeline.models.translation.noise import blurred

OFFSETS = [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]
BLURS, COARSEST_NOISE = (1.5, 4.0), 4.0  # cells
DISTRICTS = 5  # along each side of the map
LINKS = 32  # the nearest stations, among which a station's neighbours are sought
SHARED_STEPS = 100  # at which an observed correlation counts as much as the one that the distance suggests
REACH = 500 / 6371  # in radii of the Earth; the correlation that a distance suggests falls to 1/e there


@dataclass(frozen=True)
class Area:
    """The known cells and their neighbours. An array that is "listed" has them, row by row, as its last axis."""

    known: np.ndarray  # (y, x): the cells that have tables
    periodic: bool
    neighbours: np.ndarray  # (OFFSETS, cells); a cell stands in for a neighbour that it lacks
    district: np.ndarray  # (cells,)
    # Of stations, each (cells, LINKS): the most alike ones, and how unlike they are, in units that act as cells do.
    links: np.ndarray | None = None
    distances: np.ndarray | None = None

    @classmethod
    def of_grid(cls, known: np.ndarray, periodic: bool) -> "Area":
        rows, columns = (at * DISTRICTS // side for at, side in zip(np.nonzero(known), known.shape, strict=True))
        neighbours = np.stack([shifted(known, periodic, *offset) for offset in OFFSETS])
        return cls(known, periodic, neighbours, np.unique(rows * DISTRICTS + columns, return_inverse=True)[1])

    @classmethod
    def of_stations(cls, known: np.ndarray, points: np.ndarray, observed: np.ndarray) -> "Area":
        """An area whose neighbours are the near stations whose `observed` scores correlate best."""
        count, has_value = len(points), np.isfinite(observed).reshape(-1, len(points)).T
        apart, near = KDTree(points).query(points, np.arange(min(LINKS, count)) + 1)
        series = np.nan_to_num(observed).reshape(-1, count).T.copy()
        products = np.array([series[others] @ own for own, others in zip(series, near, strict=True)])
        shared = np.array([(has_value[others] & own).sum(axis=1) for own, others in zip(has_value, near, strict=True)])
        unlikeness = (1 - (products + SHARED_STEPS * np.exp(-apart / REACH)) / (shared + SHARED_STEPS)).clip(min=1e-3)
        unlikeness[near == np.arange(count)[:, None]] = 0
        order = np.argsort(unlikeness, axis=1, kind="stable")
        links, unlikeness = (np.take_along_axis(each, order, axis=1) for each in (near, unlikeness))
        neighbours = np.stack([links[:, rank if rank < count else 0] for rank in range(1, len(OFFSETS) + 1)])
        district = np.empty(count, int)
        for number, stations in enumerate(compact_parts(points, -(-count // DISTRICTS**2))):
            district[stations] = number
        nearest = max(np.median(unlikeness[:, min(1, count - 1)]), 1e-3)
        return cls(known, False, neighbours, district, links, np.sqrt(unlikeness / nearest))

    def plain(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Area":
        arrays: dict[str, Any] = {name: np.asarray(each) for name, each in plain.items() if each is not None}
        return replace(cls(**arrays), periodic=plain["periodic"])

    @property
    def size(self) -> int:
        return len(self.district)

    @property
    def districts(self) -> int:
        return int(self.district.max()) + 1

    def pairs(self) -> np.ndarray:
        """(6, cells): for each cell, others at rising distances, between which the texture is measured."""
        if self.links is not None:
            return self.neighbours[:6]
        offsets = [offset for cells in (1, 2, 4) for offset in ((0, cells), (cells, 0))]
        return np.stack([shifted(self.known, self.periodic, *offset) for offset in offsets])

    def listed(self, maps: np.ndarray) -> np.ndarray:
        flat = maps.reshape(*maps.shape[:-2], self.known.size)
        return flat if self.size == self.known.size else flat.take(np.flatnonzero(self.known), axis=-1)

    def mapped(self, listed: np.ndarray) -> np.ndarray:
        """Maps of a listed array, with zeros where no cell is known."""
        maps = np.zeros((*listed.shape[:-1], *self.known.shape), listed.dtype)
        maps[..., self.known] = listed
        return maps

    def layers(self, scores: np.ndarray) -> list[np.ndarray]:
        """From maps of scores, four listed arrays: with gaps filled, in two blurs, and as means of districts."""
        if self.links is None:
            maps = fill_missing(np.where(self.known, scores, np.float32("nan")))
            edges = "nearest", "wrap" if self.periodic else "nearest"
            blurs = [
                self.listed(gaussian_filter(maps, cells, mode=edges, truncate=2.5, axes=(2, 3))) for cells in BLURS
            ]
            filled = self.listed(maps)
        else:
            is_there, filled = np.isfinite(own := self.listed(scores)), np.nan_to_num(own)
            around = self._mixed(filled, BLURS[0]) / (self._mixed(is_there, BLURS[0]) + np.float32(1e-6))
            filled = np.where(is_there, filled, around)
            blurs = [self._mixed(filled, cells) for cells in BLURS]
        return [filled, *blurs, _weighted_sums(filled, self._district_weights)]

    def noise(self, white: np.ndarray) -> np.ndarray:
        """Listed noise from `white` (steps, variables, channels, y, x), with channels from fine to coarse."""
        noise = self.listed(white).copy()
        for i, cells in list(enumerate(COARSEST_NOISE * np.linspace(0, 1, white.shape[2]) ** 1.5))[1:]:
            if self.links is None:
                noise[:, :, i] = self.listed(blurred(white[:, :, i], cells, self.periodic))
            else:
                noise[:, :, i] = self._mixed(noise[:, :, i], cells, norm=2)
        return noise

    @cached_property
    def _district_weights(self) -> csr_array:
        shares = (1 / np.bincount(self.district)).astype("f4")[self.district]
        return csr_array((shares, (self.district, np.arange(self.size))))

    def _mixed(self, listed: np.ndarray, width: float, norm: int = 1) -> np.ndarray:
        """A Gaussian blur over linked stations. With the `norm` 1 it keeps a mean, and with 2 the variance of noise."""
        assert self.links is not None
        assert self.distances is not None
        weights = np.exp(-0.5 * (self.distances / width) ** 2).astype("f4")
        weights /= np.linalg.norm(weights, norm, axis=1, keepdims=True)
        rows = np.arange(self.size).repeat(self.links.shape[1])
        return _weighted_sums(listed, csr_array((weights.ravel(), (rows, self.links.ravel())), (self.size, self.size)))


def shifted(known: np.ndarray, periodic: bool, rows: int, columns: int) -> np.ndarray:
    """For each known cell, the number of the one so far away, or its own if there is none."""
    (height, width), (y, x), own = known.shape, np.nonzero(known), np.arange(known.sum())
    numbers = np.full((height, width), -1)
    numbers[known] = own
    y, x = y + rows, (x + columns) % width if periodic else x + columns
    other = numbers[y.clip(0, height - 1), x.clip(0, width - 1)]
    return np.where((y >= 0) & (y < height) & (x >= 0) & (x < width) & (other >= 0), other, own)


def compact_parts(points: np.ndarray, most: int) -> list[np.ndarray]:
    """The indices of `points`, halved along their longest extent until no part has more than `most`."""
    if len(points) <= most:
        return [np.arange(len(points))]
    halves = np.array_split(np.argsort(points[:, np.ptp(points, axis=0).argmax()], kind="stable"), 2)
    return [half[part] for half in halves for part in compact_parts(points[half], most)]


def _weighted_sums(listed: np.ndarray, matrix: csr_array) -> np.ndarray:
    return (matrix @ listed.reshape(-1, listed.shape[-1]).T).T.reshape(*listed.shape[:-1], -1)
