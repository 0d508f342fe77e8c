"""A trained TGAN, which draws clips of any length."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch

from pipeline.config.generation import SamplingConfig
from pipeline.datasets.schema import ClipShape
from pipeline.errors import ConfigError
from pipeline.models.shared.one_domain import OneDomainModel
from pipeline.models.shared.tiles import TILE_SIDE
from pipeline.models.tgan.config import TGANConfig
from pipeline.models.tgan.lstm.generator import LSTMGenerator


class LSTMSampler(OneDomainModel):
    def __init__(self, contents: Mapping[str, Any], device: torch.device) -> None:
        super().__init__(contents, device, as_scores=True)
        config = TGANConfig.among(contents["settings"])
        generator = LSTMGenerator(config, len(self.schema.names), len(self.clips.classes), self.clips.size)
        generator.load_state_dict(contents["generator"])
        self.generator = generator.to(device).eval()

    @torch.no_grad()
    def sample(self, config: SamplingConfig, shape: ClipShape, classes: np.ndarray, first: int = 0) -> np.ndarray:
        if config.mid_t or shape.size != self.clips.size:
            raise ConfigError(
                "A TGAN draws in one step, at the size that it learned. Leave out --mid-t and --sample-size."
            )
        generator, (height, width), length = self.generator, shape.size, shape.length
        latents = [
            np.random.default_rng([config.noise_seed, first + index]).uniform(-1, 1, generator.config.latent_size)
            for index in range(len(classes))
        ]
        states = generator.states(torch.tensor(np.array(latents), dtype=torch.float32, device=self.device))
        labels, at_once = (
            torch.from_numpy(classes).to(self.device),
            max(1, 4 * TILE_SIDE**2 // (len(classes) * height * width)),
        )
        pieces = []
        for start in range(0, length, at_once):
            some = torch.stack(list(islice(states, min(at_once, length - start))), dim=1)
            pieces.append(self.coding.decode(generator.render(some, labels)[..., :height, :width].cpu().numpy()))
        return np.concatenate(pieces, axis=1)
