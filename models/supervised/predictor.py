"""A trained network as a predictor, and as the contents of a model file."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from pipeline.datasets.schema import Schema, Targets
from pipeline.datasets.source import Fields
from pipeline.models.shared.checks import require_finite
from pipeline.models.shared.tiles import TILE_SIDE, by_tiles
from pipeline.models.supervised.encoding import Encoding
from pipeline.models.supervised.networks import SupervisedNetwork

ARCHITECTURE = ("network", "width", "head")  # the settings that shape a network


@dataclass(frozen=True)
class NetworkPredictor:
    network: SupervisedNetwork  # in evaluation mode
    architecture: Mapping[str, Any]
    encoding: Encoding
    device: torch.device

    @property
    def schema(self) -> Schema:
        return self.encoding.schema

    @property
    def targets(self) -> Targets:
        return self.encoding.targets

    @property
    def domains(self) -> tuple[str, ...]:
        return self.encoding.domains

    def predict(self, fields: Fields, domain: str, periodic: bool = False) -> np.ndarray:
        inputs = self.encoding.inputs(fields, domain)
        if self.network.pooled:
            outputs = self._pooled(inputs)[1][..., None, None]
        else:
            outputs = by_tiles(self.network, inputs, self.device, periodic, reach=self.network.reach)
        require_finite(outputs)
        predicted = softmax(outputs, axis=1) if self.targets.classes else self.encoding.target_scaling.invert(outputs)
        return np.where(self.encoding.unpredictable(inputs[:, : len(self.schema.names)]), np.float32("nan"), predicted)

    def features(self, fields: Fields, domain: str) -> tuple[np.ndarray, np.ndarray | None]:
        features, outputs = self._pooled(self.encoding.inputs(fields, domain))
        return features, outputs if self.network.pooled and self.targets.classes else None

    def beyond_training(self, fields: Fields, domain: str) -> np.ndarray:
        values, (low, high) = self.encoding.with_clear_sky(fields.values, domain), self.encoding.limits[..., None, None]
        return (values < low) | (values > high)

    def plain(self) -> dict[str, Any]:
        return {
            "encoding": self.encoding.plain(),
            "architecture": self.architecture,
            "network": self.network.state_dict(),
        }

    @torch.no_grad()
    def _pooled(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean features of each field, and what the head makes of them."""
        count = max(1, 4 * TILE_SIDE**2 // (inputs.shape[2] * inputs.shape[3]))
        parts: list[Tensor] = list(torch.from_numpy(inputs).split(count))
        means = torch.cat(
            [self.network.features(part.to(self.device)).mean(dim=(2, 3), keepdim=True) for part in parts]
        )
        return means.flatten(1).cpu().numpy(), self.network.head(means).flatten(1).cpu().numpy()


def make_network(architecture: Mapping[str, Any], encoding: Encoding) -> SupervisedNetwork:
    targets = encoding.targets
    backbone, width, head = (architecture[key] for key in ARCHITECTURE)
    return SupervisedNetwork(
        backbone, width, head, encoding.channels, targets.width, pooled=targets.granularity == "field"
    )


def restore_predictor(contents: Mapping[str, Any], device: torch.device) -> NetworkPredictor:
    encoding = Encoding.from_plain(contents["encoding"])
    network = make_network(contents["architecture"], encoding)
    network.load_state_dict(contents["network"])
    return NetworkPredictor(network.to(device).eval().requires_grad_(False), contents["architecture"], encoding, device)
