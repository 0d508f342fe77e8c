"""Dask arrays that are cut along their first axis alone, and reading them in order."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.local import get_sync
from dask.optimization import cull
from dask.utils import ensure_dict

from pipeline.datasets.source import BATCH_VALUES
from pipeline.errors import DataError

READ_AHEAD_VALUES = 2**25  # for all variables of a side together
MAX_CELLS = 250_000_000  # in one map, and along one dimension
MAX_VALUES = 10**12  # in one variable of one file
# A sample has enough with so many spans and steps, or with half the spans if it has read so many values.
ENOUGH_SPANS, ENOUGH_STEPS, ENOUGH_VALUES = 12, 200, 2**25


def check_declared_size(label: object, name: str, shape: Sequence[int]) -> None:
    """Refuse an array that would exhaust the memory or take years to read. Even a small file can declare one."""
    if max(shape, default=0) > MAX_CELLS or prod(shape) > MAX_VALUES:
        raise DataError(
            f"{label}: '{name}' is declared as {' x '.join(f'{n:,}' for n in shape)}, beyond the limits of"
            f" {MAX_CELLS:,} along a dimension and {MAX_VALUES:.0e} values. If the file is sound, split it."
        )


def block_rows(row_values: int, stored_rows: int = 1) -> int:
    """The rows of a block: a batch, or more if a stored chunk would otherwise be decompressed twice."""
    batch, most = (max(1, values // max(1, row_values)) for values in (BATCH_VALUES, READ_AHEAD_VALUES))
    return batch - batch % stored_rows or min(stored_rows, most)


def unique(prefix: str) -> str:
    """A name for a dask array. Without one, dask hashes all that the array is made from."""
    return f"{prefix}-{uuid.uuid4().hex}"


def lazy_rows(read: Callable[[slice], Any], shape: Sequence[int], dtype: Any, rows: int = 0, name: str = "rows") -> Any:
    """A dask array, of which `read` gives some rows at a time. Its keys are (`name`-…, block, 0, …)."""
    chunks = da.core.normalize_chunks((rows or block_rows(prod(shape[1:])), *shape[1:]), tuple(shape))
    name, slices = unique(name), da.core.slices_from_chunks(chunks)
    graph = {(name, block, *[0] * (len(shape) - 1)): (read, key[0]) for block, key in enumerate(slices)}
    return da.Array(graph, name, chunks, meta=np.empty([0] * len(shape), dtype))


def per_block(
    function: Callable[[np.ndarray], np.ndarray], maps: Any, shape: Sequence[int] = (), dtype: Any = None
) -> Any:
    """Apply `function` lazily to each block of maps. `shape` is that of the new maps, if it changes."""
    chunks, meta = (*maps.chunks[:-2], *(shape or maps.shape[-2:])), np.empty([0] * maps.ndim, dtype or maps.dtype)
    return maps.map_blocks(function, chunks=chunks, meta=meta, name=unique("maps"))


def per_numbered_block(function: Callable[[np.ndarray, int], np.ndarray], maps: Any, dtype: Any = None) -> Any:
    """Apply `function` lazily to each block of maps and the block's number."""
    numbers = da.arange(maps.numblocks[0], chunks=1)
    meta = np.empty([0] * maps.ndim, dtype or maps.dtype)
    options = {"meta": meta, "name": unique("maps"), "align_arrays": False}
    return da.blockwise(
        partial(_numbered, function), "tyx", maps, "tyx", numbers, "t", adjust_chunks={"t": maps.chunks[0]}, **options
    )


def _numbered(function: Callable[[np.ndarray, int], np.ndarray], values: np.ndarray, number: np.ndarray) -> np.ndarray:
    return function(values, int(number[0]))


def spread_spans(
    arrays: Sequence[da.Array], fewest_steps: int = 1, cells: Any = slice(None)
) -> Iterator[tuple[int, list[np.ndarray]]]:
    """A sample of the steps, in spans from all over the record: the first step of each, and `cells` of each array."""
    blocks, edges = Blocks([array[cells] for array in arrays]), [0]
    for edge in np.cumsum(arrays[0].chunks[0]).tolist():
        edges += [edge] * (edge - edges[-1] >= fewest_steps or edge == len(arrays[0]))
    # Multiples of the golden ratio spread evenly, and do not keep meeting one season or hour.
    order, steps = np.argsort(np.argsort(np.arange(len(edges) - 1) * 0.6180339887 % 1)), 0
    for count, span in enumerate(order.tolist(), 1):
        yield edges[span], blocks.rows(edges[span], edges[span + 1])
        steps += edges[span + 1] - edges[span]
        is_much = steps * len(arrays) * prod(arrays[0].shape[1:]) >= ENOUGH_VALUES
        if (count >= ENOUGH_SPANS and steps >= ENOUGH_STEPS) or (2 * count >= ENOUGH_SPANS and is_much):
            return


def as_index(rows: np.ndarray) -> np.ndarray | slice:
    """`rows` as a slice if they are consecutive, because a slice leaves dask's blocks as they are."""
    return slice(int(rows[0]), int(rows[-1]) + 1) if (np.diff(rows) == 1).all() else rows


class Blocks:
    """Computes single blocks of some arrays in this thread. Slicing would cost as much as the whole graph each time."""

    def __init__(self, arrays: Sequence[da.Array]) -> None:
        self._arrays, self._held = arrays, dict[Any, np.ndarray]()
        self._graph = ensure_dict(HighLevelGraph.merge(*(array.dask for array in arrays)))
        self._edges = [np.cumsum([0, *array.chunks[0]]) for array in arrays]

    def tasks(self, keys: list[Any]) -> dict[Any, Any]:
        return cull(self._graph, keys)[0]

    def compute(self, keys: list[Any]) -> list[np.ndarray]:
        return list(get_sync(self.tasks(keys), keys, callbacks=()))

    def rows(self, start: int, stop: int) -> list[np.ndarray]:
        """These rows of each array. The last block of each is kept for the next call."""
        spans = [range(edges.searchsorted(start, "right") - 1, edges.searchsorted(stop)) for edges in self._edges]
        keys = [[(a.name, i, *[0] * (a.ndim - 1)) for i in span] for a, span in zip(self._arrays, spans, strict=True)]
        blocks, self._held = {key: self._held.get(key) for own in keys for key in own}, {}
        lacking = [key for key, block in blocks.items() if block is None]
        found: dict[Any, Any] = blocks | dict(zip(lacking, self.compute(lacking), strict=True))
        self._held = {own[-1]: found[own[-1]] for own in keys} if stop < self._edges[0][-1] else {}
        return [
            np.concatenate([found[key][max(start - edges[key[1]], 0) : stop - edges[key[1]]] for key in own])
            for own, edges in zip(keys, self._edges, strict=True)
        ]
