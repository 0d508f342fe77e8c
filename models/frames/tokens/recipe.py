"""One training step of the token model."""

from collections.abc import Iterator
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pipeline.errors import ConfigError
from pipeline.models.frames.config import FrameConfig
from pipeline.models.frames.optimiser import training_group
from pipeline.models.frames.tokens.transformer import FrameTransformer, next_frame_logits
from pipeline.models.model_file import read_contents
from pipeline.models.shared.layers import padded_to
from pipeline.models.shared.one_domain import (
    ClipBatch,
    OneDomainRecipe,
    masked_mean,
)
from pipeline.models.supervised.feature_loss import FeatureLoss
from pipeline.models.vqgan.tokeniser import Tokeniser
from pipeline.training.recipe import Phase, Setup, Statistics, micro_batches


class TokenRecipe(OneDomainRecipe[FrameConfig]):
    def __init__(self, config: FrameConfig, setup: Setup) -> None:
        path = config.vqgan_model or setup.prerequisite
        assert path
        self.vqgan = read_contents(path)
        if self.vqgan["family"] != "vqgan":
            raise ConfigError(f"{path}: this is a {self.vqgan['family']} model. Give one from TrainVQGAN.")
        self.tokeniser = tokeniser = Tokeniser(self.vqgan, setup.device)
        if (
            tokeniser.schema.variables != setup.store.schema.variables
            or tokeniser.clips.domain != setup.store.main_domain
        ):
            learned = f"{', '.join(tokeniser.schema.names)} of {tokeniser.clips.domain}"
            raise ConfigError(f"{path}: it learned {learned}. Give this run the same --variables, in the same units.")
        super().__init__(config, setup, tokeniser.coding)
        codes = tokeniser.network.quantiser.codes
        self.network = FrameTransformer(config, codes, tokeniser.in_tokens(self.shape.size)).to(setup.device)
        self.feature_loss = config.feature_model and FeatureLoss(
            config.feature_model, tokeniser.coding.transforms, self.shape.domain, setup.device
        )
        self.groups = {"training": training_group(self.network, config)}
        setup.speed_up(*self.network.blocks)

    def phases(self, step: int, rng: np.random.Generator) -> Iterator[Phase]:
        config, batch = self.config, self.training_batch(rng)
        forced = step < config.teacher_forcing * config.steps
        self.network.train()
        parts = micro_batches(config.batch_size, config.micro_batch)
        yield Phase("training", *(partial(self.loss, self.network, batch[part], forced) for part in parts))

    def validate(self) -> dict[str, float]:
        found = [self.loss(self._saved(), batch, True)[1] for batch in self.validation_batches()]
        entropy, accuracy = (
            float(np.mean([float(each[key]) for each in found])) for key in ("cross_entropy", "accuracy")
        )
        return {"validation_score": -entropy, "validation_accuracy": accuracy}

    def export(self) -> dict[str, Any]:
        return {"vqgan": self.vqgan, "clips": self.shape.model_dump_json(), "transformer": self._saved().state_dict()}

    def loss(self, network: FrameTransformer, batch: ClipBatch, forced: bool) -> tuple[Tensor, Statistics]:
        """The mean over all frames between the ends."""
        config, (count, length) = self.config, batch.values.shape[:2]
        tokens = self._tokens(batch.values.flatten(0, 1)).unflatten(0, (count, length))
        logits = next_frame_logits(network, tokens, None if forced else self._own_tokens)
        wanted, mask = tokens[:, 1:-1], batch.mask[:, 1:-1]
        side = self.tokeniser.network.token_side
        known = functional.avg_pool2d(padded_to(mask.mean(dim=2), side), side)
        entropy = functional.cross_entropy(logits.flatten(0, 3), wanted.flatten(), reduction="none").view_as(wanted)
        with torch.no_grad():
            accuracy = masked_mean(logits.argmax(dim=-1) == wanted, known).mean()
        statistics = {"cross_entropy": masked_mean(entropy, known).mean(), "accuracy": accuracy}
        if not config.perceptual_lambda:
            return statistics["cross_entropy"], statistics
        real, mask = batch.values[:, 1:-1].flatten(0, 1), mask.flatten(0, 1)
        made = self._decoded(logits.flatten(0, 1))[:, :, : real.shape[2], : real.shape[3]]
        error = self.feature_loss(made, real, mask) if self.feature_loss else masked_mean((made - real).square(), mask)
        statistics["perceptual_loss"] = error.mean()
        return statistics["cross_entropy"] + config.perceptual_lambda * error.mean(), statistics

    def _saved(self) -> FrameTransformer:
        return cast(FrameTransformer, self.groups["training"].saved.eval())

    @torch.no_grad()
    def _tokens(self, scaled: Tensor) -> Tensor:
        return self.tokeniser.network.quantiser.tokens(self.tokeniser.network.encode(scaled))

    def _decoded(self, logits: Tensor) -> Tensor:
        """The likeliest codes, with the gradient of their blend by probability. An argmax alone has none."""
        network = self.tokeniser.network
        blend = (logits.softmax(dim=-1) @ network.quantiser.codes).movedim(-1, 1)
        return network.decode(network.quantiser.vectors(logits.argmax(dim=-1)) + (blend - blend.detach()))

    @torch.no_grad()
    def _own_tokens(self, logits: Tensor) -> Tensor:
        return self._tokens(self._decoded(logits))
