"""The pooled climate signal: take the change in the mean out before adjusting, and put it back afterwards.

A quantile map would stretch a warming by its slope, and a network would meet weather that it never saw.
"""

from dataclasses import dataclass

import numpy as np

from pipeline.datasets.source import Fields, Source
from pipeline.datasets.transforms import Transforms
from pipeline.parallel.scratch import for_each_batch

CLIMATE_STEPS = 30  # in a shorter input, a departure is weather unless it is large
LARGE = 3.0  # standard errors


@dataclass(frozen=True)
class Signal:
    """The change of an input's mean since the training years, as a shift or a factor for each step."""

    shift: np.ndarray  # (steps, variables)
    factor: np.ndarray  # (steps, variables)

    @classmethod
    def none(cls, source: Source) -> "Signal":
        return cls(np.zeros(source.shape[:2], dtype="f4"), np.ones(source.shape[:2], dtype="f4"))

    def at(self, fields: Fields) -> tuple[np.ndarray, np.ndarray]:
        """The shift and the factor, shaped to broadcast against `fields`."""
        steps = slice(fields.start, fields.start + len(fields.values))
        return self.shift[steps, :, None, None], self.factor[steps, :, None, None]


def measure_signal(source: Source, transforms: Transforms, domain: str, years: float) -> Signal:
    physics, climatology = transforms.physics, transforms.climatology[domain]
    signal = Signal.none(source)
    # One shift or factor for all values would take a bounded variable out of its bounds.
    if not (kinds := {name: kind for name, kind in physics.signals.items() if kind != "bounded"}):
        return signal
    channels = [physics.at(name) for name in kinds]
    by_step = for_each_batch(
        "Measuring the climate",
        source,
        lambda f: climatology.compare(f, physics.without_clear(f.values, domain), channels),
    )
    found, expected, cells = np.concatenate(by_step, axis=1)
    found, expected, cells, steps = (
        _running_sum(series, source.timeline.days, years * 365.25) for series in (found, expected, cells, cells > 0)
    )
    change = (found - expected) / np.maximum(cells, 1)
    is_climate = (steps >= CLIMATE_STEPS) | (np.abs(change) * np.sqrt(steps) > LARGE * climatology.spread[channels])
    for i, (c, kind) in enumerate(zip(channels, kinds.values(), strict=True)):
        if kind == "additive":
            signal.shift[:, c] = np.where(is_climate[:, i], change[:, i], 0)
        else:
            scalable = is_climate[:, i] & (found[:, i] > 0) & (expected[:, i] > 0)
            signal.factor[scalable, c] = found[scalable, i] / expected[scalable, i]
    return signal


def _running_sum(series: np.ndarray, days: np.ndarray, window: float) -> np.ndarray:
    """For each step, the sum over a window around it, which is moved inward at the ends. Without dates, over all."""
    if np.isnan(days).any() or np.ptp(days) <= window:
        return np.broadcast_to(series.sum(axis=0), series.shape)
    order = np.argsort(days)
    totals = np.concatenate([np.zeros_like(series[:1], dtype="f8"), np.cumsum(series[order], axis=0)])
    first = (days - window / 2).clip(days.min(), days.max() - window)
    return totals[np.searchsorted(days[order], first + window, "right")] - totals[np.searchsorted(days[order], first)]
