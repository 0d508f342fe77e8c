"""Translate a narrow range, such as tasmax − tasmin over polar ice, as a variable of its own.

Its two ends, translated apart, would often cross, and the rule on their order would then pile the range up at zero.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np

from pipeline.datasets.physics import Physics
from pipeline.datasets.source import Fields, Source, batches
from pipeline.datasets.transforms import sample_cells
from pipeline.datasets.views import View
from pipeline.models.translation.chain import Job, Stage
from pipeline.models.translation.local.quantity import Quantity

CROSSING = 0.01  # the share of values whose ends may cross before their range is translated


@dataclass(frozen=True)
class Ranges(Stage):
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
    def quantities(self) -> list[Quantity]:
        """Of all channels."""
        ranges = [Quantity(name=f"{high} - {low}", bounds=(0, None), signal="bounded") for low, high in self.pairs]
        return [*(Quantity.of(self.physics, name) for name in self.physics.names), *ranges]

    def forward(self, given: Source, job: Job | None = None) -> Source:
        def with_ranges(fields: Fields) -> np.ndarray:
            maps = dict(zip(self.physics.names, fields.values.swapaxes(0, 1), strict=True))
            return np.stack([*maps.values(), *(np.maximum(maps[high] - maps[low], 0) for low, high in self.pairs)], 1)

        return View(given, with_ranges, len(self.quantities)) if self.pairs else given

    def inverse(self, result: Source, given: Source, job: Job) -> Source:
        return View(result, self._with_ends_moved, len(self.physics.names)) if self.pairs else result

    def _with_ends_moved(self, fields: Fields) -> np.ndarray:
        """A variable in the middle of an order stays, as tas does. Otherwise both ends move alike."""
        values, ranges = np.split(fields.values.copy(), [len(self.physics.names)], axis=1)
        lows, highs = zip(*self.physics.orders, strict=True)
        for (low, high), wanted in zip(self.pairs, ranges.swapaxes(0, 1), strict=True):
            bottom, top = values[:, self.physics.at(low)], values[:, self.physics.at(high)]
            lacking = np.nan_to_num(wanted - (top - bottom))
            share_of_top = 0.5 + 0.5 * (low in highs) - 0.5 * (high in lows)
            top += share_of_top * lacking
            bottom -= (1 - share_of_top) * lacking
        return values


def _would_cross(samples: Sequence[np.ndarray], low: int, high: int) -> bool:
    """Roughly, a translation of both ends moves their range by its bias."""
    ranges = [each[np.isfinite(each)] for each in (sample[:, high] - sample[:, low] for sample in samples)]
    if not all(each.size for each in ranges):
        return False
    return any(np.mean(given - given.mean() + goal.mean() < 0) > CROSSING for given, goal in product(ranges, ranges))
