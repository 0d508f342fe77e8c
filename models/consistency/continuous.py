"""Normal scores without a jump at the edge of a cloud.

A network's small errors move that edge. Beside a jump they would turn into speckle.
"""

import numpy as np
from scipy.ndimage import distance_transform_edt

from pipeline.datasets.transforms import Transforms
from pipeline.models.shared.coding import Coding
from pipeline.models.shared.network_inputs import smoothly_filled

DEPTH, REACH = 1.0, 5.0  # scores by which a clear area sinks below its edge, over so many cells
HIGHEST_RANK = 0.9999
TIED = 0.05  # scores between the middle and the highest rank of a value


class ContinuousCoding(Coding):
    def encode(self, values: np.ndarray) -> np.ndarray:
        maps = values.reshape(-1, *values.shape[-3:])
        return continuous_scores(maps, self.transforms, self.domain).reshape(values.shape)


def has_clear_sky(transforms: Transforms) -> bool:
    return bool(transforms.physics.needs)


def continuous_scores(values: np.ndarray, transforms: Transforms, domain: str) -> np.ndarray:
    """Values on the lower bound fall away from its edge. Under a clear sky, a variable goes on as at the edge."""
    physics, marginals = transforms.physics, transforms.marginals[domain]
    seen, clear = physics.without_clear(values, domain), physics.clear_cells(values, domain)
    scores, edge = marginals.to_scores(seen), marginals.to_scores(seen, np.full(seen.shape, HIGHEST_RANK, dtype="f4"))
    is_tied = (edge - scores > TIED) & (seen <= marginals.low[:, None, None])
    for at in zip(*np.nonzero(is_tied.any(axis=(2, 3))), strict=True):
        distance = np.inf if is_tied[at].all() else distance_transform_edt(is_tied[at])
        np.copyto(scores[at], edge[at] + DEPTH * np.expm1(-distance / REACH), where=is_tied[at], casting="same_kind")
    return np.where(clear, smoothly_filled(scores), scores).astype("f4")
