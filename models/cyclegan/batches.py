"""Unpaired patches of the two domains, under one mask."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from torch import Tensor

from pipeline.datasets.channels import Channels
from pipeline.datasets.patches import DRAWS, ENOUGH_VALID, Patches, mostly_valid
from pipeline.datasets.source import Fields
from pipeline.datasets.store import Store
from pipeline.models.cyclegan.config import CycleGANConfig
from pipeline.models.cyclegan.generators import GENERATORS, crop
from pipeline.models.cyclegan.losses import BLOCK
from pipeline.models.cyclegan.radiation import Radiation
from pipeline.models.cyclegan.spaces import make_space
from pipeline.models.shared.network_inputs import CHANNELS_PER_CONDITION, condition_channels, fill_missing
from pipeline.training.patch_pool import PatchPool, Rotation, room
from pipeline.training.recipe import Setup

DOMAINS = ("sim", "obs")
FEW_STEPS = 16  # of the training split, unless `full`


@dataclass(frozen=True)
class UnpairedBatch:
    """Patches of both domains. Each dictionary has the domains as its keys."""

    inputs: dict[str, Tensor]  # for the generators: with the halo, and without holes
    conditions: dict[str, Tensor]  # with the halo
    fields: dict[str, Tensor]  # for the critics: scaled, and zero where the mask is
    radiation: dict[str, Tensor]  # what `Radiation` prepared; no channels without it
    mask: Tensor  # 1 where both domains are valid, so that a critic cannot tell them apart by their gaps


def patch_size(config: CycleGANConfig, store: Store) -> int:
    height, width = np.min([store.source(domain, "train").shape[2:] for domain in DOMAINS], axis=0)
    return max(BLOCK, min(config.patch_size, int(max(height, width))))


def patches_in_a_pass(config: CycleGANConfig, store: Store) -> int:
    """The number of patches that cover the training split of the smaller domain."""
    size, shapes = patch_size(config, store), [store.source(domain, "train").shape for domain in DOMAINS]
    return min(
        (t if config.full else min(t, FEW_STEPS)) * max(1, y // size) * max(1, x // size) for t, _, y, x in shapes
    )


class UnpairedBatches:
    def __init__(self, config: CycleGANConfig, setup: Setup, split: str = "train", radiation: Radiation | None = None):
        store, self._config, self._radiation = setup.store, config, radiation
        self._space, self._halo = make_space(config, store.transforms), GENERATORS[config.generator].halo
        self._variables, size = len(store.schema.names), patch_size(config, store)
        names = (*store.schema.names, *(radiation.channel_names if radiation else ()))
        splits = [Channels(store, domain, split, names, None if config.full else FEW_STEPS) for domain in DOMAINS]
        height, width = np.min([source.shape[2:] for source in splits], axis=0)
        self._enough = ENOUGH_VALID * min(height, size) * min(width, size) * self._variables
        sides = [(source, partial(self._prepare, domain)) for domain, source in zip(DOMAINS, splits, strict=True)]
        needed = max(Patches(source, (size, size), self._halo, prepare).bytes for source, prepare in sides)
        self._rotation = Rotation((config.seed, setup.rank), config.batch_size) if needed > room(setup.device) else None
        self._pools = [
            PatchPool(source, size, self._halo, prepare, self._variables, setup.device, self._rotation, stream)
            for stream, (source, prepare) in enumerate(sides)
        ]

    @property
    def rotates(self) -> bool:
        """Whether the split is too large to be held whole."""
        return self._rotation is not None

    def draw(self, rng: np.random.Generator, count: int, step: int = 0) -> UnpairedBatch:
        for pool in self._pools:
            pool.advance(step)
        corners = mostly_valid(partial(self._corners, rng), count, self._enough)
        augment = self._config.augment
        turns, mirrors = rng.integers([4 if "turn" in augment else 1, 2 if "flip" in augment else 1], size=(count, 2)).T
        patches = [pool.gather(own, turns + 4 * mirrors) for pool, own in zip(self._pools, corners, strict=True)]

        ends = np.cumsum([self._variables, self._variables, CHANNELS_PER_CONDITION * len(self._config.conditions)])
        fields, inputs, conditions, radiation = zip(
            *(each.tensor_split(ends.tolist(), 1) for each in patches), strict=True
        )
        sim, obs = (crop(each, self._halo).contiguous() for each in fields)
        mask = (sim + obs).isfinite().float()
        return UnpairedBatch(
            _by_domain(inputs),
            _by_domain(conditions),
            _by_domain(each.nan_to_num() * mask for each in (sim, obs)),
            _by_domain(crop(each, self._halo) for each in radiation),
            mask,
        )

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

    def _corners(self, rng: np.random.Generator, count: int, attempt: int) -> tuple[np.ndarray, ...]:
        """How many cells of each pair of patches are valid in both, and then each domain's corners.

        Taking both patches from one place removes geography from the batch's noise. Later attempts do not, since the
        domains may have no valid place in common.
        """
        places = rng.random((len(DOMAINS), count, 3))
        if attempt < DRAWS // 2:
            shared = slice(0 if self.rotates else 1, None)  # a slot is a place if it holds a tile, and else a step
            places[1, :, shared] = places[0, :, shared]
        corners = [pool.corners(where) for pool, where in zip(self._pools, places, strict=True)]
        sim, obs = (pool.valid(own) for pool, own in zip(self._pools, corners, strict=True))
        return np.minimum(sim, obs).sum(axis=(1, 2)), *corners


def _by_domain(both: Iterable[Tensor]) -> dict[str, Tensor]:
    return dict(zip(DOMAINS, both, strict=True))
