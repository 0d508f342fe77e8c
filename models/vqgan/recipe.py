"""One training step of the VQGAN."""

from collections.abc import Iterator
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from pipeline.metrics.reconstruction import codebook_scores
from pipeline.models.shared.adversarial import critic_loss
from pipeline.models.shared.coding import Coding
from pipeline.models.shared.one_domain import OneDomainRecipe
from pipeline.models.supervised.feature_loss import FeatureLoss
from pipeline.models.vqgan.config import VQGANConfig
from pipeline.models.vqgan.networks import PatchCritic, VQAutoencoder
from pipeline.training.ranks import of_all_ranks
from pipeline.training.recipe import Phase, Setup, Statistics, adam_group
from pipeline.training.schedules import linear_decay, warm_up


class VQGANRecipe(OneDomainRecipe[VQGANConfig]):
    def __init__(self, config: VQGANConfig, setup: Setup) -> None:
        super().__init__(config, setup, Coding.of(store := setup.store, as_scores=False))
        self.autoencoder = VQAutoencoder(config, len(store.schema.names), max(self.shape.size)).to(setup.device)
        self.critic = PatchCritic(config, len(store.schema.names)).to(setup.device)
        self.feature_loss = config.feature_model and FeatureLoss(
            config.feature_model, store.transforms, self.shape.domain, setup.device, config.perceptual_loss == "gram"
        )
        ours, theirs = (partial(self._rate, full) for full in (config.lr, config.disc_lr or config.lr))
        self.groups = {
            "autoencoder": adam_group(self.autoencoder, ours, (config.beta1, config.beta2), bool(config.ema_decay)),
            "critic": adam_group(self.critic, theirs, (config.disc_beta1, config.disc_beta2)),
        }
        setup.speed_up(self.autoencoder.encoder)

    def phases(self, step: int, rng: np.random.Generator) -> Iterator[Phase]:
        config, batch = self.config, self.training_batch(rng)
        real, mask = batch.values[:, 0], batch.mask[:, 0]
        has_critic = config.gan_lambda > 0 and step >= config.gan_start * config.steps
        self.autoencoder.train()
        made, latents, vq_loss, tokens = self._round_trip(self.autoencoder, real)
        yield Phase("autoencoder", partial(self._loss, made, real, mask, vq_loss, has_critic))
        if has_critic:
            yield Phase("critic", partial(self._critic_loss, made.detach() * mask, real * mask))
        if config.revive_after:
            self.autoencoder.quantiser.revive(latents, tokens, config.revive_after, of_all_ranks)

    def validate(self) -> dict[str, float]:
        """The explained variance of the scaled fields. Unlike the loss, it holds no weight that a sweep could tune."""
        autoencoder, sums, counts = self._saved(), torch.zeros(2), np.zeros(self.config.codes)
        for batch in self.validation_batches():
            real, mask = batch.values[:, 0], batch.mask[:, 0]
            made, _, _, tokens = self._round_trip(autoencoder, real)
            sums += torch.stack([((made - real) * mask).square().sum(), (real * mask).square().sum()]).cpu()
            counts += np.bincount(tokens.flatten().cpu().numpy(), minlength=len(counts))
        explained = 1 - float(sums[0] / sums[1])
        # The critic trades error for texture, so without `patience` the last epoch is the one to keep.
        scores = {"score" if self.config.patience else "explained_variance": explained, **codebook_scores(counts)}
        return {f"validation_{name}": value for name, value in scores.items()}

    def export(self) -> dict[str, Any]:
        return self.data_contents() | {"autoencoder": self._saved().state_dict()}

    def _saved(self) -> VQAutoencoder:
        return cast(VQAutoencoder, self.groups["autoencoder"].saved.eval())

    def _rate(self, full: float, step: int) -> float:
        return (
            full
            * warm_up(step, self.config.warmup_steps)
            * linear_decay(step, self.config.steps, self.config.decay_start)
        )

    def _round_trip(self, autoencoder: VQAutoencoder, real: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        codes, loss, tokens = autoencoder.quantiser(latents := autoencoder.encode(real), self.config.commitment_lambda)
        return autoencoder.decode(codes)[:, :, : real.shape[2], : real.shape[3]], latents, loss, tokens

    def _loss(
        self, made: Tensor, real: Tensor, mask: Tensor, vq_loss: Tensor, has_critic: bool
    ) -> tuple[Tensor, Statistics]:
        config, error = self.config, (made - real) * mask
        fit = (error.abs() if config.regression_loss == "l1" else error.square()).sum() / mask.sum().clamp(min=1)
        statistics = {"reconstruction_loss": fit, "vq_loss": vq_loss}
        if self.feature_loss:
            statistics["perceptual_loss"] = self.feature_loss(made, real, mask).mean()
            fit = fit + config.perceptual_lambda * statistics["perceptual_loss"]
        loss = fit + config.codebook_lambda * vq_loss
        if has_critic:
            adversarial = -self.critic(torch.cat([made, real]) * mask.repeat(2, 1, 1, 1))[: len(made)].mean()
            weight = adaptive_weight(fit, adversarial, self.autoencoder.last_kernel, config.gan_lambda)
            loss, statistics["adaptive_weight"] = loss + weight * adversarial, weight
        return loss, statistics

    def _critic_loss(self, made: Tensor, real: Tensor) -> tuple[Tensor, Statistics]:
        on_made, on_real = self.critic(torch.cat([made, real])).chunk(2)  # one batch, so one normalisation
        return critic_loss(on_real, on_made, self.config.gan_loss) / 2, {}


def adaptive_weight(fit: Tensor, adversarial: Tensor, kernel: Tensor, share: float) -> Tensor:
    """The weight at which the adversarial loss pulls on `kernel` with `share` of the other loss's force."""
    ours, theirs = (torch.autograd.grad(loss, kernel, retain_graph=True)[0].norm() for loss in (fit, adversarial))
    return share * (ours / (theirs + 1e-4)).clamp(0, 1e4)
