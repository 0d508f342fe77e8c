"""A loss on the features of a frozen supervised model, for the families that build on one."""

from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.datasets.transforms import Transforms
from pipeline.models.shared.features import load_feature_model
from pipeline.models.shared.scaler import Scaler, channels
from pipeline.models.supervised.predictor import NetworkPredictor


class FeatureLoss(nn.Module):
    """Between two batches of scaled fields. What else the network takes, such as a flux, counts as its mean."""

    def __init__(
        self, path: Path, transforms: Transforms, domain: str, device: torch.device, gram: bool = False
    ) -> None:
        super().__init__()
        names = transforms.schema.names
        predictor = cast(NetworkPredictor, load_feature_model(path, names, device))
        encoding, wanted = predictor.encoding, predictor.schema.names
        self.network, self.gram = predictor.network, gram
        self.taken = [names.index(name) for name in wanted if name in names]
        self.ours = Scaler(transforms.scaling.of(self.taken))
        self.theirs = Scaler(encoding.input_scaling.of([c for c, name in enumerate(wanted) if name in names]))
        self.places = [c for c, name in enumerate(wanted) if name in names]
        self.others = np.zeros(encoding.channels)
        self.others[-1] = encoding.has_domain_channel * (1 if domain == "obs" else -1)
        self.to(device)

    def forward(self, made: Tensor, real: Tensor, mask: Tensor) -> Tensor:
        """The distance between the features of each pair of samples. Missing cells are the same on both sides."""
        with torch.no_grad():
            wanted = self._features(real)
        return (self._features(made.where(mask > 0, real)) - wanted).abs().flatten(1).mean(dim=1)

    def _features(self, scaled: Tensor) -> Tensor:
        given = dict(
            zip(self.places, self.theirs(self.ours.invert(channels(scaled, self.taken))).unbind(1), strict=True)
        )
        inputs = [given.get(c, torch.full_like(scaled[:, 0], value)) for c, value in enumerate(self.others.tolist())]
        features = self.network.features(torch.stack(inputs, dim=1)).flatten(2)
        return features @ features.transpose(1, 2) / features.shape[2] if self.gram else features
