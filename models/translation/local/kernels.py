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
from scipy.special import ndtr

from pipeline.models.translation.local.quantity import AMOUNT, FRACTION, FREE, KNOT_GAP, MARGIN, RAREST, TOP_SCORE

Array = np.ndarray
Bounds = tuple[int, float, float]

f4, i4 = np.float32, np.int32
SMALL = f4(1e-20)
TABLED_SCORE, PER_SCORE = 6.0, 512
LEVELS = ndtr(np.arange(2 * TABLED_SCORE * PER_SCORE + 2) / PER_SCORE - TABLED_SCORE)
MONTH_BITS, INFINITY_BITS, ROOT_OF_A_HALF_BITS = i4(15), i4(0x7F800000), i4(0x3F3504F3)  # of a 32-bit float
BLOCK, CACHED_STEPS = 32, 64
CENTRE, SPREAD, LOW, HIGH = range(4)  # along the second axis of a `cycle`


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    build = partial(njit, function, nogil=True, error_model="numpy")
    try:
        return build(cache=True)
    except RuntimeError:  # no folder can be written to, as in some containers
        return build()


inlined = njit(inline="always", error_model="numpy")


@inlined
def _level_of(score: float) -> float:
    """The normal probability of a score, from a table. The score comes back from it to within 0.00001."""
    place = (min(score, TABLED_SCORE) + TABLED_SCORE if score > -TABLED_SCORE else 0.0) * PER_SCORE
    below = np.uint32(place)
    return _between(LEVELS[below], LEVELS[below + np.uint32(1)], place - below)


@inlined
def _log(value: Any) -> Any:
    """The logarithm to seven digits, from the exponent and a series. The library's does not take vectors."""
    bits = f4(value).view(i4)
    exponent = i4((bits - ROOT_OF_A_HALF_BITS) >> i4(23))
    rest = i4(bits - i4(exponent << i4(23))).view(f4)
    s = (rest - f4(1)) / (rest + f4(1))
    return f4(exponent) * f4(math.log(2)) + s * (f4(2) + s * s * (f4(2 / 3) + s * s * (f4(2 / 5) + s * s * f4(2 / 7))))


@inlined
def _put_scores(levels: Array, scores: Array) -> None:
    """Write the normal scores of `levels`, by algorithm AS 241 of Wichura (1988). It has no branch, to take vectors."""
    for i in range(len(levels)):
        rarity = f4(min(levels[i], 1 - levels[i]))
        scores[i] = math.copysign(f4(RAREST) if rarity < f4(RAREST) else rarity, f4(levels[i] - 0.5))
    for i in range(len(levels)):
        q = f4(0.5) - abs(scores[i])
        r = f4(0.180625) - q * q
        above = q * (((f4(59.109374720) * r + f4(159.29113202)) * r + f4(50.434271938)) * r + f4(3.3871327179))
        below = ((f4(67.187563600) * r + f4(78.757757664)) * r + f4(17.895169469)) * r + f4(1)
        r = math.sqrt(-_log(abs(scores[i]))) - f4(1.6)
        tail_above = ((f4(0.17023821103) * r + f4(1.3067284816)) * r + f4(2.7568153900)) * r + f4(1.4234372777)
        tail_below = (f4(0.12021132975) * r + f4(0.73700164250)) * r + f4(1)
        is_tail = q > f4(0.425)
        scores[i] = math.copysign((tail_above if is_tail else above) / (tail_below if is_tail else below), scores[i])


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
def add_rows(sums: Array, counts: Array, rows: Array, values: Array) -> None:
    """Add each step's values to its row of `sums`, and count them. NaN is left out."""
    for step in range(len(rows)):
        given, total, count = values[step], sums[rows[step]], counts[rows[step]]
        for cell in range(len(given)):
            is_known = not math.isnan(given[cell])
            total[cell] += given[cell] if is_known else f4(0)
            count[cell] += is_known


@compiled
def group_extremes(values: Array, centres: Array, rows: Array, groups: int) -> tuple[Array, Array]:
    """(groups, cells): the least and the greatest anomaly from `centres`. The steps are dealt to the groups in turn."""
    least, greatest = np.zeros((groups, values.shape[1]), f4), np.zeros((groups, values.shape[1]), f4)
    for step in range(len(rows)):
        given, centre, low, high = values[step], centres[rows[step]], least[step % groups], greatest[step % groups]
        for cell in range(len(given)):
            anomaly, lowest, highest = given[cell] - centre[cell], low[cell], high[cell]
            low[cell] = anomaly if anomaly < lowest else lowest
            high[cell] = anomaly if anomaly > highest else highest
    return least, greatest


