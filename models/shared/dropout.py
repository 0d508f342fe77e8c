"""Dropout for channels-last features. On a CPU, drawing a number for each value takes longer than the convolutions."""

from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional

OFFSETS = 2**18


class Dropout(nn.Module):
    """A mask is a stretch of one long row of independent draws, from a random offset."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    def forward(self, features: Tensor) -> Tensor:
        if features.is_cuda or not (self.training and self.share):
            return functional.dropout(features, self.share, self.training)
        count, channels, height, width = features.shape
        offset = int(torch.randint(OFFSETS, ()))
        mask = _row(features.numel(), self.share, features.dtype)[offset : offset + features.numel()]
        return features * mask.view(count, height, width, channels).permute(0, 3, 1, 2)


@lru_cache(maxsize=4)
def _row(length: int, share: float, dtype: torch.dtype) -> Tensor:
    kept = torch.rand(length + OFFSETS, generator=torch.Generator().manual_seed(0)) >= share
    return (kept / (1 - share)).to(dtype)
