"""The extractor for those who have none: two convolutions in space and time, with fixed random weights."""

import numpy as np
import torch
from torch.nn import functional

from pipeline.models.shared.features import Features

WIDTH = 24


def random_features(scaled: np.ndarray) -> Features:
    """Of (clips, frames, variables, y, x): the mean of each channel of each layer. A missing cell counts as 0."""
    rng, x, means = np.random.default_rng(0), torch.from_numpy(np.nan_to_num(scaled)).transpose(1, 2), []
    for _ in range(2):
        weight = rng.standard_normal(
            (WIDTH, x.shape[1], *(min(most, n) for most, n in zip((2, 3, 3), x.shape[2:], strict=True)))
        )
        # Half of the filters have no mean, and so see only texture and change.
        weight[::2] -= weight[::2].mean(axis=(2, 3, 4), keepdims=True)
        x = functional.conv3d(x, torch.from_numpy(weight * np.sqrt(2 / weight[0].size)).float()).relu()
        means.append(x.mean(dim=(2, 3, 4)))
        x = functional.avg_pool3d(x, [1, *(min(2, n) for n in x.shape[3:])])
    return torch.cat(means, dim=1).double().numpy(), None
