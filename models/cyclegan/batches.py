"""Unpaired patches of the two domains, under one mask."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pipeline.datasets.sampling import Patches
from pipeline.datasets.source import Fields
from pipeline.datasets.store import Store
from pipeline.models.cyclegan.config import CycleGANConfig
from pipeline.models.cyclegan.losses import BLOCK
from pipeline.models.cyclegan.networks import HALO, crop
from pipeline.models.translation.network_inputs import condition_channels, fill_missing

DOMAINS = ("sim", "obs")
ENOUGH_VALID = 0.25  # a patch with a smaller share of valid cells is drawn again
DRAWS = 8


@dataclass(frozen=True)
class Batch:
    """Each dictionary is by domain."""

    scores: dict[str, Tensor]  # with the halo, and without holes
    conditions: dict[str, Tensor]  # with the halo
    fields: dict[str, Tensor]  # scaled, and zero where the mask is
    mask: Tensor  # 1 where both domains are valid, so that a critic cannot tell them apart by their gaps


class Batches:
    def __init__(self, config: CycleGANConfig, store: Store, device: torch.device) -> None:
        self._conditions, self._transforms, self._device = config.conditions, store.transforms, device
        self._variables = len(store.schema.variables)
        splits = {domain: store.source(domain, "train") for domain in DOMAINS}
        height, width = np.min([split.shape[2:] for split in splits.values()], axis=0)
        size = max(BLOCK, min(config.patch_size, int(max(height, width))))
        self._enough = ENOUGH_VALID * min(height, size) * min(width, size) * self._variables
        self._patches = {
            domain: Patches(split, size, HALO, partial(self._prepare, domain)) for domain, split in splits.items()
        }

    def draw(self, rng: np.random.Generator, count: int) -> Batch:
        pairs = self._pairs(rng, count, same_place=True)
        valid = self._valid_cells(pairs)
        for attempt in range(1, DRAWS):
            if not len(poor := np.flatnonzero(valid < self._enough)):
                break
            # The domains may have no valid place in common.
            again = self._pairs(rng, len(poor), same_place=attempt < DRAWS // 2)
            better = (valid_again := self._valid_cells(again)) > valid[poor]
            pairs[:, poor[better]], valid[poor[better]] = again[:, better], valid_again[better]

        both = torch.from_numpy(pairs).to(self._device)
        fields, scores, conditions = both.tensor_split([self._variables, 2 * self._variables], dim=2)
        mask = crop(fields).isfinite().all(dim=0).float()
        return Batch(_by_domain(scores), _by_domain(conditions), _by_domain(crop(fields).nan_to_num() * mask), mask)

    def _prepare(self, domain: str, fields: Fields) -> np.ndarray:
        scores = fill_missing(self._transforms.to_scores(fields.values, domain))
        scaled = self._transforms.scaled(fields.values, domain)
        return np.concatenate([scaled, scores, condition_channels(fields, self._conditions)], axis=1)

    def _pairs(self, rng: np.random.Generator, count: int, same_place: bool) -> np.ndarray:
        """(domains, patches, channels, y, x). Taking both from one place removes geography from the batch's noise."""
        places = rng.random((len(DOMAINS), count, 3))
        if same_place:
            places[1, :, 1:] = places[0, :, 1:]
        return np.stack([self._patches[domain].at(where) for domain, where in zip(DOMAINS, places, strict=True)])

    def _valid_cells(self, pairs: np.ndarray) -> np.ndarray:
        fields = pairs[:, :, : self._variables, HALO:-HALO, HALO:-HALO]
        return np.isfinite(fields).all(axis=0).sum(axis=(1, 2, 3))


def _by_domain(both: Tensor) -> dict[str, Tensor]:
    return dict(zip(DOMAINS, both, strict=True))
