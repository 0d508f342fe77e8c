"""Work out the physics of a store from the built-in rules, the user's, and what the data bear out."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import combinations
from typing import TypeVar

import numpy as np

from pipeline.config.physics import ClearSky, PhysicsConfig, SignalKind
from pipeline.config.quantities import CLEAR_PTOP, CLOUD
from pipeline.datasets import known_rules
from pipeline.datasets.physics import Physics
from pipeline.datasets.schema import Schema
from pipeline.errors import ConfigError, nearest_hint

Rule = TypeVar("Rule")
Limits = tuple[float | None, float | None]
Columns = Mapping[str, np.ndarray]  # a sample of one domain's training cells, by variable

SUMS = {"cwp": ("lwp", "iwp")}
NON_NEGATIVE = {"pr", *(name for name in CLOUD if name != "tsurf")}  # whatever the data hold
CLEAR_SKY = {
    "cerl": ("lwp", 0.0),
    "ceri": ("iwp", 0.0),
    "ptop": ("cwp", CLEAR_PTOP),
    "cod": ("cwp", 0.0),
    "clt": ("cwp", 0.0),
}
AGREEMENT = 0.9  # the share of clear cells that must hold one value, or none, for a built-in rule to apply


def resolve_physics(config: PhysicsConfig, schema: Schema, samples: Mapping[str, np.ndarray]) -> Physics:
    """The rules in force. `samples` holds (cells, variables) of each domain's training split."""
    check_names(config, schema.names)
    columns = {domain: dict(zip(schema.names, sample.T, strict=True)) for domain, sample in samples.items()}
    reference = columns.get("obs") or columns["sim"]

    built_in_sums = {total: parts for total, parts in SUMS.items() if {total, *parts} <= reference.keys()}
    sums = _flatten(_overridden(built_in_sums, config.sums))
    built_in_bounds = {v.name: _usual_bounds(v.name, v.units, reference[v.name]) for v in schema.variables}
    usual = known_rules.usual_rules(schema, reference)
    built_in_bounds |= usual.bounds
    bounds = {name: b for name, b in _overridden(built_in_bounds, config.bounds).items() if b != (None, None)}
    clear_sky = _overridden(_usual_clear_sky(reference), config.clear_sky)
    free = [name for name in schema.names if name not in sums and name not in clear_sky]
    built_in_signals = {name: kind for name in free if (kind := _usual_signal(bounds.get(name)))}

    physics = Physics(
        names=schema.names,
        sums=sums,
        bounds=bounds,
        needs={name: rule.needs for name, rule in clear_sky.items()},
        clear_values={
            domain: {name: _clear_value(name, rule, columns[domain]) for name, rule in clear_sky.items()}
            for domain in columns
        },
        signals=_overridden(built_in_signals, config.signals),
    )
    orders = {
        lower: tuple(upper for upper in uppers if _can_order(physics, lower, upper))
        for lower, uppers in usual.orders.items()
    }
    dark = {name: True for name in usual.dark_at_night if _can_darken(physics, name)}
    physics = physics.model_copy(
        update={
            "orders": _from_the_top(_overridden(orders, config.orders)),
            "dark_at_night": tuple(name for name, is_dark in (dark | config.dark_at_night).items() if is_dark),
        }
    )
    _check_consistent(physics)
    return physics


def check_names(config: PhysicsConfig, names: tuple[str, ...]) -> None:
    """Refuse a rule that names a variable which is not among `names`."""
    mentioned = {
        "sums": [name for total, parts in config.sums.items() for name in (total, *(parts or ()))],
        "bounds": list(config.bounds),
        "clear_sky": [*config.clear_sky, *(rule.needs for rule in config.clear_sky.values() if rule)],
        "signals": list(config.signals),
        "orders": [name for lower, uppers in config.orders.items() for name in (lower, *(uppers or ()))],
        "dark_at_night": list(config.dark_at_night),
    }
    for key, used in mentioned.items():
        if (name := next((name for name in used if name not in names), None)) is not None:
            raise ConfigError(f"{key} names '{name}', which is not among the variables. {nearest_hint(name, names)}")


def _overridden(built_in: Mapping[str, Rule], given: Mapping[str, Rule | None]) -> dict[str, Rule]:
    return {name: rule for name, rule in {**built_in, **given}.items() if rule is not None}


