"""One variable's distribution in every cell, season and hour, and the way to normal scores and back.

Within its bounds a value is centre + spread × shape(score), on the quantity's own scale. Centre and spread follow
the annual cycle closely. The shape changes slowly, and is a few knots.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from pipeline.datasets.source import Timeline
from pipeline.models.translation.local.quantity import Quantity
from pipeline.models.translation.local.seasons import TINY, between, read_table

TOP_SCORE, KNOT_GAP = 4.2, 0.3
KNOTS = np.linspace(-TOP_SCORE, TOP_SCORE, round(2 * TOP_SCORE / KNOT_GAP) + 1)
NONE = np.zeros((1, 1, 1, 1), dtype="f4")  # in place of a table that is zero throughout
RAREST = 1e-7


@dataclass(frozen=True)
class Distribution:
    """Tables are (nodes, hours, y, x)."""

    quantity: Quantity
    mean: np.ndarray
    deviation: np.ndarray
    shape: np.ndarray  # with the knots as a last axis
    # Those of a free quantity are its mean and deviation, and it has no values on a bound.
    centre: np.ndarray | None = None
    spread: np.ndarray | None = None
    share_low: np.ndarray | None = None
    share_high: np.ndarray | None = None

    @property
    def tables(self) -> dict[str, np.ndarray]:
        return {name: table for name, table in vars(self).items() if isinstance(table, np.ndarray)}

    def plain(self) -> dict[str, Any]:
        return {"quantity": self.quantity.model_dump_json(), **self.tables}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Distribution":
        tables = {name: np.asarray(table) for name, table in plain.items() if name != "quantity"}
        return cls(Quantity.model_validate_json(plain["quantity"]), **tables)

    def mapped(self, function: Callable[[np.ndarray], np.ndarray]) -> "Distribution":
        changed: dict[str, Any] = {name: function(table) for name, table in self.tables.items()}
        return replace(self, **changed)

    def with_mean(self, mean: np.ndarray) -> "Distribution":
        """Shifted or stretched as a whole."""
        quantity = self.quantity
        if self.spread is None:
            return replace(self, mean=mean)
        if self.centre is None:
            return replace(self, mean=mean, spread=self.spread * (mean + TINY) / (self.mean + TINY))
        return replace(self, mean=mean, centre=self.centre + quantity.linked(mean) - quantity.linked(self.mean))

    def at(self, times: Timeline) -> "Quantiles":
        return Quantiles(self, times)


class Quantiles:
    """A distribution at some steps. Arrays are (steps, y, x)."""

    def __init__(self, distribution: Distribution, times: Timeline) -> None:
        self.quantity, self._distribution, self._times = distribution.quantity, distribution, times
        is_free = self.quantity.kind == "free"
        tables = (distribution.mean, distribution.deviation) if is_free else (distribution.centre, distribution.spread)
        self.centre, self.spread, self.share_low, self.share_high = (
            read_table(NONE if table is None else table, times)
            for table in (*tables, distribution.share_low, distribution.share_high)
        )
        self.share_inside = np.maximum(1 - self.share_low - self.share_high, 0)

    @property
    def bottom(self) -> np.ndarray | float:
        """The least value that the table holds."""
        return self._from_standard(self._knots()(np.array(0))) if self.quantity.kind == "free" else self.quantity.low

    @property
    def top(self) -> np.ndarray:
        """The greatest value that the table holds."""
        inside = self._from_standard(self._knots()(np.array(len(KNOTS) - 1)))
        inside = np.where(self.share_inside > 0, inside, self.quantity.low)
        return np.where(self.share_high > 0, self.quantity.high, inside)

    def standardised(self, values: np.ndarray) -> np.ndarray:
        """NaN on a bound."""
        standard = (self.quantity.linked(values) - self.centre) / np.maximum(self.spread, np.float32(1e-20))
        return np.where(self.quantity.is_inside(values), standard, np.float32("nan"))

    def scores(self, values: np.ndarray, uniform: np.ndarray | float = 0.5) -> np.ndarray:
        """`uniform` ranks the values that are tied on a bound."""
        standard, knot = self.standardised(values), self._knots()
        below = np.zeros(values.shape, dtype=np.int8)
        for stride in (16, 8, 4, 2, 1):
            ahead = np.minimum(below + np.int8(stride), len(KNOTS) - 2)
            below = np.where(knot(ahead) <= standard, ahead, below)
        start = knot(below)
        within = ((standard - start) / np.maximum(knot(below + 1) - start, np.float32(1e-20))).clip(0, 1)
        inner = (below + within) * np.float32(KNOT_GAP) - np.float32(TOP_SCORE)
        if self.quantity.kind == "free":
            return inner
        level = self.share_low + self.share_inside * ndtr(inner.astype("f8"))
        level = np.where(values <= self.quantity.low, uniform * self.share_low, level)
        level = np.where(values >= self.quantity.high, 1 - uniform * self.share_high, level)
        return ndtri(level.clip(RAREST, 1 - RAREST)).astype("f4")

    def values(self, scores: np.ndarray) -> np.ndarray:
        if self.quantity.kind == "free":
            return self._of_inner(scores)
        level = (ndtr(scores.astype("f8")) - self.share_low) / np.maximum(self.share_inside, 1e-20)
        inside = self._of_inner(ndtri(level.clip(0, 1)).astype("f4"))
        if self.quantity.kind == "fraction":
            inside = np.where((level >= 1) & (self.share_high > 0), np.float32(self.quantity.high), inside)
        return np.where(level < 0, np.float32(self.quantity.low), inside)

    def _of_inner(self, scores: np.ndarray) -> np.ndarray:
        place, knot = (scores.clip(-TOP_SCORE, TOP_SCORE) + TOP_SCORE) / KNOT_GAP, self._knots()
        below = np.fmin(place, len(KNOTS) - 2).astype(np.int8)
        return self._from_standard((start := knot(below)) + (place - below) * (knot(below + 1) - start))

    def _from_standard(self, standard: np.ndarray) -> np.ndarray:
        return self.quantity.unlinked(self.centre + self.spread * standard)

    def _knots(self) -> Callable[[np.ndarray], np.ndarray]:
        """From the number of a knot, for each value, to the shape there."""
        shape = self._distribution.shape
        nodes, hours, height, width, knots = shape.shape
        *rows, weight = between(self._times, nodes, hours)
        cells, flat = np.arange(height * width).reshape(height, width), shape.reshape(-1)
        early, late = ((row[:, None, None] * cells.size + cells) * knots for row in rows)
        return lambda knot: (first := flat.take(early + knot)) + weight * (flat.take(late + knot) - first)
