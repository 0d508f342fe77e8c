"""The parts of EDM2 (Karras et al., 2024), each of which keeps the expected magnitude of its input."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.models.consistency.unet import BlockSpec, UNetSpec
from pipeline.models.shared.layers import Dropout, attend

SILU_RMS = 0.596  # of a standard normal input
RESIDUAL_SHARE, LABEL_SHARE = 0.3, 0.5
LARGEST = 256.0


def unit_rms(x: Tensor, dim: int | tuple[int, ...]) -> Tensor:
    return x / (x.float().square().mean(dim, keepdim=True) + 1e-8).sqrt().to(x.dtype)


def silu(x: Tensor) -> Tensor:
    return functional.silu(x) / SILU_RMS


def mix(first: Tensor, second: Tensor, share: float) -> Tensor:
    return ((1 - share) * first + share * second) / math.hypot(1 - share, share)


class NormalisedConv(nn.Module):
    """A convolution or, of size 0, a linear map. It has no bias, and each of its filters is used at unit norm."""

    def __init__(self, inputs: int, outputs: int, size: int = 0) -> None:
        super().__init__()
        self.size = size
        self.weight = nn.Parameter(torch.randn(outputs, inputs, *[size] * (2 if size else 0)))

    def forward(self, x: Tensor) -> Tensor:
        weight = self._normalised() / math.sqrt(self.weight[0].numel())
        return functional.conv2d(x, weight, padding=self.size // 2) if self.size else functional.linear(x, weight)

    def _normalised(self) -> Tensor:
        return unit_rms(self.weight, tuple(range(1, self.weight.ndim)))


@torch.no_grad()
def renormalise(network: nn.Module) -> None:
    """After each step. Otherwise the weights grow, and the effective learning rate falls."""
    for layer in network.modules():
        if isinstance(layer, NormalisedConv):
            layer.weight.copy_(layer._normalised())


class FourierEmbedding(nn.Module):
    frequencies: Tensor
    phases: Tensor

    def __init__(self, features: int, width: int, classes: int, warps: int) -> None:
        super().__init__()
        self.register_buffer("frequencies", 2 * math.pi * torch.randn(features))
        self.register_buffer("phases", 2 * math.pi * torch.rand(features))
        self.of_noise = NormalisedConv(features, width)
        self.of_class = NormalisedConv(classes, width) if classes else None
        self.of_warp = NormalisedConv(warps, width) if warps else None

    def forward(self, noise: Tensor, classes: Tensor | None, warps: Tensor | None) -> Tensor:
        embedding = self.of_noise((noise[:, None] * self.frequencies + self.phases).cos() * math.sqrt(2))
        if self.of_class and classes is not None:
            embedding = mix(embedding, self.of_class(classes * math.sqrt(classes.shape[1])), LABEL_SHARE)
        return silu(mix(embedding, self.of_warp(warps), LABEL_SHARE) if self.of_warp else embedding)


class EDM2Block(nn.Module):
    def __init__(self, spec: BlockSpec) -> None:
        super().__init__()
        inputs, outputs, self.spec = spec.inputs, spec.outputs, spec
        self.shortcut = NormalisedConv(inputs, outputs, 1) if inputs != outputs else nn.Identity()
        self.first, self.second = (
            NormalisedConv(outputs if spec.encodes else inputs, outputs, 3),
            NormalisedConv(outputs, outputs, 3),
        )
        self.modulation, self.gain = NormalisedConv(spec.embedding, outputs), nn.Parameter(torch.zeros(()))
        self.dropout = Dropout(spec.dropout)
        if spec.attends:
            self.stacked, self.attended = NormalisedConv(outputs, 3 * outputs, 1), NormalisedConv(outputs, outputs, 1)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        spec = self.spec
        x = unit_rms(self.shortcut(spec.zoomed(x)), 1) if spec.encodes else spec.zoomed(x)
        inner = self.first(silu(x)) * (1 + self.gain * self.modulation(embedding)[..., None, None])
        x = mix(x if spec.encodes else self.shortcut(x), self.second(self.dropout(silu(inner))), RESIDUAL_SHARE)
        if spec.attends:
            stacked = unit_rms(self.stacked(x).unflatten(1, (3 * spec.heads, -1)), 2).flatten(1, 2)
            x = mix(x, self.attended(attend(stacked, spec.heads)), RESIDUAL_SHARE)
        return x.clamp(-LARGEST, LARGEST)


class EDM2Stem(NormalisedConv):
    """A channel of ones stands in for the biases."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(torch.cat([x, torch.ones_like(x[:, :1])], dim=1))


class EDM2Head(NormalisedConv):
    def __init__(self, width: int, channels: int) -> None:
        super().__init__(width, channels, 3)
        self.gain = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        return self.gain * super().forward(x)


class EDM2Parts:
    attends_once = False

    def embedding(self, layout: UNetSpec, classes: int, warps: int) -> tuple[nn.Module, int]:
        return FourierEmbedding(layout.widths[0], max(layout.widths), classes, warps), max(layout.widths)

    def stem(self, channels: int, layout: UNetSpec) -> tuple[nn.Module, int]:
        return EDM2Stem(channels + 1, layout.widths[0], 3), layout.widths[0]

    def block(self, spec: BlockSpec) -> nn.Module:
        return EDM2Block(spec)

    def head(self, width: int, channels: int) -> nn.Module:
        return EDM2Head(width, channels)

    def join(self, x: Tensor, skip: Tensor) -> Tensor:
        """Concatenate features and their skip connection, such that both weigh the same."""
        total = x.shape[1] + skip.shape[1]
        return torch.cat([part * math.sqrt(total / (2 * part.shape[1])) for part in (x, skip)], dim=1)
