"""Weights from cells of any shape to cells of any shape. Shapely intersects the cells, and SciPy triangulates them."""

import numpy as np
import shapely
from scipy import sparse
from scipy.spatial import Delaunay, KDTree, QhullError, SphericalVoronoi

from pipeline.datasets.io.grids import Grid, unit_vectors
from pipeline.datasets.io.regrid import latitude_edges, longitude_edges, reaches

CELLS_AT_ONCE = 2**15
CANDIDATES = 12  # old cells round a new centre, among which its triangle is


def overlaps(old: Grid, new: Grid) -> sparse.csr_array:
    """The share of each new cell that each old one covers. Edges are great circles, and so straight in projection."""
    (centres, corners, radii), (new_centres, new_corners, new_radii) = _outlines(old), _outlines(new)
    tree, entries = KDTree(np.nan_to_num(new_centres, nan=9)), []
    outlines = _polygons(new_corners, new_centres)
    for cells in np.array_split(np.flatnonzero(np.isfinite(radii)), 1 + len(radii) // CELLS_AT_ONCE):
        near = tree.query_ball_point(centres[cells], radii[cells] + np.nanmax(new_radii))
        rows, columns = np.concatenate(near).astype(int), cells.repeat(list(map(len, near)))
        touch = np.linalg.norm(new_centres[rows] - centres[columns], axis=1) < new_radii[rows] + radii[columns]
        rows, columns = rows[touch], columns[touch]
        shared = shapely.area(shapely.intersection(outlines[rows], _polygons(corners[columns], new_centres[rows])))
        entries.append((shared / shapely.area(outlines[rows]), rows, columns))
    shares, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    real = shares > 1e-9  # edges that coincide differ by rounding
    return sparse.csr_array((shares[real], (rows[real], columns[real])), shape=(len(new_radii), len(radii)))


def triangles(old: Grid, new: Grid) -> sparse.csr_array:
    """Weights of linear interpolation between three old centres. Beyond the outermost centres, the nearest has all."""
    centres, goals = (unit_vectors(*grid.positions).reshape(-1, 3) for grid in (old, new))
    placed, goals = np.flatnonzero(np.isfinite(centres).all(axis=1)), np.nan_to_num(goals, nan=9)
    tree = KDTree(centres[placed])
    distance, near = tree.query(goals, range(1, min(CANDIDATES, tree.n) + 1))
    rows = np.flatnonzero(distance[:, 0] <= reaches(tree, near[:, 0]))
    columns, weights = near[rows, :1].repeat(3, axis=1), np.tile([1.0, 0, 0], (len(rows), 1))
    used, pole = np.unique(near[rows]), goals[rows].sum(axis=0) + np.array([1e-3, 2e-3, 3e-3])
    pole /= np.linalg.norm(pole)
    try:  # the stereographic projection keeps circles, and so the triangles of the sphere
        old_xy, new_xy = (
            _flat(v[None], pole[None])[0] / (1 + v @ pole)[:, None] for v in (tree.data[used], goals[rows])
        )
        mesh = Delaunay(old_xy)
        within = (simplex := mesh.find_simplex(new_xy)) >= 0
        maps = mesh.transform[simplex[within]]
        two = np.einsum("nij,nj->ni", maps[:, :2], new_xy[within] - maps[:, 2])
        columns[within], weights[within] = used[mesh.simplices[simplex[within]]], np.c_[two, 1 - two.sum(axis=1)]
    except (QhullError, ValueError):
        pass  # under three cells, or all in a line: each new centre takes the nearest
    entries = weights.clip(min=0).ravel(), (rows.repeat(3), placed[columns].ravel())
    return sparse.csr_array(entries, shape=(len(goals), len(centres)))


def cell_area(grid: Grid) -> float:
    """The area of the median cell, on the unit sphere."""
    centres, corners, _ = _outlines(grid)
    sample = slice(None, None, 1 + len(centres) // 997)
    return float(np.nanmedian(shapely.area(_polygons(corners[sample], centres[sample]))))


def _outlines(grid: Grid) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Centres (cells, 3), corners (cells, corners, 3), and the distance to the farthest corner."""
    centres = unit_vectors(*grid.positions)
    if grid.kind == "cells":
        corners = _voronoi(centres[0]) if grid.corners is None else unit_vectors(*grid.corners)
    else:
        if grid.kind == "regular":
            nodes = unit_vectors(latitude_edges(grid)[:, None], longitude_edges(grid))
        else:
            wider = np.pad(centres, [(1, 1), (1, 1), (0, 0)], mode="reflect", reflect_type="odd")
            wider[:, [0, -1]] = wider[:, [-2, 1] if grid.periodic else [0, -1]]
            nodes = wider[1:, 1:] + wider[1:, :-1] + wider[:-1, 1:] + wider[:-1, :-1]
        corners = np.stack([nodes[1:, 1:], nodes[1:, :-1], nodes[:-1, :-1], nodes[:-1, 1:]], axis=2).reshape(-1, 4, 3)
    centres, corners = centres.reshape(-1, 3), corners / np.linalg.norm(corners, axis=-1, keepdims=True)
    return centres, corners, np.linalg.norm(corners - centres[:, None], axis=-1).max(axis=1)


def _voronoi(centres: np.ndarray) -> np.ndarray:
    """The corners of the area that is nearest to each centre. At a region's rim, it ends at the cell's reach."""
    distinct, cell = np.unique(np.nan_to_num(centres, nan=3**-0.5).round(8), axis=0, return_inverse=True)
    distinct /= np.linalg.norm(distinct, axis=1, keepdims=True)
    diagram = SphericalVoronoi(distinct, threshold=1e-9)
    most = max(map(len, diagram.regions))
    spokes = diagram.vertices[[(region * most)[:most] for region in diagram.regions]] - distinct[:, None]
    longest = reaches(KDTree(distinct), slice(None))[:, None, None]
    corners = distinct[:, None] + spokes * np.minimum(1, longest / np.linalg.norm(spokes, axis=-1, keepdims=True))
    return corners[cell.ravel()]


def _polygons(corners: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Cells as polygons, in the gnomonic projection about each centre, which has no pole and no date line."""
    heights = np.einsum("nci,ni->nc", corners, centres).clip(min=1e-3)
    return shapely.convex_hull(shapely.linestrings(np.nan_to_num(_flat(corners, centres) / heights[..., None])))


def _flat(vectors: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The components of `vectors` in the plane that touches the sphere at each of n centres, as (n, points, 2)."""
    first = np.cross(centres, np.eye(3)[np.abs(centres).argmin(axis=1)])
    first /= np.linalg.norm(first, axis=1, keepdims=True)
    return vectors @ np.stack([first, np.cross(centres, first)], axis=-1)
