"""The critics' loss. Every clip of every level counts the same, in the verdicts and in the penalty."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pipeline.models.shared.adversarial import blend, critic_loss, slope_penalty, slopes
from pipeline.models.tgan.config import TGANConfig
from pipeline.training.recipe import Statistics


@dataclass(frozen=True)
class Level:
    critic: Callable[[Tensor], Tensor]
    real: Tensor
    fake: Tensor


def critics_loss(levels: Sequence[Level], config: TGANConfig, step: int) -> tuple[Tensor, Statistics]:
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
