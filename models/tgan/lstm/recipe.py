"""One training step of the published generator."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from pipeline.models.tgan.config import TGANConfig
from pipeline.models.tgan.lstm.generator import LSTMGenerator
from pipeline.models.tgan.lstm.sampler import LSTMSampler
from pipeline.models.tgan.recipe import TGANRecipe
from pipeline.models.tgan.thinning import draw_thinnings
from pipeline.training.recipe import Phase, Setup

log = logging.getLogger(__name__)


class LSTMRecipe(TGANRecipe):
    def __init__(self, config: TGANConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        sizes = len(setup.store.schema.names), len(self.shape.classes)
        self.generator = self._sharing_statistics(LSTMGenerator(config, *sizes, self.shape.size).to(setup.device))
        self.add_critics(self.generator)
        setup.speed_up(*self.generator.blocks)

    def phases(self, step: int, rng: np.random.Generator) -> Iterator[Phase]:
        config, batch = self.config, self.training_batch(rng)
        thinnings, learns = draw_thinnings(config, rng), step % config.n_critic == 0
        self.generator.train()
        with torch.set_grad_enabled(learns):  # both phases use these clips
            offset = int(rng.integers(config.lstm_offset + 1))
            fakes = self.generator(self.generator.latents(config.batch_size), batch.classes, thinnings, offset)
        levels = self.levels(batch.values, batch.mask, fakes, batch.classes, thinnings)
        yield self.critics_phase(levels, step)
        if learns:
            yield Phase("generator", lambda: (self.adversarial(levels), {}))

    def sampler(self) -> LSTMSampler:
        return LSTMSampler(self.export() | {"settings": self.config.plain()}, self.setup.device)

    def export(self) -> dict[str, Any]:
        return self.data_contents() | {"generator": self.groups["generator"].saved.state_dict()}

    def _sharing_statistics(self, generator: LSTMGenerator) -> LSTMGenerator:
        if self.setup.processes == 1 or self.config.normtype != "batchnorm":
            return generator
        if self.setup.device.type == "cuda":
            return nn.SyncBatchNorm.convert_sync_batchnorm(generator)
        if self.setup.rank == 0:
            log.info("On CPUs, each process normalises by the statistics of its own share of the batch.")
        return generator
