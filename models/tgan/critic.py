"""A 3-D ResNet that judges the clips of one level, and the critics' loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.models.shared.adversarial import blend, critic_loss, slope_penalty, slopes
from pipeline.models.shared.layers import glorot
from pipeline.models.tgan.config import TGANConfig
from pipeline.training.recipe import Statistics


def halved(x: Tensor, in_time: bool) -> Tensor:
    """Means of two along each axis that is longer than 1. An odd length is padded."""
    sides = [2 if length > 1 and (in_time or axis) else 1 for axis, length in enumerate(x.shape[2:])]
    padding = [pad for side, length in zip(sides[::-1], x.shape[:1:-1], strict=True) for pad in (0, length % side)]
    return functional.avg_pool3d((functional.pad(x, padding) if any(padding) else x).float(), sides)


class DownBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, is_first: bool) -> None:
        super().__init__()
        self.is_first = is_first
        self.first, self.second = (glorot(nn.Conv3d(n, outputs, 3, padding=1), 2**0.5) for n in (inputs, outputs))
        self.shortcut = glorot(nn.Conv3d(inputs, outputs, 1))

    def forward(self, x: Tensor) -> Tensor:
        inner = self.second(functional.relu(self.first(x if self.is_first else functional.relu(x))))
        return halved(inner, not self.is_first) + self.shortcut(halved(x, not self.is_first))


class ClipCritic(nn.Module):
    def __init__(self, config: TGANConfig, channels: int, classes: int) -> None:
        super().__init__()
        widths = [channels, *(config.df_disc * 2**n for n in range(config.disc_layers + 1))]
        self.blocks = nn.Sequential(*(DownBlock(widths[n], widths[n + 1], n == 0) for n in range(len(widths) - 1)))
        self.verdict = glorot(nn.Linear(widths[-1], 1), 0.1)
        self.of_class = nn.Parameter(0.01 * torch.randn(classes, widths[-1])) if classes else None
        self.blocks.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def forward(self, clips: Tensor, classes: Tensor) -> Tensor:
        """A logit for each of (clips, frames, channels, y, x)."""
        x = clips.transpose(1, 2).contiguous(memory_format=torch.channels_last_3d)
        # On a CPU, the gradient of a 3-D convolution in bf16 reads unset memory when there are few frames.
        with torch.autocast("cpu", enabled=False):
            features = functional.relu(self.blocks(x.float())).sum(dim=(2, 3, 4))
        verdicts = self.verdict(features)[:, 0].float()
        return (
            verdicts
            if self.of_class is None
            else verdicts + (self.of_class.index_select(0, classes) * features).sum(dim=1)
        )


@dataclass(frozen=True)
class Level:
    critic: Callable[[Tensor], Tensor]
    real: Tensor
    fake: Tensor


def critics_loss(levels: Sequence[Level], config: TGANConfig, step: int) -> tuple[Tensor, Statistics]:
    """Every clip of every level counts the same, in the verdicts and in the penalty."""
    mode = config.gradient_penalty_mode if step % config.gradient_penalty_every == 0 else "none"
    on_real, on_fake, penalties = [], [], []
    for level in levels:
        real, fake = level.real, level.fake.detach()
        if mode == "meschederreal":
            verdicts, gradients = slopes(level.critic, real)
            both = verdicts, level.critic(fake)
        elif mode == "meschederfake":
            verdicts, gradients = slopes(level.critic, fake)
            both = level.critic(real), verdicts
        else:
            both = level.critic(real), level.critic(fake)
            gradients = slopes(level.critic, blend(real, fake))[1] if mode == "gulrajani" else real
        on_real.append(both[0])
        on_fake.append(both[1])
        if mode != "none":
            penalties.append(len(real) * slope_penalty(gradients, toward_one=mode == "gulrajani"))
    loss = critic_loss(torch.cat(on_real), torch.cat(on_fake), config.gan_loss)
    if not penalties:
        return loss, {}
    penalty = torch.stack(penalties).sum() / sum(map(len, on_real))
    return loss + config.gradient_penalty_weight * config.gradient_penalty_every * penalty, {"penalty": penalty}
