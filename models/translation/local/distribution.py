"""One variable's distribution in every cell, season and hour, and the way to normal scores and back.

Within its bounds a value is centre + spread × shape(score), on the quantity's own scale. Centre and spread follow
the annual cycle closely. The shape changes slowly, and is a few knots.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from pipeline.datasets.source import Timeline
from pipeline.models.translation.local.quantity import KNOT_GAP, TOP_SCORE, Channel
from pipeline.models.translation.local.seasons import between, kernels, listed, read_table

KNOTS = np.linspace(-TOP_SCORE, TOP_SCORE, round(2 * TOP_SCORE / KNOT_GAP) + 1)
NONE = np.zeros((1, 1, 1, 1), dtype="f4")  # in place of a shape that is yet to be fitted


@dataclass(frozen=True)
class Distribution:
    """One variable's distribution in each cell, season and hour. Its tables are (nodes, hours, y, x)."""

    quantity: Channel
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
        return {f.name: table for f in fields(self) if isinstance(table := getattr(self, f.name), np.ndarray)}

    def plain(self) -> dict[str, Any]:
        return {"quantity": self.quantity.model_dump_json(), **self.tables}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Distribution":
        tables: dict[str, Any] = {name: np.asarray(table) for name, table in plain.items() if name != "quantity"}
        return cls(Channel.model_validate_json(plain["quantity"]), **tables)

    def mapped(self, function: Callable[[np.ndarray], np.ndarray]) -> "Distribution":
        changed: dict[str, Any] = {name: function(table) for name, table in self.tables.items()}
        return replace(self, **changed)

    def combined(self, other: "Distribution", function: Callable[..., np.ndarray]) -> "Distribution":
        """The distribution whose tables are `function` of each table and its counterpart in `other`."""
        changed: dict[str, Any] = {name: function(table, other.tables[name]) for name, table in self.tables.items()}
        return replace(self, **changed)

    def at(self, times: Timeline) -> "Quantiles":
        return Quantiles(self, times)

    @cached_property
    def cycle(self) -> np.ndarray:
        """The centre, the spread and the two shares as (rows, 4, cells), for the compiled loops."""
        tables = (self.mean, self.deviation) if self.quantity.kind == "free" else (self.centre, self.spread)
        filled = [
            np.zeros_like(self.mean) if each is None else each for each in (*tables, self.share_low, self.share_high)
        ]
        return np.stack(filled, axis=2, dtype="f4").reshape(-1, 4, self.mean[0, 0].size)

    @cached_property
    def knots(self) -> np.ndarray:
        """The shape as (rows, knots, cells), for the compiled loops."""
        nodes, hours, *_, knots = self.shape.shape
        return self.shape.reshape(nodes * hours, -1, knots).swapaxes(1, 2).astype("f4", order="C")


class Quantiles:
    """A distribution at some steps. Arrays are (steps, y, x)."""

    def __init__(self, distribution: Distribution, times: Timeline) -> None:
        self.quantity, self._distribution, self._times = distribution.quantity, distribution, times
        self._in_cycle = distribution.cycle, *between(times, *distribution.mean.shape[:2]), self.quantity.numbers
        self._in_shape = between(times, *distribution.shape.shape[:2])
        self._grid, self._run = (len(times.days), *distribution.mean.shape[2:]), kernels()

    @property
    def mean(self) -> np.ndarray:
        return read_table(self._distribution.mean, self._times)

    @property
    def spread(self) -> np.ndarray:
        return self._of_cycle(self._run.SPREAD).reshape(self._grid)

    @property
    def bottom(self) -> np.ndarray | float:
        """The least value that the table holds."""
        return self._at_knot(0) if self.quantity.kind == "free" else self.quantity.low

    @property
    def top(self) -> np.ndarray:
        """The greatest value that the table holds."""
        top = self._at_knot(-1)
        if self.quantity.kind != "free":
            low, high = (each.reshape(self._grid) for each in self._shares)
            np.copyto(top, self.quantity.low, where=1 - low - high <= 0)
            np.copyto(top, self.quantity.high, where=high > 0)
        return top

    def standardised(self, values: np.ndarray) -> np.ndarray:
        """The values less the centre and over the spread. Those on a bound give NaN."""
        return self._run.standardised(listed(values), *self._in_cycle).reshape(self._grid)

    def scores(self, values: np.ndarray, ties: np.ndarray | None = None) -> np.ndarray:
        """Normal scores. `ties` are standard normal, and rank the values on a bound, which else get the middle."""
        values = listed(values)
        scores = self._run.standardised(values, *self._in_cycle)
        self._run.onto_knots(scores, self._distribution.knots, *self._in_shape)
        if self.quantity.kind != "free":
            ties = np.zeros_like(values) if ties is None else listed(ties)
            self._run.among_all(scores.ravel(), values.ravel(), ties.ravel(), *self._shares, self.quantity.numbers)
        return scores.reshape(self._grid)

    def values(self, scores: np.ndarray) -> np.ndarray:
        return self.values_with(scores)[0]

    def values_with(self, scores: np.ndarray, *others: "Quantiles") -> list[np.ndarray]:
        """The values at `scores`, here and in `others`. They share the costly step from scores to probabilities."""
        if self.quantity.kind == "free":
            return [each._of_inner(scores) for each in (self, *others)]
        levels = self._run.levels_of(listed(scores).ravel())
        return [each._of_levels(levels) for each in (self, *others)]

    def _of_levels(self, levels: np.ndarray) -> np.ndarray:
        inner = self._run.among_inside(levels, *self._shares)
        values = self._of_inner(inner.reshape(self._grid))
        self._run.put_on_bounds(values.ravel(), inner, self.quantity.numbers)
        return values

    def _of_inner(self, scores: np.ndarray) -> np.ndarray:
        standard = listed(scores).copy()
        self._run.from_knots(standard, self._distribution.knots, *self._in_shape)
        return self._from_standard(standard)

    def _at_knot(self, knot: int) -> np.ndarray:
        return self._from_standard(self._run.interpolated(listed(self._distribution.knots[:, knot]), *self._in_shape))

    def _from_standard(self, standard: np.ndarray) -> np.ndarray:
        self._run.unstandardise(standard, *self._in_cycle)
        return standard.reshape(self._grid)

    def _of_cycle(self, which: int) -> np.ndarray:
        cycle, rows, weights, _ = self._in_cycle
        return self._run.interpolated(listed(cycle[:, which]), rows, weights).ravel()

    @cached_property
    def _shares(self) -> tuple[np.ndarray, np.ndarray]:
        return self._of_cycle(self._run.LOW), self._of_cycle(self._run.HIGH)
