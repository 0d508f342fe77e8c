"""The loss of each stage. Tuning is that of Geng et al. (2024), and the truncated stage that of Lee et al. (2025)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pipeline.errors import ConfigError
from pipeline.models.consistency.config import ConsistencyConfig
from pipeline.models.consistency.levels import LEAST_R, draw_t, loss_weight, r_for
from pipeline.models.consistency.networks import Conditioning
from pipeline.models.shared.one_domain import masked_mean
from pipeline.training.device import upload
from pipeline.training.recipe import Statistics

Function = Callable[[Tensor, Tensor, Conditioning], Tensor]  # of noisy fields and their noise levels


@dataclass(frozen=True)
class NoisyBatch:
    """A batch, with the noise and the two levels of each sample."""

    clean: Tensor
    mask: Tensor
    conditioning: Conditioning
    noise: Tensor
    t: Tensor
    r: Tensor
    weight: Tensor
    from_teacher: Tensor  # whether the target is the teacher's

    def __getitem__(self, part: slice) -> "NoisyBatch":
        return NoisyBatch(**{name: value[part] for name, value in vars(self).items()})


@dataclass(frozen=True)
class ConsistencyObjective:
    config: ConsistencyConfig
    student: Function
    teacher: Function | None = None  # frozen; it stands for the model below the transition
    denoiser: Function | None = None  # frozen; it is distilled
    limits: Tensor | None = None  # (2, variables, 1, 1): the least and the greatest target

    def pairs(
        self, clean: Tensor, mask: Tensor, conditioning: Conditioning, ratio: float, rng: np.random.Generator
    ) -> NoisyBatch:
        config, count = self.config, len(clean)
        at_boundary = self.boundary_count(count)
        t = np.r_[[config.transition] * at_boundary, draw_t(config, rng, count - at_boundary)]
        r = np.full(count, LEAST_R) if config.stage == "denoising" else r_for(t, ratio, config)
        # The loss is the mean over the rest plus a multiple of that at the boundary, however the batch is cut.
        is_boundary = np.arange(count) < at_boundary
        share = np.where(is_boundary, config.boundary_lambda / max(at_boundary, 1), 1 / (count - at_boundary))
        numbers = upload(
            np.stack([t, r, count * share * loss_weight(t, r, config.weighting)]).astype("f4"), clean.device
        )
        from_teacher = upload(is_boundary | (r < config.transition), clean.device)
        return NoisyBatch(
            clean, mask, conditioning, torch.randn_like(clean), numbers[0], numbers[1], numbers[2], from_teacher
        )

    def boundary_count(self, batch_size: int) -> int:
        count = int(batch_size * self.config.boundary_share) if self.teacher else 0
        if self.teacher and not count:
            raise ConfigError(
                f"boundary_share {self.config.boundary_share:g} leaves no sample at the boundary in a process's batch"
                f" of {batch_size}. Raise it, or --batch-size."
            )
        return count

    def loss(self, pairs: NoisyBatch) -> tuple[Tensor, Statistics]:
        config, noisy = self.config, pairs.clean + _per_sample(pairs.t) * pairs.noise
        target = pairs.clean if config.stage == "denoising" else self._target(pairs, noisy)
        square = masked_mean((self.student(noisy, pairs.t, pairs.conditioning) - target).square(), pairs.mask)
        if config.stage == "denoising" or config.squared:
            distance = square
        else:
            distance = (square + config.huber**2).clamp(min=1e-20).sqrt() - config.huber
        return (pairs.weight * distance).mean(), {}

    def less_noisy(self, pairs: NoisyBatch, noisy: Tensor) -> Tensor:
        """The fields at level r."""
        if self.denoiser is None:
            return pairs.clean + _per_sample(pairs.r) * pairs.noise
        slope = (noisy - self.denoiser(noisy, pairs.t, pairs.conditioning)) / _per_sample(pairs.t)
        return noisy + _per_sample(pairs.r - pairs.t) * slope

    @torch.no_grad()
    def _target(self, pairs: NoisyBatch, noisy: Tensor) -> Tensor:
        given = self.less_noisy(pairs, noisy), pairs.r, pairs.conditioning
        with torch.random.fork_rng([noisy.device] if noisy.is_cuda else []):  # so both passes drop the same features
            target = self.student(*given)
        torch.clear_autocast_cache()  # it holds the weights as they were cast just now, without a gradient
        target = self.teacher(*given).where(_per_sample(pairs.from_teacher), target) if self.teacher else target
        # A network that is its own target can run away. The true function never leaves the range of the data.
        return target if self.limits is None else target.clamp(*self.limits)


def _per_sample(values: Tensor) -> Tensor:
    return values.view(-1, 1, 1, 1)
