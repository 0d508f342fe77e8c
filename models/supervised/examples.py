"""Batches of inputs with their targets."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from itertools import product

import numpy as np
import torch
from torch import Tensor

from pipeline.datasets.patches import Patches
from pipeline.datasets.schema import OF_STEPS
from pipeline.datasets.source import Fields
from pipeline.datasets.store import Store
from pipeline.datasets.targets import Labelled
from pipeline.errors import DataError
from pipeline.models.shared.augmentation import disturb, draw_moves, moved
from pipeline.models.shared.scaler import Scaler
from pipeline.models.supervised.config import SupervisedConfig
from pipeline.models.supervised.encoding import Encoding
from pipeline.models.supervised.problem import Problem, find_problem
from pipeline.training.device import upload
from pipeline.training.device_patches import DevicePatches

PIXEL_PATCH = 16
Batch = tuple[Tensor, Tensor]  # encoded inputs, and the standardised truth or its class


class ExampleTiles:
    """The examples of a split. Each is a tile of a step that has a label."""

    def __init__(self, config: SupervisedConfig, store: Store, problem: Problem, split: str) -> None:
        self.sources = [
            Labelled(store, domain, split, list(problem.inputs), problem.targets) for domain in problem.domains
        ]
        side = config.patch_size or (PIXEL_PATCH if problem.targets.granularity == "pixel" else np.inf)
        height, width = np.min([source.shape[2:] for source in self.sources], axis=0)
        self.size = int(min(side, height)), int(min(side, width))
        labels = [np.zeros(source.shape[0]) if source.labels is None else source.labels for source in self.sources]
        steps = np.array([(d, step) for d, each in enumerate(labels) for step in np.flatnonzero(~np.isnan(each))])
        if not len(steps):
            raise DataError(
                f"{store.files[problem.domains[0]]}: no {split} step has a label. Label more of the period."
            )
        if split == "train" and config.label_count:
            classes = np.array([labels[d][step] for d, step in steps]) * bool(problem.targets.classes)
            steps = steps[balanced_choice(classes, config.label_count, np.random.default_rng(config.seed))]
        tiles = [np.array(list(product(*map(_corners, source.shape[2:], self.size)))) for source in self.sources]
        self._steps, self._tiles = steps, tiles
        self._ends = np.cumsum([len(tiles[d]) for d in steps[:, 0]])

    def __len__(self) -> int:
        return int(self._ends[-1])

    def place(self, example: int) -> tuple[int, ...]:
        """The index of its domain, its step, and its tile's corner."""
        row = np.searchsorted(self._ends, example, side="right")
        domain, step = self._steps[row]
        return domain, step, *self._tiles[domain][example - self._ends[row]]


def _corners(length: int, side: int) -> list[int]:
    return np.linspace(0, length - side, -(-length // side)).round().astype(int).tolist()


def balanced_choice(classes: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Choose `count` indices, taking from the classes in turn."""
    if count > len(classes):
        raise DataError(f"label_count is {count:,}, but only {len(classes):,} training steps have a label. Lower it.")
    order = rng.permutation(len(classes))
    turn = np.empty(len(classes), dtype=int)
    for label in np.unique(classes):
        turn[classes[order] == label] = np.arange((classes == label).sum())
    return np.sort(order[np.argsort(turn, kind="stable")[:count]])


def examples_in_a_pass(config: SupervisedConfig, store: Store) -> int:
    return len(ExampleTiles(config, store, find_problem(config, store), "train"))


class ExampleBatches:
    def __init__(
        self, config: SupervisedConfig, tiling: ExampleTiles, encoding: Encoding, device: torch.device
    ) -> None:
        self._config, self._tiling, self._encoding, self._device = config, tiling, encoding, device
        self._patches = [
            DevicePatches(Patches(source, tiling.size, 0, partial(self._prepare, domain)), device)
            for source, domain in zip(tiling.sources, encoding.domains, strict=True)
        ]
        self._standardise = Scaler(encoding.target_scaling).to(device)
        self._edges = upload(np.array(encoding.targets.edges, dtype="f8"), device)
        self._order = lru_cache(maxsize=2)(self._order_of_pass)

    def training(self, first: int, count: int, rng: np.random.Generator) -> Batch:
        """A batch of the endless series of passes over all examples. A tile is taken at any place in its map."""
        passes, positions = np.divmod(np.arange(first, first + count), len(self._tiling))
        places = [self._tiling.place(self._order(int(n))[i]) for n, i in zip(passes, positions, strict=True)]
        places = [(d, step, *rng.integers(self._patches[d].origins[1:])) for d, step, _, _ in places]
        return self._batch(places, self._config.augment, rng)

    def in_order(self, batch_size: int, most_batches: int | None) -> Iterator[Batch]:
        """Batches of all examples, or of an evenly spread part that is always the same."""
        count = min(len(self._tiling), batch_size * (most_batches or len(self._tiling)))
        chosen = np.arange(count) * len(self._tiling) // count
        for first in range(0, count, batch_size):
            places = [self._tiling.place(example) for example in chosen[first : first + batch_size]]
            yield self._batch(places, (), np.random.default_rng(0))

    def _order_of_pass(self, number: int) -> np.ndarray:
        count = len(self._tiling)
        return (
            np.random.default_rng([self._config.seed, number]).permutation(count)
            if self._config.shuffle
            else np.arange(count)
        )

    def _prepare(self, domain: str, fields: Fields) -> np.ndarray:
        inputs, targets = np.split(fields.values, [len(self._encoding.schema.names)], axis=1)
        return np.concatenate([self._encoding.inputs(replace(fields, values=inputs), domain), targets], axis=1)

    def _batch(self, places: list[tuple[int, ...]], augment: Collection[str], rng: np.random.Generator) -> Batch:
        patches = moved(self._cut(np.array(places)), draw_moves(len(places), self._tiling.size, augment, rng))
        inputs, maps = patches.tensor_split([self._encoding.channels], dim=1)
        variables = inputs[:, : len(self._encoding.schema.names)]
        truth = self._standardise(self._truth(maps, variables.isnan()))
        disturb(variables, augment, rng)
        return inputs, truth

    def _cut(self, places: np.ndarray) -> Tensor:
        domains = places[:, 0]
        parts = [self._patches[d].cut(places[domains == d, 1:])[:, 0] for d in np.unique(domains)]
        if len(parts) == 1:
            return parts[0]
        return torch.cat(parts).index_select(0, upload(domains.argsort(kind="stable").argsort(), self._device))

    def _truth(self, maps: Tensor, missing: Tensor) -> Tensor:
        """The true targets as tensors. They are unknown where the `missing` inputs make them unpredictable."""
        targets = self._encoding.targets
        if targets.granularity == "field":
            maps = maps.double().nanmean(dim=(2, 3), keepdim=True)
            unknown = maps.isnan() | missing.all(dim=(1, 2, 3), keepdim=True)
        else:
            unknown = maps.isnan() | missing.any(dim=1, keepdim=True)
        if targets.classes and targets.names[0] not in OF_STEPS:
            maps = torch.bucketize(maps.double().contiguous(), self._edges, right=True)
        return maps.float().masked_fill(unknown, np.nan)