@compiled
def add_sums(sums: Array, rows: Array, values: Array, bounds: Bounds) -> None:
    """Add each step to its row of `sums`, which are (SUMS, rows, cells) in the order of `moments.SUMS`."""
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
def onto_knots(standard: Array, shape: Array, rows: Array, weights: Array) -> None:
    """In place, from standardised values to their scores. `shape` is (rows, knots, cells)."""
    below, starts, ends = np.empty((3, standard.shape[1]), f4)
    for step in range(len(rows)):
        early, late, weight, values = shape[rows[step, 0]], shape[rows[step, 1]], weights[step], standard[step]
        below[:] = 0
        for k in range(1, shape.shape[1] - 1, 3):  # the 27 inner knots, three in a pass
            a, b, c, d, e, f = early[k], late[k], early[k + 1], late[k + 1], early[k + 2], late[k + 2]
            for i in range(len(values)):
                knots = _between(a[i], b[i], weight), _between(c[i], d[i], weight), _between(e[i], f[i], weight)
                below[i] += f4(knots[0] <= values[i]) + f4(knots[1] <= values[i]) + f4(knots[2] <= values[i])
        for cell in range(len(values)):
            at, after = np.uint32(below[cell]), np.uint32(below[cell] + f4(1))
            starts[cell] = _between(early[at, cell], late[at, cell], weight)
            ends[cell] = _between(early[after, cell], late[after, cell], weight)
        for cell in range(len(values)):
            within = (values[cell] - starts[cell]) / max(ends[cell] - starts[cell], SMALL)
            within = f4(0) if within < 0 else f4(1) if within > 1 else within
            values[cell] = (below[cell] + within) * f4(KNOT_GAP) - f4(TOP_SCORE)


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
def levels_of(scores: Array) -> Array:
    levels = np.empty(len(scores))
    for i in range(len(scores)):
        levels[i] = _level_of(scores[i])
    for i in range(len(scores)):
        level = levels[i]
        levels[i] = np.nan if math.isnan(scores[i]) else level
    return levels


@compiled
def among_all(inner: Array, values: Array, ties: Array, low: Array, high: Array, bounds: Bounds) -> None:
    """In place, from scores among the values inside the bounds to scores among all. `low` and `high` are shares."""
    floor, ceiling = f4(bounds[1]), f4(bounds[2])
    for i in range(len(inner)):
        tie, own = ties[i], inner[i]
        inner[i] = tie if (values[i] <= floor) | (values[i] >= ceiling) else own
    levels = levels_of(inner)
    for i in range(len(inner)):
        inside = low[i] + max(f4(1) - low[i] - high[i], f4(0)) * levels[i]
        on_floor, on_ceiling = levels[i] * low[i], 1 - levels[i] * high[i]
        levels[i] = on_floor if values[i] <= floor else on_ceiling if values[i] >= ceiling else inside
    _put_scores(levels, inner)


@compiled
def among_inside(levels: Array, low: Array, high: Array) -> Array:
    """The scores among the values inside the bounds, from `levels` among all. One on a bound is infinite."""
    inside, on_bound, found = np.empty(len(levels)), np.empty(len(levels), f4), np.empty(len(levels), f4)
    for i in range(len(levels)):
        inside[i] = level = (levels[i] - low[i]) / max(f4(1) - low[i] - high[i], SMALL)
        on_bound[i] = f4(-np.inf) if level < 0 else f4(np.inf) if (level >= 1) & (high[i] > 0) else f4(0)
    _put_scores(inside, found)
    for i in range(len(levels)):
        found[i] += on_bound[i]
    return found


@compiled
def put_on_bounds(values: Array, inner: Array, bounds: Bounds) -> None:
    low, high = f4(bounds[1]), f4(bounds[2])
    for i in range(len(values)):
        value = low if inner[i] == -np.inf else values[i]
        values[i] = high if (inner[i] == np.inf) & (bounds[0] != AMOUNT) else value


@compiled
def autoregress(noise: Array, memory: float) -> None:
    """In place, from white noise to noise with this correlation from one step to the next."""
    for step in range(1, len(noise)):
        for i in range(noise.shape[1]):
            noise[step, i] = memory * noise[step - 1, i] + math.sqrt(1 - memory**2) * noise[step, i]


