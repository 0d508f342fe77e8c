"""How a grid is cut into tiles and a record into spans.

The cuts follow from the shape alone, so that no result depends on the workers or on the memory.
"""

from itertools import pairwise, product
from math import isqrt, prod

TILE_VALUES, TILE_SIDES = 2**23, (4, 32)  # of one variable, and in cells
SPAN_VALUES, FEWEST_SPAN_STEPS = 2**22, 256  # noise has to be started before each span, so none is short

Window = tuple[slice, slice]


def tiles_of(shape: tuple[int, ...]) -> list[Window]:
    """Windows of about equal size, row by row. The longer the record, the fewer cells each has."""
    steps, _, height, width = shape
    side = min(max(isqrt(TILE_VALUES // steps), TILE_SIDES[0]), TILE_SIDES[1])
    rows = _even_parts(height, side)
    return list(product(rows, _even_parts(width, side if len(rows) > 1 else side**2 // height)))


def with_rim(window: Window, cells: int, grid: tuple[int, ...]) -> tuple[Window, Window]:
    """`window` widened by so many `cells` within the grid, and where `window` lies in that."""
    y, x = (slice(max(w.start - cells, 0), min(w.stop + cells, size)) for w, size in zip(window, grid, strict=True))
    rows, columns = (slice(w.start - b.start, w.stop - b.start) for w, b in zip(window, (y, x), strict=True))
    return (y, x), (rows, columns)


def whole_map(grid: tuple[int, ...]) -> Window:
    return slice(0, grid[0]), slice(0, grid[1])


def spans_of(shape: tuple[int, ...]) -> list[slice]:
    return _even_parts(shape[0], max(FEWEST_SPAN_STEPS, SPAN_VALUES // prod(shape[1:])))


def sides_of(window: Window) -> tuple[int, int]:
    return window[0].stop - window[0].start, window[1].stop - window[1].start


def _even_parts(length: int, longest: int) -> list[slice]:
    count = -(-length // longest)
    return [slice(*ends) for ends in pairwise(i * length // count for i in range(count + 1))]
