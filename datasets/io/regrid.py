"""Area-weighted means onto a coarser grid, and linear interpolation onto a finer one. Missing cells are left out."""

from dataclasses import dataclass, replace
from math import ceil, prod

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from pipeline.datasets.io.grids import Grid, GridKind, spacing, unit_vectors

BAND_POINTS = 2**20
MEANS, LINEAR = (f"{how} of the cells that have values" for how in ("area-weighted means", "linear interpolation"))


@dataclass(frozen=True)
class Remap:
    """A regridding. Its weights are shares of a new cell, and act on rows and columns in turn or on all cells."""

    grid: Grid
    columns: sparse.csr_array
    rows: sparse.csr_array | None = None
    cover: float = 0.5  # the share of a new cell that must have values, for it to get one
    method: str = MEANS
    mask: np.ndarray | bool = True  # the new cells that may get a value

    def with_any_cover(self) -> "Remap":
        return replace(self, cover=0)

    def mean(self, maps: np.ndarray) -> np.ndarray:
        valid = np.isfinite(maps)
        area = self._sum(valid)
        is_covered = (area > self.cover * (1 - 1e-6)) & self.mask
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.where(is_covered, self._sum(np.where(valid, maps, 0)) / area, np.nan)

    def _sum(self, maps: np.ndarray) -> np.ndarray:
        if self.rows is None:
            return (self.columns @ maps.reshape(len(maps), -1).T).T.reshape(-1, *self.grid.shape)
        return np.stack([(self.columns @ (self.rows @ one).T).T for one in maps])


def between_regular_grids(old: Grid, new: Grid) -> Remap:
    """Conservative regridding. It is exact, since a cell's area is its width in sin(latitude) times longitude."""
    rows = _overlaps(*(np.sin(np.radians(latitude_edges(grid))) for grid in (old, new)))
    old_edges, new_edges = longitude_edges(old), longitude_edges(new)
    columns = sum(_overlaps(old_edges + turn, new_edges) for turn in (-360, 0, 360))
    return Remap(new, sparse.csr_array(columns), rows)


def interpolation(old: Grid, new: Grid) -> Remap:
    (old_y, old_x), (new_y, new_x) = ([axis.ravel() for axis in grid.positions] for grid in (old, new))
    new_x = new_x + 360 * np.round((old_x.mean() - new_x.mean()) / 360)
    return Remap(new, _linear(old_x, new_x, 360 * old.periodic), _linear(old_y, new_y), method=LINEAR)


def resizing(old: Grid, km: tuple[float, float], refines: bool) -> Remap:
    """Regridding to cells of `km` along the grid's own axes. Neighbouring cells must have about the same area."""
    assert old.km is not None
    shape = [max(1, round(size * own / wanted)) for size, own, wanted in zip(old.shape, old.km, km, strict=True)]
    shape = shape if refines else list(map(min, shape, old.shape))
    rows, columns = (
        _linear(np.arange(size) + 0.5, (np.arange(count) + 0.5) * size / count)
        if count > size
        else _overlaps(np.arange(size + 1.0), np.linspace(0, size, count + 1))
        for size, count in zip(old.shape, shape, strict=True)
    )
    bare = Remap(Grid("plain", (shape[0], shape[1])), columns, rows)
    latitude = longitude = None
    if old.located and old.kind != "moving":
        x, y, z = bare.with_any_cover().mean(np.moveaxis(unit_vectors(*old.positions), -1, 0))
        latitude, longitude = np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))
    new_km = old.km[0] * old.shape[0] / shape[0], old.km[1] * old.shape[1] / shape[1]
    kind: GridKind = "plain" if latitude is None else "curved"
    new = Grid(kind, bare.grid.shape, latitude, longitude, new_km, old.periodic)
    return Remap(new, columns, rows, method=LINEAR if refines else MEANS)