@compiled
def piecewise_linear(values: Array, knots: Array, heights: Array) -> Array:
    """Each cell's own curve at its values. `knots` and `heights` are (points, cells), and the curve is flat outside."""
    found, below = np.empty_like(values), np.empty(values.shape[1], f4)
    for step in range(len(values)):
        own, result = values[step], found[step]
        below[:] = 0
        for k in range(1, len(knots) - 1):  # comparing with every knot takes vector instructions, and beats a search
            knot = knots[k]
            for cell in range(len(own)):
                below[cell] += f4(knot[cell] <= own[cell])
        for cell in range(len(own)):
            at, after = np.uint32(below[cell]), np.uint32(below[cell] + f4(1))
            share = (own[cell] - knots[at, cell]) / max(knots[after, cell] - knots[at, cell], SMALL)
            result[cell] = _between(heights[at, cell], heights[after, cell], min(max(share, f4(0)), f4(1)))
    return found


@compiled
def sorting_keys(values: Array, months: Array) -> Array:
    """(cells, steps): the values, with their month in their last four bits, and with infinity in place of NaN.

    Sorting these is several times as quick as finding the order of the values, and changes each by two millionths.
    """
    bits, keys = values.view(np.int32), np.empty(values.shape[::-1], np.int32)
    block = np.empty((CACHED_STEPS, len(keys)), i4)
    for first in range(0, len(values), CACHED_STEPS):
        count = min(CACHED_STEPS, len(values) - first)
        for i in range(count):
            given, month, tagged = bits[first + i], months[first + i], block[i]
            for cell in range(len(given)):
                word = given[cell]
                tagged[cell] = INFINITY_BITS if word & INFINITY_BITS == INFINITY_BITS else word & ~MONTH_BITS | month
        for cell in range(len(keys)):
            own = keys[cell, first:]
            for i in range(count):
                own[i] = block[i, cell]
    return keys.view(f4)


@compiled
def weighted_quantiles(keys: Array, weights: Array, levels: Array) -> tuple[Array, Array]:
    """The quantiles (samples, cells, levels) of sorted `keys`, and their counts (months, cells).

    Each row of `weights` says how much the values of each month count in one sample. Each value stands in the middle
    of its own weight. A cell without values gets zeros.
    """
    found, counts = np.zeros((len(weights), len(keys), len(levels)), f4), np.zeros((weights.shape[1], len(keys)))
    for cell in range(len(keys)):
        values = keys[cell, : np.searchsorted(keys[cell], np.inf)]
        bits = values.view(np.int32)
        before = _counts_before_blocks(bits, len(counts))
        counts[:, cell] = before[:, -1]
        for sample in range(len(weights) if len(values) else 0):
            weight, reached, block = weights[sample], np.zeros(before.shape[1]), 0
            for month in range(len(weight)):
                for i in range(len(reached)):
                    reached[i] += weight[month] * before[month, i]
            for k in range(len(levels)):
                wanted = levels[k] * reached[-1]
                while block < len(reached) - 2 and reached[block + 1] <= wanted:
                    block += 1
                found[sample, cell, k] = _value_after(values, bits, weight, block * BLOCK, wanted - reached[block])
    return found, counts


@inlined
def _counts_before_blocks(bits: Array, months: int) -> Array:
    before = np.zeros((months, (len(bits) + BLOCK - 1) // BLOCK + 1), np.int32)
    for i in range(len(bits)):
        before[np.uint32(bits[i] & MONTH_BITS), np.uint32(i // BLOCK + 1)] += 1
    for block in range(1, before.shape[1]):
        for month in range(months):
            before[month, block] += before[month, block - 1]
    return before


@inlined
def _value_after(values: Array, bits: Array, weight: Array, first: int, wanted: float) -> float:
    """The value that lies `wanted` in weight after the start of the value `first`."""
    for i in range(first, len(values)):
        own = weight[np.uint32(bits[np.uint32(i)] & MONTH_BITS)]
        if 2 * wanted <= own:
            earlier = max(i - 1, 0)
            share = (own - 2 * wanted) / (own + weight[bits[earlier] & MONTH_BITS])
            return _between(values[i], values[earlier], share)
        wanted -= own
    return values[-1]
