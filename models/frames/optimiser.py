"""How either network is trained."""

from functools import partial

from torch import nn

from pipeline.models.frames.config import FrameConfig
from pipeline.training.recipe import OptimiserGroup, adam_group
from pipeline.training.schedules import rise_and_cosine

RISING_SHARE = 0.15


def training_group(network: nn.Module, config: FrameConfig) -> OptimiserGroup:
    first = config.lr / 10 if config.first_lr is None else config.first_lr
    rate = partial(rise_and_cosine, steps=config.steps, first=first, peak=config.lr, rising=RISING_SHARE)
    betas = config.beta1, config.beta2
    return adam_group(network, rate, betas, bool(config.ema_decay), weight_decay=config.weight_decay)
