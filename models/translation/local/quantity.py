"""What the local tables know of a variable: its bounds, and how a change in it is carried over."""

from typing import Literal

import numpy as np
from pydantic import ConfigDict
from scipy.special import logit

from pipeline.config.physics import SignalKind
from pipeline.config.section import Section
from pipeline.datasets.physics import Physics

# Numba keeps these in its cache, so after changing one, touch kernels.py.
MARGIN = 1e-3  # of a bounded range; it keeps the log odds finite
TOP_SCORE, KNOT_GAP = 4.2, 0.3
RAREST = 1e-7
FREE, AMOUNT, FRACTION = range(3)


class Channel(Section):
    """A variable's bounds and kind of climate signal."""

    model_config = ConfigDict(extra="ignore")  # stored ones may also say how they were fitted

    name: str
    bounds: tuple[float | None, float | None] = (None, None)
    signal: SignalKind | None = None
    is_sunlight: bool = False

    @classmethod
    def of(cls, physics: Physics, name: str) -> "Channel":
        bounds, is_sunlight = physics.bounds.get(name, (None, None)), name in physics.dark_at_night
        return cls(name=name, bounds=bounds, signal=physics.signals.get(name), is_sunlight=is_sunlight)

    @property
    def low(self) -> float:
        return -np.inf if self.bounds[0] is None else self.bounds[0]

    @property
    def high(self) -> float:
        return np.inf if self.bounds[1] is None else self.bounds[1]

    @property
    def kind(self) -> Literal["free", "amount", "fraction"]:
        """An amount has a share of zeros and a scale. A fraction has a share at each bound, and log odds between."""
        return "fraction" if None not in self.bounds else "amount" if self.bounds == (0, None) else "free"

    @property
    def numbers(self) -> tuple[int, float, float]:
        """The kind and the two bounds, in the form that the compiled loops take."""
        return {"free": FREE, "amount": AMOUNT, "fraction": FRACTION}[self.kind], float(self.low), float(self.high)

    def clipped(self, values: np.ndarray) -> np.ndarray:
        return values if self.bounds == (None, None) else values.clip(self.low, self.high)

    def linked(self, values: np.ndarray) -> np.ndarray:
        """The values on the scale on which one place's distribution is a shifted and stretched copy of another's."""
        if self.kind != "fraction":
            return values
        return logit(((values - self.low) / (self.high - self.low)).clip(MARGIN, 1 - MARGIN))
