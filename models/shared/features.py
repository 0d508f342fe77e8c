"""The features that a frozen supervised model finds in fields and in clips, and a loss on them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.config.quantities import FLUXES
from pipeline.datasets.source import Fields
from pipeline.datasets.transforms import Transforms
from pipeline.errors import DataError
from pipeline.models.model_file import read_model
from pipeline.models.protocols import Predictor
from pipeline.models.shared.scaler import Scaler, channels
from pipeline.models.supervised.predictor import NetworkPredictor

Features = tuple[np.ndarray, np.ndarray | None]  # (samples, dimensions), and the logits if there are any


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
        self.others[-1] = encoding.tells_domain * (1 if domain == "obs" else -1)
        self.to(device)

    def forward(self, made: Tensor, real: Tensor, mask: Tensor) -> Tensor:
        """For each sample. Missing cells are the same on both sides."""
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


def load_feature_model(path: Path, variables: Sequence[str], device: torch.device) -> Predictor:
    predictor = read_model(path, device).predictor
    if absent := [name for name in predictor.schema.names if name not in (*variables, *FLUXES)]:
        raise DataError(f"{path}: it takes {', '.join(absent)}, which the data lack. Train it on these --variables.")
    return predictor


def field_features(predictor: Predictor, fields: Fields, variables: Sequence[str], domain: str) -> Features:
    missing = np.full_like(fields.values[:, 0], np.nan)  # no model makes fluxes
    maps = [
        fields.values[:, variables.index(name)] if name in variables else missing for name in predictor.schema.names
    ]
    return predictor.features(replace(fields, values=np.stack(maps, axis=1)), domain)


def clip_features(predictor: Predictor, clips: np.ndarray, variables: Sequence[str], domain: str) -> Features:
    """The mean of the frames' features, and the mean size of their change from one frame to the next."""
    frames = clips.reshape(-1, *clips.shape[2:])
    features, logits = field_features(
        predictor, Fields(frames, None, np.full(len(frames), np.nan), 0), variables, domain
    )
    features = features.reshape(*clips.shape[:2], -1)
    change = [np.abs(np.diff(features, axis=1)).mean(axis=1)] if clips.shape[1] > 1 else []
    mean_logits = None if logits is None else logits.reshape(*clips.shape[:2], -1).mean(axis=1)
    return np.concatenate([features.mean(axis=1), *change], axis=1), mean_logits
