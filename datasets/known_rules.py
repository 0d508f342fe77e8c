"""The rules of surface weather that follow from a variable's name and units, if the observations bear them out."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from pipeline.config.quantities import RAIN_NAMES
from pipeline.datasets.schema import Schema

# Each is matched against the whole of a variable's name, and of its standard name, in lower case.
NOT_NEGATIVE = re.compile(
    "|".join(RAIN_NAMES) + r"|rr|huss|sfcwind(max)?|wsgsmax|si10|fg|snw|snd|.*specific_humidity|wind_speed.*"
    r"|.*(precipitation|rainfall|snowfall)_(flux|amount|rate)"
)
FRACTIONS = re.compile(r"hurs(min|max)?|hur|rh(2m|um)?|hu|siconc|snc|relative_humidity|.*_area_fraction")
SUNLIGHT = re.compile(r"rs[du][st](cs|diff)?|ssrd|swdown|qq|.*(welling|incoming|outgoing)_shortwave_flux.*")
# From the lowest to the highest.
CHAINS = (
    ("tasmin|tmin|tn|mn2t", "tas|tmean|tg|t2m", "tasmax|tmax|tx|mx2t"),
    ("tdps|d2m", "tas|tmean|tg|t2m"),
    ("hursmin", "hurs", "hursmax"),
    ("sfcwind", "sfcwindmax", "wsgsmax"),
    ("prsn", "pr"),
    ("prc", "pr"),
    ("rsus", "rsds", "rsdt"),
)
FULL_COVER = {"1": 1.0, "%": 100.0, "percent": 100.0}  # by units
AGREEMENT = 0.8  # the share of observed values that must obey a rule; analyses have small negative amounts, for example


@dataclass(frozen=True)
class Usual:
    bounds: dict[str, tuple[float | None, float | None]] = field(default_factory=dict)
    orders: dict[str, tuple[str, ...]] = field(default_factory=dict)
    dark_at_night: tuple[str, ...] = ()


def usual_rules(schema: Schema, columns: Mapping[str, np.ndarray]) -> Usual:
    """`columns` has a sample of the observed cells, by variable."""
    bounds: dict[str, tuple[float | None, float | None]] = {}
    sunlit = []
    for variable in schema.variables:
        name, column = variable.name, columns[variable.name]
        words = [name, *(schema.found(domain, variable).standard_name for domain in schema.sides)]
        kinds = [kind for kind in (NOT_NEGATIVE, FRACTIONS, SUNLIGHT) if any(kind.fullmatch(w.lower()) for w in words)]
        # Night is half of all hours, so it must not count against a sensor that reads a little below zero.
        if not kinds or not _mostly_below(np.array(-0.05 * np.nanstd(column)), column):
            continue
        if FRACTIONS not in kinds:
            bounds[name] = 0.0, None
        elif _mostly_below(column, np.array(full := FULL_COVER.get(variable.units) or _full_scale(column))):
            bounds[name] = 0.0, full
        sunlit += [name] * (SUNLIGHT in kinds)
    return Usual(bounds, _orders(schema, columns), tuple(sunlit))


def _full_scale(column: np.ndarray) -> float:
    return 1.0 if np.nanmax(column) < 2 else 100.0


def _orders(schema: Schema, columns: Mapping[str, np.ndarray]) -> dict[str, tuple[str, ...]]:
    orders: dict[str, tuple[str, ...]] = {}
    for chain in CHAINS:
        ranked = [
            (i, v) for i, names in enumerate(chain) for v in schema.variables if v.name.lower() in names.split("|")
        ]
        for (i, low), (j, high) in combinations(ranked, 2):
            if i < j and low.units == high.units and _mostly_below(columns[low.name], columns[high.name]):
                orders[low.name] = *orders.get(low.name, ()), high.name
    return orders


def _mostly_below(low: np.ndarray, high: np.ndarray) -> bool:
    return bool((low > high).sum() <= (1 - AGREEMENT) * np.isfinite(low + high).sum())
