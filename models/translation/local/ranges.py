"""Adjust a narrow range, such as tasmax − tasmin over polar ice, as a variable of its own.

Its two ends, adjusted apart, would often cross, and the rule on their order would then pile the range up at zero.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np

from pipeline.datasets.physics import Physics
from pipeline.datasets.source import Source, batches
from pipeline.datasets.transforms import sample_cells
from pipeline.models.translation.local.quantity import Channel

CROSSING = 0.01  # the share of values whose ends may cross before their range is adjusted


@dataclass(frozen=True)
class Ranges:
    """The differences between two variables that are adjusted as channels of their own."""

    physics: Physics
    pairs: Sequence[tuple[str, str]]  # each has a channel after those of the variables

    @classmethod
    def fit(cls, sources: Mapping[str, Source], physics: Physics) -> "Ranges":
        orders = set(physics.orders)
        pairs = [
            (low, high)
            for low, high in physics.orders
            if physics.signals.get(low) == physics.signals.get(high) == "additive"
            and not any({(low, name), (name, high)} <= orders for name in physics.names)
        ]
        samples = [
            sample_cells((fields.values for fields in batches(source)), prod(source.shape) // source.shape[1])
            for source in (sources.values() if pairs else ())
        ]
        return cls(physics, [pair for pair in pairs if _would_cross(samples, *map(physics.at, pair))])

    @property
    def quantities(self) -> list[Channel]:
        """The quantity of each channel: the variables, and then the ranges."""
        ranges = [Channel(name=f"{high} - {low}", bounds=(0, None), signal="bounded") for low, high in self.pairs]
        return [*(Channel.of(self.physics, name) for name in self.physics.names), *ranges]

    def added(self, values: np.ndarray) -> np.ndarray:
        """(steps, channels, y, x): the variables, and then the ranges."""
        maps = dict(zip(self.physics.names, values.swapaxes(0, 1), strict=True))
        ranges = [np.maximum(maps[high] - maps[low], 0) for low, high in self.pairs]
        return np.stack([*maps.values(), *ranges], axis=1) if ranges else values

    def without_clear(self, channels: np.ndarray, domain: str) -> np.ndarray:
        """The channels, with NaN where a variable has no value because the sky is clear."""
        if not self.physics.needs:
            return channels
        return np.where(self.physics.clear_cells(channels, domain), np.float32("nan"), channels)

    def with_ends_moved(self, channels: np.ndarray) -> np.ndarray:
        """The variables, moved to fit their ranges. One in the middle of an order stays, as tas does."""
        if not self.pairs:
            return channels
        values, ranges = np.split(channels.copy(), [len(self.physics.names)], axis=1)
        lows, highs = zip(*self.physics.orders, strict=True)
        for (low, high), wanted in zip(self.pairs, ranges.swapaxes(0, 1), strict=True):
            bottom, top = values[:, self.physics.at(low)], values[:, self.physics.at(high)]
            lacking = np.nan_to_num(wanted - (top - bottom))
            share_of_top = 0.5 + 0.5 * (low in highs) - 0.5 * (high in lows)
            top += share_of_top * lacking
            bottom -= (1 - share_of_top) * lacking
        return values


def _would_cross(samples: Sequence[np.ndarray], low: int, high: int) -> bool:
    """Whether the two ends would often cross. Adjusting both moves their range by about its bias."""
    ranges = [each[np.isfinite(each)] for each in (sample[:, high] - sample[:, low] for sample in samples)]
    if not all(each.size for each in ranges):
        return False
    return any(np.mean(given - given.mean() + goal.mean() < 0) > CROSSING for given, goal in product(ranges, ranges))
