"""A `Scaling` for tensors of (samples, variables, y, x), with a gradient."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from pipeline.datasets.scaling import Scaling


class Scaler(nn.Module):
    knee: Tensor
    centre: Tensor
    spread: Tensor

    def __init__(self, scaling: Scaling) -> None:
        super().__init__()
        for name in ("knee", "centre", "spread"):
            self.register_buffer(name, torch.tensor(getattr(scaling, name), dtype=torch.float32)[:, None, None])

    def forward(self, values: Tensor) -> Tensor:
        compressed = _odd(torch.log1p, values / self.knee.where(self.knee > 0, 1))
        return (compressed.where(self.knee > 0, values) - self.centre) / self.spread

    def invert(self, scaled: Tensor) -> Tensor:
        compressed = scaled * self.spread + self.centre
        # A linear variable would overflow in expm1, and spoil the gradient even where it is not chosen.
        return (_odd(torch.expm1, compressed * (self.knee > 0)) * self.knee).where(self.knee > 0, compressed)


def _odd(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """sign(x) f(|x|), but with a slope at zero, where clear sky is."""
    sign = torch.where(x < 0, -1.0, 1.0)
    return sign * function(sign * x)


def channels(fields: Tensor, chosen: Sequence[int]) -> Tensor:
    """Indexing with a list would send it to the device, and wait, on every call."""
    return torch.stack([fields[:, c] for c in chosen], dim=1)
