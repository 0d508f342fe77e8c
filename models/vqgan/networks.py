"""The autoencoder, its quantiser and its PatchGAN critic."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.models.shared.layers import (
    Compilable,
    Dropout,
    SelfAttention,
    channels_last,
    conv,
    normalisation,
    padded_to,
    zeroed,
)
from pipeline.models.vqgan.config import VQGANConfig

FIRST_SPREAD = 0.05
NEVER = 2**40
_DISTANCES = 2**22  # at a time


class Quantiser(nn.Module):
    """Replaces each vector of a map by the nearest of a learned set of codes."""

    idle: Tensor

    def __init__(self, codes: int, size: int) -> None:
        super().__init__()
        self.codes = nn.Parameter(torch.empty(codes, size).uniform_(-FIRST_SPREAD, FIRST_SPREAD))
        self.register_buffer("idle", torch.full((codes,), NEVER))  # steps since each was last used

    @torch.no_grad()
    def tokens(self, latents: Tensor) -> Tensor:
        """The nearest code of each of (samples, size, y, x), as (samples, y, x)."""
        with torch.autocast(latents.device.type, enabled=False):
            rows, norms = _rows(latents.float()), self.codes.square().sum(dim=1)
            parts = rows.split(max(1, _DISTANCES // len(self.codes)))
            nearest = torch.cat([torch.addmm(norms, part, self.codes.T, alpha=-2).argmin(dim=1) for part in parts])
        return nearest.view(len(latents), *latents.shape[2:])

    def vectors(self, tokens: Tensor) -> Tensor:
        return nn.functional.embedding(tokens, self.codes).movedim(-1, -3)

    def forward(self, latents: Tensor, commitment: float) -> tuple[Tensor, Tensor, Tensor]:
        """The codes, through which the gradient passes straight to `latents`; the loss; and the tokens."""
        latents = latents.float()
        codes = self.vectors(tokens := self.tokens(latents))
        loss = (codes - latents.detach()).square().mean() + commitment * (codes.detach() - latents).square().mean()
        return latents + (codes - latents).detach(), loss, tokens

    @torch.no_grad()
    def revive(self, latents: Tensor, tokens: Tensor, patience: int, of_all_ranks: Callable[[Tensor], Tensor]) -> None:
        """Move idle codes onto inputs that are far from theirs. Otherwise most codes are never used again."""
        rows, tokens = of_all_ranks(_rows(latents.float())), of_all_ranks(tokens.flatten())
        self.idle += 1
        self.idle[tokens] = 0
        dead = (self.idle >= patience).nonzero()[: max(1, len(rows) // 8), 0]
        self.codes[dead] = rows[(rows - self.codes[tokens]).square().sum(dim=1).topk(len(dead)).indices]
        self.idle[dead] = 0


def _rows(latents: Tensor) -> Tensor:
    return latents.movedim(1, -1).flatten(0, 2)


class VQGANBlock(nn.Module):
    def __init__(self, config: VQGANConfig, inputs: int, outputs: int, attends: bool = False) -> None:
        super().__init__()
        self.path = nn.Sequential(
            normalisation(config.normtype, inputs),
            nn.SiLU(),
            conv(inputs, outputs),
            normalisation(config.normtype, outputs),
            nn.SiLU(),
            Dropout(config.dropout),
            zeroed(conv(outputs, outputs)),
        )
        self.shortcut = conv(inputs, outputs, 1) if inputs != outputs else nn.Identity()
        self.attention = SelfAttention(outputs, normalisation(config.normtype, outputs)) if attends else None

    def forward(self, x: Tensor) -> Tensor:
        x = self.shortcut(x) + self.path(x)
        return x + self.attention(x) if self.attention else x


def _middle(config: VQGANConfig, width: int) -> list[nn.Module]:
    return [VQGANBlock(config, width, width, bool(config.attention_resolutions)), VQGANBlock(config, width, width)]


def _encoder(config: VQGANConfig, channels: int, side: int) -> nn.Sequential:
    width, layers = config.width, list[nn.Module]([conv(channels, config.width)])
    for level, multiplier in enumerate(config.multipliers):
        layers += [nn.AvgPool2d(2), conv(width, width)] if level else []
        for _ in range(config.blocks):
            layers.append(
                VQGANBlock(config, width, config.width * multiplier, side >> level in config.attention_resolutions)
            )
            width = config.width * multiplier
    head = (
        normalisation(config.normtype, width),
        nn.SiLU(),
        conv(width, config.z_channels),
        conv(config.z_channels, config.code_size, 1),
    )
    return Compilable(*layers, *_middle(config, width), *head)


def _decoder(config: VQGANConfig, channels: int, side: int) -> nn.Sequential:
    width = config.width * config.multipliers[-1]
    layers = [conv(config.code_size, config.z_channels, 1), conv(config.z_channels, width), *_middle(config, width)]
    for level, multiplier in reversed(list(enumerate(config.multipliers))):
        for _ in range(config.blocks + 1):
            layers.append(
                VQGANBlock(config, width, config.width * multiplier, side >> level in config.attention_resolutions)
            )
            width = config.width * multiplier
        layers += [nn.Upsample(scale_factor=2, mode="bilinear"), conv(width, width)] if level else []
    return nn.Sequential(*layers, normalisation(config.normtype, width), nn.SiLU(), conv(width, channels))


class VQAutoencoder(nn.Module):
    def __init__(self, config: VQGANConfig, channels: int, side: int) -> None:
        super().__init__()
        self.token_side = config.token_side
        self.encoder, self.decoder = (channels_last(half(config, channels, side)) for half in (_encoder, _decoder))
        # Blocks start as the identity and the other layers keep the variance, or little of a field reaches the decoder.
        for layer in (*self.encoder, *self.decoder):
            layer = layer.shortcut if isinstance(layer, VQGANBlock) else layer
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        self.quantiser = Quantiser(config.codes, config.code_size)

    def encode(self, fields: Tensor) -> Tensor:
        return self.encoder(padded_to(fields, self.token_side).contiguous(memory_format=torch.channels_last))

    def decode(self, codes: Tensor) -> Tensor:
        return self.decoder(codes.contiguous(memory_format=torch.channels_last)).float()

    @property
    def last_kernel(self) -> Tensor:
        return self.decoder[-1].get_parameter("weight")


class PatchCritic(nn.Module):
    """A verdict on each part of a field, at its native size (Isola et al., 2017)."""

    def __init__(self, config: VQGANConfig, channels: int) -> None:
        super().__init__()
        self.multiple, layers = 2 ** (config.disc_layers + 1), list[nn.Module]()
        for n in range(config.disc_layers + 1):
            width = config.df_disc * min(2**n, 8)
            layers += [_conv4x4(channels, width, 2 if n < config.disc_layers else 1)]
            layers += [*([nn.BatchNorm2d(width)] if n else []), nn.LeakyReLU(0.2)]
            channels = width
        self.layers = channels_last(nn.Sequential(*layers, _conv4x4(channels, 1, 1)))

    def forward(self, fields: Tensor) -> Tensor:
        rows, columns = (-side % self.multiple for side in fields.shape[2:])
        return self.layers(functional.pad(fields, (0, columns, 0, rows))).float()


def _conv4x4(inputs: int, outputs: int, stride: int) -> nn.Module:
    """A 4×4 convolution that divides the side by its stride exactly."""
    layer = nn.Conv2d(inputs, outputs, 4, stride, 1)
    nn.init.normal_(layer.weight, std=0.02)
    return layer if stride == 2 else nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), layer)
