"""One training step of TGAN."""

import logging
from collections.abc import Iterator
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.config.generation import SamplingConfig
from pipeline.errors import ConfigError
from pipeline.metrics.features import inception_score
from pipeline.models.shared.adversarial import adversarial_loss
from pipeline.models.shared.coding import Coding
from pipeline.models.shared.features import clip_features, load_feature_model
from pipeline.models.shared.one_domain import OneDomainRecipe
from pipeline.models.tgan.config import TGANConfig
from pipeline.models.tgan.critic import Critic, Level, critics_loss
from pipeline.models.tgan.generator import Generator
from pipeline.models.tgan.sampler import TGANSampler
from pipeline.models.tgan.thinning import by_level, draw_thinnings, pyramid
from pipeline.training.recipe import Phase, Setup, Statistics, adam_group
from pipeline.training.schedules import linear_decay

log = logging.getLogger(__name__)


class TGANRecipe(OneDomainRecipe[TGANConfig]):
    def __init__(self, config: TGANConfig, setup: Setup) -> None:
        super().__init__(config, setup, Coding.of(store := setup.store, as_scores=True))
        sizes = len(store.schema.names), len(self.shape.classes)
        self.generator = self._sharing_statistics(Generator(config, *sizes, self.shape.size).to(setup.device))
        levels = 1 if config.single_level else len(config.frame_thinning) + 1
        self.critics = nn.ModuleList(Critic(config, *sizes) for _ in range(levels)).to(setup.device)
        self.classifier = config.feature_model and load_feature_model(
            config.feature_model, store.schema.names, setup.device
        )
        if self.classifier and not (self.classifier.targets.classes and self.classifier.targets.granularity == "field"):
            raise ConfigError(f"{config.feature_model}: an Inception Score needs a model that classifies whole fields.")
        ours, theirs = (partial(self._rate, full) for full in (config.lr, config.disc_lr or config.lr))
        self.groups = {
            "generator": adam_group(self.generator, ours, (config.beta1, config.beta2), bool(config.ema_decay)),
            "critic": adam_group(self.critics, theirs, (config.beta1, config.beta2)),
        }
        setup.speed_up(*self.generator.blocks)

    def phases(self, step: int, rng: np.random.Generator) -> Iterator[Phase]:
        config, batch = self.config, self.training_batch(rng)
        thinnings, learns = draw_thinnings(config, rng), step % config.n_critic == 0
        self.generator.train()
        with torch.set_grad_enabled(learns):  # both phases use these clips
            offset = int(rng.integers(config.lstm_offset + 1))
            fakes = self.generator(self.generator.latents(config.batch_size), batch.classes, thinnings, offset)
        # Generated clips get the real ones' gaps, so that a critic cannot tell them apart by those.
        margins = [m for axis in (4, 3) for m in (0, fakes[-1].shape[axis] - batch.values.shape[axis])]
        reals, masks = (pyramid(functional.pad(x, margins), thinnings) for x in (batch.values * batch.mask, batch.mask))
        judged = list(zip(reals, fakes, masks, by_level(batch.classes, thinnings), strict=True))[-len(self.critics) :]
        levels = [
            Level(partial(critic, classes=classes), real, fake * mask)
            for critic, (real, fake, mask, classes) in zip(self.critics, judged, strict=True)
        ]
        yield Phase("critic", partial(critics_loss, levels, config, step))
        if learns:
            yield Phase("generator", partial(self._generator_loss, levels))

    def validate(self) -> dict[str, float]:
        if not self.classifier:
            return {}
        sampler = TGANSampler(self.export() | {"settings": self.config.plain()}, self.setup.device)
        classes = np.arange(self.config.inception_samples) % max(1, len(self.shape.classes))
        clips = sampler.sample(SamplingConfig(), self.shape, classes)
        _, logits = clip_features(self.classifier, clips, sampler.schema.names, self.shape.domain)
        return {"validation_inception_score": inception_score(cast(np.ndarray, logits))[0]}

    def export(self) -> dict[str, Any]:
        return self.data_contents() | {"generator": self.groups["generator"].saved.state_dict()}

    def _generator_loss(self, levels: list[Level]) -> tuple[Tensor, Statistics]:
        return adversarial_loss(torch.cat([level.critic(level.fake) for level in levels]), self.config.gan_loss), {}

    def _rate(self, full: float, step: int) -> float:
        return full * linear_decay(step, self.config.steps, self.config.decay_start)

    def _sharing_statistics(self, generator: Generator) -> Generator:
        if self.setup.processes == 1 or self.config.normtype != "batchnorm":
            return generator
        if self.setup.device.type == "cuda":
            return nn.SyncBatchNorm.convert_sync_batchnorm(generator)
        if self.setup.rank == 0:
            log.info("On CPUs, each process normalises by the statistics of its own share of the batch.")
        return generator
