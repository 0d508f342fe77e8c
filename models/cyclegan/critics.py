"""The critics. Each gives a patch one number, which is higher the more real it looks."""

import torch
from torch import Tensor, nn

from pipeline.models.cyclegan.config import CycleGANConfig
from pipeline.models.shared.network_inputs import CHANNELS_PER_CONDITION

ACTIVATIONS = {
    "linear": nn.Identity,
    "relu": nn.ReLU,
    "softplus": nn.Softplus,
    "elu": nn.ELU,
    "sigmoid": nn.Sigmoid,
    "swish": nn.SiLU,
    "tanh": nn.Tanh,
}


def _joined(fields: Tensor, conditions: Tensor) -> Tensor:
    return torch.cat([fields, conditions], dim=1).contiguous(memory_format=torch.channels_last)


def _mean(features: Tensor) -> Tensor:
    """The mean over the cells, taken in a way that keeps the channels last in its gradient."""
    return features.permute(0, 2, 3, 1).mean(dim=(1, 2))


class PairedCritic(nn.Module):
    """A judge of single cells, for dependence, plus a judge of texture."""

    def __init__(self, inputs: int, size: int, config: CycleGANConfig) -> None:
        super().__init__()
        width, leak = config.df_disc, nn.LeakyReLU(0.2, inplace=True)
        self.cells = nn.Sequential(nn.Conv2d(inputs, 2 * width, 1), leak, nn.Conv2d(2 * width, 2 * width, 1), leak)
        self.texture = nn.Sequential(nn.Conv2d(inputs, width, 4, 2, 1), leak, nn.Conv2d(width, width, 4, 2, 1), leak)
        self.of_cells, self.of_texture = nn.Linear(2 * width, 1), nn.Linear(width, 1)

    def forward(self, fields: Tensor, conditions: Tensor) -> Tensor:
        inputs = _joined(fields, conditions)
        # Neighbours are much alike, so every other row tells as much about single cells, at half the cost.
        cells = self.cells(inputs[:, :, ::2])
        # The last layers are linear, so they can follow the mean.
        return (self.of_cells(_mean(cells)) + self.of_texture(_mean(self.texture(inputs))))[:, 0].float()

    def on_both(self, fields: tuple[Tensor, Tensor], conditions: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        return self(torch.cat(fields), torch.cat(conditions)).chunk(2)

    def clipped(self) -> list[Tensor]:
        return _weights(self)


class StridedCritic(nn.Module):
    """The reference study's critic, a stack of strided convolutions."""

    def __init__(self, inputs: int, size: int, config: CycleGANConfig) -> None:
        super().__init__()
        width, leak = config.df_disc, nn.LeakyReLU(0.2)
        self.convolutions = nn.Sequential(
            nn.Conv2d(inputs, width, 4, 2, 1),
            leak,
            nn.Conv2d(width, 2 * width, 4, 2, 1, groups=config.disc_groups, bias=False),
            nn.BatchNorm2d(2 * width),
            leak,
            nn.Conv2d(2 * width, 1, 1),
            ACTIVATIONS[config.activation](),
        )
        self.verdict = nn.Linear((size // 4) ** 2, 1)

    def forward(self, fields: Tensor, conditions: Tensor) -> Tensor:
        return self.verdict(self.convolutions(_joined(fields, conditions)).flatten(1))[:, 0].float()

    def on_both(self, fields: tuple[Tensor, Tensor], conditions: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        """Judge real and fake patches in separate passes, so that fakes get the batch statistics of training."""
        return self(fields[0], conditions[0]), self(fields[1], conditions[1])

    def clipped(self) -> list[Tensor]:
        return _weights(self.convolutions)


def _weights(network: nn.Module) -> list[Tensor]:
    return [parameter for name, parameter in network.named_parameters() if name.endswith("weight")]


Critic = PairedCritic | StridedCritic


def make_critic(config: CycleGANConfig, variables: int, size: int, device: torch.device) -> Critic:
    kind = PairedCritic if config.critic == "paired" else StridedCritic
    critic = kind(variables + CHANNELS_PER_CONDITION * len(config.conditions), size, config)
    return critic.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
