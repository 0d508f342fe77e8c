"""The way back through `PooledScores` and `Rules` as training needs it: to scaled fields, with a gradient.

The fields have exact zeros, sums and clear sky, as real ones do, so the critic cannot win on those and has to look
at dependence and texture. Steps and flat stretches have no useful gradient, so a smoothed one is passed back.
"""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from torch import Tensor, nn

from pipeline.datasets.marginals import KNOTS, KNOTS_PER_SCORE, MAX_SCORE, SCORES
from pipeline.datasets.transforms import Transforms

SMOOTHING = 0.25  # in normal scores


class Renderer(nn.Module):
    """Turns normal scores into one domain's scaled fields, with a gradient."""

    levels: Tensor
    slopes: Tensor
    rows: Tensor

    def __init__(self, transforms: Transforms, domain: str) -> None:
        super().__init__()
        self.physics, self.scaling = transforms.physics, transforms.scaling.rows()
        quantiles = transforms.marginals[domain].quantiles
        levels = transforms.scaling.apply(quantiles.T).T
        smooth = gaussian_filter1d(levels.astype("f8"), SMOOTHING * KNOTS_PER_SCORE, axis=1, mode="nearest")
        slopes = np.gradient(smooth, axis=1) * KNOTS_PER_SCORE
        self.register_buffer("levels", torch.tensor(levels.ravel(), dtype=torch.float32))
        self.register_buffer("slopes", torch.tensor(slopes.ravel(), dtype=torch.float32))
        self.register_buffer("rows", torch.arange(len(levels))[:, None, None] * KNOTS)
        # The score above which each variable is positive.
        self.onsets = [float(SCORES[n - 1]) if n else -100.0 for n in (quantiles <= 0).sum(axis=1)]
        self.clear_levels = {
            name: float(self._scale(torch.tensor(value), self.physics.at(name)))
            for name, value in self.physics.clear_values[domain].items()
        }

    def forward(self, scores: Tensor) -> Tensor:
        position = (scores.detach().nan_to_num() + MAX_SCORE) * KNOTS_PER_SCORE
        knot = position.round().clamp(0, KNOTS - 1).long() + self.rows
        fields = self.levels.take(knot) + self.slopes.take(knot) * (scores - scores.detach())
        if not self.physics.sums and not self.physics.needs:
            return fields

        at, channels, by_variable = self.physics.at, list(fields.unbind(1)), scores.unbind(1)
        for total, parts in self.physics.sums.items():
            added = torch.stack([self._unscale(channels[at(part)], at(part)) for part in parts]).sum(dim=0)
            channels[at(total)] = self._scale(added, at(total))
        cloudy = {needed: self._cloudy(needed, by_variable) for needed in dict.fromkeys(self.physics.needs.values())}
        for name, needed in self.physics.needs.items():
            channels[at(name)] = self.clear_levels[name] + cloudy[needed] * (
                channels[at(name)] - self.clear_levels[name]
            )
        return torch.stack(channels, dim=1)

    def _cloudy(self, needed: str, scores: tuple[Tensor, ...]) -> Tensor:
        """1 where `needed`, or any of its parts, is above zero, and 0 elsewhere."""
        parts = map(self.physics.at, self.physics.sums.get(needed, (needed,)))
        margin = torch.stack([scores[c] - self.onsets[c] for c in parts]).amax(dim=0)
        soft = torch.sigmoid(margin / SMOOTHING)
        return (margin > 0).float() + (soft - soft.detach())

    def _scale(self, values: Tensor, c: int) -> Tensor:
        knee, centre, spread = self.scaling[c]
        if knee:
            values = torch.log1p(values.clamp(min=-knee / 2) / knee)
        return (values - centre) / spread

    def _unscale(self, scaled: Tensor, c: int) -> Tensor:
        knee, centre, spread = self.scaling[c]
        values = scaled * spread + centre
        return torch.expm1(values) * knee if knee else values
