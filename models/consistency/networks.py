"""The consistency function f, around any backbone, and the small backbone that trains on a CPU."""

from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.models.consistency.conditioning import conditioning_channels
from pipeline.models.consistency.config import ConsistencyConfig
from pipeline.models.consistency.edm2 import EDM2Parts
from pipeline.models.consistency.levels import DATA_SPREAD
from pipeline.models.consistency.unet import ADMParts, DDPMParts, NoiseEmbedding, UNet, UNetSpec
from pipeline.models.consistency.warping import WARP_LABELS
from pipeline.models.shared.layers import Dropout, channels_last, conv, padded_to, zeroed

_BACKBONES = {
    "small": UNetSpec(32, (1, 2, 2), 1, ()),
    "ddpmpp": UNetSpec(128, (2, 2, 2), 4, (16,)),
    "adm": UNetSpec(192, (1, 2, 3, 4), 3, (32, 16, 8)),
    **{f"edm2-{size}": UNetSpec(64 * n, (1, 2, 3, 4), 3, (16, 8)) for n, size in enumerate(("s", "m", "l", "xl"), 3)},
}


@dataclass(frozen=True)
class Conditioning:
    """What a network is told about each sample, besides its noise level."""

    classes: Tensor
    warps: Tensor | None = None
    maps: Tensor | None = None  # its conditioning_maps, by place

    def __getitem__(self, samples: slice | Tensor) -> "Conditioning":
        return Conditioning(
            self.classes[samples], *(None if each is None else each[samples] for each in (self.warps, self.maps))
        )


class Consistency(nn.Module):
    """f(x, t) = c_skip x + c_out F(c_in x, ¼ ln t), as in Karras et al. (2022). It tends to x as t tends to 0."""

    def __init__(self, backbone: nn.Module, classes: int = 0, warps: int = 0) -> None:
        super().__init__()
        self.backbone, self.classes, self.warps = backbone, classes, warps

    def forward(self, noisy: Tensor, t: Tensor, conditioning: Conditioning) -> Tensor:
        level = t.view(-1, 1, 1, 1)
        spread = (level.square() + DATA_SPREAD**2).sqrt()
        classes = functional.one_hot(conditioning.classes, self.classes).float() if self.classes else None
        warps = (
            (t.new_zeros(len(t), self.warps) if conditioning.warps is None else conditioning.warps)
            if self.warps
            else None
        )
        inputs = noisy / spread if conditioning.maps is None else torch.cat([noisy / spread, conditioning.maps], dim=1)
        output = self.backbone(inputs, t.log() / 4, classes, warps)[:, : noisy.shape[1]].float()
        return (DATA_SPREAD / spread).square() * noisy + level * DATA_SPREAD / spread * output


def make_network(
    config: ConsistencyConfig, channels: int, classes: int, side: int, by_place: bool = False
) -> Consistency:
    """Build the network. By place it has further channels for position and time, whose outputs are unused."""
    channels += conditioning_channels(channels) * by_place
    usual, warps = _BACKBONES[config.network], WARP_LABELS if config.warp else 0
    layout = replace(
        usual,
        width=config.width or usual.width,
        multipliers=config.multipliers or usual.multipliers,
        blocks=config.blocks or usual.blocks,
        side=side,
        dropout=config.dropout,
        dropped=config.dropout_resolutions,
        attended=usual.attended if config.attention_resolutions is None else config.attention_resolutions,
    )
    if config.network == "small":
        return channels_last(Consistency(SmallUNet(layout, channels, classes, warps), classes, warps))
    parts = {"ddpmpp": DDPMParts, "adm": ADMParts}.get(config.network, EDM2Parts)()
    return channels_last(Consistency(UNet(parts, layout, channels, classes, warps), classes, warps))


class SmallBlock(nn.Module):
    def __init__(self, width: int, embedding: int, dropout: float) -> None:
        super().__init__()
        self.first, self.second = conv(width, width), zeroed(conv(width, width))
        self.modulation, self.dropout = nn.Linear(embedding, 2 * width), Dropout(dropout)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = self.modulation(embedding)[..., None, None].chunk(2, dim=1)
        normalised = functional.layer_norm(x.movedim(1, -1), x.shape[1:2]).movedim(-1, 1)
        inner = torch.addcmul(shift, self.first(normalised), 1 + scale)
        return x + self.second(self.dropout(functional.silu(inner)))


class SmallUNet(nn.Module):
    """A U-Net that is cheap on a CPU: it has no attention, adds its skips, and normalises each cell by itself."""

    def __init__(self, layout: UNetSpec, channels: int, classes: int, warps: int) -> None:
        super().__init__()
        widths, embedding = layout.widths, 4 * layout.width
        self.embedding = NoiseEmbedding(layout.width, classes, warps)
        self.stem, self.head = conv(channels, widths[0]), zeroed(conv(widths[0], channels))
        self.gains = zeroed(nn.Linear(embedding, widths[0]))
        self.downs = nn.ModuleList(nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in pairwise(widths))
        self.ups = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, stride=2) for fine, coarse in pairwise(widths))
        self.encoder, self.decoder = (
            nn.ModuleList(
                SmallBlock(width, embedding, layout.dropout_at(level))
                for level, width in enumerate(widths)
                for _ in range(layout.blocks)
            )
            for _ in range(2)
        )
        self.blocks = layout.blocks

    def forward(self, inputs: Tensor, noise: Tensor, classes: Tensor | None, warps: Tensor | None) -> Tensor:
        embedding, levels = self.embedding(noise, classes, warps), len(self.downs) + 1
        x = self.stem(padded_to(inputs, 2 ** (levels - 1)).contiguous(memory_format=torch.channels_last))
        skips = []
        for level in range(levels):
            skips.append(x := self._level(self.encoder, level, self.downs[level - 1](x) if level else x, embedding))
        for level in reversed(range(levels)):
            x = self.ups[level](x) + skips[level] if level < levels - 1 else x
            x = self._level(self.decoder, level, x, embedding)
        outputs = self.head(x * (1 + self.gains(embedding)[..., None, None]))
        return outputs[:, :, : inputs.shape[2], : inputs.shape[3]]

    def _level(self, blocks: nn.ModuleList, level: int, x: Tensor, embedding: Tensor) -> Tensor:
        for index in range(level * self.blocks, (level + 1) * self.blocks):
            x = blocks[index](x, embedding)
        return x
