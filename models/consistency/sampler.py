"""A trained consistency model, which draws samples and removes noise."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.config.generation import SamplingConfig
from pipeline.datasets.schema import ClipShape
from pipeline.errors import ConfigError
from pipeline.models.consistency.config import ConsistencyConfig
from pipeline.models.consistency.levels import DATA_SPREAD
from pipeline.models.consistency.networks import Consistency, Told, make_network
from pipeline.models.shared.network_inputs import fill_missing
from pipeline.models.shared.one_domain import OneDomainModel
from pipeline.models.shared.tiles import by_windows


class ConsistencySampler(OneDomainModel):
    def __init__(self, contents: Mapping[str, Any], device: torch.device) -> None:
        super().__init__(contents, device, as_scores=True)
        self.config = ConsistencyConfig.among(contents["settings"])
        self.networks: dict[str, Consistency] = {}
        for name in contents["networks"].keys() - {"denoiser"}:
            network = make_network(self.config, len(self.schema.names), len(self.clips.classes), max(self.clips.size))
            network.load_state_dict(contents["networks"][name])
            self.networks[name] = network.to(device).eval()

    def sample(self, config: SamplingConfig, shape: ClipShape, classes: np.ndarray, first: int = 0) -> np.ndarray:
        if shape.length != 1:
            raise ConfigError("A consistency model draws single fields. Leave out --sample-length, or use tgan.")
        size = len(self.schema.names), *shape.size
        generators = [np.random.default_rng([config.noise_seed, first + index]) for index in range(len(classes))]
        scores = np.zeros((len(classes), *size), dtype="f4")
        for level in (self.config.t_upper, *config.mid_t):
            noise = np.stack([generator.standard_normal(size, dtype="f4") for generator in generators])
            scores = self.redraw(scores, noise, level, classes)
        return self.coding.decode(scores)[:, None]

    def denoise(self, values: np.ndarray, classes: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
        noise = rng.standard_normal(values.shape, dtype="f4")
        redrawn = self.redraw(fill_missing(self.coding.encode(values)), noise, level, classes)
        return np.where(np.isnan(values), np.float32("nan"), self.coding.decode(redrawn))

    def redraw(
        self, scores: np.ndarray, noise: np.ndarray, level: float, classes: np.ndarray, periodic: bool = False
    ) -> np.ndarray:
        """f(x + level × noise, level), from normal scores to normal scores."""
        is_taught = "teacher" in self.networks and level < self.config.transition
        network = self.networks["teacher" if is_taught else "student"]
        told = Told(torch.from_numpy(classes).to(self.device))

        def on_windows(noisy: Tensor, samples: Tensor) -> Tensor:
            return network(noisy, noisy.new_full((len(noisy),), level), told[samples])

        noisy = torch.from_numpy(DATA_SPREAD * scores + np.float32(level) * noise).to(self.device)
        return by_windows(on_windows, noisy, self.clips.size, periodic).cpu().numpy() / DATA_SPREAD