def from_positions(old: Grid, new: Grid) -> Remap:
    """Regridding from cells of any shape. Each new cell is sampled at points, which take the nearest old cell."""
    vectors = unit_vectors(*old.positions).reshape(-1, 3)
    placed = np.flatnonzero(np.isfinite(vectors).all(axis=1))
    tree = KDTree(vectors[placed])
    reach = reaches(tree, slice(None))
    samples = max(4, ceil(2 * np.sqrt(tree.n / prod(new.shape))))
    offsets = (np.arange(samples) + 0.5) / samples
    sines, longitudes = (
        edges[:-1, None] + np.diff(edges)[:, None] * offsets
        for edges in (np.sin(np.radians(latitude_edges(new))), longitude_edges(new))
    )
    bands = []
    for band in np.array_split(sines, min(len(sines), 1 + sines.size * longitudes.size // BAND_POINTS)):
        points = unit_vectors(np.degrees(np.arcsin(band))[:, None, :, None], longitudes[None, :, None, :])
        distance, nearest = tree.query(points.reshape(-1, 3))
        within = np.flatnonzero(distance <= reach[nearest])
        entries = np.full(len(within), samples**-2.0), (within // samples**2, placed[nearest[within]])
        bands.append(sparse.csr_array(entries, shape=(len(band) * new.shape[1], len(vectors))))
    # A trace of weight, so that an old cell which no point met still gives its new cell a value if nothing else does.
    weights, trace = sparse.vstack(bands), (np.full(len(placed), 1e-12), (nearest_cells(old, new)[placed], placed))
    return Remap(new, sparse.csr_array(weights + sparse.csr_array(trace, shape=weights.shape)))


def reaches(tree: KDTree, cells: np.ndarray | slice) -> np.ndarray:
    """How far each cell extends from its centre, judged by its six nearest neighbours."""
    return 0.75 * tree.query(tree.data[cells], [min(7, tree.n)])[0][:, 0]


def nearest_cells(old: Grid, new: Grid) -> np.ndarray:
    """For each cell of `old`, the flat index of the nearest cell of `new`."""
    centres = KDTree(unit_vectors(*new.positions).reshape(-1, 3))
    return centres.query(np.nan_to_num(unit_vectors(*old.positions)).reshape(-1, 3))[1]


def latitude_edges(grid: Grid) -> np.ndarray:
    edges = _edges(grid.positions[0].ravel())
    # The outermost row of a Gaussian grid reaches the pole, although its centre is more than half a cell away.
    return np.where(90 - np.abs(edges) < 0.3 * spacing(edges), 90 * np.sign(edges), edges)


def longitude_edges(grid: Grid) -> np.ndarray:
    return _edges(grid.positions[1].ravel())


def _edges(centres: np.ndarray) -> np.ndarray:
    beyond = np.pad(centres, 1, mode="reflect", reflect_type="odd")
    return (beyond[1:] + beyond[:-1]) / 2


def _linear(old: np.ndarray, new: np.ndarray, period: float = 0) -> sparse.csr_array:
    """The weights of each new centre's two neighbours among the old. Beyond the ends, the nearest has all."""
    if period:
        place = np.interp((new - old[0]) % period, np.r_[old - old[0], period], np.arange(len(old) + 1))
    else:
        place = np.interp(new, old, np.arange(len(old)))
    below, share = np.divmod(place, 1)
    entries = np.tile(np.arange(len(new)), 2), np.r_[below, below + 1].astype(int) % len(old)
    return sparse.csr_array((np.r_[1 - share, share], entries), shape=(len(new), len(old)))


def _overlaps(old: np.ndarray, new: np.ndarray) -> sparse.csr_array:
    """The share of each new interval that each old one covers, given the rising edges of both."""
    cuts = np.union1d(old, new)
    middles, lengths = (cuts[1:] + cuts[:-1]) / 2, np.diff(cuts)
    column, row = np.searchsorted(old, middles) - 1, np.searchsorted(new, middles) - 1
    both = (column >= 0) & (column < len(old) - 1) & (row >= 0) & (row < len(new) - 1)
    shares = lengths[both] / np.diff(new)[row[both]]
    real = shares > 1e-9  # edges that coincide differ by rounding
    return sparse.csr_array((shares[real], (row[both][real], column[both][real])), shape=(len(new) - 1, len(old) - 1))
