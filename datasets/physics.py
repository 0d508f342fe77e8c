"""Impose bounds, sums, orders and clear sky on fields. Arrays have the variables on axis 1."""

import numpy as np

from pipeline.config.physics import SignalKind
from pipeline.config.section import Section


class Physics(Section):
    """The rules in force for one store. `rules.py` works them out."""

    names: tuple[str, ...]
    sums: dict[str, tuple[str, ...]]  # total: parts, none of which is a total itself
    bounds: dict[str, tuple[float | None, float | None]]
    needs: dict[str, str]  # a variable: the one that must be above zero for it to have a value
    clear_values: dict[str, dict[str, float]]  # by domain, then by variable
    signals: dict[str, SignalKind]
    orders: tuple[tuple[str, str], ...] = ()  # a variable and one that it never exceeds, from the highest pair down
    dark_at_night: tuple[str, ...] = ()  # zero wherever the input is

    def at(self, name: str) -> int:
        return self.names.index(name)

    def of_clear_sky(self, names: tuple[str, ...]) -> "Physics":
        """The rules on clear sky among the channels `names`, and no other rules."""
        needs = {name: needed for name, needed in self.needs.items() if {name, needed} <= set(names)}
        values = {domain: {name: known[name] for name in needs} for domain, known in self.clear_values.items()}
        return Physics(names=names, sums={}, bounds={}, needs=needs, clear_values=values, signals={})

    def limits(self, name: str) -> tuple[float, float]:
        low, high = self.bounds.get(name, (None, None))
        return -np.inf if low is None else low, np.inf if high is None else high

    def clip(self, values: np.ndarray) -> np.ndarray:
        clipped = values.copy()
        for name in self.bounds:
            values[:, self.at(name)].clip(*_float32_within(*self.limits(name)), out=clipped[:, self.at(name)])
        return clipped

    def clear_cells(self, values: np.ndarray, domain: str) -> np.ndarray:
        """Where a variable has no value because the sky is clear, whatever stands there in `values`."""
        clear = np.zeros(values.shape, dtype=bool)
        for name, needed in self.needs.items():
            gate, own = values[:, self.at(needed)], values[:, self.at(name)]
            clear[:, self.at(name)] = (gate <= 0) | (np.isnan(gate) & (own == self.clear_values[domain][name]))
        return clear

    def without_clear(self, values: np.ndarray, domain: str) -> np.ndarray:
        """The values that the distributions describe: within bounds, and NaN under a clear sky."""
        seen = self.clip(values)
        if self.needs:
            np.copyto(seen, np.float32("nan"), where=self.clear_cells(values, domain))
        return seen

    def with_clear(self, values: np.ndarray, clear: np.ndarray, domain: str) -> np.ndarray:
        """The values with the domain's clear-sky value in the cells that are `clear`."""
        marked = values.copy()
        for name, value in self.clear_values[domain].items():
            marked[:, self.at(name)][clear[:, self.at(name)]] = value
        return marked

    def impose(self, values: np.ndarray, domain: str) -> np.ndarray:
        """The nearest fields that obey every rule. Missing cells stay missing."""
        physical = self.clip(values)
        for total, parts in self.sums.items():
            self._close_sum(physical, total, parts)
        for lower, upper in self.orders:
            low, high = physical[:, self.at(lower)], physical[:, self.at(upper)]
            np.copyto(low, high, where=low > high)
        return self.with_clear(physical, self.clear_cells(physical, domain) & ~np.isnan(physical), domain)

    def _close_sum(self, values: np.ndarray, total: str, parts: tuple[str, ...]) -> None:
        """Set a total to the sum of its parts, in place. Parts are moved if the total would leave its bounds."""
        columns = [self.at(part) for part in parts]
        low, high = _float32_within(*self.limits(total))
        added = values[:, columns].sum(axis=1)
        excess = added - added.clip(low, high)
        if (outside := np.abs(excess) > 0).any():
            cells = np.moveaxis(values, 1, -1)
            moved = cells[outside]
            moved[:, columns] = self._share_out(moved[:, columns], parts, excess[outside])
            cells[outside] = self.clip(moved)
            added = values[:, columns].sum(axis=1).clip(low, high)
        own = values[:, self.at(total)]
        values[:, self.at(total)] = np.where(np.isnan(added) | np.isnan(own), own, added)

    def _share_out(self, values: np.ndarray, parts: tuple[str, ...], excess: np.ndarray) -> np.ndarray:
        """Take `excess` from the parts, each in proportion to its room before its own bound."""
        low, high = np.array([self.limits(part) for part in parts]).T
        room = np.where(excess[:, None] > 0, values - low, high - values)
        room = np.where(np.isinf(room).any(axis=1, keepdims=True), np.isinf(room), room)
        return values - excess[:, None] * room / np.maximum(room.sum(axis=1, keepdims=True), 1e-300)


def _float32_within(low: float, high: float) -> tuple[np.float32, np.float32]:
    """Bounds as float32, rounded inward so that they hold in any precision."""
    inner_low, inner_high = np.float32(low), np.float32(high)
    if float(inner_low) < low:
        inner_low = np.nextafter(inner_low, np.float32(np.inf))
    if float(inner_high) > high:
        inner_high = np.nextafter(inner_high, np.float32(-np.inf))
    return inner_low, inner_high
