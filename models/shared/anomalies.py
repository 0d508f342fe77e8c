"""Fields less the mean of their place and time, over their spread."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline.datasets.source import Source, Timeline, batches
from pipeline.datasets.views import times_of
from pipeline.models.shared.climate import DomainClimate


@dataclass(frozen=True)
class Anomalies:
    """Arrays are (steps, variables, y, x)."""

    climate: DomainClimate | None
    level: np.ndarray  # (variables, 1, 1), like the next. It is the mean if there is no climate
    spread: np.ndarray

    @classmethod
    def fit(cls, source: Source, climate: DomainClimate | None) -> "Anomalies":
        shape = source.shape[1], 1, 1
        unscaled, sums = cls(climate, np.zeros(shape, dtype="f4"), np.ones(shape, dtype="f4")), np.zeros((3, *shape))
        for fields in batches(source):
            found = unscaled.of(fields.values, times_of(fields, source)).astype("f8")
            for total, part in zip(sums, (np.isfinite(found), found, found**2), strict=True):
                total += np.nansum(part, axis=(0, 2, 3))[:, None, None]
        level, squares = sums[1:] / np.maximum(sums[0], 1)
        spread = np.sqrt(np.maximum(squares - level**2, 0))
        return cls(climate, level.astype("f4"), np.where(spread > 0, spread, 1).astype("f4"))

    def plain(self) -> dict[str, Any]:
        return {"climate": self.climate and self.climate.plain(), "level": self.level, "spread": self.spread}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Anomalies":
        return cls(DomainClimate.from_plain(plain["climate"]), np.asarray(plain["level"]), np.asarray(plain["spread"]))

    def without_places(self) -> "Anomalies":
        """A copy that subtracts the region's mean, in place of each cell's climate."""
        if not self.climate:
            return self
        tables = zip(self.climate.distributions, self.climate.known, strict=True)
        means = np.array([each.mean[..., known].mean() for each, known in tables], dtype="f4")
        return replace(self, climate=None, level=self.level + (means * self.is_centred)[:, None, None])

    def usual(self, times: Timeline) -> np.ndarray:
        """The climatological mean at `times`, in working units. It broadcasts to the fields."""
        if not self.climate:
            return np.broadcast_to(self.level, (len(times.days), *self.level.shape))
        return self.level + self.climate.means(times) * self.is_centred[:, None, None]

    def of(self, values: np.ndarray, times: Timeline) -> np.ndarray:
        return (values - self.usual(times)) / self.spread

    def values(self, anomalies: np.ndarray, times: Timeline) -> np.ndarray:
        return anomalies * self.spread + self.usual(times)

    def hour(self, times: Timeline, at: int) -> float | None:
        """The time of day as an angle, or None if the record was too short to learn a daily cycle."""
        return 2 * np.pi * (times.days[at] % 1) if self.climate else None

    @property
    def is_centred(self) -> np.ndarray:
        """Whether each variable has its local mean subtracted. Rain has not, or advection would wet dry cells."""
        if not self.climate:
            return np.zeros(len(self.level), dtype=bool)
        quantities = [each.quantity for each in self.climate.distributions]
        return np.array([each.kind != "amount" or each.is_sunlight for each in quantities])
