"""The U-Net that the published backbones share, and the parts of DDPM++ and ADM."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.models.shared.layers import Dropout, SelfAttention, conv, group_norm, padded_to, zeroed

HEAD_CHANNELS = 64


@dataclass(frozen=True)
class UNetSpec:
    width: int
    multipliers: tuple[int, ...]
    blocks: int
    attended: tuple[int, ...]  # sides of feature maps
    side: int = 0  # of the training patches
    dropout: float = 0.0
    dropped: tuple[int, ...] = ()  # sides of feature maps; none stands for all

    @property
    def widths(self) -> list[int]:
        return [self.width * multiplier for multiplier in self.multipliers]

    def attends_at(self, level: int) -> bool:
        return self.side >> level in self.attended

    def dropout_at(self, level: int) -> float:
        return self.dropout if not self.dropped or self.side >> level in self.dropped else 0.0


@dataclass(frozen=True)
class BlockSpec:
    """Where in the U-Net a block stands."""

    inputs: int
    outputs: int
    embedding: int
    dropout: float
    attends: bool = False
    zoom: float = 1  # 0.5 halves the side, and 2 doubles it
    encodes: bool = False

    def zoomed(self, x: Tensor) -> Tensor:
        if self.zoom == 1:
            return x
        return functional.avg_pool2d(x, 2) if self.zoom < 1 else functional.interpolate(x, scale_factor=2)

    @property
    def heads(self) -> int:
        return self.outputs // HEAD_CHANNELS if self.outputs % HEAD_CHANNELS == 0 else 1


class BackboneParts(Protocol):
    """What tells one backbone from another."""

    attends_once: bool  # in each level of the decoder, and not after each of its blocks

    def embedding(self, layout: UNetSpec, classes: int, warps: int) -> tuple[nn.Module, int]: ...

    def stem(self, channels: int, layout: UNetSpec) -> tuple[nn.Module, int]: ...

    def block(self, spec: BlockSpec) -> nn.Module: ...

    def head(self, width: int, channels: int) -> nn.Module: ...

    def join(self, x: Tensor, skip: Tensor) -> Tensor: ...


class UNet(nn.Module):
    def __init__(self, parts: BackboneParts, layout: UNetSpec, channels: int, classes: int, warps: int) -> None:
        super().__init__()
        self.embedding, embedding = parts.embedding(layout, classes, warps)
        self.stem, width = parts.stem(channels, layout)
        self.encoder, self.decoder, self.takes_skip = nn.ModuleList(), nn.ModuleList(), list[bool]()
        self.join, self.multiple, skips = parts.join, 2 ** (len(layout.widths) - 1), [width]

        def encode(level: int, outputs: int, **more: float) -> None:
            spec = BlockSpec(skips[-1], outputs, embedding, layout.dropout_at(level), encodes=True, **more)  # type: ignore[arg-type]
            self.encoder.append(parts.block(spec))
            skips.append(outputs)

        def decode(level: int, outputs: int, skip: int = 0, **more: float) -> int:
            spec = BlockSpec(width + skip, outputs, embedding, layout.dropout_at(level), **more)  # type: ignore[arg-type]
            self.decoder.append(parts.block(spec))
            self.takes_skip.append(bool(skip))
            return outputs

        for level, outputs in enumerate(layout.widths):
            if level:
                encode(level, skips[-1], zoom=0.5)
            for _ in range(layout.blocks):
                encode(level, outputs, attends=layout.attends_at(level))
        width = skips[-1]
        for level, outputs in reversed(list(enumerate(layout.widths))):
            if level == len(layout.widths) - 1:
                decode(level, width, attends=True)
                decode(level, width)
            else:
                decode(level, width, zoom=2)
            for index in range(layout.blocks + 1):
                attends = layout.attends_at(level) and (index == layout.blocks or not parts.attends_once)
                width = decode(level, outputs, skips.pop(), attends=attends)
        self.head = parts.head(width, channels)

    def forward(self, inputs: Tensor, noise: Tensor, classes: Tensor | None, warps: Tensor | None) -> Tensor:
        embedding = self.embedding(noise, classes, warps)
        skips = [self.stem(padded_to(inputs, self.multiple).contiguous(memory_format=torch.channels_last))]
        for block in self.encoder:
            skips.append(block(skips[-1], embedding))
        x = skips[-1]
        for block, takes_skip in zip(self.decoder, self.takes_skip, strict=True):
            x = block(self.join(x, skips.pop()) if takes_skip else x, embedding)
        return self.head(x)[:, :, : inputs.shape[2], : inputs.shape[3]]


class NoiseEmbedding(nn.Module):
    """Sinusoids of the noise level, the class and the warp, through two layers of four times the width."""

    frequencies: Tensor

    def __init__(self, width: int, classes: int, warps: int) -> None:
        super().__init__()
        self.register_buffer("frequencies", torch.logspace(0.5, -2, width // 2), persistent=False)
        self.first, self.second = nn.Linear(width // 2 * 2, 4 * width), nn.Linear(4 * width, 4 * width)
        self.of_class = nn.Linear(classes, 4 * width, bias=False) if classes else None
        self.of_warp = nn.Linear(warps, 4 * width, bias=False) if warps else None
        if self.of_class:
            nn.init.normal_(self.of_class.weight)

    def forward(self, noise: Tensor, classes: Tensor | None, warps: Tensor | None) -> Tensor:
        angles = noise[:, None] * self.frequencies
        hidden = self.first(torch.cat([angles.cos(), angles.sin()], dim=1))
        for layer, given in ((self.of_class, classes), (self.of_warp, warps)):
            hidden = hidden + layer(given) if layer else hidden
        return functional.silu(self.second(functional.silu(hidden)))


class UNetBlock(nn.Module):
    """ADM's embedding scales and shifts. DDPM++'s is added, its sums are divided by √2, and it has one head."""

    def __init__(self, spec: BlockSpec, is_adm: bool) -> None:
        super().__init__()
        inputs, outputs = spec.inputs, spec.outputs
        self.spec, self.is_adm, self.gain = spec, is_adm, 1.0 if is_adm else 0.5**0.5
        self.first_norm, self.first = group_norm(inputs), conv(inputs, outputs)
        self.modulation = nn.Linear(spec.embedding, outputs * (1 + is_adm))
        self.second_norm, self.second = group_norm(outputs), zeroed(conv(outputs, outputs))
        self.dropout = Dropout(spec.dropout)
        projects = inputs != outputs or (spec.zoom != 1 and not is_adm)
        self.shortcut = conv(inputs, outputs, 1) if projects else nn.Identity()
        heads = spec.heads if is_adm else 1
        self.attention = SelfAttention(outputs, group_norm(outputs), heads) if spec.attends else None

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        inner = self.first(self.spec.zoomed(functional.silu(self.first_norm(x))))
        modulation = self.modulation(embedding)[..., None, None]
        if self.is_adm:
            scale, shift = modulation.chunk(2, dim=1)
            inner = self.second_norm(inner) * (1 + scale) + shift
        else:
            inner = self.second_norm(inner + modulation)
        x = (self.shortcut(self.spec.zoomed(x)) + self.second(self.dropout(functional.silu(inner)))) * self.gain
        return (x + self.attention(x)) * self.gain if self.attention else x


class DDPMParts:
    """Song et al. (2021)."""

    attends_once = True

    def embedding(self, layout: UNetSpec, classes: int, warps: int) -> tuple[nn.Module, int]:
        return NoiseEmbedding(layout.width, classes, warps), 4 * layout.width

    def stem(self, channels: int, layout: UNetSpec) -> tuple[nn.Module, int]:
        return conv(channels, layout.width), layout.width

    def block(self, spec: BlockSpec) -> nn.Module:
        return UNetBlock(spec, is_adm=False)

    def head(self, width: int, channels: int) -> nn.Module:
        return nn.Sequential(group_norm(width), nn.SiLU(), zeroed(conv(width, channels)))

    def join(self, x: Tensor, skip: Tensor) -> Tensor:
        return torch.cat([x, skip], dim=1)


class ADMParts(DDPMParts):
    """Dhariwal and Nichol (2021)."""

    attends_once = False

    def block(self, spec: BlockSpec) -> nn.Module:
        return UNetBlock(spec, is_adm=True)
