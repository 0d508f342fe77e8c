"""The two scalings. Each says what a generator is given, what a critic sees, and how the one becomes the other."""

from dataclasses import dataclass

import numpy as np
from torch import nn

from pipeline.datasets.scaling import Scaling
from pipeline.datasets.transforms import Transforms
from pipeline.models.cyclegan.config import CycleGANConfig
from pipeline.models.translation.rendering import Renderer


@dataclass(frozen=True)
class ScoreSpace:
    transforms: Transforms

    @property
    def scaling(self) -> Scaling:
        return self.transforms.scaling

    def for_generator(self, values: np.ndarray, domain: str) -> np.ndarray:
        return self.transforms.to_scores(values, domain)

    def for_critic(self, values: np.ndarray, domain: str) -> np.ndarray:
        return self.transforms.scaled(values, domain)

    def renderer(self, domain: str) -> nn.Module:
        return Renderer(self.transforms, domain)


@dataclass(frozen=True)
class MinMaxSpace:
    """The reference study's scaling: log1p, and then the range of both domains' training splits onto [0, 1]."""

    transforms: Transforms

    @property
    def scaling(self) -> Scaling:
        physics, ends = self.transforms.physics, []
        for domain, marginals in self.transforms.marginals.items():
            clear = [physics.clear_values[domain].get(name, np.nan) for name in physics.names]
            ends += [marginals.low, marginals.high, np.array(clear)]
        low, high = (np.sign(end) * np.log1p(np.abs(end)) for end in (np.fmin.reduce(ends), np.fmax.reduce(ends)))
        return Scaling(np.ones_like(low), low, high - low)

    def for_generator(self, values: np.ndarray, domain: str) -> np.ndarray:
        return self.for_critic(values, domain)

    def for_critic(self, values: np.ndarray, domain: str) -> np.ndarray:
        return self.scaling.apply(self.transforms.filled(values, domain))

    def renderer(self, domain: str) -> nn.Module:
        return nn.Identity()


Space = ScoreSpace | MinMaxSpace


def make_space(config: CycleGANConfig, transforms: Transforms) -> Space:
    return ScoreSpace(transforms) if config.scaling == "scores" else MinMaxSpace(transforms)
