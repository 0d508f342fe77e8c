"""Layers that several families build from."""

import math
from functools import lru_cache
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

Network = TypeVar("Network", bound=nn.Module)

OFFSETS = 2**18


def conv(inputs: int, outputs: int, size: int = 3) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, padding=size // 2)


def zeroed(layer: Network) -> Network:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def group_norm(channels: int) -> nn.GroupNorm:
    """32 groups, or fewer where they would have under four channels."""
    return nn.GroupNorm(math.gcd(channels, 32, max(1, 2 ** int(math.log2(channels)) // 4)), channels, eps=1e-6)


def normalisation(normtype: str, channels: int) -> nn.Module:
    if normtype == "no":
        return nn.Identity()
    return nn.BatchNorm2d(channels) if normtype == "batchnorm" else group_norm(channels)


def channels_last(network: Network) -> Network:
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def padded_to(maps: Tensor, multiple: int) -> Tensor:
    """The maps with their last rows and columns repeated, until both sides are multiples of `multiple`."""
    rows, columns = (-side % multiple for side in maps.shape[2:])
    return functional.pad(maps, (0, columns, 0, rows), mode="replicate") if rows or columns else maps


def attend(stacked: Tensor, heads: int) -> Tensor:
    """Attention among all places. `stacked` has the queries, the keys and the values along its channels."""
    count, _, height, width = stacked.shape
    query, key, value = stacked.reshape(count, 3, heads, -1, height * width).transpose(3, 4).unbind(1)
    return functional.scaled_dot_product_attention(query, key, value).transpose(2, 3).reshape(count, -1, height, width)


class Compilable(nn.Sequential):
    """A Sequential that can be compiled. The compiler never starts inside torch's own code."""

    def forward(self, features: Tensor) -> Tensor:
        for layer in self:
            features = layer(features)
        return features


class SelfAttention(nn.Module):
    """What attention adds to a map of features."""

    def __init__(self, channels: int, norm: nn.Module, heads: int = 1) -> None:
        super().__init__()
        self.norm, self.heads = norm, heads
        self.stacked, self.out = conv(channels, 3 * channels, 1), zeroed(conv(channels, channels, 1))

    def forward(self, features: Tensor) -> Tensor:
        return self.out(attend(self.stacked(self.norm(features)), self.heads))


class Dropout(nn.Module):
    """Dropout for channels-last features, whose mask is a random stretch of one long row of independent draws.

    On a CPU, drawing a number for each value takes longer than the convolutions.
    """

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


def glorot(layer: nn.Module, gain: float = 1.0) -> nn.Module:
    nn.init.xavier_uniform_(layer.get_parameter("weight"), gain)
    nn.init.zeros_(layer.get_parameter("bias"))
    return layer
