"""The two forms in which a model of one domain sees fields. Arrays have the variables third from the end."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.datasets.store import Store
from pipeline.datasets.transforms import Transforms
from pipeline.models.shared.checks import require_finite


@dataclass(frozen=True)
class Coding:
    """Normal scores suit a generator, whose fields then have the observed point masses and range.

    Scaled values suit a model that is judged by its error.
    """

    transforms: Transforms
    domain: str
    as_scores: bool

    @classmethod
    def of(cls, store: Store, as_scores: bool) -> "Coding":
        return cls(store.transforms, store.main_domain, as_scores)

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Missing cells stay NaN."""
        convert = self.transforms.to_scores if self.as_scores else self.transforms.scaled
        return _on_maps(lambda maps: convert(maps, self.domain).astype("f4"), values)

    def decode(self, coded: np.ndarray) -> np.ndarray:
        """Fields in working units, within the training range, that obey the physical rules."""
        return _on_maps(
            lambda maps: self.transforms.physics.impose(self._values(maps), self.domain), require_finite(coded)
        )

    def _values(self, coded: np.ndarray) -> np.ndarray:
        if self.as_scores:
            return self.transforms.marginals[self.domain].from_scores(coded)
        ends, least_positive = self._seen
        # Undoing a logarithm would make a small overshoot a large one.
        values = self.transforms.scaling.invert(coded.clip(*self.transforms.scaling.apply(ends))).clip(*ends)
        return np.where((values > 0) & (values < least_positive), np.float32(0), values)

    @cached_property
    def _seen(self) -> tuple[np.ndarray, np.ndarray]:
        """The range of each variable, clear sky included; and where values begin again above an exact zero."""
        quantiles, physics = self.transforms.marginals[self.domain].quantiles, self.transforms.physics
        clear = np.array([physics.clear_values[self.domain].get(name, np.nan) for name in physics.names], dtype="f4")
        ends = np.stack([np.fmin(quantiles[:, 0], clear), np.fmax(quantiles[:, -1], clear)])
        least_positive = np.where(quantiles[:, 0] == 0, np.where(quantiles > 0, quantiles, np.inf).min(axis=1), 0)
        return ends[..., None, None], least_positive[:, None, None]


def _on_maps(function: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
    return function(values.reshape(-1, *values.shape[-3:])).reshape(values.shape)
