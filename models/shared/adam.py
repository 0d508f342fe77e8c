"""Adam with a rate for each step, as a group for the trainer."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import nn

from pipeline.training.recipe import Group
from pipeline.training.schedules import Curve


def adam_group(
    network: nn.Module, rate: Callable[[int], float], betas: tuple[float, float], averaged: bool = False, **more: Any
) -> Group:
    """`more` is for AdamW, which without a `weight_decay` is Adam."""
    optimizer = torch.optim.AdamW(network.parameters(), rate(0), betas, fused=True, **{"weight_decay": 0.0, **more})
    return Group(network, optimizer, Curve(optimizer, rate), deepcopy(network) if averaged else None)
