"""The generators. Each takes the variables, then conditions, then noise, and returns the variables."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.models.cyclegan.config import CycleGANConfig
from pipeline.models.shared.layers import Dropout
from pipeline.models.shared.network_inputs import CHANNELS_PER_CONDITION
from pipeline.models.translation.chain import DIRECTIONS

FILTER_GAIN = 0.2  # the filter's 81 weights add up, so each has to move more slowly than the others


def crop(fields: Tensor, cells: int) -> Tensor:
    return fields[..., cells:-cells, cells:-cells] if cells else fields


class Generator(nn.Module):
    halo = 0  # cells that it looks at, and uses up, on each side
    reach: int | None = 0  # cells for which it feels its own padding; None is everywhere

    def __init__(self, variables: int, config: CycleGANConfig) -> None:
        super().__init__()
        self.variables, self.noise_channels = variables, config.noise_channels
        self.inputs = variables + CHANNELS_PER_CONDITION * len(config.conditions) + config.noise_channels

    def noise_for(self, fields: Tensor) -> Tensor:
        return torch.randn(len(fields), self.noise_channels, *fields.shape[2:], device=fields.device)

    def with_noise(self, fields: Tensor, conditions: Tensor, noise: Tensor) -> Tensor:
        return self(torch.cat([fields, conditions, noise], dim=1))


class ResidualGenerator(Generator):
    """x + filter(x) + f(x, conditions, noise). It starts as the identity, and a patch and a whole map agree."""

    halo = 4

    def __init__(self, variables: int, config: CycleGANConfig) -> None:
        super().__init__(variables, config)
        inputs, width = self.inputs, config.df_gen
        # A linear filter can remove noise and streaks, which a shallow network learns only slowly.
        self.filter = nn.Conv2d(variables, variables, 2 * self.halo + 1, groups=variables, bias=False)
        self.near = nn.Sequential(nn.Conv2d(inputs, width, 3), nn.SiLU(), nn.Conv2d(width, width, 3), nn.SiLU())
        self.far = nn.Conv2d(width, width, 5, groups=width)
        self.mix = nn.Sequential(
            nn.Conv2d(inputs + 2 * width, 2 * width, 1), nn.SiLU(), nn.Conv2d(2 * width, 2 * width, 1), nn.SiLU()
        )
        self.change = nn.Conv2d(2 * width, variables, 1)
        for parameter in (*self.filter.parameters(), *self.change.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, inputs: Tensor) -> Tensor:
        fields, inputs = inputs[:, : self.variables], inputs.contiguous(memory_format=torch.channels_last)
        near = self.near(inputs)
        features = torch.cat([crop(inputs, self.halo), crop(near, 2), self.far(near)], dim=1)
        return crop(fields, self.halo) + FILTER_GAIN * self.filter(fields) + self.change(self.mix(features))


class SeparableGenerator(Generator):
    """The reference study's generator: two blocks, the second dilated, each joined to its input."""

    def __init__(self, variables: int, config: CycleGANConfig) -> None:
        super().__init__(variables, config)
        self.reach = None if config.normtype == "instancenorm" else 6
        self.dropout, self.is_positive = Dropout(config.dropout), config.scaling == "minmax"
        self.first, self.second = Block(self.inputs, 1, config), Block(self.inputs + config.df_gen, 2, config)
        self.last = nn.Conv2d(self.inputs + 2 * config.df_gen, variables, 1)

    def forward(self, inputs: Tensor) -> Tensor:
        """The translated fields. Joined tensors stay a list, since copying them costs as much as the arithmetic."""
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        near = [self.dropout(part) for part in (inputs, self.first([inputs]))]
        outputs = _mixed(self.last, [self.dropout(part) for part in (self.second(near), *near)]).float()
        return functional.softplus(outputs) if self.is_positive else outputs


class Block(nn.Module):
    """Twice: a separable 3×3 convolution, the norm, and ReLU."""

    def __init__(self, inputs: int, dilation: int, config: CycleGANConfig) -> None:
        super().__init__()
        width, layers = config.df_gen, list[nn.Module]()
        for channels, groups in ((inputs, 1), (width, config.gen_groups)):
            norms = {
                "batchnorm": nn.BatchNorm2d(width),
                "instancenorm": nn.GroupNorm(width, width),
                "no": nn.Identity(),
            }
            layers += [
                nn.Conv2d(channels, channels, 3, padding=dilation, dilation=dilation, groups=channels, bias=False),
                nn.Conv2d(channels, width, 1, groups=groups, bias=config.normtype == "no"),  # a norm would cancel it
                norms[config.normtype],
                nn.ReLU(inplace=True),
            ]
        self.dilation, self.rest = dilation, nn.Sequential(*layers[2:])
        self.spreading, self.mixing = cast(list[nn.Conv2d], layers[:2])

    def forward(self, parts: Sequence[Tensor]) -> Tensor:
        kernels = self.spreading.weight.split([part.shape[1] for part in parts])
        spread = [
            functional.conv2d(part, kernel, padding=self.dilation, dilation=self.dilation, groups=len(kernel))
            for part, kernel in zip(parts, kernels, strict=True)
        ]
        return self.rest(_mixed(self.mixing, spread))


def _mixed(pointwise: nn.Conv2d, parts: Sequence[Tensor]) -> Tensor:
    """Apply the 1×1 convolution `pointwise` to `parts` as if they were joined along the channels."""
    first, *kernels = pointwise.weight.split([part.shape[1] for part in parts], dim=1)
    total = functional.conv2d(parts[0], first, pointwise.bias)
    for part, kernel in zip(parts[1:], kernels, strict=True):
        total += functional.conv2d(part, kernel)
    return total


GENERATORS = {"residual": ResidualGenerator, "separable": SeparableGenerator}


def make_generators(config: CycleGANConfig, variables: int, device: torch.device) -> nn.ModuleDict:
    """A new generator for each direction."""
    generators = nn.ModuleDict({direction: GENERATORS[config.generator](variables, config) for direction in DIRECTIONS})
    return generators.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
