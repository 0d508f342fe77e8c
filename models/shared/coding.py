"""The two forms in which a model of one domain sees fields. Arrays have the variables third from the end."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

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

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Missing cells stay NaN."""
        convert = self.transforms.to_scores if self.as_scores else self.transforms.scaled
        return _on_maps(lambda maps: convert(maps, self.domain).astype("f4"), values)

    def decode(self, coded: np.ndarray) -> np.ndarray:
        """Fields in working units that obey the bounds, the sums and the rules on clear sky."""
        return _on_maps(
            lambda maps: self.transforms.physics.impose(self._values(maps), self.domain), require_finite(coded)
        )

    def _values(self, coded: np.ndarray) -> np.ndarray:
        scaling, marginals = self.transforms.scaling, self.transforms.marginals[self.domain]
        if self.as_scores:
            return marginals.from_scores(coded)
        # Undoing a logarithm would make a small overshoot a large one.
        highest = np.where(scaling.knee > 0, scaling.apply(marginals.high[None])[0], np.inf).astype("f4")
        return scaling.invert(np.minimum(coded, highest[:, None, None]))


def _on_maps(function: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
    return function(values.reshape(-1, *values.shape[-3:])).reshape(values.shape)
