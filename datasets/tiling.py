"""How a grid is cut into tiles and a record into spans.

The cuts follow from the shape alone, so that no result depends on the workers or on the memory.
"""

from dataclasses import dataclass
from itertools import pairwise, product
from math import prod

TILE_SIDE, RIM = 32, 4  # cells
SPAN_VALUES, FEWEST_SPAN_STEPS = 2**22, 256  # noise has to be started before each span, so none is short

Window = tuple[slice, slice]


@dataclass(frozen=True)
class Tile:
    own: Window
    wide: Window  # with the rim of cells from which its own borrow

    @property
    def within_wide(self) -> Window:
        rows, columns = (slice(a.start - b.start, a.stop - b.start) for a, b in zip(self.own, self.wide, strict=True))
        return rows, columns


def tiles_of(grid: tuple[int, ...]) -> list[Tile]:
    """Of about equal size, row by row. A row of stations has as many in a tile as a square has cells."""
    rows = _even_parts(grid[0], TILE_SIDE)
    columns = _even_parts(grid[1], TILE_SIDE if len(rows) > 1 else TILE_SIDE**2 // grid[0])
    return [Tile((y, x), (_widened(y, grid[0]), _widened(x, grid[1]))) for y, x in product(rows, columns)]


def whole_map(grid: tuple[int, ...]) -> Tile:
    window = slice(0, grid[0]), slice(0, grid[1])
    return Tile(window, window)


def spans_of(shape: tuple[int, ...]) -> list[slice]:
    return _even_parts(shape[0], max(FEWEST_SPAN_STEPS, SPAN_VALUES // prod(shape[1:])))


def sides_of(window: Window) -> tuple[int, int]:
    return window[0].stop - window[0].start, window[1].stop - window[1].start


def _even_parts(length: int, longest: int) -> list[slice]:
    count = -(-length // longest)
    return [slice(*ends) for ends in pairwise(i * length // count for i in range(count + 1))]


def _widened(part: slice, length: int) -> slice:
    return slice(max(part.start - RIM, 0), min(part.stop + RIM, length))
