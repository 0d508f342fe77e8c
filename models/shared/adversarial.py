"""The losses of a critic and its generator. Samples are on the first axis."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

GANLoss = Literal["wasserstein", "hinge", "logistic"]


def critic_loss(on_real: Tensor, on_fake: Tensor, kind: GANLoss) -> Tensor:
    if kind == "wasserstein":
        return on_fake.mean() - on_real.mean()
    if kind == "hinge":
        return functional.relu(1 - on_real).mean() + functional.relu(1 + on_fake).mean()
    return functional.softplus(-on_real).mean() + functional.softplus(on_fake).mean()


def adversarial_loss(on_fake: Tensor, kind: GANLoss) -> Tensor:
    return functional.softplus(-on_fake).mean() if kind == "logistic" else -on_fake.mean()


def blend(real: Tensor, fake: Tensor) -> Tensor:
    """A random point between each pair."""
    return torch.lerp(fake, real, torch.rand(len(real), *[1] * (real.ndim - 1), device=real.device))


def slopes(critic: Callable[[Tensor], Tensor], where: Tensor) -> tuple[Tensor, Tensor]:
    """The critic's verdicts, and for each sample their gradient as a row."""
    where = where.detach().requires_grad_()
    verdicts = critic(where)
    return verdicts, torch.autograd.grad(verdicts.sum(), where, create_graph=True)[0].flatten(1)


def slope_penalty(gradients: Tensor, toward_one: bool) -> Tensor:
    """The mean squared distance of each row's norm from 0, or from 1 as in Gulrajani et al. (2017)."""
    if toward_one:
        return (torch.linalg.vector_norm(gradients, dim=1) - 1).square().mean()
    return gradients.square().sum(dim=1).mean()
