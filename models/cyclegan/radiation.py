"""Radiative consistency: a frozen surrogate should find the original scene's radiation in its translation."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.datasets.scaling import Scaling
from pipeline.datasets.source import Fields
from pipeline.errors import ConfigError
from pipeline.models.cyclegan.losses import root_mean_square
from pipeline.models.shared.scaler import Scaler, channels
from pipeline.models.supervised.predictor import NetworkPredictor

CLOUD_COVER = "clt"


class Radiation(nn.Module):
    """The loss that keeps a scene's radiation. `scaling` is that of the fields which the critics see."""

    def __init__(self, surrogate: NetworkPredictor, variables: tuple[str, ...], scaling: Scaling) -> None:
        super().__init__()
        self.surrogate, self.variables = surrogate, variables
        inputs, targets = surrogate.schema.names, surrogate.targets
        if targets.classes or targets.granularity != "pixel" or "label" in targets.names:
            raise ConfigError("The surrogate has to regress maps. Leave out its problem, granularity and classes.")
        if not set(inputs) & set(variables):
            raise ConfigError("The surrogate takes none of the translated variables. Check surrogate.predictors.")
        self.channel_names = (*inputs, *targets.names)  # what `prepare` takes
        self._replaced = [c for c, name in enumerate(inputs) if name in variables]
        self._read = [variables.index(inputs[c]) for c in self._replaced]
        self.of_fields = Scaler(scaling.of(self._read))
        self.of_inputs = Scaler(surrogate.encoding.input_scaling.of(self._replaced))
        self.has_cloud_cover = CLOUD_COVER in variables and CLOUD_COVER in targets.names
        self.of_cover = Scaler(scaling.of([variables.index(CLOUD_COVER)] if self.has_cloud_cover else []))
        self.of_targets = Scaler(surrogate.encoding.target_scaling)
        self.to(surrogate.device)

    def prepare(self, original: Fields, goal: str) -> np.ndarray:
        """What a translation does not change: the surrogate's other inputs, such as insolation, and the truth."""
        encoding = self.surrogate.encoding
        inputs, truth = np.split(original.values, [len(encoding.schema.names)], axis=1)
        encoded = encoding.inputs(replace(original, values=inputs), goal)
        return np.concatenate([encoded, encoding.target_scaling.apply(truth)], axis=1)

    def forward(self, translated: Tensor, mask: Tensor, prepared: Tensor) -> tuple[Tensor, Tensor]:
        """The standardised prediction, and its RMS error."""
        inputs, truth = prepared.tensor_split([self.surrogate.encoding.channels], dim=1)
        mask, maps = channels(mask, self._read), list(inputs.unbind(1))
        rescaled = self.of_inputs(self.of_fields.invert(channels(translated, self._read))) * mask
        for c, replacement in zip(self._replaced, rescaled.unbind(1), strict=True):
            maps[c] = replacement
        predicted = self.surrogate.network(torch.stack(maps, dim=1))
        known = truth.isfinite() & inputs.isfinite().all(dim=1, keepdim=True)
        return predicted, root_mean_square(predicted - truth.nan_to_num(), known * mask.amin(dim=1, keepdim=True))

    def with_cloud_cover(self, translated: Tensor, predicted: Tensor) -> Tensor:
        """`translated`, with the predicted cloud cover in place of its own."""
        if not self.has_cloud_cover:
            return translated
        cover = channels(self.of_targets.invert(predicted), [self.surrogate.targets.names.index(CLOUD_COVER)])
        c = self.variables.index(CLOUD_COVER)
        return torch.cat([translated[:, :c], self.of_cover(cover), translated[:, c + 1 :]], dim=1)
