"""What both generators train under: a critic for each level, the rates, and the Inception Score."""

from abc import ABC, abstractmethod
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.config.generation import SamplingConfig
from pipeline.errors import ConfigError
from pipeline.metrics.features import inception_score
from pipeline.models.protocols import Sampler
from pipeline.models.shared.adversarial import adversarial_loss
from pipeline.models.shared.climate import DomainClimate
from pipeline.models.shared.coding import Coding
from pipeline.models.shared.features import clip_features, load_feature_model
from pipeline.models.shared.one_domain import OneDomainRecipe
from pipeline.models.tgan.config import TGANConfig
from pipeline.models.tgan.critic import ClipCritic, Level, critics_loss
from pipeline.models.tgan.thinning import Thinning, by_level, pyramid
from pipeline.training.recipe import Phase, Setup, adam_group
from pipeline.training.schedules import linear_decay


class TGANRecipe(OneDomainRecipe[TGANConfig], ABC):
    def __init__(self, config: TGANConfig, setup: Setup, climate: DomainClimate | None = None) -> None:
        super().__init__(config, setup, Coding.of(setup.store, as_scores=True), climate)

    @abstractmethod
    def sampler(self) -> Sampler:
        """A sampler that has the generator's present weights."""

    def add_critics(self, generator: nn.Module) -> None:
        """Give it critics and optimisers."""
        config, setup, names = self.config, self.setup, self.setup.store.schema.names
        levels = 1 if config.single_level else len(config.frame_thinning) + 1
        critics = (ClipCritic(config, len(names), len(self.shape.classes)) for _ in range(levels))
        self.critics = nn.ModuleList(critics).to(setup.device)
        self.classifier = config.feature_model and load_feature_model(config.feature_model, names, setup.device)
        if self.classifier and not (self.classifier.targets.classes and self.classifier.targets.granularity == "field"):
            raise ConfigError(f"{config.feature_model}: an Inception Score needs a model that classifies whole fields.")
        ours, theirs = (partial(self._rate, full) for full in (config.lr, config.disc_lr or config.lr))
        self.groups = {
            "generator": adam_group(generator, ours, (config.beta1, config.beta2), bool(config.ema_decay)),
            "critic": adam_group(self.critics, theirs, (config.beta1, config.beta2)),
        }

    def padded(self, clips: Tensor) -> Tensor:
        """Pad the clips to sides that each level can halve."""
        return functional.pad(
            clips, [m for side in clips.shape[:2:-1] for m in (0, -side % 2 ** len(self.config.frame_thinning))]
        )

    def levels(
        self, real: Tensor, mask: Tensor, fakes: list[Tensor], classes: Tensor, thinnings: list[Thinning]
    ) -> list[Level]:
        """Generated clips get the real ones' gaps, so that a critic cannot tell them apart by those."""
        margins = [m for axis in (4, 3) for m in (0, fakes[-1].shape[axis] - real.shape[axis])]
        reals, masks = (pyramid(functional.pad(x, margins), thinnings) for x in (real * mask, mask))
        judged = list(zip(reals, fakes, masks, by_level(classes, thinnings), strict=True))[-len(self.critics) :]
        return [
            Level(partial(critic, classes=classes), real, fake * mask)
            for critic, (real, fake, mask, classes) in zip(self.critics, judged, strict=True)
        ]

    def critics_phase(self, levels: list[Level], step: int) -> Phase:
        return Phase("critic", partial(critics_loss, levels, self.config, step))

    def adversarial(self, levels: list[Level]) -> Tensor:
        return adversarial_loss(torch.cat([level.critic(level.fake) for level in levels]), self.config.gan_loss)

    def validate(self) -> dict[str, float]:
        if not self.classifier:
            return {}
        sampler = self.sampler()
        classes = np.arange(self.config.inception_samples) % max(1, len(self.shape.classes))
        clips = sampler.sample(SamplingConfig(), self.shape, classes)
        _, logits = clip_features(self.classifier, clips, sampler.schema.names, self.shape.domain)
        return {"validation_inception_score": inception_score(cast(np.ndarray, logits))[0]}

    def _rate(self, full: float, step: int) -> float:
        return full * linear_decay(step, self.config.steps, self.config.decay_start)
