"""The motion model's network. It only scales given corrections and noise, so it serves storms beyond its data too."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.models.frames.config import FrameConfig
from pipeline.models.frames.motion.inputs import CORRECTIONS, GUESS, MAPS, ROUGHNESS, SCALARS
from pipeline.models.shared.layers import channels_last, zeroed

NOISE_WIDTHS = 0, 0.8, 2, 6  # cells
GAIN = 4.0  # corrections are small beside the fields
FIRST_NOISE = -1.5  # before the softplus
DILATIONS = 1, 2, 4


@dataclass(frozen=True)
class FillEstimate:
    mean: Tensor  # (frames, variables, y, x)
    amplitudes: Tensor  # (frames, variables, NOISE_WIDTHS, y, x)

    def member(self, noise: Tensor) -> Tensor:
        """The errors of a member teach the noise, and leave the mean alone."""
        return self.mean.detach() + (self.amplitudes * noise).sum(dim=2)


class Corrector(nn.Module):
    def __init__(self, config: FrameConfig, variables: int) -> None:
        super().__init__()
        width, self.sizes = max(2, config.width // 2), [CORRECTIONS.stop - CORRECTIONS.start, len(NOISE_WIDTHS)]
        dilations = [DILATIONS[block % len(DILATIONS)] for block in range(config.blocks)]
        self.reach = sum(dilations)
        self.first, self.of_facts = nn.Conv2d(variables * MAPS, width, 1), nn.Linear(SCALARS, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.SiLU(),
                nn.Conv2d(width, width, 3, 1, d, d),
                nn.SiLU(),
                nn.Dropout2d(config.dropout),
                nn.Conv2d(width, width, 1),
            )
            for d in dilations
        )
        self.last = zeroed(nn.Conv2d(width, variables * sum(self.sizes), 1))
        channels_last(self)

    def forward(self, maps: Tensor, scalars: Tensor) -> FillEstimate:
        """Estimate the frames from `maps` of (frames, variables, MAPS, y, x)."""
        seen = torch.asinh(GAIN * maps.flatten(1, 2)).contiguous(memory_format=torch.channels_last)
        features = self.first(seen) + self.of_facts(scalars)[..., None, None]
        for block in self.blocks:
            features = features + block(features)
        chosen = self.last(functional.silu(features)).float().unflatten(1, (maps.shape[1], -1))
        shares, amplitudes = chosen.split(self.sizes, dim=2)
        mean = maps[:, :, GUESS] + (shares * maps[:, :, CORRECTIONS]).sum(dim=2)
        return FillEstimate(mean, functional.softplus(amplitudes + FIRST_NOISE) * maps[:, :, ROUGHNESS, None])


def textured(white: Tensor) -> Tensor:
    """White noise of (..., NOISE_WIDTHS, y, x), each smoothed over its width. It wraps round the map."""
    rows, columns = (torch.fft.fftfreq(side, device=white.device) for side in white.shape[-2:])
    widths = torch.tensor(NOISE_WIDTHS, device=white.device)[:, None, None]
    gains = torch.exp(-2 * (torch.pi * widths) ** 2 * (rows[:, None] ** 2 + columns**2))
    gains = gains / gains.square().mean(dim=(1, 2), keepdim=True).sqrt()
    return torch.fft.irfft2(torch.fft.rfft2(white) * gains[..., : white.shape[-1] // 2 + 1], white.shape[-2:])
