"""A trained VQGAN, on maps of any size."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pipeline.models.shared.layers import padded_to
from pipeline.models.shared.network_inputs import fill_missing
from pipeline.models.shared.one_domain import OneDomainModel
from pipeline.models.shared.tiles import by_windows
from pipeline.models.vqgan.config import VQGANConfig
from pipeline.models.vqgan.networks import VQAutoencoder


class Tokeniser(OneDomainModel):
    def __init__(self, contents: Mapping[str, Any], device: torch.device) -> None:
        super().__init__(contents, device, as_scores=False)
        network = VQAutoencoder(VQGANConfig.among(contents["settings"]), len(self.schema.names), max(self.clips.size))
        network.load_state_dict(contents["autoencoder"])
        self.network = network.to(device).eval().requires_grad_(False)

    def in_tokens(self, size: tuple[int, int]) -> tuple[int, int]:
        return -(-size[0] // self.network.token_side), -(-size[1] // self.network.token_side)

    def tokens(self, scaled: Tensor, periodic: bool = False) -> Tensor:
        """Encode (steps, variables, y, x) without holes as tokens of (steps, rows, columns)."""
        network, side = self.network, self.network.token_side
        latents = by_windows(
            lambda windows, _: network.encode(functional.pixel_shuffle(windows, side)),
            functional.pixel_unshuffle(padded_to(scaled, side), side),
            self.in_tokens(self.clips.size),
            periodic,
        )
        return network.quantiser.tokens(latents)

    def fields(self, codes: Tensor, size: tuple[int, ...], periodic: bool = False) -> Tensor:
        """Decode (steps, code size, rows, columns) to scaled fields of `size`."""
        network, side = self.network, self.network.token_side
        folded = by_windows(
            lambda windows, _: functional.pixel_unshuffle(network.decode(windows), side),
            codes,
            self.in_tokens(self.clips.size),
            periodic,
        )
        return functional.pixel_shuffle(folded, side)[:, :, : size[0], : size[1]]

    def scaled(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(fill_missing(self.coding.encode(values))).to(self.device)

    def round_trip(self, values: np.ndarray, periodic: bool = False) -> tuple[np.ndarray, np.ndarray]:
        quantiser, tokens = self.network.quantiser, self.tokens(self.scaled(values), periodic)
        made = self.coding.decode(self.fields(quantiser.vectors(tokens), values.shape[2:], periodic).cpu().numpy())
        counts = np.bincount(tokens.flatten().cpu().numpy(), minlength=len(quantiser.codes))
        return np.where(np.isnan(values), np.float32("nan"), made), counts
