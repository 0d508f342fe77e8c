"""The loops over every value, compiled. They release the interpreter's lock, so threads run them side by side.

Values are (steps, cells), and tables are (rows, ..., cells) with a row for each node and hour. `rows` (steps, 2) are
the rows before and after each step, and `weights` are those of the second. `bounds` are a quantity's kind, as a
number, and its low and high bound. Numba is slow to import, so callers import this module when they need it.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba import njit

from pipeline.models.translation.local.quantity import AMOUNT, FRACTION, FREE, KNOT_GAP, MARGIN, RAREST, TOP_SCORE

Array = np.ndarray
Bounds = tuple[int, float, float]

f4 = np.float32
SMALL = f4(1e-20)
CENTRE, SPREAD, LOW, HIGH = range(4)  # along the second axis of a `cycle`


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    build = partial(njit, function, nogil=True, error_model="numpy")
    try:
        return build(cache=True)
    except RuntimeError:  # no folder can be written to, as in some containers
        return build()


inlined = njit(inline="always", error_model="numpy")


@inlined
def level_of(score: float) -> float:
    return 0.5 * math.erfc(-0.7071067811865476 * score)


@inlined
def score_of(level: float) -> float:
    """Wichura (1988), algorithm AS 241, to seven digits. For levels from RAREST to 1 − RAREST."""
    q = level - 0.5
    if abs(q) <= 0.425:
        r = 0.180625 - q * q
        above = ((59.109374720 * r + 159.29113202) * r + 50.434271938) * r + 3.3871327179
        return q * above / (((67.187563600 * r + 78.757757664) * r + 17.895169469) * r + 1)
    r = math.sqrt(-math.log(min(level, 1 - level))) - 1.6
    above = ((0.17023821103 * r + 1.3067284816) * r + 2.7568153900) * r + 1.4234372777
    return math.copysign(above / ((0.12021132975 * r + 0.73700164250) * r + 1), q)


@inlined
def _between(early: Any, late: Any, weight: Any) -> Any:
    return early + weight * (late - early)


@inlined
def _odds(value: Any, low: float, high: float) -> float:
    share = min(max((value - low) / (high - low), MARGIN), 1 - MARGIN)
    return math.log(share / (1 - share))


@compiled
def rows_between(season: Array, hour: Array, nodes: int, hours: int) -> tuple[Array, Array]:
    rows, weights = np.empty((len(season), 2), np.int64), np.empty(len(season), f4)
    for step in range(len(season)):
        place = season[step] * nodes - 0.5
        first = math.floor(place)
        rows[step, 0], rows[step, 1] = first % nodes * hours + hour[step], (first + 1) % nodes * hours + hour[step]
        weights[step] = place - first
    return rows, weights


@compiled
def interpolated(table: Array, rows: Array, weights: Array) -> Array:
    found = np.empty((len(rows), table.shape[1]), table.dtype)
    for step in range(len(rows)):
        early, late, weight = table[rows[step, 0]], table[rows[step, 1]], weights[step]
        for cell in range(table.shape[1]):
            found[step, cell] = _between(early[cell], late[cell], weight)
    return found


@compiled
def add_between(table: Array, rows: Array, weights: Array, values: Array, known: Array) -> None:
    """The reverse of `interpolated`, for the values that are `known`."""
    for step in range(len(rows)):
        early, late, weight = table[rows[step, 0]], table[rows[step, 1]], weights[step]
        for cell in range(table.shape[1]):
            value = values[step, cell]
            value = value if known[step, cell] else f4(0)
            early[cell] += value * (1 - weight)
            late[cell] += value * weight


@compiled
def add_sums(sums: Array, rows: Array, values: Array, bounds: Bounds) -> None:
    """`sums` are (SUMS, rows, cells), in the order of `moments.SUMS`, and each step has one row."""
    kind, low, high = bounds
    for step, row in enumerate(rows):
        given, count, total, squares = values[step], sums[0, row], sums[1, row], sums[2, row]
        for cell in range(len(given)):
            is_known = not math.isnan(given[cell])
            value = np.float64(given[cell]) if is_known else 0.0
            count[cell] += is_known
            total[cell] += value
            squares[cell] += value * value
        if kind != FREE:
            inside = sums[3, row]
            for cell in range(len(given)):
                inside[cell] += (given[cell] > f4(low)) & (given[cell] < f4(high))
        for cell in range(len(given) if kind == FRACTION else 0):
            sums[4, row, cell] += given[cell] >= f4(high)
            if f4(low) < given[cell] < f4(high):
                odds = _odds(given[cell], low, high)
                sums[5, row, cell] += odds
                sums[6, row, cell] += odds * odds


@compiled
def standardised(values: Array, cycle: Array, rows: Array, weights: Array, bounds: Bounds) -> Array:
    kind, low, high = bounds
    floor, ceiling = (f4(-np.inf), f4(np.inf)) if kind == FREE else (f4(low), f4(high))
    found = values.copy()
    for step in range(len(rows)):
        early, late, weight, linked = cycle[rows[step, 0]], cycle[rows[step, 1]], weights[step], found[step]
        for cell in range(len(linked)):
            value = linked[cell]
            linked[cell] = value if (value > floor) & (value < ceiling) else f4(np.nan)
        for cell in range(len(linked) if kind == FRACTION else 0):
            linked[cell] = linked[cell] if math.isnan(linked[cell]) else _odds(linked[cell], low, high)
        for cell in range(len(linked)):
            spread = max(_between(early[SPREAD, cell], late[SPREAD, cell], weight), SMALL)
            linked[cell] = (linked[cell] - _between(early[CENTRE, cell], late[CENTRE, cell], weight)) / spread
    return found


@compiled
def unstandardise(standard: Array, cycle: Array, rows: Array, weights: Array, bounds: Bounds) -> None:
    kind, low, high = bounds
    for step in range(len(rows)):
        early, late, weight, values = cycle[rows[step, 0]], cycle[rows[step, 1]], weights[step], standard[step]
        for cell in range(len(values)):
            spread = _between(early[SPREAD, cell], late[SPREAD, cell], weight)
            values[cell] = _between(early[CENTRE, cell], late[CENTRE, cell], weight) + spread * values[cell]
        for cell in range(len(values) if kind == FRACTION else 0):
            values[cell] = low + (high - low) / (1 + math.exp(-values[cell]))


@compiled
def count_in_bins(counts: Array, rows: Array, standard: Array, inner_edges: Array) -> None:
    """`counts` are (rows, cells, bins). Comparing with every edge takes vector instructions, and beats a search."""
    bins = np.empty(standard.shape[1], np.int32)
    for step, row in enumerate(rows):
        values = standard[step]
        bins[:] = 0
        for edge in inner_edges:
            for cell in range(len(values)):
                bins[cell] += np.int32(edge < values[cell])
        for cell in range(len(values)):
            counts[row, cell, np.uint32(bins[cell])] += f4(not math.isnan(values[cell]))


@compiled
def onto_knots(standard: Array, shape: Array, rows: Array, weights: Array) -> None:
    """In place, from standardised values to their scores. `shape` is (rows, knots, cells)."""
    below = np.empty(standard.shape[1], np.int32)
    for step in range(len(rows)):
        early, late, weight, values = shape[rows[step, 0]], shape[rows[step, 1]], weights[step], standard[step]
        below[:] = 0
        for knot in range(1, shape.shape[1] - 1):
            first, second = early[knot], late[knot]
            for cell in range(len(values)):
                below[cell] += np.int32(_between(first[cell], second[cell], weight) <= values[cell])
        for cell in range(len(values)):
            at, after = np.uint32(below[cell]), np.uint32(below[cell] + 1)
            start = _between(early[at, cell], late[at, cell], weight)
            width = max(_between(early[after, cell], late[after, cell], weight) - start, SMALL)
            within = np.minimum(np.maximum((values[cell] - start) / width, f4(0)), f4(1))
            values[cell] = (f4(at) + within) * f4(KNOT_GAP) - f4(TOP_SCORE)


@compiled
def from_knots(scores: Array, shape: Array, rows: Array, weights: Array) -> None:
    """The reverse of `onto_knots`."""
    last = f4(shape.shape[1] - 2)
    for step in range(len(rows)):
        early, late, weight, values = shape[rows[step, 0]], shape[rows[step, 1]], weights[step], scores[step]
        for cell in range(len(values)):
            score = np.minimum(np.maximum(values[cell], f4(-TOP_SCORE)), f4(TOP_SCORE))
            values[cell] = (score + f4(TOP_SCORE)) / f4(KNOT_GAP)
        for cell in range(len(values)):
            place = values[cell]
            at = np.uint32(place if place < last else last)
            after = np.uint32(at + 1)
            start = _between(early[at, cell], late[at, cell], weight)
            values[cell] = _between(start, _between(early[after, cell], late[after, cell], weight), place - f4(at))


@compiled
def among_all(inner: Array, values: Array, ties: Array, low: Array, high: Array, bounds: Bounds) -> None:
    """In place, from scores among the values inside the bounds to scores among all. `low` and `high` are shares."""
    for i in range(len(inner)):
        if values[i] <= f4(bounds[1]):
            level = level_of(ties[i]) * low[i]
        elif values[i] >= f4(bounds[2]):
            level = 1 - level_of(ties[i]) * high[i]
        elif math.isnan(values[i]):
            continue
        else:
            level = low[i] + max(f4(1) - low[i] - high[i], f4(0)) * level_of(inner[i])
        inner[i] = score_of(min(max(level, RAREST), 1 - RAREST))


@compiled
def among_inside(levels: Array, low: Array, high: Array) -> Array:
    """The reverse, from levels. A value on a bound gets an infinite score."""
    found = np.empty(len(levels), f4)
    for i in range(len(levels)):
        level = (levels[i] - low[i]) / max(f4(1) - low[i] - high[i], SMALL)
        if level < 0:
            found[i] = -np.inf
        elif level >= 1 and high[i] > 0:
            found[i] = np.inf
        else:
            found[i] = level if math.isnan(level) else score_of(min(max(level, RAREST), 1 - RAREST))
    return found


@compiled
def put_on_bounds(values: Array, inner: Array, bounds: Bounds) -> None:
    low, high = f4(bounds[1]), f4(bounds[2])
    for i in range(len(values)):
        value = low if inner[i] == -np.inf else values[i]
        values[i] = high if (inner[i] == np.inf) & (bounds[0] != AMOUNT) else value


@compiled
def quantiles(levels: Array, edges: Array, wanted: Array) -> Array:
    """`levels` are (tables, edges), and rise as `wanted` do."""
    found = np.empty((len(levels), len(wanted)), f4)
    for i in range(len(levels)):
        own, below = levels[i], 0
        for k, level in enumerate(wanted):
            while below < len(edges) - 2 and own[below + 1] < level:
                below += 1
            within = (level - own[below]) / (own[below + 1] - own[below] + f4(1e-30))
            found[i, k] = _between(edges[below], edges[below + 1], min(max(within, f4(0)), f4(1)))
    return found