def _flatten(sums: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    def leaves(name: str, within: tuple[str, ...]) -> tuple[str, ...]:
        if name in within:
            raise ConfigError(f"sums: '{name}' is part of its own sum. Remove one of the sums.")
        return tuple(leaf for part in sums[name] for leaf in leaves(part, (*within, name))) if name in sums else (name,)

    return {total: leaves(total, ()) for total in sums}


def _usual_bounds(name: str, units: str, column: np.ndarray) -> Limits:
    reaches_zero = 0 <= np.nanmin(column) <= 0.01 * np.nanstd(column, dtype="f8")
    if name not in NON_NEGATIVE and not reaches_zero:
        return None, None
    full, top = known_rules.FULL_COVER.get(units), float(np.nanmax(column))
    if name == "clt":
        return 0.0, full or (1.0 if top <= 1.01 else 100.0)
    return 0.0, full if full and 0.9 * full < top <= full else None


def _from_the_top(orders: Mapping[str, tuple[str, ...]]) -> tuple[tuple[str, str], ...]:
    """Every pair that follows from `orders`, so that they hold even where a variable between two others is missing."""
    above: dict[str, dict[str, None]] = {}
    try:
        for name in TopologicalSorter(orders).static_order():
            above[name] = {each: None for upper in orders.get(name, ()) for each in (upper, *above[upper])}
    except CycleError as cycle:
        raise ConfigError(f"orders: '{cycle.args[1][0]}' would have to lie below itself. Remove a rule.") from None
    return tuple((lower, upper) for lower, uppers in above.items() for upper in uppers)


def _can_order(physics: Physics, lower: str, upper: str) -> bool:
    """Whether lowering `lower` to `upper` breaks no other rule."""
    in_sums = any(lower in (total, *parts) for total, parts in physics.sums.items())
    has_clear_sky = bool({lower, upper} & physics.needs.keys())
    return not in_sums and not has_clear_sky and physics.limits(lower)[0] <= physics.limits(upper)[0]


def _can_darken(physics: Physics, name: str) -> bool:
    return physics.limits(name)[0] == 0 and name not in (*physics.sums, *physics.needs)


def _usual_signal(bounds: Limits | None) -> SignalKind | None:
    if bounds and None not in bounds:
        return "bounded"
    return "additive" if bounds is None else "relative" if bounds == (0, None) else None


def _usual_clear_sky(columns: Columns) -> dict[str, ClearSky]:
    rules = {}
    for name, (needs, _) in CLEAR_SKY.items():
        if {name, needs} <= columns.keys():
            when_clear = columns[name][columns[needs] <= 0]
            # Without a clear cell in the data there is no clear sky to be consistent about.
            if len(when_clear) and np.mean(np.isnan(when_clear) | (when_clear == _commonest(when_clear))) >= AGREEMENT:
                rules[name] = ClearSky(needs=needs)
    return rules


def _clear_value(name: str, rule: ClearSky, columns: Columns) -> float:
    if rule.value is not None:
        return rule.value
    when_clear = columns[name][columns[rule.needs] <= 0]
    commonest = _commonest(when_clear)
    if len(when_clear) and np.mean(when_clear == commonest) >= 0.5:
        return commonest
    return CLEAR_SKY[name][1] if name in CLEAR_SKY else 0.0


def _commonest(column: np.ndarray) -> float:
    levels, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    return float(levels[counts.argmax()]) if len(levels) else np.nan


def _check_consistent(physics: Physics) -> None:
    """Refuse rules that could not all hold exactly."""
    for name in physics.bounds:
        if physics.limits(name)[0] >= physics.limits(name)[1]:
            raise ConfigError(f"bounds: the lower bound of '{name}' is not below its upper bound. Swap them.")
    binding = set()
    for total, parts in physics.sums.items():
        if len(parts) != len(set(parts)) or not parts:
            raise ConfigError(f"sums: '{total}' needs one or more parts, each named once.")
        (low, high), (least, most) = physics.limits(total), np.sum([physics.limits(part) for part in parts], axis=0)
        if low > most or high < least:
            raise ConfigError(f"bounds: the parts of '{total}' cannot add up to a value within its bounds. Widen them.")
        if low > least or high < most:
            binding.add(total)
    for first, second in combinations(physics.sums, 2):
        if {first, second} & binding and set(physics.sums[first]) & set(physics.sums[second]):
            raise ConfigError(f"sums: '{first}' and '{second}' share a part, so bound the parts and not the totals.")
    in_sums = {name for total, parts in physics.sums.items() for name in (total, *parts)}
    for name, needed in physics.needs.items():
        if name in in_sums or needed in physics.needs:
            raise ConfigError(
                f"clear_sky: '{name}' cannot be in a sum, nor need a variable that has such a rule. Remove one rule."
            )
    for lower, upper in physics.orders:
        if not _can_order(physics, lower, upper):
            raise ConfigError(
                f"orders: '{lower}' cannot be lowered to '{upper}' without breaking a sum, a rule on clear sky or its"
                " lower bound. Remove one rule, or give both the same lower bound."
            )
    for name in physics.dark_at_night:
        if not _can_darken(physics, name):
            raise ConfigError(
                f"dark_at_night: '{name}' needs a lower bound of 0, and can be neither a sum nor under a rule on clear"
                f" sky. Give --bounds '{{{name}: [0, null]}}', or remove one rule."
            )
    if totals := physics.signals.keys() & physics.sums.keys():
        raise ConfigError(f"signals: '{min(totals)}' is a sum and follows its parts. Give the signal to them.")
