"""The generator and the critic. Neither has a normalisation layer, so a patch and a whole map agree."""

import torch
from torch import Tensor, nn

HALO = 4  # cells that a generator looks at, and uses up, on each side
FILTER_GAIN = 0.2  # the filter's 81 weights add up, so each has to move more slowly than the others


def crop(fields: Tensor, cells: int = HALO) -> Tensor:
    return fields[..., cells:-cells, cells:-cells]


class Generator(nn.Module):
    """x + filter(x) + f(x, conditions, noise) on normal scores. It starts as the identity: quantile mapping."""

    def __init__(self, variables: int, conditions: int, noise: int, width: int) -> None:
        super().__init__()
        self.noise_channels = noise
        inputs = variables + conditions + noise
        # A linear filter can remove noise and streaks, which a shallow network learns only slowly.
        self.filter = nn.Conv2d(variables, variables, 2 * HALO + 1, groups=variables, bias=False)
        self.near = nn.Sequential(nn.Conv2d(inputs, width, 3), nn.SiLU(), nn.Conv2d(width, width, 3), nn.SiLU())
        self.far = nn.Conv2d(width, width, 5, groups=width)
        self.mix = nn.Sequential(
            nn.Conv2d(inputs + 2 * width, 2 * width, 1), nn.SiLU(), nn.Conv2d(2 * width, 2 * width, 1), nn.SiLU()
        )
        self.change = nn.Conv2d(2 * width, variables, 1)
        for parameter in (*self.filter.parameters(), *self.change.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, scores: Tensor, conditions: Tensor, noise: Tensor | None = None) -> Tensor:
        if noise is None:
            noise = torch.randn(len(scores), self.noise_channels, *scores.shape[2:], device=scores.device)
        inputs = torch.cat([scores, conditions, noise], dim=1).contiguous(memory_format=torch.channels_last)
        near = self.near(inputs)
        features = torch.cat([crop(inputs), crop(near, 2), self.far(near)], dim=1)
        return crop(scores) + FILTER_GAIN * self.filter(scores) + self.change(self.mix(features))


class Critic(nn.Module):
    """One number per patch: a judge of single cells, for dependence, plus a judge of texture."""

    def __init__(self, variables: int, conditions: int, width: int) -> None:
        super().__init__()
        inputs, leak = variables + conditions, nn.LeakyReLU(0.2)
        self.cells = nn.Sequential(
            nn.Linear(inputs, 2 * width), leak, nn.Linear(2 * width, 2 * width), leak, nn.Linear(2 * width, 1)
        )
        self.texture = nn.Sequential(
            nn.Conv2d(inputs, width, 4, 2, 1), leak, nn.Conv2d(width, width, 4, 2, 1), leak, nn.Conv2d(width, 1, 1)
        )

    def forward(self, fields: Tensor, conditions: Tensor) -> Tensor:
        inputs = torch.cat([fields, conditions], dim=1).contiguous(memory_format=torch.channels_last)
        # Neighbours are much alike, so every other row tells as much about single cells, at half the cost.
        cells = inputs.permute(0, 2, 3, 1)[:, ::2].flatten(0, 2)
        return self.cells(cells).view(len(inputs), -1).mean(dim=1) + self.texture(inputs).mean(dim=(1, 2, 3))
