"""The rules of surface weather that follow from a variable's name and units, if the observations bear them out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from pipeline.config.quantities import ORDERS, Quantity, quantity_named
from pipeline.datasets.schema import Schema, Variable

FULL_COVER = {"1": 1.0, "%": 100.0, "percent": 100.0}  # by units
AGREEMENT = 0.8  # the share of observed values that must obey a rule; analyses have small negative amounts, for example


@dataclass(frozen=True)
class KnownRules:
    bounds: dict[str, tuple[float | None, float | None]] = field(default_factory=dict)
    orders: dict[str, tuple[str, ...]] = field(default_factory=dict)
    dark_at_night: tuple[str, ...] = ()


def usual_rules(schema: Schema, columns: Mapping[str, np.ndarray]) -> KnownRules:
    """The known rules that the observations obey. `columns` has a sample of their cells, by variable."""
    bounds: dict[str, tuple[float | None, float | None]] = {}
    sunlit = []
    for variable in schema.variables:
        name, column = variable.name, columns[variable.name]
        quantity = _quantity(schema, variable)
        # Night is half of all hours, so it must not count against a sensor that reads a little below zero.
        if not (quantity and quantity.bounds[0] == 0 and _mostly_below(np.array(-0.05 * np.nanstd(column)), column)):
            continue
        if quantity.bounds[1] is None:
            bounds[name] = 0.0, None
        elif _mostly_below(column, np.array(full := FULL_COVER.get(variable.units) or _full_scale(column))):
            bounds[name] = 0.0, full
        sunlit += [name] * (quantity.kind == "sunlight")
    return KnownRules(bounds, _orders(schema, columns), tuple(sunlit))


def _quantity(schema: Schema, variable: Variable) -> Quantity | None:
    standard_names = (schema.found(domain, variable).standard_name for domain in schema.sides)
    return next(filter(None, (quantity_named(variable.name, each) for each in ("", *standard_names))), None)


def _full_scale(column: np.ndarray) -> float:
    return 1.0 if np.nanmax(column) < 2 else 100.0


def _orders(schema: Schema, columns: Mapping[str, np.ndarray]) -> dict[str, tuple[str, ...]]:
    orders: dict[str, tuple[str, ...]] = {}
    known = [(quantity.name, v) for v in schema.variables if (quantity := quantity_named(v.name))]
    for chain in ORDERS:
        ranked = [(i, v) for i, name in enumerate(chain) for own, v in known if own == name]
        for (i, low), (j, high) in combinations(ranked, 2):
            if i < j and low.units == high.units and _mostly_below(columns[low.name], columns[high.name]):
                orders[low.name] = *orders.get(low.name, ()), high.name
    return orders


def _mostly_below(low: np.ndarray, high: np.ndarray) -> bool:
    return bool((low > high).sum() <= (1 - AGREEMENT) * np.isfinite(low + high).sum())
