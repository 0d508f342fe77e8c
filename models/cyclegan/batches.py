"""Unpaired patches of the two domains, under one mask."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pipeline.datasets.channels import Channels
from pipeline.datasets.sampling import Patches
from pipeline.datasets.source import Fields
from pipeline.datasets.store import Store
from pipeline.models.augmentation import moved
from pipeline.models.cyclegan.config import CycleGANConfig
from pipeline.models.cyclegan.generators import GENERATORS, crop
from pipeline.models.cyclegan.losses import BLOCK
from pipeline.models.cyclegan.radiation import Radiation
from pipeline.models.cyclegan.spaces import make_space
from pipeline.models.network_inputs import CHANNELS_PER_CONDITION, condition_channels, fill_missing

DOMAINS = ("sim", "obs")
ENOUGH_VALID = 0.25  # a patch with a smaller share of valid cells is drawn again
DRAWS = 8
FEW_STEPS = 16  # of the training split, unless `full`


@dataclass(frozen=True)
class Batch:
    """Each dictionary is by domain."""

    inputs: dict[str, Tensor]  # for the generators: with the halo, and without holes
    conditions: dict[str, Tensor]  # with the halo
    fields: dict[str, Tensor]  # for the critics: scaled, and zero where the mask is
    radiation: dict[str, Tensor]  # what `Radiation` prepared; no channels without it
    mask: Tensor  # 1 where both domains are valid, so that a critic cannot tell them apart by their gaps


def patch_size(config: CycleGANConfig, store: Store) -> int:
    height, width = np.min([store.source(domain, "train").shape[2:] for domain in DOMAINS], axis=0)
    return max(BLOCK, min(config.patch_size, int(max(height, width))))


def patches_in_a_pass(config: CycleGANConfig, store: Store) -> int:
    """Of the smaller domain."""
    size, shapes = patch_size(config, store), [store.source(domain, "train").shape for domain in DOMAINS]
    return min(
        (t if config.full else min(t, FEW_STEPS)) * max(1, y // size) * max(1, x // size) for t, _, y, x in shapes
    )


class Batches:
    def __init__(
        self, config: CycleGANConfig, store: Store, device: torch.device, split: str = "train",
        radiation: Radiation | None = None,
    ) -> None:  # fmt: skip
        self._config, self._device, self._radiation = config, device, radiation
        self._space, self._halo = make_space(config, store.transforms), GENERATORS[config.generator].halo
        self._variables, size = len(store.schema.names), patch_size(config, store)
        names = (*store.schema.names, *(radiation.channel_names if radiation else ()))
        splits = {domain: Channels(store, domain, split, names) for domain in DOMAINS}
        height, width = np.min([source.shape[2:] for source in splits.values()], axis=0)
        self._enough = ENOUGH_VALID * min(height, size) * min(width, size) * self._variables
        self._patches = {
            domain: Patches(source, (size, size), self._halo, partial(self._prepare, domain))
            for domain, source in splits.items()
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
        if self._config.augment:
            pairs = np.stack(np.split(moved(np.concatenate(list(pairs), axis=1), self._config.augment, rng), 2, axis=1))

        ends = np.cumsum([self._variables, self._variables, CHANNELS_PER_CONDITION * len(self._config.conditions)])
        fields, inputs, conditions, radiation = torch.from_numpy(pairs).to(self._device).tensor_split(ends.tolist(), 2)
        fields, radiation = crop(fields, self._halo), crop(radiation, self._halo)
        mask = fields.isfinite().all(dim=0).float()
        fields = fields.nan_to_num() * mask
        return Batch(_by_domain(inputs), _by_domain(conditions), _by_domain(fields), _by_domain(radiation), mask)

    def _prepare(self, domain: str, fields: Fields) -> np.ndarray:
        values, others = np.split(fields.values, [self._variables], axis=1)
        parts = [
            self._space.for_critic(values, domain),
            fill_missing(self._space.for_generator(values, domain)),
            condition_channels(fields, self._config.conditions),
        ]
        if self._radiation:
            parts.append(self._radiation.prepare(replace(fields, values=others), DOMAINS[domain == "sim"]))
        return np.concatenate(parts, axis=1)

    def _pairs(self, rng: np.random.Generator, count: int, same_place: bool) -> np.ndarray:
        """(domains, patches, channels, y, x). Taking both from one place removes geography from the batch's noise."""
        places = rng.random((len(DOMAINS), count, 3))
        if same_place:
            places[1, :, 1:] = places[0, :, 1:]
        if not self._config.full:
            places[..., 0] = np.floor(places[..., 0] * FEW_STEPS) / FEW_STEPS
        return np.stack([self._patches[domain].at(where) for domain, where in zip(DOMAINS, places, strict=True)])

    def _valid_cells(self, pairs: np.ndarray) -> np.ndarray:
        inner = slice(self._halo, -self._halo or None)
        return np.isfinite(pairs[:, :, : self._variables, inner, inner]).all(axis=0).sum(axis=(1, 2, 3))


def _by_domain(both: Tensor) -> dict[str, Tensor]:
    return dict(zip(DOMAINS, both, strict=True))
