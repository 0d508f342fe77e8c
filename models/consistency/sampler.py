"""A trained consistency model, which draws samples and removes noise."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.config.generation import SamplingConfig
from pipeline.datasets.schema import ClipShape
from pipeline.datasets.source import Timeline
from pipeline.errors import ConfigError
from pipeline.models.consistency.conditioning import conditioning_channels, conditioning_maps, static_maps
from pipeline.models.consistency.config import ConsistencyConfig
from pipeline.models.consistency.continuous import ContinuousCoding
from pipeline.models.consistency.levels import DATA_SPREAD
from pipeline.models.consistency.networks import Conditioning, Consistency, make_network
from pipeline.models.shared.network_inputs import fill_missing
from pipeline.models.shared.one_domain import OneDomainModel, encoded
from pipeline.models.shared.tiles import by_windows


class ConsistencySampler(OneDomainModel):
    def __init__(self, contents: Mapping[str, Any], device: torch.device) -> None:
        super().__init__(contents, device, as_scores=True)
        if contents.get("unbroken"):
            self.coding = ContinuousCoding(self.coding.transforms, self.coding.domain, as_scores=True)
        self.config = ConsistencyConfig.among(contents["settings"])
        self.networks: dict[str, Consistency] = {}
        self.window, self._static = self.clips.size, static_maps(self.climate) if self.climate else None
        if self.climate:  # its samples are whole maps
            self.window = min(self.window[0], self.config.patch_size), min(self.window[1], self.config.patch_size)
        sizes = len(self.schema.names), len(self.clips.classes), max(self.window)
        for name in contents["networks"].keys() - {"denoiser"}:
            network = make_network(self.config, *sizes, bool(self.climate))
            network.load_state_dict(contents["networks"][name])
            self.networks[name] = network.to(device).eval()

    def sample(self, config: SamplingConfig, shape: ClipShape, classes: np.ndarray, first: int = 0) -> np.ndarray:
        if shape.length != 1:
            raise ConfigError("A consistency model draws single fields. Leave out --sample-length, or use tgan.")
        size = len(self.schema.names), *shape.size
        generators = [np.random.default_rng([config.noise_seed, first + index]) for index in range(len(classes))]
        scores, times = np.zeros((len(classes), *size), dtype="f4"), None
        if self.climate and shape.size == self.clips.size:
            times = Timeline.joined([self.times(config, 1, own, number) for number, own in enumerate(classes, first)])
        for level in (self.config.t_upper, *config.mid_t):
            noise = np.stack([generator.standard_normal(size, dtype="f4") for generator in generators])
            scores = self.redraw(scores, noise, level, classes, conditioning=self._conditioning_maps(times))
        return (self.decoded(scores, times) if times else self.coding.decode(scores))[:, None]

    def denoise(
        self, values: np.ndarray, classes: np.ndarray, level: float, rng: np.random.Generator, times: Timeline
    ) -> np.ndarray:
        noise, coded = rng.standard_normal(values.shape, dtype="f4"), encoded(self.coding, self.climate, values, times)
        redrawn = self.redraw(fill_missing(coded), noise, level, classes, conditioning=self._conditioning_maps(times))
        return np.where(np.isnan(values), np.float32("nan"), self.decoded(redrawn, times))

    def redraw(
        self,
        scores: np.ndarray,
        noise: np.ndarray,
        level: float,
        classes: np.ndarray,
        periodic: bool = False,
        conditioning: np.ndarray | None = None,
    ) -> np.ndarray:
        """f(x + level × noise, level), from normal scores to normal scores. `conditioning` is None where unknown."""
        uses_teacher = "teacher" in self.networks and level < self.config.transition
        network, variables = self.networks["teacher" if uses_teacher else "student"], scores.shape[1]
        own_classes, noisy = torch.from_numpy(classes).to(self.device), DATA_SPREAD * scores + np.float32(level) * noise
        if self.climate:
            blank = np.zeros((len(scores), conditioning_channels(variables), *scores.shape[2:]), dtype="f4")
            noisy = np.concatenate([noisy, blank if conditioning is None else conditioning], axis=1)

        def on_windows(windows: Tensor, samples: Tensor) -> Tensor:
            known = Conditioning(own_classes[samples], maps=windows[:, variables:] if self.climate else None)
            return network(windows[:, :variables], windows.new_full((len(windows),), level), known)

        return (
            by_windows(on_windows, torch.from_numpy(noisy).to(self.device), self.window, periodic).cpu().numpy()
            / DATA_SPREAD
        )

    def _conditioning_maps(self, times: Timeline | None) -> np.ndarray | None:
        return None if self._static is None or times is None else conditioning_maps(self._static, times)
